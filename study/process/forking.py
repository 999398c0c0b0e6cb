"""Child processes as the command sees them: how one starts, answers within a time limit, and ends."""

from __future__ import annotations

import contextlib
import os
import pickle
import re
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from study.process.child import Raised, send
from study.targets.protocol import CellFailure
from study.targets.sharing import Access
from variants.errors import MissingRequirement
from variants.origin import is_users

_POLL_S = 0.2
_EXIT_WAIT_S = 10.0  # a driver can keep a killed process alive for a while
# `-c` puts the current folder on sys.path, and the user may have a study.py there. So our path replaces it.
_START = "import sys; sys.path[:] = sys.argv[4:]; import study.process.child as c; c.main(*sys.argv[1:4])"

# Work, such as imports, that the command does while it waits for a child. Tasks are taken from the end.
IdleTasks = list[Callable[[], object]]


class Crashed(CellFailure):
    status = "crashed"


class Hung(CellFailure):
    status = "hung"


class Process:
    """The command's handle on one child. `start` must start the child with three file descriptors:

    - a socket for requests and replies;
    - the *lifeline*, a socket to the child's keeper, which kills the child once the socket closes;
    - a file to which the child writes its process id and, when signalled, its stack.
    """

    def __init__(self, start: Callable[[Sequence[int]], object]) -> None:
        self.stopping = threading.Event()  # set it to end a wait in another thread
        self.idle_tasks: IdleTasks = []
        # Waits until the child may have this access to the device. Returns how many processes are on it.
        self.grant: Callable[[Access], int] = lambda _: 1
        self._stacks = tempfile.TemporaryFile()  # noqa: SIM115
        ours, theirs = socket.socketpair()
        self._lifeline, keepers_end = socket.socketpair()
        self.connection = Connection(ours.detach())
        with theirs, keepers_end:
            start((theirs.fileno(), keepers_end.fileno(), self._stacks.fileno()))

    def request(self, method: str, *arguments: Any, timeout_s: float | None = None) -> Any:
        """Calls a method of `Session` in the child. An error there is raised here."""
        self.send(method, *arguments)
        if isinstance(reply := self.receive(timeout_s), Raised):
            raise reply.error()
        return reply

    def send(self, method: str, *arguments: Any) -> None:
        try:
            send(self.connection, (method, arguments))
        except OSError:
            raise self._crash() from None

    def receive(self, timeout_s: float | None) -> Any:
        """The next reply. The child may first ask for the device, and that wait is outside the time limit."""
        try:
            while isinstance(message := self._next_message(timeout_s), Access):
                send(self.connection, self.grant(message))
        except (EOFError, OSError):
            raise self._crash() from None
        return message

    def _next_message(self, timeout_s: float | None) -> Any:
        # Count polls instead of reading a clock, so that a pause by Ctrl-Z does not look like a hang.
        waited_s = 0.0
        while self.idle_tasks and not self.connection.poll():
            self.idle_tasks.pop()()
        while not (self.stopping.is_set() or self.connection.poll(_POLL_S)):
            # An overloaded machine slows the child, so the limit stretches with the load per core.
            waited_s += _POLL_S / max(1, os.getloadavg()[0] / (os.cpu_count() or 1))
            if timeout_s is not None and waited_s >= timeout_s:
                line = self._users_line()
                raise Hung(f"{line}no answer within {timeout_s:g} s; if it is only slow, raise --timeout")
        if self.stopping.is_set():
            raise Hung("its answer is no longer wanted")
        return pickle.loads(self.connection.recv_bytes())

    def _users_line(self) -> str:
        """Where the child is in the user's code, as "FILE:LINE: ". Empty if it is not in that code."""
        with contextlib.suppress(OSError, ValueError):
            os.kill(int(os.pread(self._stacks.fileno(), 32, 0)), signal.SIGUSR1)
            time.sleep(_POLL_S)
        # faulthandler writes a path's non-ASCII characters as Python's escapes.
        stack = os.pread(self._stacks.fileno(), 1 << 20, 0).decode("unicode_escape")
        frames = re.findall(r'File "(.*)", line (\d+)', stack)
        return next((f"{Path(file).name}:{line}: " for file, line in frames if is_users(file)), "")

    def _exit_code(self) -> int:
        """Waits for the keeper to send it, after the child and all its descendants have ended."""
        waiting = select.poll()
        waiting.register(self._lifeline, select.POLLIN)
        with contextlib.suppress(OSError, ValueError):
            if waiting.poll(1000 * _EXIT_WAIT_S):
                return int(self._lifeline.recv(16))
        return 0

    def _crash(self) -> Crashed:
        code = self._exit_code()
        cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
        return Crashed(f"the target's process died ({cause})")

    def end(self) -> None:
        with contextlib.suppress(OSError):
            self._lifeline.shutdown(socket.SHUT_WR)
        self.connection.close()
        self._stacks.close()
        self._exit_code()
        self._lifeline.close()


