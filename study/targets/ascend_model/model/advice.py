"""The remedy for one cause of time on one line, chosen by what the compiled kernel does there."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from study.targets.ascend_model.model.counts import count
from study.targets.ascend_model.model.events import Copy, Event, ScalarWork, Transfer
from study.targets.ascend_model.model.ir import Kernel
from study.targets.ascend_model.model.one_element import Finding, findings
from study.targets.ascend_model.model.prices import TimeCause
from study.targets.ascend_model.model.trace import Trace

_LARGER_TILES = "Use larger tiles, so that each transfer or instruction does more."
_LONGER_ROWS = "Move longer contiguous rows, in multiples of 32 bytes, and rearrange them in UB."
_FEWER_BYTES = "Move fewer bytes: read and write each tensor once, in a narrow type."
_MORE_ROWS = "Work on several rows at once."
# The remedy for each cause, used where no more exact one is found.
_DEFAULT_REMEDIES = {
    TimeCause.LAUNCH: "Fuse this kernel with the one before or after it.",
    TimeCause.DISPATCH: "Launch fewer programs, and no idle ones.",
    TimeCause.MASKS: "Drop the masks where the tile divides the size.",
    TimeCause.PROGRAM_START: "Launch at most one program for each core, and loop over the tiles inside it.",
    TimeCause.SCALAR_WORK: _LARGER_TILES,
    TimeCause.SCALAR_UB: f"Single values pass through UB, as after a reduction. {_MORE_ROWS}",
    TimeCause.SCALAR_LOAD: "Work on several rows at once, and load their single values as one tile.",
    TimeCause.SCALAR_STORE: "Gather the values in UB, and store them as a contiguous block.",
    TimeCause.FLAG: _LARGER_TILES,
    TimeCause.VECTOR_WORK: "Do less arithmetic on whole tiles: compute what repeats once, outside the loop.",
    TimeCause.VECTOR_DRAIN: _LARGER_TILES,
    TimeCause.COPY: "Keep the data in one layout, with long rows.",
    TimeCause.LOAD_LATENCY: _LARGER_TILES,
    TimeCause.LOAD_BURSTS: _LONGER_ROWS,
    TimeCause.LOAD_BYTES: _FEWER_BYTES,
    TimeCause.LOAD_SHARING: (
        "Load shared data once, outside loops, or start each program at another place in it."
    ),
    TimeCause.STORE_LATENCY: "Store larger contiguous blocks, not single elements or small tiles.",
    TimeCause.STORE_BURSTS: _LONGER_ROWS,
    TimeCause.STORE_BYTES: _FEWER_BYTES,
    TimeCause.STORE_SHARING: "Give each program its own 512-byte lines to store to.",
    TimeCause.ATOMIC: "Accumulate in UB, and update global memory once for each program.",
}
# The causes that one-element work can add to: the first always, the second only if it is in global memory.
_ON_THE_CORE = (TimeCause.SCALAR_WORK, TimeCause.SCALAR_UB, TimeCause.FLAG)
_IN_GLOBAL_MEMORY = (
    TimeCause.SCALAR_LOAD,
    TimeCause.SCALAR_STORE,
    TimeCause.LOAD_LATENCY,
    TimeCause.STORE_LATENCY,
)
_BANDWIDTH = (TimeCause.LOAD_BYTES, TimeCause.STORE_BYTES)
_FREE_ARGUMENT_BYTES = 64  # launch arguments up to this size add nothing to a program's dispatch
_WORTH_SPLITTING_US = 10  # below this, more cores gain little: starting them all takes 2 to 4 µs
_LOCK_ROUTINES = ("sync_block", "free_lock")
_LOCK = "The compiler takes a lock that all programs share, as it does for tl.atomic_cas and tl.atomic_xchg."


@dataclass(frozen=True)
class Advice:
    remedy: str
    operation: str = ""  # what goes one element at a time, if that is the cause


class Adviser:
    def __init__(self, kernel: Kernel, trace: Trace, time_us: float) -> None:
        self._trace, self._time_us = trace, time_us
        self._findings = functools.cache(lambda line: findings(kernel, line, trace.calls))
        self._counts = functools.cache(lambda line: count(kernel, trace, line))
        self._locking_lines = {
            part.line
            for part in kernel.body.walk()
            if part.attributes.get("callee", "").startswith(_LOCK_ROUTINES)
        }

    def advice(self, line: int, cause: TimeCause) -> Advice:
        """All the advice from `pieces`, joined into one."""
        pieces = self.pieces(line, cause)
        remedy = " ".join(dict.fromkeys(piece.remedy for piece in pieces))
        return Advice(remedy, "; ".join(piece.operation for piece in pieces))

    def pieces(self, line: int, cause: TimeCause) -> list[Advice]:
        """One for each operation that goes one element at a time, or else one for the cause."""
        found = (each for each in self._findings(line) if self._explains(each, line, cause))
        named = [Advice(each.rewrite.value, each.operation) for each in found]
        return named or [Advice(self._specific_remedy(line, cause) or _DEFAULT_REMEDIES[cause])]

    def _explains(self, finding: Finding, line: int, cause: TimeCause) -> bool:
        if cause.pipe == "vector":
            return bool(self._counts(line).one_element_loops_by_trips)
        return cause in _ON_THE_CORE or (cause in _IN_GLOBAL_MEMORY and finding.in_global_memory)

    def _specific_remedy(self, line: int, cause: TimeCause) -> str:
        trace = self._trace
        few_programs = trace.active_cores <= trace.cores / 2
        if cause is TimeCause.DISPATCH:
            remedy = _DEFAULT_REMEDIES[TimeCause.LAUNCH if few_programs else cause]
            if trace.argument_bytes <= _FREE_ARGUMENT_BYTES:
                return remedy
            return (
                f"{remedy} Each program is slower to start for its {trace.argument_bytes} bytes of "
                "arguments: make sizes and strides constexpr."
            )
        if cause is TimeCause.PROGRAM_START and len(trace.programs) <= trace.cores:
            return _DEFAULT_REMEDIES[TimeCause.LAUNCH]
        if (
            cause in (TimeCause.VECTOR_WORK, *_BANDWIDTH)
            and few_programs
            and self._time_us > _WORTH_SPLITTING_US
        ):
            return f"The launch uses {trace.active_cores} of {trace.cores} cores. Use more programs."
        if cause is TimeCause.VECTOR_WORK and self._counts(line).vector_fill < 0.5:
            return "The vector instructions are less than half full. Give the last axis 256 bytes or more."
        if cause in _BANDWIDTH and self._routines(line, _is_misaligned):
            return f"Start rows on 512-byte boundaries, which these miss. {_FEWER_BYTES}"
        if cause is TimeCause.COPY and (
            routines := self._routines(line, lambda event: isinstance(event, Copy))
        ):
            return f"Most of the copies are in the library's `{routines[0]}`. {_DEFAULT_REMEDIES[cause]}"
        if cause is TimeCause.SCALAR_UB and (routines := self._routines(line, _is_ub_access)):
            return f"The library's `{routines[0]}` takes a few values singly in each call. {_MORE_ROWS}"
        if cause in (TimeCause.SCALAR_LOAD, TimeCause.SCALAR_STORE) and line in self._locking_lines:
            return _LOCK
        return ""

    def _routines(self, line: int, matches: Callable[[Event], bool]) -> list[str]:
        """The library routines on a line whose events match, the busiest first."""
        made: Counter[str] = Counter()
        for call, events in self._trace.calls.items():
            if call.line == line:
                made[call.attributes["callee"]] += sum(n for event, n in events.items() if matches(event))
        return [routine for routine, times in made.most_common() if times]


def _is_misaligned(event: Event) -> bool:
    return isinstance(event, Transfer) and event.misaligned_bytes > 0


def _is_ub_access(event: Event) -> bool:
    return isinstance(event, ScalarWork) and event.kind == "ub_access"
