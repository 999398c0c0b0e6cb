"""A whole launch as events: which sequence each program runs, and the traffic that they make together."""

from __future__ import annotations

import math
import random
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from study.ascend.model.core import Core
from study.ascend.model.events import Graph
from study.ascend.model.interpreter import Interpreter
from study.ascend.model.ir import Kernel
from study.ascend.model.library import Library
from study.ascend.model.memory import BUFFER_BITS, Contents, Memory
from study.ascend.model.traffic import Traffic, summarize
from study.ascend.model.views import View

# About four seconds of tracing and pricing. A new link of the graph costs as much as this many steps.
_STEP_BUDGET = 4_000_000
_STEPS_PER_LINK = 40


@dataclass(frozen=True)
class Trace:
    graph: Graph
    programs: Sequence[int]  # each program's node, in launch order
    locked: Mapping[int, float]  # nodes that run one program at a time, and how often
    traffic: Traffic
    cores: int
    steering_lines: Mapping[str, set[int]]  # by buffer: where its values decide an address or a branch
    doubts: tuple[str, ...]

    @property
    def active_cores(self) -> int:
        return min(self.cores, len(self.programs))


def trace(
    kernel: Kernel,
    arguments: Sequence[Contents | int | float],
    launch_grid: Sequence[int],
    cores: int,
    library: Library,
) -> Trace:
    buffers = [argument for argument in arguments if isinstance(argument, Contents)]
    memory, core = Memory(buffers), Core(library)
    pointers = map(memory.pointer, range(len(buffers)))
    given = [next(pointers) if isinstance(argument, Contents) else argument for argument in arguments]
    values = dict(zip(kernel.arguments, given, strict=True))
    values.update(zip(kernel.launch_grid, [*launch_grid, 1, 1], strict=False))
    for index, hidden in enumerate(kernel.hidden, len(buffers) + 1):
        values[hidden] = View(index << BUFFER_BITS, 0, (0,), (1,)) if hidden.space else 0
    interpreter = Interpreter(kernel, values, core, memory)

    count = math.prod(launch_grid)
    starts = range(0, count, cores)
    traced: dict[int, list[int]] = {}
    for start in _ends_first(starts):
        if len(traced) > 2 and core.steps + _STEPS_PER_LINK * core.graph.links > _STEP_BUDGET:
            break
        traced[start] = [interpreter.run(program) for program in range(start, min(start + cores, count))]
    share = sum(map(len, traced.values())) / count
    whole = [start for start, wave in traced.items() if len(wave) == cores]
    programs = [
        node
        for start in starts
        for node in traced.get(start) or traced[min(whole, key=lambda other: abs(other - start))]
    ]

    doubts = [
        f"Line {line} may steer an address or a branch with a value that the model does not know; it took 1."
        for line in sorted(interpreter.guessed_lines)
    ]
    if share < 1:
        doubts.append(
            f"Only {len(traced):,} of {len(starts):,} waves of programs were traced, the first and the last "
            "among them. Each of the others is taken to be like the nearest traced one."
        )
    locked = {node: times / share for node, times in Counter(core.locked).items()}
    traffic = summarize(core.logs, cores, share)
    return Trace(core.graph, programs, locked, traffic, cores, memory.lines_reading, tuple(doubts))


def _ends_first(starts: range) -> list[int]:
    middle = list(starts[1:-1])
    random.Random(0).shuffle(middle)
    return list(dict.fromkeys([starts[0], starts[-1], *middle]))
