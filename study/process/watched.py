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
    """Describes an object that each of a target's processes creates, as `CLASS(target, *arguments)`.

    `name` is MODULE:CLASS. The command calls the object's methods through `ask`.
    """

    name: str
    arguments: tuple[Any, ...]


class WatchedTarget:
    """A target that runs in a child process. Use it in a `with` statement, which opens the target.

    A cell's error, crash or hang is raised as a `CellFailure`.

    `inputs` are a workload's tensors from `make_inputs`. They are sent to the child only if they are not the
    same object as in the last call. The child lays them out as each plan says.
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
        self.idle_tasks: list[Callable[[], object]] = []  # see `forking.IdleTasks`
        self.calls = 0  # how many the current process has answered
        self.stopping = threading.Event()  # set it to abort a call that another thread is waiting for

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
        """The same target in another process, which starts at its first call."""
        other = WatchedTarget(self.name, self.request, self.timeout_s, server or self.server)
        other.setup = self.setup
        return other

    def open_in(self, process: Process) -> Setup:
        """Opens the target in a new process, and raises if its setup differs from the first one's."""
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
        waiting, singly = list(range(len(plans))), 0  # how many plans are to be retried one at a time
        while waiting:
            batch = waiting[:1] if singly else waiting.copy()
            singly = max(0, singly - 1)
            process, needs_restart = self._running(), False
            try:
                with self._closing_on_error():
                    process.send("compile", [plans[index] for index in batch])
                    while reply := process.receive(self.timeout_s):
                        place, result = reply
                        waiting.remove(batch[place])
                        if isinstance(result, Raised):
                            needs_restart |= result.kind is None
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
                    singly = len(in_flight)
            if needs_restart:
                self.close()

    def gate(self, plan: Plan, inputs: Inputs, expected: Any, full: bool = False) -> Any:
        """Checks one launch against `expected`. Returns a `Checked`, or raises `WrongResult`."""
        return self._ask("gate", plan, full, inputs=inputs, expected=expected)

    def ask(self, hosted: HostedObject, method: str, *arguments: Any) -> Any:
        """Calls a method of the hosted object, and first creates that object if the process lacks it."""
        process = self._running()
        if self._held.get("hosted") != hosted:
            with self._closing_on_error():
                process.request("host", hosted.name, hosted.arguments)  # no time limit: it may import torch
            self._held["hosted"] = hosted
        return self._ask("ask", method, arguments)

    def time(self, plan: Plan, inputs: Inputs) -> Timing:
        return self._ask("time", plan, inputs=inputs)

    def call(self, method: str, plan: Plan, inputs: Inputs | None = None, *more: Any) -> Any:
        """Calls a method that only some targets have: `method(plan)` or `method(plan, tensors, *more)`."""
        held = {} if inputs is None else {"inputs": inputs}
        return self._ask("call", method, plan, inputs is not None, more, **held)

    def apply(self, function: Callable[..., _Result], *arguments: Any) -> _Result:
        """Calls `function(target, *arguments)` in the child. The function must be importable by name."""
        return self._ask("apply", function, arguments)

    def _ask(self, method: str, *arguments: Any, **held: Any) -> Any:
        """Sends any of `held` that the child does not have yet, and then calls a method of `Session`."""
        process = self._running()
        with self._closing_on_error():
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
    def _closing_on_error(self) -> Iterator[None]:
        """Ends the process on any exception, or its late reply would be read as the next request's."""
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
        with self._closing_on_error():
            return self.open_in(self._process)

    def close(self) -> None:
        """End the process. A later call would start another."""
        process, self._process, self.calls = self._process, None, 0
        self._held.clear()
        if process:
            process.end()