class _ServerProcess(Process):
    """The fork server's process: a new Python, with our current folder, environment and import path."""

    def __init__(self, wrapper: Sequence[str] = ()) -> None:
        if os.name != "posix":
            raise MissingRequirement(
                "Every target needs Linux: use WSL. `ablate report` works here as it is."
            )
        self.unanswered = 0  # requests that were sent without waiting for the reply
        self._wrapper = wrapper
        super().__init__(self._start)

    def _start(self, descriptors: Sequence[int]) -> None:
        path = [str(Path(entry).absolute()) for entry in sys.path]
        self._keeper = subprocess.Popen(
            [*self._wrapper, sys.executable, "-c", _START, *map(str, descriptors), *path],
            stdin=subprocess.DEVNULL,
            pass_fds=descriptors,
            cwd=Path.cwd(),
            env=dict(os.environ),
            start_new_session=True,  # so that Ctrl-C reaches only the command
        )

    def end(self) -> None:
        super().end()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._keeper.wait(_EXIT_WAIT_S)


_started_early: list[_ServerProcess] = []


@contextlib.contextmanager
def head_start() -> Iterator[None]:
    """Starts a process that imports torch, which takes seconds. The first `ForkServer` takes it over."""
    if os.name == "posix":
        _started_early.append(spare := _ServerProcess())
        spare.send("load", "torch")
        spare.unanswered += 1
    try:
        yield
    finally:
        while _started_early:
            _started_early.pop().end()


class ForkServer:
    """A process that has imported our modules, but has neither touched a device nor run the user's code.

    It starts when it is first needed. Its forks, and its `scratch` folder, end with it or with the command.
    `wrapper` is a command that it runs under, such as a profiler.
    """

    def __init__(self, wrapper: Sequence[str] = ()) -> None:
        self._wrapper = wrapper
        self.loaded: list[str] = []
        self._process: _ServerProcess | None = None
        self._parent: Process | None = None  # if set, forks come from it; see `fork_from`
        self._lock = threading.Lock()
        self._scratch: Path | None = None

    @property
    def scratch(self) -> Path:
        if self._scratch is None:
            with self._running() as server:
                self._scratch = Path(server.request("scratch"))
        return self._scratch

    def load(self, *modules: str) -> None:
        """Imports modules in the background, for later forks to inherit.

        An import error is ignored here. It is raised when a fork imports that module itself.
        """
        with self._lock:
            server = self._started()
            server.send("load", *modules)
            self.loaded += modules
            server.unanswered += 1

    def fork(self, idle_tasks: IdleTasks | None = None) -> Process:
        def start(descriptors: Sequence[int]) -> None:
            with self._running(idle_tasks) as server:
                parent = self._parent or server
                parent.send("fork")
                with socket.socket(fileno=os.dup(parent.connection.fileno())) as channel:
                    socket.send_fds(channel, [b"\0"], descriptors)
                if isinstance(reply := parent.receive(None), Raised):
                    raise reply.error()

        return Process(start)

    def fork_from(self, parent: Process | None) -> None:
        """From now on, forks come from `parent`: an earlier fork that has imported more modules.

        None goes back to the server itself. Any previous parent ends, with all its forks.
        """
        earlier, self._parent = self._parent, parent
        if earlier:
            earlier.end()

    @property
    def has_imported_more(self) -> bool:
        return self._parent is not None

    def close(self) -> None:
        self.fork_from(None)
        server, self._process, self._scratch = self._process, None, None
        if server:
            server.end()

    def _started(self) -> _ServerProcess:
        if self._process is None:
            self._process = (
                _started_early.pop()
                if _started_early and not self._wrapper
                else _ServerProcess(self._wrapper)
            )
        return self._process

    @contextlib.contextmanager
    def _running(self, idle_tasks: IdleTasks | None = None) -> Iterator[Process]:
        """The server, locked, once it has finished the imports that `load` asked for."""
        with self._lock:
            server = self._started()
            server.idle_tasks = idle_tasks or []
            try:
                while server.unanswered:
                    server.receive(None)
                    server.unanswered -= 1
                yield server
            except (CellFailure, OSError) as error:
                raise MissingRequirement(
                    f"No process could be started: {error}. Check the free memory, and that torch imports."
                ) from None
