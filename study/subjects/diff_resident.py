"""A launcher in the target's process, with the user's modules imported afresh for each version of them."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from study.gate.observation import Disturbance
from study.subjects.resident import Launcher
from study.targets.protocol import CellFailure, NotCompiled, Target, Unsupported
from variants.diff.overlay import overlaid, traced
from variants.errors import DefinitionError, InputError
from variants.launcher.importing import UserCode
from variants.launcher.order import Call, Choices, Order


class Versions(Launcher):
    def __init__(self, target: Target, order: Order) -> None:
        super().__init__(target, order)
        self._versions: dict[tuple[Any, ...], tuple[UserCode, dict[str, Any]]] = {(): (self.code, {})}

    @contextlib.contextmanager
    def _version(self, overlay: tuple[Any, ...]) -> Iterator[None]:
        self.code, modules = self._versions.setdefault(overlay, (UserCode(dict(overlay)), {}))
        try:
            with overlaid(dict(overlay), modules):
                yield
        finally:
            self.code = self._versions[()][0]

    def choices(self) -> Choices:
        with self._version(()):
            return super().choices()

    def files(self, overlay: tuple[Any, ...] = ()) -> tuple[Path, ...]:
        files = (getattr(module, "__file__", None) for module in self._versions[overlay][1].values())
        return tuple(sorted({Path(file).resolve() for file in files if file}))

    @contextlib.contextmanager
    def function_of(self, call: Call) -> Iterator[Callable[..., Any]]:
        """Half of a diff often raises an error. That needs no new process while the device still answers."""
        try:
            with self._version(call.overlay):
                yield self.named(self.order.launcher)
        except (CellFailure, DefinitionError, InputError) as error:
            self._executor.finish()
            if self._measures:
                self._standard = None  # a stray write may have reached its tensors
            if isinstance(error, NotCompiled):
                raise
            raise Unsupported(str(error).partition(f" (in {call})")[0]) from None

    def executed(self, call: Call) -> tuple[dict[Path, set[int]], set[str]]:
        """Each file that this version imports, with the rows that the call ran, and the kernels launched."""
        with self.function_of(call):
            pass  # what runs on import is left out
        with traced(dict(call.overlay)) as rows, torch.autograd.set_multithreading_enabled(False):
            self._observe(call, Disturbance())
        ran = {Path(file).resolve(): each for file, each in rows.items()}
        kernels = {each.plan.kernel for each in self._surveys[call].seen.launches}
        return {path: ran.get(path, set()) for path in self.files(call.overlay)}, kernels
