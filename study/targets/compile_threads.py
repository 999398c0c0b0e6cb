"""Threads that compile an autotuner's configs, on whichever cores the study's other processes leave free."""

import contextlib
import fcntl
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

_MOST_THREADS = 8  # each compile may take a few hundred MB
_POLL_S = 0.05


class CompileThreads(ThreadPoolExecutor):
    """A thread pool whose jobs each reserve a core first, by locking that core's file in `folder`.

    File locks work across processes, and are released if a process is killed. Each pool may run one job
    without a core, so that a cell that hangs while it holds cores cannot block the others.
    """

    def __init__(self, folder: Path) -> None:
        super().__init__(_MOST_THREADS)
        self._cores = [folder / f"core-{number}" for number in os.sched_getaffinity(0)]
        self._next_in_line, self._without_a_core = threading.Lock(), threading.Lock()

    def submit(self, job: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Future[Any]:
        def reserve_and_run() -> Any:
            with contextlib.ExitStack() as held:
                with self._next_in_line:
                    while not self._try_to_reserve(held):
                        time.sleep(_POLL_S)
                return job(*arguments, **keywords)

        return super().submit(reserve_and_run)

    def _try_to_reserve(self, held: contextlib.ExitStack) -> bool:
        for core in self._cores:
            with contextlib.suppress(BlockingIOError), contextlib.ExitStack() as opened:
                fcntl.flock(opened.enter_context(core.open("w")), fcntl.LOCK_EX | fcntl.LOCK_NB)
                held.push(opened.pop_all())
                return True
        if self._without_a_core.acquire(blocking=False):
            held.callback(self._without_a_core.release)
            return True
        return False
