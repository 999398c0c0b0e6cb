"""Processes that each run one cell, side by side as far as the cores and the memory allow."""

from __future__ import annotations

import contextlib
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any, TypeVar

from study.process import CORES, host_memory
from study.process.forking import ForkServer, Hung
from study.process.output import PrintedOutput, print_to
from study.process.turns import Turns
from study.process.watched import HostedObject, WatchedTarget
from study.targets.protocol import CellFailure
from study.targets.sharing import Access
from variants.errors import AblationError

MOST_ALIVE = 2 * CORES  # more than the cores, since a process that waits to be timed uses no core
_SHARE_OF_HOST = 0.8  # how much of the host's free memory the processes may take
# If free memory falls below this share of what was free at the start, the host may begin to kill processes.
_LEAST_FREE_SHARE = 0.05
_POLL_S = 0.1
# How torch, CUDA's libraries, CuPy, Python and Linux say that memory ran out.
_NO_MEMORY = re.compile(
    r"out of memory|too little free memory|ALLOC_FAILED|allocate memory|MemoryError|\bKilled\b", re.IGNORECASE
)

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Footprint:
    """The memory that one process needs. The defaults hold until one has been measured."""

    host_bytes: int = 1 << 30
    device_bytes: int = 1 << 30


class Stopped(Exception):
    """Another thread's error, or Ctrl-C, is ending the run."""


class CellProcess:
    """The process of one cell. It shares the device during each request, and may ask to have it alone."""

    def __init__(self, pool: Pool, server: ForkServer) -> None:
        self._pool = pool
        self._process = server.fork()
        self._process.grant = self._grant
        self._output = pool.outputs.new_file()
        self.stopping = self._process.stopping
        self.most_alive = 1  # the peak number of the pool's live processes during this one's life

    def open(self, hosted: HostedObject) -> None:
        with self._sharing():
            self._process.request("run", print_to, (self._output,))
            self._pool.target.open_in(self._process)
            self._process.request("host", hosted.name, hosted.arguments)

    def ask(self, method: str, *arguments: Any) -> Any:
        """Calls a method of the object that `open` made in the process."""
        with self._sharing():
            return self._process.request("ask", method, arguments, timeout_s=self._pool.target.timeout_s)

    def run(self, function: Callable[..., None], *arguments: Any, timeout_s: float) -> None:
        """Calls a function in the process, with no turn on the device. It must be importable by its name."""
        self._process.request("run", function, arguments, timeout_s=timeout_s)

    def end(self) -> None:
        turns = self._pool.turns
        if not turns.holds(self):
            turns.switch(self, Access.SHARED)  # freeing its memory is work for the device
        self._process.end()
        self._pool.outputs.pass_on(self._output)
        self._output.unlink()
        turns.memory_was_freed()
        turns.switch(self, Access.NONE)

    def _grant(self, access: Access) -> int:
        self._pool.turns.switch(self, access)
        return self._pool.processes_on_device

    @contextlib.contextmanager
    def _sharing(self) -> Iterator[None]:
        """Holds a shared turn on the device.

        After an error the turn is kept until `end`, because the cell's kernels may still be running.
        """
        self._grant(Access.SHARED)
        yield
        self._grant(Access.NONE)
        self._pool.outputs.pass_on(self._output)


