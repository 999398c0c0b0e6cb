"""A process that stands between the command and a child, and leaves nothing behind when either ends.

A child may hang inside a driver, or start compilers in sessions of their own, and the command may be killed
outright. So neither can be trusted to clean up. The keeper waits until the child ends, or until the socket
to the command (the *lifeline*) closes. Then it kills all that is left, and removes the temporary files.
"""

import contextlib
import ctypes
import os
import select
import shutil
import signal
import sys
import tempfile
from pathlib import Path
from typing import NoReturn

import psutil

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_POLL_S = 0.05


def fork_under_keeper(connection: int, lifeline: int) -> None:
    """Forks, and returns only in the child. The caller's process stays behind as the child's keeper."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)  # orphans at any depth become our children
    scratch = str(Path(tempfile.mkdtemp(prefix="ablate-")).resolve())
    child = os.fork()
    if child:
        os.close(connection)
        _keep(child, lifeline, scratch)
    os.close(lifeline)
    os.setpgid(0, 0)
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    os.environ["TMPDIR"] = tempfile.tempdir = scratch


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value))


def _keep(child: int, lifeline: int, scratch: str) -> NoReturn:
    """Waits, cleans up, and sends the child's exit status on the lifeline."""
    # A batch scheduler signals every process of a job, and the keeper must outlive the others.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    code = 0
    while not select.select([lifeline], [], [], _POLL_S)[0]:
        ended, status = os.waitpid(-1, os.WNOHANG)
        if ended == child:
            code = os.waitstatus_to_exitcode(status)
            break
    else:
        os.kill(child, signal.SIGKILL)
    with contextlib.suppress(OSError):
        os.killpg(child, signal.SIGKILL)
    # Killing a process makes its children ours, so this repeats until none are left.
    while orphans := psutil.Process().children():
        for orphan in orphans:
            os.kill(orphan.pid, signal.SIGKILL)
        for orphan in orphans:
            os.waitpid(orphan.pid, 0)
    shutil.rmtree(scratch, ignore_errors=True)
    with contextlib.suppress(OSError):
        os.write(lifeline, str(code).encode())
    os._exit(0)
