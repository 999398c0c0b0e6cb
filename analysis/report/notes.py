"""Notes, which unlike cautions do not change the answer: what is unknown, and how firm the rest is."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from math import factorial, isfinite

from analysis.formats import as_given, listed, percent, plural
from analysis.report.operations import bandwidth, rough_shares
from analysis.report.phrases import quoted, with_range
from analysis.report.ranking import ranked
from analysis.report.setting import describe_compiler
from analysis.results import LEFT_OUT
from analysis.stats.records import Attribution, CellResult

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


def _named(cells: Sequence[CellResult]) -> str:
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
    if found.is_ladder and not found.next_cells:
        return "The steps hold for this order only."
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


def orders_matter(found: Attribution) -> bool:
    """Whether the finding must say which orders were used. Cells that a diff's study skips do not count."""
    unexpected = [cell for cell in found.lacking if not (found.diffs and cell.status == "missing")]
    return found.is_ladder or not found.orders.count or (found.orders.leads and bool(unexpected))


def small_print(found: Attribution) -> list[str]:
    """The notes that stand under the answer's tables on a page."""
    orders = "" if orders_matter(found) else orders_used(found)
    return list(filter(None, [bandwidth(found), rough_shares(found), orders, how_to_test(found)]))


def run_notes(found: Attribution) -> list[str]:
    """The warnings that are not cautions, and why cells were left out. The first screen shows these."""
    left_out = [cell for cell in found.lacking if cell.status == LEFT_OUT]
    return [*(each for each in found.warnings if each not in found.cautions), *_why_no_time(left_out)]


def notes(found: Attribution) -> list[str]:
    """All the other notes."""
    verdicts = {credit.verdict for credit in found.answer.credits.values()} - {"not identifiable", "unknown"}
    return [
        *reasons(found, verdicts),
        *_about_the_split(found),
        *small_print(found),
        *provisos(found),
        *_firmness(found),
    ]


def how_to_test(found: Attribution) -> str:
    if found.reconstructed:
        return "A reconstruction's ranges hold only given its edits."
    if found.kind == "estimated" and found.compiler:
        return f"To test the prediction, a card needs {describe_compiler(found)}."
    return ""


def failures(found: Attribution) -> list[str]:
    return _why_no_time([cell for cell in found.lacking if cell.status != LEFT_OUT])


def _why_no_time(cells: Sequence[CellResult]) -> list[str]:
    return _by_reason((cell.name, cell.status, cell.reason) for cell in cells)


def reasons(found: Attribution, verdicts: Collection[str]) -> list[str]:
    """Why the toggles with these verdicts have no plain factor."""
    credits = found.answer.credits.items()
    return _by_reason((name, each.verdict, each.reason) for name, each in credits if each.verdict in verdicts)


def _by_reason(entries: Iterable[tuple[str, str, str]]) -> list[str]:
    about: dict[tuple[str, str], list[str]] = {}
    for name, state, reason in entries:
        if reason:
            about.setdefault((state, reason), []).append(name)
    said = [f"{listed(names, 6)}: {state}. {reason}" for (state, reason), names in about.items()]
    if len(said) > _MOST_REASONS:
        said[_MOST_REASONS:] = [f"attribution.json gives {plural(len(said) - _MOST_REASONS, 'more reason')}."]
    return said


def provisos(found: Attribution) -> list[str]:
    """What must be said wherever an anchored or reconstructed result is quoted."""
    said = []
    if found.anchored:
        said.append(
            f"Anchored: {plural(len(found.anchors), 'cell')} took {found.anchor_word} times, and the others "
            "are estimates moved to agree. So the anchored numbers say nothing of how good the model is."
        )
    if found.reconstructed:
        said.append(
            "The compiler is a reconstruction: released programs, with edits that restore its behaviour. The "
            "edits were chosen with the published times known, so even unanchored agreement is no fair test."
        )
    return said


def _about_the_split(found: Attribution) -> list[str]:
    said = []
    if found.answer.shares_withheld and len(ranked(found)) > 1:
        said.append(f"No shares are given: {found.answer.shares_withheld}.")
    said += [
        f"{name} requires {listed(gain.requires)}, so it stays out of the shares and the total."
        if gain.requires and not found.anchored
        else f"No {found.anchor_word} time has {name}, so it stays out of the shares and the total."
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


def _firmness(found: Attribution) -> list[str]:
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
            whole = quoted(found.factors[variation.toggle], found)
            said.append(f"By variation {name}, the {whole} of {variation.toggle} splits into {parts}.")
        else:
            said.append(
                f"The variation {name} writes {variation.toggle} another way: "
                f"{variation.about.removesuffix('.')}."
            )
    return said
