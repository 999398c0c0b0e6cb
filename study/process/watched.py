"""A target seen from the command: every call has a time limit, and a lost process is replaced."""

from __future__ import annotations

import contextlib
import os
import pickle
import re
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from study.process.child import COMPILE_THREADS, Raised, send
from study.targets.known import find_target
from study.targets.protocol import CellFailure, Compiled, Request, Setup, Timing
from variants.errors import AblationError, MissingRequirement
from variants.origin import is_users
from variants.plan import Plan

if TYPE_CHECKING:
    import torch

    Inputs = Mapping[str, torch.Tensor]

DEFAULT_TIMEOUT_S = 180.0
_POLL_S = 0.2
_LAST_WORDS_S = 10.0
_Result = TypeVar("_Result")
# `-c` puts the current folder on the path, where the user may have a study.py. Ours replaces it.
_START = "import sys; sys.path[:] = sys.argv[4:]; import study.process.child as c; c.main(*sys.argv[1:4])"


class Crashed(CellFailure):
    status = "crashed"


class Hung(CellFailure):
    status = "hung"


@dataclass(frozen=True)
class Resident:
    """An object that lives beside the target in each of its processes: `MODULE:CLASS`(target, *arguments)."""

    name: str
    arguments: tuple[Any, ...]


class _Process:
    """It starts in the folder, and with the environment and import path, that `_surroundings` gave."""

    def __init__(self, folder: Path, environment: Mapping[str, str], path: Sequence[str]) -> None:
        self.stopping = threading.Event()
        self.errands: list[Callable[[], object]] = []
        self._stacks = tempfile.TemporaryFile()  # noqa: SIM115
        ours, theirs = socket.socketpair()
        watched, self._lifeline = os.pipe()
        self.connection = Connection(ours.detach())
        descriptors = theirs.fileno(), watched, self._stacks.fileno()
        with theirs:
            self._keeper = subprocess.Popen(
                [sys.executable, "-c", _START, *map(str, descriptors), *path],
                stdin=subprocess.DEVNULL,
                pass_fds=descriptors,
                cwd=folder,
                env=environment,
                start_new_session=True,  # Ctrl-C is for the command alone
            )
        os.close(watched)

    def send(self, method: str, *arguments: Any) -> None:
        try:
            send(self.connection, (method, arguments))
        except OSError:
            raise self._crash() from None

    def receive(self, timeout_s: float | None) -> Any:
        # Waits are counted, not clocked, so that time spent suspended by Ctrl-Z is no hang.
        waited_s = 0.0
        while self.errands and not self.connection.poll():
            self.errands.pop()()
        while not self.connection.poll(_POLL_S):
            waited_s += _POLL_S
            if self.stopping.is_set():
                raise Hung("its answer is no longer wanted")
            if timeout_s is not None and waited_s >= timeout_s:
                line = self._users_line()
                raise Hung(f"{line}no answer within {timeout_s:g} s; if it is only slow, raise --timeout")
        try:
            return pickle.loads(self.connection.recv_bytes())
        except (EOFError, OSError):
            raise self._crash() from None

    def _users_line(self) -> str:
        """Where the process is in the user's code, if it is."""
        with contextlib.suppress(OSError, ValueError):
            os.kill(int(os.pread(self._stacks.fileno(), 32, 0)), signal.SIGUSR1)
            time.sleep(_POLL_S)
        # faulthandler escapes a path's other characters as Python does.
        stack = os.pread(self._stacks.fileno(), 1 << 20, 0).decode("unicode_escape")
        frames = re.findall(r'File "(.*)", line (\d+)', stack)
        return next((f"{Path(file).name}:{line}: " for file, line in frames if is_users(file)), "")

    def _crash(self) -> Crashed:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._keeper.wait(_LAST_WORDS_S)
        code = self._keeper.returncode or 0
        number = code - 128 if code > 128 else -code
        cause = signal.strsignal(number) if number in signal.valid_signals() else f"exit status {code}"
        return Crashed(f"the target's process died ({cause})")

    def end(self) -> None:
        os.close(self._lifeline)
        self.connection.close()
        self._stacks.close()
        with contextlib.suppress(subprocess.TimeoutExpired):  # a driver can hold a killed process
            self._keeper.wait(_LAST_WORDS_S)


def _surroundings() -> tuple[Path, dict[str, str], list[str]]:
    return Path.cwd(), dict(os.environ), [str(Path(entry).absolute()) for entry in sys.path]


_spares: list[_Process] = []


