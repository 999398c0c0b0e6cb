"""Choosing each cell's tile: the first of its candidate plans that fits on the chip."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from study.process.watched import WatchedTarget
from study.targets.protocol import CellFailure, Compiled, DoesNotFit, Unsupported
from variants.errors import UnsupportedInput
from variants.plan import Plan


@dataclass(frozen=True)
class FittedPlan:
    """`plan` is the last one tried, or None if the cell has none for this input."""

    plan: Plan | None
    result: Compiled | CellFailure


def first_fit(target: WatchedTarget, candidates: Iterable[Plan]) -> tuple[Plan, Compiled]:
    """The first of one cell's plans that fits, compiled. Raises a `CellFailure` if there is none."""
    [fit] = fit_all(target, [candidates])
    if isinstance(fit.result, CellFailure):
        raise fit.result
    assert fit.plan
    return fit.plan, fit.result


def fit_all(
    target: WatchedTarget, candidates: Sequence[Iterable[Plan]], advance: Callable[[], None] = lambda: None
) -> list[FittedPlan]:
    """The first plan that fits for each cell, compiled in parallel. `advance` is called once a cell."""
    remaining = {index: iter(plans) for index, plans in enumerate(candidates)}
    fits: dict[int, FittedPlan] = {}
    while remaining:
        trying: list[tuple[int, Plan]] = []
        for index, plans in remaining.items():
            try:
                trying.append((index, next(plans)))
            except StopIteration:
                advance()
            except UnsupportedInput as refusal:
                fits[index] = FittedPlan(None, Unsupported(str(refusal)))
                advance()
        for place, result in target.compile([plan for _, plan in trying]):
            index, plan = trying[place]
            fits[index] = FittedPlan(plan, result)
            if not isinstance(result, DoesNotFit):
                advance()
        remaining = {i: remaining[i] for i, _ in trying if isinstance(fits[i].result, DoesNotFit)}
    return [fits[index] for index in range(len(candidates))]
