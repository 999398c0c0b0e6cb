"""The small print under a grid's tables: what is unknown and why, and how firm the rest is."""

from math import isfinite

from analysis.formats import listed, percent, plural, times
from analysis.report.captions import with_interval
from analysis.stats.firmness import ENOUGH_AGREEING
from analysis.stats.records import Attribution

_MOST_CELLS_EXPLAINED = 16


def doubts(found: Attribution) -> list[str]:
    """Each cell without a time and each toggle without a plain factor, with the reason."""
    notes = [
        f"{cell.name}: {cell.status}. {cell.reason}".strip() for cell in found.lacking[:_MOST_CELLS_EXPLAINED]
    ]
    if more := found.lacking[_MOST_CELLS_EXPLAINED:]:
        notes.append(f"attribution.json names {plural(len(more), 'more cell')} without a time.")
    toggles: dict[tuple[str, str], list[str]] = {}
    for name, credit in found.credits.items():
        if credit.reason:
            toggles.setdefault((credit.verdict, credit.reason), []).append(name)
    return notes + [f"{listed(names)}: {verdict}. {reason}" for (verdict, reason), names in toggles.items()]


def notes(found: Attribution) -> list[str]:
    said = doubts(found)
    if found.shares_withheld:
        said.append(f"No shares are given: {found.shares_withheld}.")
    said += [
        f"{name} requires {listed(gain.requires)}, so it stays out of the shares and the total: "
        f"on top of {gain.on_top_of} it gives {with_interval(gain, found)}."
        for name, gain in found.gains.items()
        if isfinite(gain.speedup) and gain.verdict != "no effect"
    ]
    if found.noise.controls:
        pairs = [f"{percent(abs(c.ratio - 1), 1)} ({c.cell})" for c in found.noise.controls]
        said.append(
            f"The control pairs differ on average by {listed(pairs)}. "
            f"Effects within {percent(found.noise.floor - 1, 1)} count as noise."
        )
    sources = dict.fromkeys(f"{time.device}; {time.source}" for time in found.published)
    return said + [f"Published times: {source.removesuffix('.')}." for source in sources]


def firmness_notes(found: Attribution) -> list[str]:
    return [*_orderings(found), *_constants(found), *_variations(found), *_calibration(found)]


def _orderings(found: Attribution) -> list[str]:
    said = []
    for firm, opening in ((True, "Holds in at least 95% of draws"), (False, "Not firm")):
        pairs = [
            f"{o.larger} > {o.smaller} ({percent(o.fraction, 0 if o.fraction in (0, 1) else 1)})"
            for o in found.firmness.orderings
            if o.firm == firm
        ]
        if pairs:
            said.append(f"{opening}: {listed(pairs)}.")
    return said


def _constants(found: Attribution) -> list[str]:
    said = [
        f"The constant that matters most is {top.constant}: it explains about {percent(top.explains)} of the "
        "factors' variance over the draws."
        for top in found.firmness.constants[:1]
    ]
    unmeasured = {c.name: c.facts["unmeasured_share"] for c in found.cells if "unmeasured_share" in c.facts}
    ends = [
        f"{percent(unmeasured[name])} of {name}" for name in (found.start, found.end) if name in unmeasured
    ]
    if ends:
        said.append(f"Constants that nobody has measured make up {listed(list(dict.fromkeys(ends)))}.")
    if found.interval == "sensitivity":
        said.append("Sensitivity ranges cover the model's constants, not errors in its structure.")
    return said


def _variations(found: Attribution) -> list[str]:
    said = []
    for name, variation in found.firmness.variations.items():
        if variation.failed:
            said.append(f"The variation {name} has no time for {listed(variation.failed, 4)}.")
        elif variation.parts:
            parts = listed(
                [f"{part}, {with_interval(gain, found)}" for part, gain in variation.parts.items()]
            )
            whole = times(found.factors[variation.toggle].speedup)
            said.append(f"By variation {name}, the {whole} of {variation.toggle} splits into {parts}.")
        else:
            said.append(
                f"Variation {name}, a rewording of {variation.toggle}: {variation.about.removesuffix('.')}."
            )
    return said


def _calibration(found: Attribution) -> list[str]:
    fit = found.firmness.calibrated
    if fit is None:
        return []
    count = f"{fit.agreed} of {fit.draws:,} draws came within {fit.tolerance:g}× of every published time"
    if not fit.agreed:
        return [f"No calibrated attribution: {count}. The closest misses by {times(fit.closest)}."]
    few = ", too few to rely on" if fit.agreed < ENOUGH_AGREEING else ""
    return [f"Calibrated: {count}{few}. That row is fitted to the published times, so it is no validation."]
