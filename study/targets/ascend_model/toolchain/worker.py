"""Compiles launch plans with triton-ascend, without a card.

This script runs in the toolchain's environment and imports nothing of this project. Each line on standard
input names a folder with `kernel.py` and `request.json`; a line on standard output says that `reply.json` is
there. Every request gets a forked process, so a crash or a patched module ends with it. The worker and all
that it started end when standard input closes, which also happens when its parent is killed.
"""

import contextlib
import json
import os
import select
import shutil
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

SOURCE = "kernel.py"


def describe(error: BaseException) -> str:
    """The innermost cause, with the line of the kernel's source where one is known."""
    if isinstance(error, subprocess.CalledProcessError):
        said = (error.stderr + error.stdout).decode(errors="replace")
        if error.returncode < 0:
            return f"{said}\nthe process crashed ({signal.strsignal(-error.returncode)})"
        return said or f"{Path(error.cmd[0]).name} ended with status {error.returncode}"
    line, excerpt = "", ""
    while True:
        for frame in traceback.extract_tb(error.__traceback__):
            if frame.filename == SOURCE:
                line = f"line {frame.lineno}: "
        if getattr(error, "src", None) and hasattr(getattr(error, "node", None), "lineno"):
            function, number = error.src.splitlines(), error.node.lineno  # type: ignore[attr-defined]
            excerpt = f" in `{function[number - 1].strip()}`"
            source = [text.strip() for text in Path(SOURCE).read_text(encoding="utf-8").split("\n")]
            if source.count(function[0].strip()) == 1:  # Triton counts from the function's first line
                line = f"line {source.index(function[0].strip()) + number}: "
        if error.__cause__ is None:
            message = getattr(error, "error_message", None) or f"{type(error).__name__}: {error}"
            return f"{line}{message}{excerpt}"
        error = error.__cause__


def answer(handle: Callable[[dict[str, Any]], dict[str, Any]], folder: Path) -> None:
    os.chdir(folder)
    os.environ["TMPDIR"] = os.environ["TRITON_CACHE_DIR"] = str(folder)
    loaded = {*sys.modules, "kernel"}
    try:
        reply = handle(json.loads(Path("request.json").read_text(encoding="utf-8")))
    except BaseException as error:
        reply = {"error": describe(error)}
    # A source that imports a file of the user's may compile differently next time.
    files = [getattr(sys.modules[name], "__file__", None) for name in set(sys.modules) - loaded]
    reply["self_contained"] = all(file.startswith((sys.prefix, sys.base_prefix)) for file in files if file)
    Path("reply.json").write_text(json.dumps(reply), encoding="utf-8")


def serve(handle: Callable[[dict[str, Any]], dict[str, Any]], replies: int) -> None:
    for line in sys.stdin.buffer:
        folder = Path(json.loads(line))
        # The child holds `alive` open, so `ended` becomes readable when the child exits.
        ended, alive = os.pipe()
        child = os.fork()
        if child == 0:
            try:
                os.setpgid(0, 0)
                os.close(replies)
                answer(handle, folder)
            finally:
                os._exit(0)
        with contextlib.suppress(OSError):
            os.setpgid(child, child)
        os.close(alive)
        abandoned = ended not in select.select([ended, sys.stdin.fileno()], [], [])[0]
        os.close(ended)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child, signal.SIGKILL)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if abandoned:
            shutil.rmtree(folder, ignore_errors=True)
            return
        os.write(replies, f"{status}\n".encode())


def main() -> None:
    replies = os.dup(1)
    os.dup2(2, 1)  # Triton prints warnings
    sys.path.append(str(Path(__file__).parent))
    from worker_compile import start

    serve(start(), replies)


if __name__ == "__main__":
    main()
