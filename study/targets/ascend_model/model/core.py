"""One core running one program at a time: its library calls, scalar cache and log of transfers."""

from __future__ import annotations

import math
from collections import Counter, OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from study.targets.ascend_model.model import instructions
from study.targets.ascend_model.model.events import LINE_BYTES, Event, Graph, ScalarKind, ScalarWork, Transfer
from study.targets.ascend_model.model.ir import IrOperation
from study.targets.ascend_model.model.library import Library
from study.targets.ascend_model.model.traffic import Pattern, TransferLog, line_runs
from study.targets.ascend_model.model.views import View

CACHE_LINE_BYTES = 64
_CACHE_LINES = 32 * 1024 // CACHE_LINE_BYTES
# Each call is recorded as if its data were in the 512-byte line at this address. One recording then serves
# every address with the same offset within a line.
_PLACEHOLDER_ADDRESS = 1 << 40
_STEPS_PER_CALL = 20
_ACCESS_KINDS: dict[tuple[bool, bool], ScalarKind] = {
    (False, True): "gm_load_hit",
    (False, False): "gm_load_miss",
    (True, True): "gm_store",
    (True, False): "gm_store_miss",
}


class ScalarCache:
    """Least recently used. Each program finds it empty."""

    def __init__(self) -> None:
        self._lines: OrderedDict[int, None] = OrderedDict()
        self.lookups = 0

    def clear(self) -> None:
        self._lines.clear()

    def hits(self, line: int) -> bool:
        self.lookups += 1
        if line in self._lines:
            self._lines.move_to_end(line)
            return True
        self._lines[line] = None
        if len(self._lines) > _CACHE_LINES:
            self._lines.popitem(last=False)
        return False


class Core:
    def __init__(self, library: Library) -> None:
        self.library = library
        self.graph = Graph()
        self.cache = ScalarCache()
        self.logs: list[TransferLog] = []
        # How often each node ran under the lock that all programs share.
        self.locked: Counter[int] = Counter()
        self.calls: dict[IrOperation, Counter[Event]] = {}  # the most of each event that one call made
        self.program = 0
        self.transfers = 0  # calls with a transfer, in all programs so far
        self.steps = 0  # our own work in tracing, which trace.py limits

    def start(self, program: int) -> None:
        self.program = program
        self.cache.clear()

    def access(self, line: int, is_store: bool, hit: bool) -> int:
        return self.graph.add(ScalarWork(line, _ACCESS_KINDS[is_store, hit]))


@dataclass(frozen=True)
class _Recording:
    """What a library call does with one set of arguments.

    `events` are nodes of the graph. None stands for a scalar access to global memory, which may hit or miss
    the cache. So `nodes` keeps the whole call's node for each sequence of hits and misses.
    """

    events: list[int | None]
    cache_lines: list[int]  # one for each None, from the call's first 512-byte line
    pattern: int | None  # an index into the log's `patterns`, or None if the call has no transfer
    nodes: dict[tuple[bool, ...], int] = field(default_factory=dict)


class CallSite:
    """One call in the IR. The library is run once for each distinct set of arguments."""

    def __init__(self, core: Core, operation: IrOperation, preamble: Sequence[Event]) -> None:
        self._core, self._operation, self._preamble = core, operation, preamble
        spaces = [operand.space for operand in operation.operands]
        self._global_operand = spaces.index("gm") if "gm" in spaces else None
        self.in_global_memory = (
            None if self._global_operand is None else operation.operands[self._global_operand]
        )
        # A call's source is its first operand, so global memory in a later one means a store.
        self.log = TransferLog(operation.line, is_store=bool(self._global_operand))
        self._site = len(core.logs)
        core.logs.append(self.log)
        self._recordings: dict[tuple[View | int, ...], _Recording] = {}
        self._by_log: dict[tuple[bytes, int], _Recording] = {}

    def call(self, arguments: list[View | int]) -> int:
        core, first_line = self._core, 0
        if self._global_operand is not None:
            view = arguments[self._global_operand]
            assert isinstance(view, View)
            address = view.base + view.offset * self._operation.operands[self._global_operand].bits // 8
            first_line, misalignment = divmod(address, LINE_BYTES)
            arguments[self._global_operand] = View(
                _PLACEHOLDER_ADDRESS + misalignment, 0, view.sizes, view.strides
            )
        key = tuple(arguments)
        recording = self._recordings.get(key)
        if recording is None:
            recording = self._recordings[key] = self._record(key)
        if recording.pattern is not None:
            core.transfers += 1
            self.log.executions.extend((core.program, core.transfers, first_line, recording.pattern))
        origin = first_line * (LINE_BYTES // CACHE_LINE_BYTES)
        hits = tuple([core.cache.hits(origin + line) for line in recording.cache_lines])
        core.steps += len(hits) // 4
        if hits not in recording.nodes:
            accesses = (core.access(self._operation.line, self.log.is_store, hit) for hit in hits)
            recording.nodes[hits] = core.graph.condensed(
                event or next(accesses) for event in recording.events
            )
        return recording.nodes[hits]

    def _record(self, arguments: Sequence[View | int]) -> _Recording:
        """Runs the library. Calls that differ only in UB addresses mostly share one decoded recording."""
        largest = max((math.prod(view.sizes) for view in arguments if isinstance(view, View)), default=1)
        key = self._core.library.call(self._operation.attributes["callee"], arguments), largest
        self._core.steps += _STEPS_PER_CALL
        if key not in self._by_log:
            self._by_log[key] = self._decode(*key)
        return self._by_log[key]

    def _decode(self, log: bytes, largest: int) -> _Recording:
        function, line = self._operation.attributes["callee"], self._operation.line
        caller = instructions.Caller(function, line, self._site, largest)
        events: list[Event | None] = [*self._preamble]
        cache_lines: list[int] = []
        starts, ends, moved_bytes = [], [], 0
        for record in self._core.library.instructions(function, log):
            if record.name in ("LOAD.GM", "STORE.GM"):
                cache_line = (record.operands[0] - _PLACEHOLDER_ADDRESS) // CACHE_LINE_BYTES
                if cache_lines[-1:] == [cache_line]:
                    events.append(ScalarWork(line, _ACCESS_KINDS[self.log.is_store, True]))
                else:
                    events.append(None)
                    cache_lines.append(cache_line)
                continue
            event = instructions.decode(record, caller)
            if isinstance(event, Transfer):
                if not event.bursts or not event.burst_bytes:
                    continue
                addresses, size = instructions.bursts(record)
                starts.append(addresses - _PLACEHOLDER_ADDRESS)
                ends.append(starts[-1] + size)
                moved_bytes += event.moved_bytes
            events.append(event)
        self._core.steps += 4 * len(events)
        nodes = [None if event is None else self._core.graph.add(event) for event in events]
        miss = ScalarWork(line, _ACCESS_KINDS[self.log.is_store, False])
        made = Counter(event or miss for event in events)
        self._core.calls[self._operation] = made | self._core.calls.get(self._operation, Counter())
        if not starts:
            return _Recording(nodes, cache_lines, None)
        self.log.patterns.append(
            Pattern(line_runs(np.concatenate(starts), np.concatenate(ends)), moved_bytes, int(starts[0][0]))
        )
        return _Recording(nodes, cache_lines, len(self.log.patterns) - 1)
