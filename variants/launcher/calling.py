"""The process that imports a launcher and calls it for each workload and cell."""

from __future__ import annotations

import contextlib
import dataclasses
import faulthandler
import hashlib
import importlib
import itertools
import math
import os
import pickle
import signal
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from variants.cells import Cell, Grid, cell_name
from variants.errors import AblationError, DefinitionError, InputError, MissingRequirement
from variants.family.loading import run_file
from variants.launcher.capture import Captured, Interceptor, intercepting, origin_of, seed_everything
from variants.launcher.jitted import Jitted
from variants.launcher.loaded import ORDER, REPLY, STACK, STEPS, CapturedCell, Launcher, Order, is_users
from variants.launcher.parameters import AUTOTUNE, CORES, DEVICE, Parameters, call_with
from variants.launcher.tensors import TooLarge, tensors_in
from variants.origin import Origin

_NOT_RUN = "A launch is only recorded here, so the kernel's results are not there to be used or checked"


class Declined(Exception):
    """The launcher raised NotImplementedError: it has no such cell."""


def main() -> None:
    folder = Path(sys.argv[1])
    order: Order = pickle.loads((folder / ORDER).read_bytes())
    sys.argv, sys.dont_write_bytecode = [order.launcher], True
    os.environ["TORCH_COMPILE_DISABLE"] = "1"  # its kernels would be recorded instead of run
    faulthandler.register(signal.SIGTERM, (folder / STACK).open("w"), all_threads=False, chain=True)
    reply: Launcher | AblationError
    try:
        cores = order.cores or _open_device(order.device)
        with intercepting(order.chip, cores, order.seed, order.max_bytes) as mode:
            seed_everything(order.seed)  # for tensors that are made on import
            reply = _Calls(order, folder, cores, mode.drawn).launcher()
    except AblationError as error:
        if os.environ.get("ABLATE_TRACEBACK"):
            traceback.print_exc()
        reply = error
    except KeyboardInterrupt:
        return
    (folder / REPLY).write_bytes(pickle.dumps(reply))
    sys.stdout.flush()
    os._exit(0)  # without waiting for threads that the user's imports started


def _open_device(device: str) -> int:
    """Makes it the current one, and returns its cores."""
    kind, _, index = device.partition(":")
    try:
        if kind == "npu":
            importlib.import_module("torch_npu")
        backend = getattr(torch, kind)
        backend.set_device(int(index))
        properties = backend.get_device_properties(int(index))
    except Exception as error:
        raise MissingRequirement(
            f"torch cannot use {device} ({error}). `ablate doctor --target {kind}` says what is missing; "
            "--target ascend-model needs no device."
        ) from None
    return properties.vector_core_num if kind == "npu" else properties.multi_processor_count