class Pool:
    """Starts and ends cells' processes, and limits how many are alive.

    `device_bytes` is how much device memory they may take together, or None if there is no device.
    With `one_at_a_time`, the target's own process is closed too, so that a cell has the card to itself.
    """

    def __init__(self, target: WatchedTarget, device_bytes: int | None, one_at_a_time: bool) -> None:
        self.target, self.turns = target, Turns()
        self.outputs = PrintedOutput(target.server.scratch)
        self._device_bytes, self._one_at_a_time = device_bytes, one_at_a_time
        self._host_bytes = host_memory.free_bytes()
        self._alive: list[CellProcess] = []  # the oldest first
        self._changed = threading.Condition()
        self._stopped = False
        self.forget_footprints()
        if one_at_a_time:
            target.close()

    def forget_footprints(self) -> None:
        """Call it before a new workload, whose processes may need more memory or less."""
        self._alive_limit = 1 if self._one_at_a_time else MOST_ALIVE
        self._footprint = Footprint()

    def note(self, footprint: Footprint) -> None:
        """Records the memory that a process needed. `capacity` assumes the largest seen so far."""
        with self._changed:
            self._footprint = Footprint(*map(max, vars(self._footprint).values(), vars(footprint).values()))

    @property
    def capacity(self) -> int:
        """How many processes may be alive at once."""
        limits = [self._alive_limit, int(_SHARE_OF_HOST * self._host_bytes) // self._footprint.host_bytes]
        if self._device_bytes is not None:
            limits.append(self._device_bytes // self._footprint.device_bytes)
        return max(1, min(limits))

    @property
    def width(self) -> int:
        """How many processes can work at the same time."""
        return min(self.capacity, CORES)

    @property
    def processes_on_device(self) -> int:
        """The cells' processes, plus the target's own unless it was closed.

        That one is left open because small kernels run slower when only one process is on the device.
        """
        return len(self._alive) + (0 if self._one_at_a_time else 1)

    def run(self, job: Callable[[CellProcess], _Result], server: ForkServer | None = None) -> _Result:
        """Runs the job in a new process. If memory runs out, tries again with fewer processes alive."""
        while True:
            process = self.start(server=server)
            try:
                return job(process)
            except AblationError as error:
                if not self.was_crowded(process, error):
                    raise
            finally:
                self.end(process)

    def start(self, wait_for_room: bool = True, server: ForkServer | None = None) -> CellProcess:
        with self._changed:
            self._changed.wait_for(
                lambda: self._stopped or not wait_for_room or len(self._alive) < self.capacity
            )
            if self._stopped:
                raise Stopped
            self._alive.append(process := CellProcess(self, server or self.target.server))
            for each in self._alive:
                each.most_alive = max(each.most_alive, len(self._alive))
        return process

    def end(self, process: CellProcess) -> None:
        process.end()
        with self._changed:
            self._alive.remove(process)
            self._changed.notify_all()

    def was_crowded(self, process: CellProcess, error: AblationError) -> bool:
        """Whether other processes may have caused the error by using up memory. If so, lowers the limit."""
        if self._stopped:
            raise Stopped
        if process.stopping.is_set():  # by `_stop_some_if_memory_is_low`
            return True
        if process.most_alive == 1 or isinstance(error, Hung) or not _NO_MEMORY.search(str(error)):
            return False
        with self._changed:
            self._alive_limit = min(self._alive_limit, process.most_alive // 2)
        return True

    def side_by_side(
        self,
        job: Callable[[_Item], _Result],
        items: Sequence[_Item],
        advance: Callable[[], None] = lambda: None,
        threads: int = CORES,
    ) -> list[_Result | CellFailure]:
        """Runs the job on each item, in threads, and returns each result or `CellFailure` in order.

        Any other error stops every process, and is raised. `advance` is called as each item finishes.
        """

        def outcome(item: _Item) -> _Result | CellFailure:
            try:
                return job(item)
            except CellFailure as failure:
                return failure

        idle_tasks = self.target.idle_tasks
        with ThreadPoolExecutor(threads) as executor:
            try:
                futures = [executor.submit(outcome, item) for item in items]
                waiting = set(futures)
                while waiting:
                    done, waiting = wait(waiting, 0 if idle_tasks else _POLL_S, FIRST_EXCEPTION)
                    for future in done:
                        future.result()
                        advance()
                    self._stop_some_if_memory_is_low()
                    if waiting and idle_tasks:
                        idle_tasks.pop()()
            except BaseException:
                self._stop()
                executor.shutdown(cancel_futures=True)
                raise
        return [future.result() for future in futures]

    def start_again(self) -> None:
        """Lets processes start again, after an error in `side_by_side` has stopped the pool."""
        self._stopped = False

    def _stop_some_if_memory_is_low(self) -> None:
        """Stops the newer half of the processes, or more, if the host is nearly out of memory.

        Processes that start together can fill the memory before any footprint has been measured.
        """
        with self._changed:
            staying = [process for process in self._alive if not process.stopping.is_set()]
            if len(staying) > 1 and host_memory.free_bytes() < _LEAST_FREE_SHARE * self._host_bytes:
                self._alive_limit = min(self._alive_limit, len(staying) // 2)
                for process in staying[self._alive_limit :]:
                    process.stopping.set()

    def _stop(self) -> None:
        with self._changed:
            self._stopped = True
            for process in self._alive:
                process.stopping.set()
            self._changed.notify_all()
