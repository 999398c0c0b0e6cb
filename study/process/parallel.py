"""Opens a run's targets, and spreads the estimates of a family's cells over several cores."""

from __future__ import annotations

import contextlib
import os
import queue
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

from study.process.child import COMPILE_THREADS
from study.process.forking import ForkServer
from study.process.watched import WatchedTarget
from study.targets.protocol import Request, Timing
from variants.errors import InputError

if TYPE_CHECKING:
    from analysis.folder.manifest import Settings

Job = Callable[[WatchedTarget], Timing]  # times one cell, in any process of the target

MOST_HELPERS = min(COMPILE_THREADS, 4) - 1  # each is a process of about 400 MB


class ParallelTarget(WatchedTarget):
    """A watched target with *helpers*: copies of it that estimate cells before their times are asked for."""

    def __init__(self, name: str, request: Request, timeout_s: float, server: ForkServer) -> None:
        super().__init__(name, request, timeout_s, server)
        self.helpers: list[WatchedTarget] = []
        self._idle: queue.SimpleQueue[WatchedTarget] = queue.SimpleQueue()
        self._threads = ThreadPoolExecutor(1)
        self._ahead: dict[Job, Future[Timing]] = {}

    def __exit__(self, *_: object) -> None:
        self.close_all()

    def close_all(self) -> None:
        for helper in self.helpers:
            helper.stopping.set()
        self._threads.shutdown(cancel_futures=True)
        for target in (self, *self.helpers):
            target.close()

    def add_helpers(self, helpers: int) -> None:
        self.server.load("torch")
        self._threads = ThreadPoolExecutor(max(helpers, 1))
        for _ in range(helpers):
            helper = self.copy()
            self.helpers.append(helper)
            self._idle.put(helper)

    def work_ahead(self, jobs: Sequence[Job]) -> None:
        """Starts the helpers on the jobs that `do` will later be called with, in this order.

        The helpers begin with the last job and `do` with the first, so that they meet in the middle.
        """
        for job in reversed(jobs) if self.helpers else ():
            self._ahead[job] = self._threads.submit(self._help, job)

    def do(self, job: Job) -> Timing:
        """Takes the result from a helper that has begun the job, or else does the job here."""
        ahead = self._ahead.pop(job, None)
        return job(self) if ahead is None or ahead.cancel() else ahead.result()

    def _help(self, job: Job) -> Timing:
        helper = self._idle.get()
        try:
            return job(helper)
        finally:
            self._idle.put(helper)


class Targets(contextlib.ExitStack):
    """A run's targets: one for each compiler, opened when they are first needed.

    `raw` returns the folder for a profiler's raw output. A `server` that is passed in is not closed here.
    """

    def __init__(
        self, timeout_s: float, raw: Callable[[], Path] | None = None, server: ForkServer | None = None
    ) -> None:
        super().__init__()
        self._timeout_s, self._raw = timeout_s, raw
        self.server = server or self.enter_context(contextlib.closing(ForkServer()))
        self._opened: list[ParallelTarget] = []
        self.idle_tasks: list[Callable[[], object]] = []  # for the command to do while a target is busy

    def open(self, settings: Settings, users_code: bool = False) -> list[ParallelTarget]:
        """Opens every compiler's target, so that a bad --compiler is refused before anything is timed."""
        if self._opened:
            return self._opened
        chosen = settings.chip, settings.device, settings.cache, settings.draws, settings.seed or 0
        raw = str(self._raw()) if self._raw else None
        for compiler in settings.compiler or [""]:
            name = os.path.expanduser(compiler)  # noqa: PTH111 (a run records the home folder as ~)
            request = Request(*chosen, raw, name or None, settings.timing, users_code)
            target = ParallelTarget(str(settings.target), request, self._timeout_s, self.server)
            target.idle_tasks = self.idle_tasks
            self.enter_context(target)
            if settings.timing not in (None, target.setup.timing):
                raise InputError(f"{settings.target} has one way to get a time. Leave out --timing.")
            if any(target.setup.compiler == other.setup.compiler for other in self._opened):
                raise InputError(f"--compiler {compiler} is {target.setup.compiler} again. Name each once.")
            self._opened.append(target)
        return self._opened
