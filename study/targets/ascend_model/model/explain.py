"""A kernel's source with each line's share of the estimated time and its causes, as plain text."""

from __future__ import annotations

import itertools
import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from analysis.formats import count as number
from analysis.report.setting import describe_setting
from study.targets.ascend_model.lines import name_lines
from study.targets.ascend_model.model.advice import Advice
from study.targets.ascend_model.model.counts import Counts
from study.targets.ascend_model.model.prices import NO_LINE, TimeCause
from study.targets.protocol import Fact, Setup, Timing

_SMALLEST_SHARE, _HOT_SHARE, _HOT_PARTS = 0.005, 0.02, 6
Shares = Mapping[tuple[int, TimeCause], float]  # of the time, by line and cause
# The least share of the time for which a remedy is shown. It is lower for a remedy that names an operation,
# since that advice is more exact.
_MAIN_SHARE, _NAMED_SHARE = 0.1, 0.05


class _AdvisedCost(NamedTuple):
    """A share of the time that a remedy applies to."""

    line: int
    cause: TimeCause
    operation: str
    share: float


def spread_us(timing: Timing) -> list[float]:
    """The 5th percentile over the draws, the median and the 95th."""
    return list(map(float, np.percentile(timing.samples_us, [5, 50, 95])))


def headline(setup: Setup, timing: Timing, floor: tuple[int, float]) -> str:
    """`floor` is the bytes that must move, and the µs of a plain copy of as many."""
    low, median, high = map(number, spread_us(timing))
    lines = [
        f"{describe_setting(setup)}: {median} µs.",
        f"Range: {low} to {high} µs, which holds 90% of {len(timing.samples_us):,} draws of the model.",
        f"Floor: a plain copy that moves the same {floor[0]:,} bytes takes {number(floor[1])} µs.",
    ]
    return "\n".join([*lines, *timing.cautions])


def hottest(source: str, shares: Shares, counts: Callable[[int], Counts]) -> str:
    """The largest shares of the time. `counts` gives the counts of one line."""
    texts = source.split("\n")
    parts = [(share, [cause.words]) for (line, cause), share in shares.items() if line == NO_LINE]
    for line in {line for line, _ in shares} - {NO_LINE}:
        causes = _causes_on(line, shares)
        if sum(causes.values()) >= _HOT_SHARE:
            quoted = textwrap.shorten(
                f"{name_lines(source, [line])}: {''.join(texts[line - 1 : line])}", 72, placeholder=" ..."
            )
            parts.append((sum(causes.values()), [quoted, *_reasons(causes, counts(line))]))
    shown = [part for part in sorted(parts, reverse=True)[:_HOT_PARTS] if part[0] >= _HOT_SHARE]
    if (rest := 1 - sum(share for share, _ in shown)) >= _SMALLEST_SHARE:
        shown.append((rest, ["everything else"]))
    rows = (f"{_percent(share):>6}  " + "\n          ".join(said) for share, said in shown)
    return "\n".join(["Where the time goes", *rows])


def remedies(source: str, shares: Shares, advice: Callable[[int, TimeCause], Sequence[Advice]]) -> str:
    """The remedies for the large shares of the time. The one that covers most time is always given."""
    by_remedy: dict[str, list[_AdvisedCost]] = defaultdict(list)
    for (line, cause), share in sorted(shares.items(), key=lambda pair: -pair[1]):
        pieces = advice(line, cause)
        for piece in pieces:
            by_remedy[piece.remedy].append(_AdvisedCost(line, cause, piece.operation, share / len(pieces)))
    totals = {remedy: sum(each.share for each in costs) for remedy, costs in by_remedy.items()}
    rows: list[str] = []
    for remedy in sorted(totals, key=totals.__getitem__, reverse=True):
        costs = by_remedy[remedy]
        if totals[remedy] >= (_NAMED_SHARE if costs[0].operation else _MAIN_SHARE) or not rows:
            shown = [each for each in costs if each.share >= _SMALLEST_SHARE] or costs
            rows += [*_headings(source, shown), f"    {remedy}"]
    return "\n".join(["What usually helps", *rows])


def _headings(source: str, costs: Sequence[_AdvisedCost]) -> Iterator[str]:
    if not costs[0].operation:
        yield "  " + "; ".join(dict.fromkeys(each.cause.words for each in costs))
        return
    for operation in dict.fromkeys(each.operation for each in costs):
        lines = sorted({each.line for each in costs if each.operation == operation})
        yield f"  {name_lines(source, lines)}, one element at a time: {operation}"


def annotate(source: str, shares: Shares, counts: Callable[[int], Counts]) -> str:
    rows = ["share  line"]
    texts = ["", *source.rstrip().split("\n")]
    for line, (above, text) in enumerate(itertools.pairwise(texts), 1):
        if not text and not above:
            continue
        causes = _causes_on(line, shares)
        total = sum(causes.values())
        rows.append(f"{_percent(total) if causes else '':>5}  {line:>4}  {text}".rstrip())
        if total >= _SMALLEST_SHARE:
            indent = " " * (13 + len(text) - len(text.lstrip()))
            rows.append(f"{indent}^ " + f"\n{indent}  ".join(_reasons(causes, counts(line))))
    rows += [
        f"{_percent(share):>5}        {cause.words}" for cause, share in _causes_on(NO_LINE, shares).items()
    ]
    return "\n".join(rows)


def _causes_on(line: int, shares: Shares) -> dict[TimeCause, float]:
    return {cause: share for (where, cause), share in shares.items() if where == line}


def _reasons(causes: Mapping[TimeCause, float], counts: Counts) -> Iterator[str]:
    ranked = sorted(causes, key=causes.__getitem__, reverse=True)
    named = [cause for cause in ranked if causes[cause] >= sum(causes.values()) / 10]
    yield "; ".join(f"{cause.words} {_percent(causes[cause])}" for cause in named)
    if evidence := ", ".join(_evidence(counts)):
        yield f"per program: {evidence}"


def fact_table(facts: Sequence[Fact]) -> str:
    width = max(len(fact.name) for fact in facts)
    rows = []
    for fact in facts:
        unit = {"share": "", "us": "µs, estimated"}.get(fact.unit, fact.unit)
        value = _percent(fact.value) if fact.unit == "share" else number(fact.value)
        rows.append(f"{fact.name:<{width}}  {value:>9} {unit}".rstrip())
    return "\n".join(rows)


def _percent(share: float) -> str:
    return "<0.1%" if 0 < share < 0.0005 else "100%" if share >= 0.9995 else f"{share:.1%}"


def _evidence(counts: Counts) -> Iterator[str]:
    for trips, loops in counts.one_element_loops_by_trips.items():
        yield f"{number(loops)} × {trips:,} one-element calls"
    if sizes := counts.bursts_by_bytes:
        size = f"{min(sizes):,}" if len(sizes) == 1 else f"{min(sizes):,} to {max(sizes):,}"
        yield f"{number(counts.dma_bursts)} × {size}-byte DMA burst"
    if counts.vector_instructions:
        fill = _percent(counts.vector_fill)
        yield f"{number(counts.vector_instructions)} × vector instruction ({fill} full)"
    for amount, what in (
        (counts.ub_copy_bursts, "UB copy burst"),
        (counts.scalar_global_loads, "scalar global load"),
        (counts.scalar_global_stores, "scalar global store"),
        (counts.scalar_ub_accesses, "scalar UB access"),
    ):
        if amount:
            yield f"{number(amount)} × {what}"
