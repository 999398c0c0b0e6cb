"""Starts the fork server by forking one that has already imported torch, which saves seconds each time.

It serves only commands that run in pytest's own process. Those in a subprocess start a fresh Python.
"""

import multiprocessing
import os
import subprocess
import sys
from multiprocessing.reduction import DupFd

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["torch", "pandas", "pytest"])


def popen(command, **options):
    """A server that runs under a profiler must really start."""
    return (Forked if command[0] == sys.executable else subprocess.Popen)(command, **options)


class Forked:
    """As much of `subprocess.Popen` as `study.process.forking` uses, for a command `python -c CODE ...`."""

    def __init__(self, command, *, stdin, pass_fds, cwd, env, start_new_session):
        assert command[:2] == [sys.executable, "-c"] and stdin == subprocess.DEVNULL and start_new_session
        code, *words = command[2:]
        words = [_Descriptor(int(word)) if word in map(str, pass_fds) else word for word in words]
        outputs = _Descriptor(1), _Descriptor(2)
        self._process = _CONTEXT.Process(target=_run, args=(code, words, outputs, cwd, dict(env)))
        self._process.start()
        self.pid = self._process.pid

    @property
    def returncode(self):
        return self._process.exitcode

    def wait(self, timeout):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired("a target's process", timeout)
        return self.returncode


class _Descriptor:
    """Arrives in the new process as the number that the open file has there."""

    def __init__(self, number):
        self.number = number

    def __reduce__(self):
        return _received, (DupFd(self.number),)


def _received(descriptor):
    return descriptor.detach()


def _run(code, words, outputs, cwd, env):
    os.setsid()
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.modules["tempfile"].tempdir = None  # TMPDIR may have changed
    for number, descriptor in enumerate(outputs, start=1):
        os.dup2(descriptor, number)
        os.close(descriptor)
    sys.argv = ["-c", *map(str, words)]
    exec(code, {"__name__": "__main__"})
