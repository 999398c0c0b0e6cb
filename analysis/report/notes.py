"""The small print under a grid's tables: what is unknown and why, and how firm the rest is."""

from collections.abc import Callable, Collection, Iterable, Sequence
from math import isfinite

from analysis.formats import as_given, listed, percent, plural, times
from analysis.report.captions import with_interval
from analysis.stats.records import Attribution

_MOST_REASONS = 16


def once_each(
    attributions: Sequence[Attribution], says: Callable[[Attribution], Iterable[str]]
) -> tuple[str, ...]:
    """Each remark once, with the grids that it is about unless that is all of them."""
    about: dict[str, list[str]] = {}
    for found in attributions:
        for remark in says(found):
            about.setdefault(remark, []).append(found.label)
    return tuple(
        remark if len(labels) == len(attributions) else f"{listed(labels, 3)}: {remark}"
        for remark, labels in about.items()
    )


def doubts(found: Attribution, verdicts: Collection[str] | None = None) -> list[str]:
    """Why cells have no time, and why toggles have no plain factor: all, or those with these verdicts."""
    credits = [
        (name, credit.verdict, credit.reason)
        for name, credit in found.answer.credits.items()
        if credit.reason and not found.is_ladder and (verdicts is None or credit.verdict in verdicts)
    ]
    about: dict[tuple[str, str], list[str]] = {}
    for name, state, reason in (*((c.name, c.status, c.reason) for c in found.lacking if c.reason), *credits):
        about.setdefault((state, reason), []).append(name)
    said = [f"{listed(names, 6)}: {state}. {reason}".strip() for (state, reason), names in about.items()]
    if len(said) > _MOST_REASONS:
        said[_MOST_REASONS:] = [f"attribution.json gives {plural(len(said) - _MOST_REASONS, 'more reason')}."]
    return said


def cautions(found: Attribution) -> list[str]:
    """What must be said wherever the result is quoted."""
    anchored = (
        "Anchored: the end cells are published times, and the cells between are estimates moved to agree "
        "with them. So the anchored numbers say nothing of how good the model is; the blind ones do."
    )
    reconstructed = (
        "The compiler is a reconstruction: released programs, with behaviours restored from a description. "
        "Those were chosen with the published times known, so agreement with them is no blind test."
    )
    return [anchored] * bool(found.anchored) + [reconstructed] * found.reconstructed


def notes(found: Attribution) -> list[str]:
    said = doubts(found)
    if found.answer.shares_withheld and not found.is_ladder:
        said.append(f"No shares are given: {found.answer.shares_withheld}.")
    said += [
        f"{name} requires {listed(gain.requires)}, so it stays out of the shares and the total: "
        f"on top of {gain.on_top_of} it gives {with_interval(gain, found)}."
        for name, gain in found.answer.gains.items()
        if isfinite(gain.speedup) and gain.verdict != "no effect"
    ]
    if found.noise.controls:
        pairs = [f"{percent(abs(c.ratio - 1), 1)} ({c.cell})" for c in found.noise.controls]
        said.append(
            f"The control pairs differ on average by {listed(pairs)}. "
            f"Effects within {percent(found.noise.floor - 1, 1)} count as noise."
        )
    if found.published:
        times_us = listed([f"{as_given(time.us)} µs for {time.cell}" for time in found.published])
        sources = dict.fromkeys(
            "; ".join(filter(None, (time.device, time.compiler and f"{time.compiler} compiler", time.source)))
            for time in found.published
        )
        said.append(f"Published: {times_us} ({listed(list(sources))}).")
    return said


def firmness_notes(found: Attribution) -> list[str]:
    return [*_orderings(found.answer), *_constants(found), *_variations(found.answer)]


def _orderings(found: Attribution) -> list[str]:
    said = []
    for pair in [each for each in found.firmness.orderings if not each.firm][:_MOST_REASONS]:
        claim = f"That {pair.larger} buys more than {pair.smaller} is not firm"
        if isfinite(pair.fraction):
            claim += (
                f": it holds in {round(pair.fraction * found.repeats):,} of {found.repeats:,} {found.design}"
            )
        if pair.fails_in:
            claim += f", and is in doubt with the variation {listed(pair.fails_in)}"
        said.append(f"{claim}.")
    return said


def _constants(found: Attribution) -> list[str]:
    said = [
        f"The constant that matters most is {top.constant}: it explains about {percent(top.explains)} of the "
        f"variance of the {'blind ' * bool(found.anchored)}factors."
        for top in found.firmness.constants[:1]
    ]
    unmeasured = {c.name: c.facts["unmeasured_share"] for c in found.cells if "unmeasured_share" in c.facts}
    ends = [
        f"{percent(unmeasured[name])} of {name}" for name in (found.start, found.end) if name in unmeasured
    ]
    if ends:
        said.append(f"Constants that nobody has measured make up {listed(list(dict.fromkeys(ends)))}.")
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
                f"The variation {name} writes {variation.toggle} another way: "
                f"{variation.about.removesuffix('.')}."
            )
    return said
