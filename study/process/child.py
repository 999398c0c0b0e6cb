"""What runs in a child process. A request names a method of `Session`, and the reply is what that returns.

The first child is the fork server, which only imports modules and forks. Its forks open the target.
"""

from __future__ import annotations

import contextlib
import errno
import faulthandler
import gc
import importlib
import os
import pickle
import signal
import socket
import sys
import tempfile
import traceback
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, Any, NoReturn

from study.process import CORES, GARBAGE_THRESHOLD
from study.process.keeper import fork_under_keeper
from study.targets import sharing
from study.targets.protocol import CellFailure, Compiled, Request, Setup, Target, Timing
from variants.errors import AblationError, MissingRequirement
from variants.plan import Buffer, Plan

if TYPE_CHECKING:
    import torch

    from study.gate.family import Checked

# Each compile may be a process of a few hundred MB.
COMPILE_THREADS = min(8, CORES)


@dataclass(frozen=True)
class Raised:
    """An exception in the child, sent as its reply.

    `kind` is None if it is not one of our own errors. The command then replaces the process.
    """

    kind: type[AblationError] | None
    message: str

    def error(self) -> AblationError:
        kind = self.kind or CellFailure
        return kind.__new__(kind, self.message)  # skips __init__, whose arguments differ by class


class Session:
    """The requests that a child answers. It keeps the open target, and the current workload's tensors."""

    target: Target

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._held: dict[str, Any] = {}
        self._placed: dict[Buffer, torch.Tensor] = {}
        self._compiled: set[str] = set()

    def load(self, *modules: str) -> None:
        """Imports modules for later forks to inherit, and calls `preload` in those that define it."""
        for name in modules:
            module = importlib.import_module(name)
            if preload := vars(module).get("preload"):
                preload()

    def scratch(self) -> str:
        return tempfile.gettempdir()

    def fork(self) -> None:
        """Forks a new child. The command sends its three file descriptors right after this request."""
        with socket.socket(fileno=os.dup(self._connection.fileno())) as channel:
            _, descriptors, _, _ = socket.recv_fds(channel, 1, 3)
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:  # reaps the keepers of forks that have ended
                pass
        gc.freeze()  # otherwise a garbage collection in the fork would touch, and so copy, every page
        if not os.fork():
            self._connection.close()
            try:
                _serve(*descriptors)
            finally:
                os._exit(1)
        for descriptor in descriptors:
            os.close(descriptor)

    def open(self, module: str, request: Request) -> Setup:
        self.target = importlib.import_module(module).open_target(request)
        return self.target.setup

    def hold(self, slot: str, value: Any) -> None:
        """Keeps "inputs" or "expected" for later requests, so that large tensors are sent only once."""
        self._held[slot] = value
        if slot == "inputs":
            self._placed.clear()

    def compile(self, plans: Sequence[Plan]) -> None:
        """Sends each plan's index and result as it finishes. The usual reply, None, then marks the end."""
        with ThreadPoolExecutor(COMPILE_THREADS) as pool:
            indices = {
                pool.submit(_result_or_raised, self._compile, plan): index for index, plan in enumerate(plans)
            }
            for done in as_completed(indices):
                send(self._connection, (indices[done], done.result()))

    def gate(self, plan: Plan, full: bool) -> Checked:
        from study.gate.family import check

        self._compile_once(plan)
        return check(self.target, plan, self._tensors(plan), self._held["expected"], full)

    def host(self, name: str, arguments: Sequence[Any]) -> None:
        """Creates the *hosted object*, whose methods `ask` calls. `name` is its class, as MODULE:CLASS."""
        module, _, kind = name.partition(":")
        self._hosted = getattr(importlib.import_module(module), kind)(self.target, *arguments)

    def ask(self, method: str, arguments: Sequence[Any]) -> Any:
        return getattr(self._hosted, method)(*arguments)

    def time(self, plan: Plan) -> Timing:
        self._compile_once(plan)
        return self.target.time(plan, self._tensors(plan))

    def call(self, method: str, plan: Plan, with_tensors: bool, more: Sequence[Any]) -> Any:
        return getattr(self.target, method)(plan, *([self._tensors(plan)] if with_tensors else []), *more)

    def apply(self, function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
        return function(self.target, *arguments)

    def run(self, function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
        """Like `apply`, but the function is not given the target."""
        return function(*arguments)

    def _compile(self, plan: Plan) -> Compiled:
        compiled = self.target.compile(plan)
        self._compiled.add(repr(plan))
        return compiled

    def _compile_once(self, plan: Plan) -> None:
        """A target expects `compile` before a launch, and a process that replaced another has had none."""
        if repr(plan) not in self._compiled:
            self._compile(plan)

    def _tensors(self, plan: Plan) -> Mapping[str, torch.Tensor]:
        """The held inputs, laid out as the plan's buffers say. Plans with the same buffer share a tensor."""
        from study.targets.memory import place

        for buffer in plan.buffers:
            if buffer not in self._placed:
                self._placed[buffer] = place(buffer, self._held["inputs"][buffer.name])
        return {buffer.name: self._placed[buffer] for buffer in plan.buffers}


def send(connection: Connection, value: Any) -> None:
    # Not `Connection.send`: torch would pass tensors through /dev/shm, which is tiny in containers.
    connection.send_bytes(pickle.dumps(value, pickle.HIGHEST_PROTOCOL))


def _result_or_raised(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except AblationError as error:
        return Raised(type(error), str(error))
    except Exception as error:
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):  # not the cell's fault
            return Raised(MissingRequirement, f"The disk is full ({error}). Free some space.")
        if os.environ.get("ABLATE_TRACEBACK"):
            traceback.print_exc()
        return Raised(None, f"{type(error).__name__}: {error}")


def main(requests: str, lifeline: str, stacks: str) -> None:
    del sys.argv[1:]  # a user's file may parse them
    gc.set_threshold(GARBAGE_THRESHOLD)
    os.dup2(2, 1)  # keeps what compilers and profilers print out of the command's results
    _serve(int(requests), int(lifeline), int(stacks))


def _serve(requests: int, lifeline: int, stacks: int) -> NoReturn:
    """Answers requests until the command disconnects. `forking.Process` describes the three descriptors."""
    fork_under_keeper(requests, lifeline)
    os.set_inheritable(requests, False)
    # After a hang, the command reads our process id from this file, and signals us to add our stack.
    with contextlib.suppress(OSError):
        os.write(stacks, f"{os.getpid()}\n".encode())
    faulthandler.register(signal.SIGUSR1, stacks)
    connection = Connection(requests)
    session = Session(connection)

    def ask_for(access: sharing.Access) -> int:
        send(connection, access)
        return pickle.loads(connection.recv_bytes())

    sharing.device.ask_for = ask_for
    try:
        while True:
            method, arguments = pickle.loads(connection.recv_bytes())
            sharing.device.access = sharing.Access.SHARED
            send(connection, _result_or_raised(getattr(session, method), *arguments))
    except (EOFError, ConnectionError):
        os._exit(0)
