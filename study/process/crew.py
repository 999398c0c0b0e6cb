"""An estimating target on several cores. A device is never shared: its times would disturb each other."""

from __future__ import annotations

import importlib
import queue
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

from study.process.child import COMPILE_THREADS
from study.process.watched import WatchedTarget
from study.targets.protocol import Request, Timing
from variants.plan import Plan

if TYPE_CHECKING:
    from study.process.watched import Inputs

MOST_HELPERS = min(COMPILE_THREADS, 4) - 1  # each is a process of about 400 MB
_MOST_WAITING_BYTES = 1 << 28


class Crew(WatchedTarget):
    """A watched target with helpers, which are further copies of it that work ahead on its times."""

    def __init__(self, name: str, request: Request, timeout_s: float, helpers: int) -> None:
        super().__init__(name, request, timeout_s)
        self.helpers = [WatchedTarget(name, request, timeout_s) for _ in range(helpers)]
        self._idle: queue.SimpleQueue[WatchedTarget] = queue.SimpleQueue()
        for helper in self.helpers:
            self._idle.put(helper)
        self._threads = ThreadPoolExecutor(max(helpers, 1))
        self._ahead: dict[int, Future[Timing]] = {}

    def __exit__(self, *_: object) -> None:
        self.dismiss()

    def dismiss(self) -> None:
        for helper in self.helpers:
            helper.stopping.set()
        self._threads.shutdown(cancel_futures=True)
        for target in (self, *self.helpers):
            target.close()

    def warm_up(self) -> None:
        """Every process needs torch, whose import takes seconds. So they all import it at the same time."""
        for helper in self.helpers:
            helper.setup = self.setup  # which it must find when it opens
            self._threads.submit(self._help, WatchedTarget.apply, _import_torch)
        process = self._running()
        with self._ended_unless_finished():
            process.send("apply", _import_torch, ())
            _import_torch(None)
            process.receive(None)

    def work_ahead(self, jobs: Iterable[tuple[Plan, Inputs]]) -> None:
        """`time` will be asked for these very plans, in this order. Helpers start from the other end."""
        taken, sizes = [], {}
        for plan, inputs in jobs if self.helpers else ():
            sizes[id(inputs)] = sum(tensor.nbytes for tensor in inputs.values())
            if len(sizes) > 1 and sum(sizes.values()) > _MOST_WAITING_BYTES:
                break
            taken.append((plan, inputs))
        for plan, inputs in reversed(taken):
            self._ahead[id(plan)] = self._threads.submit(self._help, WatchedTarget.time, plan, inputs)

    def time(self, plan: Plan, inputs: Inputs) -> Timing:
        ahead = self._ahead.pop(id(plan), None)
        return super().time(plan, inputs) if ahead is None or ahead.cancel() else ahead.result()

    def _help(self, method: Callable[..., Any], *arguments: Any) -> Any:
        helper = self._idle.get()
        try:
            return method(helper, *arguments)
        finally:
            self._idle.put(helper)


def _import_torch(_: object) -> None:
    importlib.import_module("torch")
