"""Worker processes in the toolchain's environment, which compile kernels."""

import contextlib
import json
import os
import select
import signal
import subprocess
import tempfile
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from study.targets.ascend_model.toolchain.install import Toolchain
from study.targets.protocol import NotCompiled
from variants.errors import MissingRequirement

# Whatever else the user's shell holds for Triton, CANN or Python must not change an estimate.
_INHERITED_VARIABLES = ("HOME", "LD_LIBRARY_PATH")


class WorkerPool:
    """Safe to share among threads. Workers start on demand, one per call in flight, and are kept."""

    def __init__(self, toolchain: Toolchain, timeout_s: float) -> None:
        self._toolchain, self._timeout_s = toolchain, timeout_s
        self._idle: list[_Worker] = []
        weakref.finalize(self, _close_all, self._idle)

    def ask(self, source: str, request: Mapping[str, Any]) -> dict[str, Any]:
        """The reply, which has the key `error` if the kernel did not compile."""
        with tempfile.TemporaryDirectory(prefix="ablate-ascend-") as name:
            folder = Path(name)
            (folder / "kernel.py").write_text(source, encoding="utf-8")
            (folder / "request.json").write_text(json.dumps(request), encoding="utf-8")
            return self._ask(folder)

    def _ask(self, folder: Path) -> dict[str, Any]:
        try:
            worker = self._idle.pop()
        except IndexError:
            worker = _Worker(self._toolchain)
        try:
            reply = worker.ask(folder, self._timeout_s)
        except BaseException as error:
            worker.close()
            if isinstance(error, TimeoutError):
                raise NotCompiled(f"took more than {self._timeout_s:g} s to compile") from None
            raise
        self._idle.append(worker)
        return reply


class _Worker:
    def __init__(self, toolchain: Toolchain) -> None:
        self._toolchain = toolchain
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed with the worker)
        self._process = subprocess.Popen(
            # -I keeps the current folder, this folder and PYTHONPATH out of the worker's imports.
            [toolchain.python, "-I", "-X", "utf8", Path(__file__).with_name("worker.py")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            bufsize=0,
            cwd="/",
            env={
                **{name: os.environ[name] for name in _INHERITED_VARIABLES if name in os.environ},
                "PATH": toolchain.search_path,
                "TRITON_DISABLE_LINE_INFO": "0",
                "OPENBLAS_NUM_THREADS": "1",
            },
            start_new_session=True,
        )

    def ask(self, folder: Path, timeout_s: float) -> dict[str, Any]:
        assert self._process.stdin and self._process.stdout
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps(str(folder)).encode() + b"\n")
        if not select.select([self._process.stdout], [], [], timeout_s)[0]:
            raise TimeoutError
        status = self._process.stdout.readline()
        if not status:
            self._log.seek(0)
            said = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise MissingRequirement(
                f"The Ascend toolchain in {self._toolchain.folder} stopped: {said or 'it was killed'}. "
                "If this happens again, delete that folder to have it installed anew."
            )
        try:
            return json.loads((folder / "reply.json").read_text(encoding="utf-8"))
        except (FileNotFoundError, json.JSONDecodeError):
            cause = signal.strsignal(-int(status)) if int(status) < 0 else "no reply; is the disk full?"
            return {"error": f"the process crashed ({cause})"}

    def close(self) -> None:
        self._process.communicate()
        self._log.close()


def _close_all(idle: list[_Worker]) -> None:
    while idle:
        idle.pop().close()