@contextlib.contextmanager
def head_start() -> Iterator[None]:
    """A process begins to import torch, which takes seconds, for the first target that opens meanwhile."""
    if os.name == "posix":
        _spares.append(_Process(*_surroundings()))
        _spares[-1].send("load", "torch")
    try:
        yield
    finally:
        while _spares:
            _spares.pop().end()


class WatchedTarget:
    """Use it in a `with` statement, which opens the target. A cell's trouble is raised as a `CellFailure`.

    `inputs` are a workload's plain values (`make_inputs`). They cross to the target's process only when
    they are another object than in the last call, and are laid out there as each plan says.
    """

    setup: Setup

    def __init__(self, name: str, request: Request, timeout_s: float = DEFAULT_TIMEOUT_S) -> None:
        if os.name != "posix":
            raise MissingRequirement(
                "Every target needs Linux: use WSL. `ablate report` works here as it is."
            )
        self._name, self._module = name, find_target(name).module
        self._request, self._timeout_s = request, timeout_s
        self._surroundings = _surroundings()
        self._process: _Process | None = None
        self._held: dict[str, Any] = {}
        self.errands: list[Callable[[], object]] = []  # done, last first, while an answer is awaited
        self.calls = 0  # answered by the present process
        self.stopping = threading.Event()  # set it to end a call that another thread waits in

    def __enter__(self) -> WatchedTarget:
        self.setup = self._open()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def copy(self) -> WatchedTarget:
        """Another process of the same target, which must find the same setup when it opens."""
        other = WatchedTarget(self._name, self._request, self._timeout_s)
        other.setup, other._surroundings = self.setup, self._surroundings
        return other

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
                    while reply := process.receive(self._timeout_s):
                        place, result = reply
                        waiting.remove(batch[place])
                        if isinstance(result, Raised):
                            suspect |= result.kind is None
                            result = _error(result)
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

    def ask(self, resident: Resident, method: str, *arguments: Any) -> Any:
        """Call a method of the resident, which is made first in a process that has another or none."""
        process = self._running()
        if self._held.get("resident") != resident:
            with self._ended_unless_finished():
                process.send("admit", resident.name, resident.arguments)
                if isinstance(reply := process.receive(None), Raised):  # it may be importing torch
                    raise _error(reply)
            self._held["resident"] = resident
        return self._ask("ask", method, arguments)

    def time(self, plan: Plan, inputs: Inputs) -> Timing:
        return self._ask("time", plan, inputs=inputs)

    def call(self, method: str, plan: Plan, inputs: Inputs | None = None) -> Any:
        """A method that only some targets have: `method(plan)`, or with inputs `method(plan, tensors)`."""
        return self._ask(
            "call", method, plan, inputs is not None, **({} if inputs is None else {"inputs": inputs})
        )

    def apply(self, function: Callable[..., _Result], *arguments: Any) -> _Result:
        """`function(target, *arguments)` in the target's process. It must be importable by its name."""
        return self._ask("apply", function, arguments)

    def _ask(self, method: str, *arguments: Any, **held: Any) -> Any:
        process = self._running()
        with self._ended_unless_finished():
            for slot, value in held.items():
                if self._held.get(slot) is not value:
                    process.send("hold", slot, value)
                    process.receive(max(self._timeout_s, DEFAULT_TIMEOUT_S))  # it may be importing torch
                    self._held[slot] = value
            process.send(method, *arguments)
            reply = process.receive(self._timeout_s)
        self.calls += 1
        if not isinstance(reply, Raised):
            return reply
        error = _error(reply)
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

    def _running(self) -> _Process:
        if self._process is None and self._open() != self.setup:
            self.close()
            raise MissingRequirement(f"The {self._name} target changed during the run. Check the device.")
        assert self._process
        return self._process

    def _open(self) -> Setup:
        spare = _spares.pop() if _spares else None
        self._process = spare or _Process(*self._surroundings)
        self._process.stopping, self._process.errands = self.stopping, self.errands
        with self._ended_unless_finished():
            try:
                if spare:
                    spare.receive(None)
                self._process.send("open", self._module, self._request)
                reply = self._process.receive(None)  # the toolchain may be installing
                if isinstance(reply, Raised):
                    raise _error(reply)
            except CellFailure as failure:
                raise MissingRequirement(
                    f"The {self._name} target did not open: {failure}. `ablate doctor` checks its stack."
                ) from None
        return reply

    def close(self) -> None:
        """End the process. A later call would start another."""
        process, self._process, self.calls = self._process, None, 0
        self._held.clear()
        if process:
            process.end()


def _error(raised: Raised) -> AblationError:
    kind = raised.kind or CellFailure
    return kind.__new__(kind, raised.message)  # whatever its constructor takes
