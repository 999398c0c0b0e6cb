"""A kernel's source with each line's share of the estimated time and its causes, as plain text."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from study.targets.ascend_model.model.counts import Counts
from study.targets.ascend_model.model.prices import NO_LINE, Cause
from study.targets.protocol import Fact, Setup, Timing

_SMALLEST_SHARE = 0.005


def spread_us(timing: Timing) -> list[float]:
    """The 5th percentile over the draws, the median and the 95th."""
    return list(map(float, np.percentile(timing.samples_us, [5, 50, 95])))


def headline(setup: Setup, timing: Timing) -> str:
    low, median, high = map(number, spread_us(timing))
    return (
        f"Estimated {median} µs on {setup.device}, {setup.cache} cache "
        f"(sensitivity range {low} to {high} µs over {len(timing.samples_us):,} draws)."
    )


def annotate(source: str, shares: Mapping[tuple[int, Cause], float], counts: Callable[[int], Counts]) -> str:
    """`counts` gives the counts of one line."""
    rows = ["share  line"]
    texts = ["", *source.rstrip().split("\n")]
    for number, (above, text) in enumerate(itertools.pairwise(texts), 1):
        if not text and not above:
            continue
        causes = {cause: share for (line, cause), share in shares.items() if line == number}
        total = sum(causes.values())
        rows.append(f"{_percent(total) if causes else '':>5}  {number:>4}  {text}".rstrip())
        if total >= _SMALLEST_SHARE:
            indent = " " * (13 + len(text) - len(text.lstrip()))
            ranked = sorted(causes, key=causes.__getitem__, reverse=True)
            named = [cause for cause in ranked if causes[cause] >= total / 10]
            rows.append(
                f"{indent}^ " + "; ".join(f"{cause.words} {_percent(causes[cause])}" for cause in named)
            )
            if evidence := ", ".join(_evidence(counts(number))):
                rows.append(f"{indent}  per program: {evidence}")
    rows += [
        f"{_percent(share):>5}        {cause.words}"
        for (line, cause), share in shares.items()
        if line == NO_LINE
    ]
    return "\n".join(rows)


def fact_table(facts: Sequence[Fact]) -> str:
    width = max(len(fact.name) for fact in facts)
    rows = []
    for fact in facts:
        unit = {"share": "", "us": "µs, estimated"}.get(fact.unit, fact.unit)
        value = _percent(fact.value) if fact.unit == "share" else number(fact.value)
        rows.append(f"{fact.name:<{width}}  {value:>9} {unit}".rstrip())
    return "\n".join(rows)


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 or value == int(value) else f"{value:.3g}"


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
