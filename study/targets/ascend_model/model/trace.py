"""Traces a whole launch: the events of each program, and the memory traffic that they make together.

A *wave* is a group of consecutive programs, one for each core.
"""

from __future__ import annotations

import bisect
import itertools
import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from study.targets.ascend_model.model.contents import BUFFER_BITS, Contents, Memory
from study.targets.ascend_model.model.core import Core
from study.targets.ascend_model.model.events import Event, Graph
from study.targets.ascend_model.model.interpreter import AccessListener, Interpreter
from study.targets.ascend_model.model.ir import IrOperation, Kernel
from study.targets.ascend_model.model.library import Library
from study.targets.ascend_model.model.traffic import Traffic, summarize
from study.targets.ascend_model.model.views import View
from study.targets.ascend_model.model.weaknesses import wide_integer_lines

# About four seconds of tracing and pricing. A new link of the graph costs as much as this many steps.
_STEP_BUDGET = 4_000_000
_STEPS_PER_LINK = 40


class PointerTarget(NamedTuple):
    """Where a pointer argument points."""

    buffer: int
    offset_bytes: int = 0


@dataclass(frozen=True)
class Trace:
    graph: Graph
    programs: Sequence[int]  # each program's node, in launch order
    locked: Mapping[int, float]  # nodes that run one program at a time, and how often
    traffic: Traffic
    cores: int
    argument_bytes: int
    steering_lines: Mapping[str, set[int]]  # by buffer: where its values decide an address or a branch
    warnings: tuple[str, ...]
    has_masks: bool = False
    wide_integer_lines: frozenset[int] = frozenset()
    calls: Mapping[IrOperation, Mapping[Event, int]] = field(default_factory=dict)  # what the library did

    @property
    def active_cores(self) -> int:
        return min(self.cores, len(self.programs))


def start(
    kernel: Kernel,
    buffers: Sequence[Contents],
    arguments: Sequence[PointerTarget | int | float],
    launch_grid: Sequence[int],
    core: Core,
    watch: AccessListener | None = None,
) -> Interpreter:
    memory = Memory(buffers)
    given = [
        memory.pointer(*argument) if isinstance(argument, PointerTarget) else argument
        for argument in arguments
    ]
    values = dict(zip(kernel.arguments, given, strict=True))
    values.update(zip(kernel.launch_grid, [*launch_grid, 1, 1], strict=False))
    for index, hidden in enumerate(kernel.hidden, len(buffers) + 1):
        values[hidden] = View(index << BUFFER_BITS, 0, (0,), (1,)) if hidden.space else 0
    return Interpreter(kernel, values, core, memory, watch)


def trace(
    kernel: Kernel,
    buffers: Sequence[Contents],
    arguments: Sequence[PointerTarget | int | float],
    launch_grid: Sequence[int],
    cores: int,
    library: Library,
) -> Trace:
    core = Core(library)
    interpreter = start(kernel, buffers, arguments, launch_grid, core)
    count = math.prod(launch_grid)
    traced: dict[int, int] = {}
    for program in _tracing_order(count, cores):
        # Only a whole wave shows which memory lines the cores share. So tracing stops at the budget only
        # between waves, and otherwise at twice the budget.
        spent = (core.steps + _STEPS_PER_LINK * core.graph.links) / _STEP_BUDGET
        if len(traced) > 2 and spent > (1 if program % cores == 0 and len(traced) > 2 * cores else 2):
            break
        traced[program] = interpreter.run(program)
    share = len(traced) / count

    warnings = [
        f"Line {line} may steer an address or a branch with a value that the model does not know; it took 1."
        for line in sorted(interpreter.guessed_lines)
    ]
    if share < 1:
        warnings.append(
            f"Only {len(traced):,} of {count:,} programs were traced, the first and the last among them. "
            "Each of the others is taken to be like a traced one nearby."
        )
    locked = {node: times / share for node, times in core.locked.items()}
    traffic = summarize(
        core.logs, cores, share, (min(cores, count) - 1) / max(min(cores, len(traced)) - 1, 1)
    )
    programs = _filled_in(traced, count, cores)
    launched = core.graph, programs, locked, traffic, cores, _argument_bytes(kernel)
    wide_lines = frozenset(wide_integer_lines(kernel))
    found = interpreter.steering_buffers, tuple(warnings), interpreter.has_masks, wide_lines
    return Trace(*launched, *found, calls=core.calls)


def _argument_bytes(kernel: Kernel) -> int:
    """As the launcher packs them: three pointers of its own, the user's arguments, and the launch grid."""
    total = 3 * 8
    for argument in (*kernel.arguments, *kernel.launch_grid):
        size = 8 if argument.space or argument.bits == 64 else 4
        total += -total % size + size
    return total


def _tracing_order(count: int, cores: int) -> list[int]:
    """The last program, then wave by wave: the first, the last, and the others in a fixed random order."""
    starts = range(0, count, cores)
    middle = list(starts[1:-1])
    random.Random(0).shuffle(middle)
    waves = (range(start, min(start + cores, count)) for start in (starts[0], starts[-1], *middle))
    return list(dict.fromkeys(itertools.chain([count - 1], *waves)))


def _filled_in(traced: Mapping[int, int], count: int, cores: int) -> list[int]:
    """Every program's node. An untraced program copies the one at its place in the nearest traced wave.

    The launch's last program is never copied, since it often has a partial tile.
    """
    templates = sorted(traced)[:-1]
    by_place = [
        [program for program in templates if program % cores == place] or templates for place in range(cores)
    ]

    def nearest(program: int) -> int:
        candidates = by_place[program % cores]
        after = bisect.bisect(candidates, program)
        return min(candidates[max(after - 1, 0) : after + 1], key=lambda other: abs(other - program))

    return [traced[program if program in traced else nearest(program)] for program in range(count)]
