"""The process in which a target lives. It answers each request with one reply, or one per plan to compile."""

from __future__ import annotations

import contextlib
import errno
import faulthandler
import gc
import importlib
import os
import pickle
import signal
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, Any

from study.process import GARBAGE_THRESHOLD
from study.process.keeper import fork_under_keeper
from study.targets.protocol import Compiled, Request, Setup, Target, Timing
from variants.errors import AblationError, MissingRequirement
from variants.plan import Buffer, Plan

if TYPE_CHECKING:
    import torch

    from study.gate.family import Checked

# Each compile may be a process of a few hundred MB.
COMPILE_THREADS = min(8, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1)


@dataclass(frozen=True)
class Raised:
    """An exception as data. `kind` is None for one that is not ours, after which the process is suspect."""

    kind: type[AblationError] | None
    message: str


class Session:
    """The opened target, and the tensors of the workload in hand, each placed once per layout."""

    target: Target

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._held: dict[str, Any] = {}
        self._placed: dict[Buffer, torch.Tensor] = {}
        self._compiled: set[str] = set()

    def load(self, module: str) -> None:
        importlib.import_module(module)

    def open(self, module: str, request: Request) -> Setup:
        self.target = importlib.import_module(module).open_target(request)
        return self.target.setup

    def hold(self, slot: str, value: Any) -> None:
        self._held[slot] = value
        if slot == "inputs":
            self._placed.clear()

    def compile(self, plans: Sequence[Plan]) -> None:
        with ThreadPoolExecutor(COMPILE_THREADS) as pool:
            places = {pool.submit(_caught, self._compile, plan): index for index, plan in enumerate(plans)}
            for done in as_completed(places):
                send(self._connection, (places[done], done.result()))

    def gate(self, plan: Plan, full: bool) -> Checked:
        from study.gate.family import check

        self._compile_once(plan)
        return check(self.target, plan, self._tensors(plan), self._held["expected"], full)

    def admit(self, name: str, arguments: Sequence[Any]) -> None:
        module, _, kind = name.partition(":")
        self._resident = getattr(importlib.import_module(module), kind)(self.target, *arguments)

    def ask(self, method: str, arguments: Sequence[Any]) -> Any:
        return getattr(self._resident, method)(*arguments)

    def time(self, plan: Plan) -> Timing:
        self._compile_once(plan)
        return self.target.time(plan, self._tensors(plan))

    def call(self, method: str, plan: Plan, with_tensors: bool) -> Any:
        return getattr(self.target, method)(plan, *([self._tensors(plan)] if with_tensors else []))

    def apply(self, function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
        return function(self.target, *arguments)

    def _compile(self, plan: Plan) -> Compiled:
        compiled = self.target.compile(plan)
        self._compiled.add(repr(plan))
        return compiled

    def _compile_once(self, plan: Plan) -> None:
        """A target may count on having compiled what it launches, also after a restart."""
        if repr(plan) not in self._compiled:
            self._compile(plan)

    def _tensors(self, plan: Plan) -> Mapping[str, torch.Tensor]:
        from study.targets.memory import place

        for buffer in plan.buffers:
            if buffer not in self._placed:
                self._placed[buffer] = place(buffer, self._held["inputs"][buffer.name])
        return {buffer.name: self._placed[buffer] for buffer in plan.buffers}


def send(connection: Connection, value: Any) -> None:
    # Not `Connection.send`: torch would pass tensors through /dev/shm, which is tiny in containers.
    connection.send_bytes(pickle.dumps(value, pickle.HIGHEST_PROTOCOL))


def _caught(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except AblationError as error:
        return Raised(type(error), str(error))
    except Exception as error:
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):  # no fault of the cell's
            return Raised(MissingRequirement, f"The disk is full ({error}). Free some space.")
        if os.environ.get("ABLATE_TRACEBACK"):
            traceback.print_exc()
        return Raised(None, f"{type(error).__name__}: {error}")


def main(requests: str, lifeline: str, stacks: str) -> None:
    descriptor = int(requests)
    fork_under_keeper(descriptor, int(lifeline))
    os.set_inheritable(descriptor, False)
    # The command reads our id there, and after a hang asks for the stack.
    with contextlib.suppress(OSError):
        os.write(int(stacks), f"{os.getpid()}\n".encode())
    faulthandler.register(signal.SIGUSR1, int(stacks))
    del sys.argv[1:]  # a user's file may parse them
    gc.set_threshold(GARBAGE_THRESHOLD)
    os.dup2(2, 1)  # standard output is for results, and compilers and profilers print
    connection = Connection(descriptor)
    session = Session(connection)
    try:
        while True:
            method, arguments = pickle.loads(connection.recv_bytes())
            send(connection, _caught(getattr(session, method), *arguments))
    except (EOFError, ConnectionError):
        os._exit(0)
