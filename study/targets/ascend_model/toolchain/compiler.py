"""The real Ascend compiler and interpreter, reached through workers in the private environment."""

from __future__ import annotations

import hashlib
import json
import re
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from study.targets.ascend_failures import compile_failure
from study.targets.ascend_model.toolchain.install import find_toolchain
from study.targets.ascend_model.toolchain.pool import WorkerPool, scratch_folder
from study.targets.protocol import CellFailure, NotCompiled
from variants.plan import Plan

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class FinalIR:
    text: str  # module.hivm.opt.mlir
    generic: str  # the same in MLIR's generic form; a location "kernel.py":N is line N of the plan's source
    parameters: tuple[str, ...]  # the run-time arguments that remain, in the IR's order
    code_hash: str  # without the kernel's name or line numbers


class Compiler:
    """Safe to share among threads."""

    def __init__(self, chip: str, timeout_s: float = 300) -> None:
        self._chip = chip
        self._toolchain = find_toolchain()
        self._compiling = WorkerPool(self._toolchain, "compile", timeout_s, NotCompiled)
        self._interpreting = WorkerPool(self._toolchain, "interpret", timeout_s)
        self._results: dict[str, dict[str, Any]] = {}
        self._locks: dict[str, threading.Lock] = {}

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
                with scratch_folder() as folder:
                    self._results[key] = self._compiling.ask(plan, request, folder)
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
        with scratch_folder() as folder:
            for name, storage in storages.items():
                (folder / name).write_bytes(storage.data)
            request = {"buffers": buffers, "launch_grid": plan.launch_grid}
            reply = self._interpreting.ask(plan, request, folder)
            if "error" in reply:
                raise CellFailure(f"in the interpreter: {reply['error']}")
            for name, storage in storages.items():
                with (folder / name).open("rb") as file:
                    file.readinto(storage.data)
