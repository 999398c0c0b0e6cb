"""The small print under a grid's tables: what is unknown and why, and how firm the rest is."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from math import factorial, isfinite

from analysis.formats import as_given, listed, percent, plural
from analysis.report.captions import speedup, with_range
from analysis.report.operations import bandwidth, rough_shares
from analysis.report.ranking import ranked
from analysis.report.setting import describe_compiler
from analysis.stats.records import Attribution, Cell

_MOST_REASONS = 16
_MOST_CELLS_NAMED = 3


def once_each(
    attributions: Sequence[Attribution], says: Callable[[Attribution], Iterable[str]]
) -> tuple[str, ...]:
    """Each remark once, with the grids that it is about unless that is all of them."""
    about: dict[str, list[str]] = {}
    for found in attributions:
        for remark in filter(None, says(found)):
            about.setdefault(remark, []).append(found.label)
    return tuple(
        remark if len(labels) == len(attributions) else f"{listed(labels, 3)}: {remark}"
        for remark, labels in about.items()
    )


def _named(cells: Sequence[Cell]) -> str:
    """By name if they are few, or else counted by status."""
    if len(cells) <= _MOST_CELLS_NAMED:
        return listed([f"{cell.name} ({cell.status})" for cell in cells])
    statuses = Counter("not timed" if cell.status == "missing" else cell.status for cell in cells)
    counts = (f"{count:,} {status}" if len(statuses) > 1 else status for status, count in statuses.items())
    return f"{len(cells):,} cells ({', '.join(counts)})"


def lacking_cells(found: Attribution) -> str:
    return f"There is no time for {_named(found.lacking)}, and none is filled in." if found.lacking else ""


def orders_used(found: Attribution) -> str:
    """How many orders of adding the toggles the factors average, and why not the others."""
    orders = found.orders
    if found.is_ladder:
        return (
            f"The steps hold for this order only, 1 of {orders.of:,}. For factors that hold in any order, "
            f"also time {listed(found.next_cells, 6)}."
        )
    if orders.count and not orders.leads:
        every = factorial(len(ranked(found)))
        return f"Factors average all {every:,} orders of adding." if every > 1 else ""
    why = []
    if lacking := set(orders.lacking):
        why.append(f"there is no time for {_named([cell for cell in found.cells if cell.name in lacking])}")
    if names := orders.requiring:
        why.append(f"{listed(names, 3)} {'require' if names[1:] else 'requires'} other toggles")
    used = f"{orders.count:,} of the {orders.of:,} orders of adding the toggles"
    if not orders.count:
        return f"There are no factors: {used} can be used, as {' and '.join(why)}."
    return f"Factors average {used}{', as ' if why else ''}{' and '.join(why)}."


def small_print(found: Attribution) -> list[str]:
    """What stands under the answer's tables."""
    said = [bandwidth(found), rough_shares(found)]
    if found.orders.count and not found.orders.leads and not found.is_ladder:
        said.append(orders_used(found))
    return list(filter(None, [*said, how_to_test(found)]))


def how_to_test(found: Attribution) -> str:
    if found.reconstructed:
        return "A reconstruction's ranges hold only given its edits."
    if found.kind == "estimated" and found.compiler:
        return f"To test the prediction, a card needs {describe_compiler(found)}."
    return ""


def doubts(found: Attribution, verdicts: Collection[str] | None = None) -> list[str]:
    """Why cells have no time, and why toggles have no plain factor: all, or those with these verdicts."""
    credits = [
        (name, credit.verdict, credit.reason)
        for name, credit in found.answer.credits.items()
        if credit.reason and credit.verdict != "unknown" and (verdicts is None or credit.verdict in verdicts)
    ]
    about: dict[tuple[str, str], list[str]] = {}
    for name, state, reason in (*((c.name, c.status, c.reason) for c in found.lacking if c.reason), *credits):
        about.setdefault((state, reason), []).append(name)
    said = [f"{listed(names, 6)}: {state}. {reason}".strip() for (state, reason), names in about.items()]
    if len(said) > _MOST_REASONS:
        said[_MOST_REASONS:] = [f"attribution.json gives {plural(len(said) - _MOST_REASONS, 'more reason')}."]
    return said


def provisos(found: Attribution) -> list[str]:
    """What must be said wherever an anchored or reconstructed result is quoted."""
    said = []
    if found.anchored:
        said.append(
            "Anchored: the end cells are published times, and the cells between are estimates moved to agree "
            "with them. So the anchored numbers say nothing of how good the model is."
        )
    if found.reconstructed:
        said.append(
            "The compiler is a reconstruction: released programs, with edits that restore its behaviour. The "
            "edits were chosen with the published times known, so even unanchored agreement is no fair test."
        )
    return said


def notes(found: Attribution) -> list[str]:
    said = doubts(found)
    if found.answer.shares_withheld and len(ranked(found)) > 1:
        said.append(f"No shares are given: {found.answer.shares_withheld}.")
    said += [
        f"{name} requires {listed(gain.requires)}, so it stays out of the shares and the total."
        for name, gain in found.answer.gains.items()
    ]
    if (orders := found.answer.orders).count and orders.end != found.end and found.gains:
        parts = listed([f"{name} {with_range(factor)}" for name, factor in orders.factors.items()])
        said.append(f"Over the {orders.count:,} of {orders.of:,} orders that reach {orders.end}: {parts}.")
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
            if found.reconstructed:
                claim += ", and that only given the reconstruction's edits"
        if pair.unsure_cells:
            claim += f", and rests on the doubtful time of {listed(pair.unsure_cells, 3)}"
        if pair.fails_in:
            claim += f", and is in doubt with the variation {listed(pair.fails_in)}"
        said.append(f"{claim}.")
    return said


def _constants(found: Attribution) -> list[str]:
    said = [
        f"The constant that matters most is {top.constant}: it explains about {percent(top.explains)} of the "
        f"variance of the {'unanchored ' if found.anchored else ''}factors."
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
            parts = listed([f"{part}, {with_range(gain)}" for part, gain in variation.parts.items()])
            whole = speedup(found.factors[variation.toggle])
            said.append(f"By variation {name}, the {whole} of {variation.toggle} splits into {parts}.")
        else:
            said.append(
                f"The variation {name} writes {variation.toggle} another way: "
                f"{variation.about.removesuffix('.')}."
            )
    return said