class _Calls:
    def __init__(self, order: Order, folder: Path, cores: int, drawn: list[tuple[int, ...]]) -> None:
        self._order, self._folder, self._drawn = order, folder, drawn
        self._drawn_by_baseline: list[tuple[int, ...]] = []
        self._other_draws = ""
        self._ours = {DEVICE: torch.device(order.device), CORES: cores}
        self._modules: dict[Path, ModuleType] = {}
        self._imported_before = set(sys.modules)
        self._function = self._named(order.launcher)
        self._reference = self._named(order.reference) if order.reference else None
        self._parameters = Parameters(self._function, origin_of(self._function))
        self._configs: dict[str, tuple[str, ...]] = {}

    def launcher(self) -> Launcher:
        grid, workloads = self._parameters.settle(self._order)
        cells = {(name, cell): self._cell(grid, name, cell) for name in workloads for cell in grid.cells}
        named = {factor.name for factor in grid.factors}.union(*(w.fields for w in workloads.values()))
        chosen = AUTOTUNE in named - self._parameters.defaults.keys()
        if chosen and not self._configs:
            raise InputError(
                f"{self._function.__name__} launches no kernel with @triton.autotune. Leave that out."
            )
        files = [
            getattr(sys.modules[name], "__file__", None)
            for name in sys.modules.keys() - self._imported_before
        ]
        others = {Path(file).resolve() for file in files if file and is_users(file)} - self._modules.keys()
        notes = [_autotune_note(*each, chosen) for each in self._configs.items()]
        return Launcher(
            name=self._function.__name__,
            origin=origin_of(self._function),
            grid=grid,
            workloads=workloads,
            cells=cells,
            modules=tuple(sorted(path for path in others if path.suffix == ".py")),
            notes=tuple(filter(None, [*notes, self._other_draws])),
            folder=self._folder,
        )

    def _cell(self, grid: Grid, workload: str, cell: Cell) -> CapturedCell | str:
        values = self._parameters.values(grid, workload, cell)
        config = 1 if AUTOTUNE in self._parameters.defaults else values.pop(AUTOTUNE, 1)
        values = {**{name: self._ours[name] for name in self._parameters.given_by_us}, **values}
        label = f"cell {cell_name(cell)}, workload {workload}"
        try:
            interceptor = Interceptor(config, self._order.max_bytes)
            result = self._call(self._function, values, interceptor, label, may_decline=cell != grid.cells[0])
        except Declined as declined:
            return str(declined)
        try:
            captured: Captured = interceptor.captured(self._function, result)
        except DefinitionError as error:
            raise DefinitionError(f"{error} (In {label}.)") from None
        if any(captured.configs):
            self._configs.setdefault(captured.plan.kernel, captured.configs)
        self._compare_draws(cell, grid)
        buffers = tuple(
            dataclasses.replace(buffer, digest=self._saved(captured.inputs[buffer.name]))
            for buffer in captured.plan.buffers
        )
        plan = dataclasses.replace(captured.plan, buffers=buffers)
        return CapturedCell(plan, self._expected({**self._ours, **values}, label))

    def _compare_draws(self, cell: Cell, grid: Grid) -> None:
        """The usual reason why a right kernel in another layout is found wrong."""
        if cell == grid.cells[0]:
            self._drawn_by_baseline = list(self._drawn)
        for own, theirs in zip(self._drawn, self._drawn_by_baseline, strict=False):
            reshaped = len(own) != len(theirs) and math.prod(own) == math.prod(theirs)
            if own != theirs and not (reshaped or self._reference or self._other_draws):
                self._other_draws = (
                    f"Cell {cell_name(cell)} draws a random tensor of shape {own} where the baseline draws "
                    f"{theirs}, so their inputs may differ. Draw alike in every cell, then rearrange."
                )

    def _expected(self, values: Mapping[str, Any], label: str) -> tuple[str, ...] | None:
        if self._reference is None:
            return None
        interceptor, origin = Interceptor(), origin_of(self._reference)
        results = tensors_in(self._call(self._reference, values, interceptor, label))
        if interceptor.places:
            raise DefinitionError(
                f"{interceptor.places[0][1]}: the reference launches a kernel. Compute it with torch; "
                "to compare two kernels, launch one in the baseline cell and leave out --reference."
            )
        if not results:
            raise DefinitionError(
                f"{origin}: the reference returns no tensor. Return what the launcher does."
            )
        return tuple(self._saved(tensor.to("cpu", copy=True).contiguous()) for tensor in results)

    def _call(
        self,
        function: Any,
        values: Mapping[str, Any],
        interceptor: Interceptor,
        label: str,
        may_decline: bool = False,
    ) -> Any:
        self._begin(f"{function.__name__} ({label})")
        seed_everything(self._order.seed)
        self._drawn.clear()
        try:
            with interceptor:
                return call_with(function, values)
        except AblationError:
            raise
        except (Exception, SystemExit) as error:
            interceptor.refuse_second_launch()
            where = _deepest_line(error, origin_of(function))
            if (
                isinstance(error, NotImplementedError)
                and may_decline
                and not interceptor.places
                and _own(error)
            ):
                raise Declined(
                    f"{Path(where.file).name}:{where.line}: {str(error) or 'not implemented'}"
                ) from None
            if isinstance(error, TooLarge):
                raise InputError(
                    f"{where}: the tensors of {label} take {error.args[0] >> 20:,} MiB or more; the "
                    f"limit is {self._order.max_bytes >> 20:,} MiB. Choose a smaller workload."
                ) from None
            fix = "Mend that line; to skip a cell other than the baseline, raise NotImplementedError"
            if interceptor.recorded:
                fix = f"{_NOT_RUN}: return right after it"
            raise DefinitionError(f"{where}: {_said(error)} (in {label}). {fix}.") from error

    def _begin(self, step: str) -> None:
        with (self._folder / STEPS).open("a", encoding="utf-8", errors="replace") as steps:
            print(step, file=steps)

    def _saved(self, tensor: torch.Tensor) -> str:
        data = tensor.new_zeros(0, dtype=torch.uint8).set_(tensor.untyped_storage()).numpy()
        digest = hashlib.sha256(f"{tensor.dtype}{tensor.shape}{tensor.stride()}".encode())
        digest.update(data.data)
        path = self._folder / digest.hexdigest()[:32]
        try:
            if not path.exists():
                torch.save(tensor, path)
        except (OSError, RuntimeError):
            raise MissingRequirement(
                f"Cannot keep the launcher's tensors in {self._folder.parent}. Free some space, set TMPDIR, "
                "or run fewer workloads at a time."
            ) from None
        return path.name

    def _named(self, text: str) -> Callable[..., Any]:
        file, colon, name = text.rpartition(":")
        path = Path(file if colon else name)
        if path.resolve() not in self._modules:
            self._begin(f"importing {path}")
            with _blamed_import(path):
                self._modules[path.resolve()] = _imported(path)
        module = self._modules[path.resolve()]
        found = vars(module).get(name) if colon else None
        if isinstance(found, Jitted):
            raise InputError(
                f"{name} is the kernel itself. Name a function that makes its tensors on `{DEVICE}`, "
                "launches it and returns its result: see docs/your-kernel.md."
            )
        if not callable(found) or not hasattr(found, "__name__"):
            own = [
                each
                for each, value in vars(module).items()
                if type(value) is type(main) and value.__module__ == module.__name__
            ]
            problem = f"{path} has no function {name!r}" if colon else f"Name a function of {path}"
            raise InputError(
                f"{problem}: write {path}:FUNCTION. It has {', '.join(own) or 'no plain function'}."
            )
        return found


