"""Times a launcher's cells on a card, each timing in a new process.

Times of one kernel agree closely within a process, and differ by up to 3% between processes. So every block
and every control has processes of its own, and an interval over blocks covers that spread.
"""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from study.gate.values import NotRecorded
from study.process.pool import MOST_ALIVE, CellProcess
from study.subjects.cell_runs import CellRuns
from study.subjects.messages import CellReport
from study.targets.protocol import CellFailure, Timing
from variants.errors import AblationError
from variants.launcher.options import Call

# A process that is ready, or why there is none. None means that the others left it too little memory.
_State = CellProcess | CellFailure | NotRecorded | None


@dataclass(frozen=True, eq=False)
class GatedCell:
    call: Call
    report: CellReport


class TimingBatches:
    """Processes start side by side, as many as fit. Then each is timed while the others are idle."""

    def __init__(self, runs: CellRuns) -> None:
        self._runs, self._processes, self._pool = runs, runs.processes, runs.processes.pool
        self._announced: list[GatedCell] = []
        self._waiting: dict[Call, list[CellProcess | CellFailure]] = defaultdict(list)
        self._alive: list[CellProcess] = []

    def announce(self, cell: GatedCell) -> None:
        """Queues a cell for timing, so that its process can start in a batch with those before it."""
        self._announced.append(cell)

    def time(self, cell: GatedCell) -> Timing:
        while not (timing := self._try(cell)):
            self._end_all()
        if cell in self._announced:
            self._announced.remove(cell)
        if not self._announced:
            self._end_all()
        return timing

    def cancel(self) -> None:
        """Ends all waiting processes, to make room for other work."""
        self._announced.clear()
        self._end_all()

    def _end_all(self) -> None:
        alive, self._alive = self._alive, []
        self._waiting.clear()
        self._pool.side_by_side(self._pool.end, alive, threads=MOST_ALIVE)

    def _try(self, cell: GatedCell) -> Timing | None:
        """Times the cell once.

        Returns None if it must start again: the other processes left it too little memory, or a part of the
        baseline's results had to be saved first.
        """
        try:
            if not self._waiting[cell.call]:
                self._start_batch(cell)
            if not self._waiting[cell.call]:
                return None
            if isinstance(process := self._waiting[cell.call].pop(), CellFailure):
                raise process
            try:
                with self._processes.naming_the_checkout(cell.call):
                    return self._runs.timing(process, cell.report)
            except NotRecorded as part:
                self._end_all()
                self._runs.record(cell.call, part)
                return None
            except AblationError as error:
                self._drop(process, error)
                return None
        except CellFailure:
            self._announced = [each for each in self._announced if each != cell]
            raise

    def _start_batch(self, first: GatedCell) -> None:
        """Starts processes for `first` and the cells queued next. Batches are of about equal size."""
        self._end_all()
        cells = list(self._announced)
        if first in cells:
            cells.remove(first)
        batches = math.ceil((len(cells) + 1) / self._pool.capacity)
        cells = [first, *cells][: math.ceil((len(cells) + 1) / batches)]
        started = self._pool.side_by_side(self._start_process, cells, threads=len(cells))
        # Host times are taken one at a time, with the others idle. Warm-ups are slow, and can overlap.
        for request, threads in (("time_on_host", 1), ("warm_up", len(cells))):
            step = functools.partial(self._ask_if_ready, request)
            started = self._pool.side_by_side(step, list(zip(cells, started, strict=True)), threads=threads)
        for cell, process in zip(cells, started, strict=True):
            if isinstance(process, CellProcess | CellFailure):
                self._waiting[cell.call].append(process)
        for cell, part in zip(cells, started, strict=True):
            if isinstance(part, NotRecorded):
                self._end_all()
                self._runs.record(cell.call, part)

    def _start_process(self, cell: GatedCell) -> _State:
        """Starts a process and calls the cell in it, so that it is ready to be timed."""
        self._alive.append(process := self._pool.start(wait_for_room=False))

        def start() -> None:
            with self._processes.opened(process, cell.call):
                work, baseline = process.ask("call").work, self._runs.baseline(cell.call.workload)
                assert baseline
                right = self._runs.expectation(cell.call, baseline)
                if work != cell.report.work:  # it runs other code than was checked, as after retuning
                    process.ask("gate", right, False)
                process.ask("trust_earlier_gate", right, cell.report.later)

        return self._try_step(process, start)

    def _ask_if_ready(self, request: str, item: tuple[GatedCell, _State]) -> _State:
        """Sends the request to the cell's process. If it has none, the reason is passed on."""
        cell, process = item
        if not isinstance(process, CellProcess):
            return process

        def ask() -> None:
            with self._processes.naming_the_checkout(cell.call):
                process.ask(request)

        return self._try_step(process, ask)

    def _try_step(self, process: CellProcess, step: Callable[[], None]) -> _State:
        """Returns the process if the step succeeds. Otherwise ends it, and returns or raises the reason."""
        try:
            step()
        except NotRecorded as part:
            self._end(process)
            return part
        except AblationError as error:
            self._drop(process, error)
            return None
        return process

    def _drop(self, process: CellProcess, error: AblationError) -> None:
        """Ends a process that failed. Raises its error, unless the others had left it too little memory."""
        self._end(process)
        if not self._pool.was_crowded(process, error):
            raise error

    def _end(self, process: CellProcess) -> None:
        self._alive.remove(process)
        self._pool.end(process)
