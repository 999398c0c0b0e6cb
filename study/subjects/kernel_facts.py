"""Adds what Triton's compiler knows about each kernel, such as its registers, to a timing."""

import dataclasses
import math
import statistics
from collections.abc import Sequence

from analysis.results import KernelTime
from study.targets.protocol import Compiled, Timing
from variants.plan import Plan

_IDENTIFYING = ("programs", "registers", "warps")  # the profiler has these too


def with_compiled(timing: Timing, launches: Sequence[tuple[Plan, Compiled]]) -> Timing:
    """Adds the compiler's facts to each kernel. If the timing lists none, a single launch counts as one."""
    kernels = timing.kernels
    if not kernels and len(launches) == 1:
        kernels = (KernelTime(launches[0][0].kernel, 1, statistics.median(timing.samples_us)),)
    return dataclasses.replace(timing, kernels=tuple(_described(each, launches) for each in kernels))


def _described(kernel: KernelTime, launches: Sequence[tuple[Plan, Compiled]]) -> KernelTime:
    """The kernel with its launch's facts. Binaries may share a name, so the profiler's facts must match."""
    for plan, compiled in launches:
        facts = {
            "programs": math.prod(plan.launch_grid),
            **{each.name: each.value for each in compiled.facts},
        }
        agrees = all(
            kernel.facts.get(name, value) == value for name, value in facts.items() if name in _IDENTIFYING
        )
        if plan.kernel == kernel.name and agrees:
            return dataclasses.replace(kernel, launch_grid=plan.launch_grid, facts={**facts, **kernel.facts})
    return kernel
