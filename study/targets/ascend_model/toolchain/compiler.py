"""The real Ascend compiler and interpreter, reached through workers in the private environment."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
import select
import signal
import subprocess
import tempfile
import threading
import weakref
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from study.targets.ascend_failures import compile_failure
from study.targets.ascend_model.toolchain.install import Toolchain, find_toolchain
from study.targets.protocol import CellFailure, NotCompiled
from variants.errors import MissingRequirement
from variants.plan import Plan

if TYPE_CHECKING:
    import torch

_Task = Literal["compile", "interpret"]
# Whatever else the user's shell holds for Triton, CANN or Python must not change an estimate.
_INHERITED_VARIABLES = ("HOME", "LD_LIBRARY_PATH")


@dataclass(frozen=True)
class FinalIR:
    text: str  # module.hivm.opt.mlir
    generic: str  # the same in MLIR's generic form; a location "kernel.py":N is line N of the plan's source
    parameters: tuple[str, ...]  # the run-time arguments that remain, in the IR's order
    code_hash: str  # without the kernel's name or line numbers


class _Worker:
    def __init__(self, toolchain: Toolchain, task: _Task) -> None:
        self._toolchain = toolchain
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed with the worker)
        self._process = subprocess.Popen(
            # -I keeps the current folder, this folder and PYTHONPATH out of the worker's imports.
            [toolchain.python, "-I", "-X", "utf8", Path(__file__).with_name("worker.py"), task],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            bufsize=0,
            cwd="/",
            env={
                **{name: os.environ[name] for name in _INHERITED_VARIABLES if name in os.environ},
                "PATH": f"{toolchain.packages / 'ascendnpuir' / 'bin'}:{os.defpath}",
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


def _close_all(idle: Mapping[_Task, list[_Worker]]) -> None:
    for workers in idle.values():
        while workers:
            workers.pop().close()


class Compiler:
    """Safe to share among threads. Workers start on demand, one per call in flight, and are kept."""

    def __init__(self, chip: str, timeout_s: float = 300) -> None:
        self._chip = chip
        self._timeout_s = timeout_s
        self._toolchain = find_toolchain()
        self._idle: dict[_Task, list[_Worker]] = {"compile": [], "interpret": []}
        self._results: dict[str, dict[str, Any]] = {}
        self._locks: dict[str, threading.Lock] = {}
        weakref.finalize(self, _close_all, self._idle)

    @property
    def versions(self) -> Mapping[str, str]:
        return self._toolchain.versions

    @property
    def library_bitcode(self) -> Path:
        """The vendor's library of vector operations for A2 and A3."""
        return self._toolchain.packages / "ascendnpuir" / "lib" / "meta_op.aiv.c220.bc"

    def compile(self, plan: Plan) -> FinalIR:
        """Raises `DoesNotFit` if the unified buffer overflows, and `NotCompiled` for any other refusal."""
        request = {
            "chip": self._chip,
            "buffers": {buffer.parameter: {"dtype": buffer.dtype} for buffer in plan.buffers},
            "options": dict(plan.options),
        }
        key = json.dumps([plan.kernel, plan.source, {**plan.scalars, **plan.constants}, request])
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._results:
                with _scratch_folder() as folder:
                    self._results[key] = self._ask("compile", plan, request, folder, NotCompiled)
        reply = self._results[key]
        if "error" in reply:
            raise compile_failure(reply["error"])
        nameless = re.sub(rf"@{re.escape(plan.kernel)}(?=\(|_infer)", "@", reply["bare"])
        code_hash = hashlib.sha256(nameless.encode()).hexdigest()
        return FinalIR(reply["text"], reply["generic"], tuple(reply["parameters"]), code_hash)

    def interpret(self, plan: Plan, tensors: Mapping[str, torch.Tensor]) -> None:
        """Run the plan on CPU views, and leave in their whole storages what the kernel left there."""
        import torch

        from study.targets.memory import whole_storage

        views = {buffer.parameter: tensors[buffer.name] for buffer in plan.buffers}
        storages = {name: whole_storage(view).view(torch.uint8).numpy() for name, view in views.items()}
        buffers = {
            name: {"dtype": str(view.dtype), "offset_bytes": view.storage_offset() * view.element_size()}
            for name, view in views.items()
        }
        with _scratch_folder() as folder:
            for name, storage in storages.items():
                (folder / name).write_bytes(storage.data)
            request = {"buffers": buffers, "launch_grid": plan.launch_grid}
            reply = self._ask("interpret", plan, request, folder, CellFailure)
            if "error" in reply:
                raise CellFailure(f"in the interpreter: {reply['error']}")
            for name, storage in storages.items():
                with (folder / name).open("rb") as file:
                    file.readinto(storage.data)

    def _ask(
        self, task: _Task, plan: Plan, request: dict[str, Any], folder: Path, failure: type[CellFailure]
    ) -> dict[str, Any]:
        request = {**request, "kernel": plan.kernel, "arguments": {**plan.scalars, **plan.constants}}
        (folder / "kernel.py").write_text(plan.source, encoding="utf-8")
        (folder / "request.json").write_text(json.dumps(request), encoding="utf-8")
        try:
            worker = self._idle[task].pop()
        except IndexError:
            worker = _Worker(self._toolchain, task)
        try:
            reply = worker.ask(folder, self._timeout_s)
        except BaseException as error:
            worker.close()
            if isinstance(error, TimeoutError):
                raise failure(f"took more than {self._timeout_s:g} s to {task}") from None
            raise
        self._idle[task].append(worker)
        return reply


@contextlib.contextmanager
def _scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="ablate-ascend-") as folder:
        yield Path(folder)
