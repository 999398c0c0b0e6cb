"""The events of a program on a core, and a graph that stores each distinct sequence of them once.

An event's `line` is its line in the kernel's source.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

BLOCK_BYTES = 32  # UB's unit of alignment
REPEAT_BYTES = 256  # what a vector instruction works on in one step, which the vendor calls a repeat
LINE_BYTES = 512  # a line of global memory

Pipe = Literal["scalar", "vector", "load", "store"]
ScalarKind = Literal[
    "operation", "sized_call", "ub_access", "gm_load_hit", "gm_load_miss", "gm_store", "gm_store_miss"
]


@dataclass(frozen=True)
class ScalarWork:
    line: int
    kind: ScalarKind
    count: int = 1


@dataclass(frozen=True)
class Vector:
    line: int
    family: str  # selects its cost per repeat: the constant `repeat.<family>`
    repeats: int
    used_bytes: int  # of the `repeats` * 256 that it could have worked on
    ragged: bool = False  # a two-operand instruction whose element count is not whole repeats
    blocks_per_bank: int = 1
    busy_share: float = 1.0  # of a repeat's blocks, where the mask leaves the others idle


@dataclass(frozen=True)
class Copy:
    """From UB to UB, on the vector pipe."""

    line: int
    bursts: int
    burst_bytes: int


@dataclass(frozen=True)
class Transfer:
    """One DMA instruction between global memory and UB."""

    line: int
    pipe: Literal["load", "store"]
    site: int  # the call in the IR; `Traffic` is kept by site
    bursts: int
    burst_bytes: int
    moved_bytes: int  # in whole blocks
    misaligned_bytes: int  # of `moved_bytes`, in long bursts that start off a 512-byte line
    atomic: bool
    adjacent: bool = False  # each burst starts within a block of the last one's end


@dataclass(frozen=True)
class Barrier:
    line: int
    pipe: Pipe | Literal["all"]


@dataclass(frozen=True)
class PipeFlag:
    line: int
    action: Literal["set", "wait"]
    source: Pipe
    target: Pipe
    number: int


@dataclass(frozen=True)
class OneElementLoop:
    """Marks a loop whose calls work on a single element. It takes no time of its own."""

    line: int
    trips: int


@dataclass(frozen=True)
class NarrowTile:
    """Marks a masked load of narrow rows. It takes time only in draws that apply `Weakness.NARROW_ROWS`."""

    line: int
    elements: int


Event = ScalarWork | Vector | Copy | Transfer | Barrier | PipeFlag | OneElementLoop | NarrowTile
Node = Event | tuple[int, ...]
NOTHING = 0


class Graph:
    """A node is an event or a sequence of earlier nodes, so loops and programs that are alike share one."""

    def __init__(self) -> None:
        self.nodes: list[Node] = [()]
        self.links = 0  # the total length of all sequences
        self._numbers: dict[Node, int] = {(): NOTHING}

    def add(self, node: Node) -> int:
        number = self._numbers.get(node)
        if number is None:
            number = self._numbers[node] = len(self.nodes)
            self.nodes.append(node)
            self.links += len(node) if isinstance(node, tuple) else 0
        return number

    def sequence(self, nodes: Sequence[int]) -> int:
        return nodes[0] if len(nodes) == 1 else self.add(tuple(nodes))

    def loop(self, nodes: Sequence[int]) -> int:
        """Adds a long sequence as a binary tree, so that a repeating pattern needs few distinct nodes."""
        while len(nodes) > 2:
            nodes = [self.sequence(nodes[start : start + 2]) for start in range(0, len(nodes), 2)]
        return self.sequence(nodes)

    def condensed(self, numbers: Iterable[int]) -> int:
        """A sequence whose runs of scalar work are summed by kind, since their order changes nothing."""
        nodes: list[int] = []
        for is_scalar, run in itertools.groupby(
            numbers, lambda number: isinstance(self.nodes[number], ScalarWork)
        ):
            if not is_scalar:
                nodes += run
                continue
            for number, times in Counter(run).items():
                event = self.nodes[number]
                assert isinstance(event, ScalarWork)
                nodes.append(self.add(ScalarWork(event.line, event.kind, event.count * times)))
        return self.loop(nodes) if len(nodes) > 64 else self.sequence(nodes)

    def tally(self, roots: Mapping[int, int]) -> Counter[Event]:
        """How often each event happens, given how often each root does."""
        times = Counter(roots)
        events: Counter[Event] = Counter()
        for number in range(len(self.nodes) - 1, 0, -1):
            node, count = self.nodes[number], times.get(number)
            if not count:
                continue
            if isinstance(node, tuple):
                for child in node:
                    times[child] += count
            else:
                events[node] = count
        return events