def _imported(path: Path) -> ModuleType:
    """As `python FILE` would find its imports, and `python -m` from here or from above its package."""
    home = path.resolve().parent
    packages = list(itertools.takewhile(lambda each: (each / "__init__.py").exists(), (home, *home.parents)))
    sys.path[:0] = [str(packages[-1].parent if packages else home), str(Path.cwd())]
    sys.path.append(str(home))
    names = [*(package.name for package in reversed(packages)), path.stem]
    if packages and path.is_file() and all(map(str.isidentifier, names)):
        return importlib.import_module(".".join(names))
    return run_file(path)


@contextlib.contextmanager
def _blamed_import(path: Path) -> Iterator[None]:
    interceptor = Interceptor(ignoring=True)
    try:
        with interceptor:
            yield
    except (Exception, SystemExit) as error:
        cause = error.__cause__ if isinstance(error, AblationError) else error
        if cause is None:
            raise
        fix = "The file must import without an error"
        if interceptor.places or isinstance(cause, TooLarge | SystemExit):
            fix = 'Put what the file runs by itself under `if __name__ == "__main__":`'
        elif isinstance(cause, ImportError):
            fix = "Install it, or add its folder to PYTHONPATH"
        raise DefinitionError(
            f"{_deepest_line(cause, Origin(str(path), 1))}: {_said(cause)}. {fix}."
        ) from cause


def _own(error: BaseException) -> bool:
    """Whether a `raise` of the user's made it: torch raises NotImplementedError too."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return is_users(frame.filename) and "raise" in (frame.line or "")


def _deepest_line(error: BaseException, otherwise: Origin) -> Origin:
    if isinstance(error, SyntaxError) and error.filename:
        return Origin(error.filename, error.lineno or 1)
    frames = [each for each in traceback.extract_tb(error.__traceback__) if is_users(each.filename)]
    return Origin(frames[-1].filename, frames[-1].lineno or 1) if frames else otherwise


def _said(error: BaseException) -> str:
    text = " ".join((error.msg if isinstance(error, SyntaxError) else str(error)).split())
    return f"{type(error).__name__}: {text[:500]}".rstrip(".: ")


def _autotune_note(kernel: str, configs: tuple[str, ...], chosen: bool) -> str:
    if chosen:
        listed = "; ".join(f"{number} is {config}" for number, config in enumerate(configs, start=1))
        return f"The autotune configs of {kernel}: {listed}."
    numbers = ",".join(map(str, range(1, len(configs) + 1)))
    more = f" To compare them all: --vary {AUTOTUNE}={numbers}" if len(configs) > 1 else ""
    return f"{kernel} was not autotuned: every cell takes its first config ({configs[0]}).{more}"
