"""The estimate of a standalone launch, as plain data that can leave the target's process."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any

from study.estimate.arguments import DescribedBuffer
from study.targets.ascend_model.lines import name_lines
from study.targets.protocol import DoesNotFit, NotCompiled, Timing
from variants.plan import Plan

if TYPE_CHECKING:
    from study.targets.ascend_model.estimator import AscendModel, Estimate


@dataclass(frozen=True)
class Summary:
    kernel: str
    launch_grid: tuple[int, ...] | None  # None for an operation, which may launch several kernels
    timing: Timing
    assumptions: tuple[str, ...]
    shares: tuple[dict[str, Any], ...]  # line, cause, share of the launch's time, operation and remedy
    floor: tuple[int, float]  # the bytes that must move, and the µs of a plain copy of as many
    text: str

    @classmethod
    def of(cls, estimate: Estimate, assumptions: Sequence[str], details: bool) -> Summary:
        shares = tuple(
            {"line": line or None, "cause": cause.words, "share": share}
            | asdict(estimate.adviser.advice(line, cause))
            for (line, cause), share in sorted(estimate.shares.items(), key=lambda pair: -pair[1])
        )
        launch, text = (
            (estimate.plan.kernel, estimate.plan.launch_grid),
            estimate.explanation(assumptions, details),
        )
        return cls(*launch, estimate.timing, tuple(assumptions), shares, estimate.floor, text)


def _pointers(plan: Plan) -> dict[str, DescribedBuffer]:
    return {buffer.name: buffer for buffer in plan.buffers if isinstance(buffer, DescribedBuffer)}


def estimate_alone(target: AscendModel, plan: Plan) -> Estimate:
    """Estimates a plan from `make_plan`.

    If it overflows UB, the first of `_forms_using_less_ub` that compiles is estimated, with a warning.
    """
    contents = {name: pointer.contents() for name, pointer in _pointers(plan).items()}
    try:
        return target.estimate(plan, contents)
    except DoesNotFit as overflow:
        for changes, smaller in _forms_using_less_ub(plan):
            with contextlib.suppress(NotCompiled):
                found = target.estimate(smaller, contents)
                said = f"Estimated {changes}. As it is, this compiler refuses the kernel: {overflow}."
                return replace(found, timing=replace(found.timing, warnings=(said, *found.timing.warnings)))
        raise


def _forms_using_less_ub(plan: Plan) -> Iterator[tuple[str, Plan]]:
    """Each form with a description for the warning. Other compilers make these changes by themselves."""
    single = {**plan.options, "multibuffer": False}
    one_copy = "with multibuffer=False, which keeps one copy of each buffer and not two"
    no_nan_test = (
        "with propagate_nan=tl.PropagateNan.ALL in tl.maximum and tl.minimum, which needs fewer buffers"
    )
    yield one_copy, replace(plan, options=single)
    if (source := _propagating_nan(plan.source)) != plan.source:
        yield no_nan_test, replace(plan, source=source)
        yield f"{no_nan_test}, and {one_copy}", replace(plan, source=source, options=single)


def _propagating_nan(source: str) -> str:
    """Adds `propagate_nan` to each tl.maximum and tl.minimum. Every line keeps its number."""
    lines = source.encode().split(b"\n")
    ends = [
        (node.end_lineno or 0, (node.end_col_offset or 0) - 1)
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Call)
        and ast.unparse(node.func) in ("tl.maximum", "tl.minimum")
        and len(node.args) + len(node.keywords) == 2
    ]
    for line, column in sorted(ends, reverse=True):
        before = b"\n".join([*lines[: line - 1], lines[line - 1][:column]])
        comma = b"" if before.rstrip().endswith(b",") else b", "
        added = comma + b"propagate_nan=tl.PropagateNan.ALL"
        lines[line - 1] = lines[line - 1][:column] + added + lines[line - 1][column:]
    return b"\n".join(lines).decode()


def summarize(target: AscendModel, plan: Plan, details: bool = False) -> Summary:
    estimate, pointers = estimate_alone(target, plan), _pointers(plan)
    assumptions = [
        f"{name} is read on {name_lines(plan.source, sorted(lines))} and may steer an address or a branch: "
        f"{pointers[name].assumption}."
        for name, lines in estimate.trace.steering_lines.items()
    ] or ["No value read from memory steers an address or a branch."]
    assumptions.append("Buffers start on 512-byte boundaries and do not overlap.")
    return Summary.of(estimate, assumptions, details)
