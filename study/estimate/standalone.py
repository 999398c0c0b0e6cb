"""The estimate of a standalone launch, as plain data that can leave the target's process."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from study.estimate.arguments import DescribedBuffer
from study.targets.protocol import Timing
from variants.plan import Plan

if TYPE_CHECKING:
    from study.targets.ascend_model.estimator import AscendModel, Estimate


@dataclass(frozen=True)
class Summary:
    timing: Timing
    assumptions: tuple[str, ...]
    shares: tuple[tuple[int | None, str, float], ...]  # line, cause and share of the time
    text: str


def _pointers(plan: Plan) -> dict[str, DescribedBuffer]:
    return {buffer.name: buffer for buffer in plan.buffers if isinstance(buffer, DescribedBuffer)}


def estimate_alone(target: AscendModel, plan: Plan) -> Estimate:
    return target.estimate(plan, {name: pointer.contents() for name, pointer in _pointers(plan).items()})


def summarize(target: AscendModel, plan: Plan) -> Summary:
    estimate, pointers = estimate_alone(target, plan), _pointers(plan)
    assumptions = [
        f"{name} is read on line {', '.join(map(str, sorted(lines)))} and may steer an address or a branch: "
        f"{pointers[name].assumption}."
        for name, lines in estimate.trace.steering_lines.items()
    ] or ["No value read from memory steers an address or a branch."]
    assumptions.append("Buffers start on 512-byte boundaries and do not overlap.")
    ranked = sorted(estimate.shares.items(), key=lambda pair: -pair[1])
    shares = tuple((line or None, cause.words, share) for (line, cause), share in ranked)
    return Summary(estimate.timing, tuple(assumptions), shares, estimate.explanation(assumptions))
