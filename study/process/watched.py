"""A target seen from the command: every call has a time limit, and a lost process is replaced."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from study.process.child import COMPILE_THREADS, Raised
from study.process.forking import Crashed, ForkServer, Hung, Process
from study.targets.known import find_target
from study.targets.protocol import CellFailure, Compiled, Request, Setup, Timing
from variants.errors import MissingRequirement
from variants.plan import Plan

if TYPE_CHECKING:
    import torch

    Inputs = Mapping[str, torch.Tensor]

DEFAULT_TIMEOUT_S = 180.0
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class HostedObject:
    """An object that lives beside the target in each of its processes: `MODULE:CLASS`(target, *arguments)."""

    name: str
    arguments: tuple[Any, ...]


class WatchedTarget:
    """Use it in a `with` statement, which opens the target. A cell's trouble is raised as a `CellFailure`.

    `inputs` are a workload's plain values (`make_inputs`). They cross to the target's process only when
    they are another object than in the last call, and are laid out there as each plan says.
    """

    setup: Setup

    def __init__(
        self,
        name: str,
        request: Request,
        timeout_s: float = DEFAULT_TIMEOUT_S,
        server: ForkServer | None = None,
    ) -> None:
        self.name, self.request, self.timeout_s = name, request, timeout_s
        self.server, self._owns_server = server or ForkServer(), server is None
        self._process: Process | None = None
        self._held: dict[str, Any] = {}
        self.idle_tasks: list[Callable[[], object]] = []  # done, last first, while an answer is awaited
        self.calls = 0  # answered by the present process
        self.stopping = threading.Event()  # set it to end a call that another thread waits in

    def __enter__(self) -> WatchedTarget:
        try:
            self.setup = self._open()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
        if self._owns_server:
            self.server.close()

    def copy(self, server: ForkServer | None = None) -> WatchedTarget:
        """Another process of the same target, which must find the same setup when it opens."""
        other = WatchedTarget(self.name, self.request, self.timeout_s, server or self.server)
        other.setup = self.setup
        return other

    def open_in(self, process: Process) -> Setup:
        """Opens the target in a new process. After the first time, it must be found as it was."""
        try:
            # With no time limit, since the toolchain may be installing.
            setup = process.request("open", find_target(self.name).module, self.request)
        except CellFailure as failure:
            raise MissingRequirement(
                f"The {self.name} target did not open: {failure}. `ablate doctor` checks its stack."
            ) from None
        if setup != getattr(self, "setup", setup):
            raise MissingRequirement(f"The {self.name} target changed during the run. Check the device.")
        return setup

    def compile(self, plans: Sequence[Plan]) -> Iterator[tuple[int, Compiled | CellFailure]]:
        """Compile in parallel, and yield each plan's index and result as it comes."""
        waiting, alone = list(range(len(plans))), 0
        while waiting:
            batch = waiting[:1] if alone else waiting.copy()
            alone = max(0, alone - 1)
            process, suspect = self._running(), False
            try:
                with self._ended_unless_finished():
                    process.send("compile", [plans[index] for index in batch])
                    while reply := process.receive(self.timeout_s):
                        place, result = reply
                        waiting.remove(batch[place])
                        if isinstance(result, Raised):
                            suspect |= result.kind is None
                            result = result.error()
                            if not isinstance(result, CellFailure):
                                raise result
                        yield batch[place], result
            except (Crashed, Hung) as failure:
                # Any plan in flight may be to blame, so those are tried again, each on its own.
                in_flight = [index for index in batch if index in waiting][:COMPILE_THREADS]
                if len(in_flight) == 1 and (len(batch) == 1 or isinstance(failure, Hung)):
                    waiting.remove(in_flight[0])
                    yield in_flight[0], type(failure)(f"while compiling, {failure}")
                else:
                    alone = len(in_flight)
            if suspect:
                self.close()

    def gate(self, plan: Plan, inputs: Inputs, expected: Any, full: bool = False) -> Any:
        """What one launch was checked on. Raises `WrongResult` unless it is right."""
        return self._ask("gate", plan, full, inputs=inputs, expected=expected)

    def ask(self, hosted: HostedObject, method: str, *arguments: Any) -> Any:
        """Call a method of the hosted object, which is made first in a process that has another or none."""
        process = self._running()
        if self._held.get("hosted") != hosted:
            with self._ended_unless_finished():
                process.request("host", hosted.name, hosted.arguments)  # it may be importing torch
            self._held["hosted"] = hosted
        return self._ask("ask", method, arguments)

    def time(self, plan: Plan, inputs: Inputs) -> Timing:
        return self._ask("time", plan, inputs=inputs)

    def call(self, method: str, plan: Plan, inputs: Inputs | None = None, *more: Any) -> Any:
        """A method that only some targets have: `method(plan)`, or `method(plan, tensors, *more)`."""
        held = {} if inputs is None else {"inputs": inputs}
        return self._ask("call", method, plan, inputs is not None, more, **held)

    def apply(self, function: Callable[..., _Result], *arguments: Any) -> _Result:
        """`function(target, *arguments)` in the target's process. It must be importable by its name."""
        return self._ask("apply", function, arguments)

    def _ask(self, method: str, *arguments: Any, **held: Any) -> Any:
        process = self._running()
        with self._ended_unless_finished():
            for slot, value in held.items():
                if self._held.get(slot) is not value:
                    process.send("hold", slot, value)
                    process.receive(max(self.timeout_s, DEFAULT_TIMEOUT_S))  # it may be importing torch
                    self._held[slot] = value
            process.send(method, *arguments)
            reply = process.receive(self.timeout_s)
        self.calls += 1
        if not isinstance(reply, Raised):
            return reply
        error = reply.error()
        # After an error on a device, its context may fail every later call.
        harmless = getattr(error, "status", "") in ("wrong", "unsupported", "not-compiled")
        if reply.kind is None or (self.setup.kind == "measured" and not harmless):
            self.close()
        raise error

    @contextlib.contextmanager
    def _ended_unless_finished(self) -> Iterator[None]:
        """A reply that is still to come must never be taken for the next request's."""
        try:
            yield
        except BaseException:
            self.close()
            raise

    def _running(self) -> Process:
        if self._process is None:
            self._open()
        assert self._process
        return self._process

    def _open(self) -> Setup:
        self._process = self.server.fork(self.idle_tasks)
        self._process.stopping, self._process.idle_tasks = self.stopping, self.idle_tasks
        with self._ended_unless_finished():
            return self.open_in(self._process)

    def close(self) -> None:
        """End the process. A later call would start another."""
        process, self._process, self.calls = self._process, None, 0
        self._held.clear()
        if process:
            process.end()
