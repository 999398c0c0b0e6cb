"""Calling a function that launches one Triton kernel, and taking that launch down as a plan."""

from __future__ import annotations

import ast
import contextlib
import importlib
import inspect
import math
import operator
import random
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import numpy as np
import torch

from study.peers.captured_tensors import (
    AlikeInEveryCell,
    Allocation,
    TooLarge,
    allocations,
    storage_bytes,
    storage_key,
    tensors_in,
    type_name,
)
from variants.errors import DefinitionError, InputError, MissingRequirement
from variants.launcher.jitted import DECORATORS, Autotune, Jitted, listeners
from variants.launcher.source import Unwritable, parameter_name, plain, write_module
from variants.launcher.stand_in import standing_in
from variants.origin import Origin
from variants.plan import ELEMENT_BYTES, Address, Plan, Returned, Scalar

_DECORATOR_HOMES = ("triton", "triton.runtime", "triton.runtime.jit", "triton.runtime.autotuner")
# What a wrapper that was written for a GPU asks of `torch.cuda` around its launch.
_HOUSEKEEPING = ("device", "current_device", "set_device", "get_device_properties", "synchronize")


@dataclass(frozen=True)
class Captured:
    """`inputs` are the buffers' values before the launch. `configs` describes the choices of its autotune."""

    plan: Plan
    inputs: Mapping[str, torch.Tensor]
    configs: tuple[str, ...]


@contextlib.contextmanager
def intercepting(
    chip: str = "", cores: int = 0, seed: int = 0, max_bytes: float = math.inf
) -> Iterator[AlikeInEveryCell]:
    """Import and call the user's code in here. With a `chip`, it needs no Triton and stays on the CPU."""
    with (
        _without_a_card(chip, cores) if chip else _installed_triton(),
        mock.patch.object(torch.library, "wrap_triton", lambda kernel: kernel, create=True),  # for tracing
        AlikeInEveryCell(seed, bool(chip), max_bytes) as mode,
    ):
        yield mode


@contextlib.contextmanager
def _without_a_card(chip: str, cores: int) -> Iterator[None]:
    with (
        standing_in(chip, cores),
        mock.patch.object(torch, "npu", importlib.import_module("torch_npu").npu, create=True) as npu,
        mock.patch.object(torch.Tensor, "npu", lambda tensor, *_, **__: tensor, create=True),
        mock.patch.object(torch.Tensor, "is_npu", True, create=True),
        mock.patch.multiple(torch.cuda, **{name: getattr(npu, name) for name in _HOUSEKEEPING}),
    ):
        yield


@contextlib.contextmanager
def _installed_triton() -> Iterator[None]:
    try:
        homes = [importlib.import_module(name) for name in _DECORATOR_HOMES]
    except ImportError as error:
        raise MissingRequirement(
            f"Triton cannot be imported ({error}). `ablate doctor` with this --target and no launcher says "
            "what to install; --target ascend-model needs no Triton."
        ) from None
    with contextlib.ExitStack() as patches:
        for home in homes:
            for name in DECORATORS.keys() & vars(home):
                patches.enter_context(mock.patch.object(home, name, DECORATORS[name]))
        with contextlib.suppress(ImportError, AttributeError):  # triton-ascend's cache of launches
            patches.enter_context(
                mock.patch("triton.runtime.libentry.libentry", lambda: lambda kernel: kernel)
            )
        yield


def seed_everything(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


@dataclass
class Interceptor:
    """Takes the launches of one call. `config` says which of an autotune's to use, counted from 1."""

    config: int = 1
    max_bytes: float = math.inf
    ignoring: bool = False  # note where launches are, and take none down
    places: list[tuple[str, Origin]] = field(default_factory=list)
    recorded: bool = False
    _callers: list[list[Origin]] = field(default_factory=list)  # of each launch, the outermost first

    def __enter__(self) -> Interceptor:
        listeners.append(self._take)
        return self

    def __exit__(self, *_: object) -> None:
        listeners.pop()

    def refuse_second_launch(self) -> None:
        if len(self.places) > 1:
            (first, before), (second, where), *_ = self.places
            # Where the two ways part, since both may end in one helper.
            parted = (pair for pair in zip(*self._callers[:2], strict=False) if pair[0] != pair[1])
            before, where = next(parted, (before, where))
            raise DefinitionError(
                f"{where}: {second} is a second launch, after {first} at {before}. A study times one: make "
                "its inputs with torch, and write one launcher for each kernel."
            )

    def captured(self, function: Any, result: Any) -> Captured:
        """The launch, given what the function returned."""
        name, at_return = getattr(function, "__name__", "the function"), _return_line(function)
        self.refuse_second_launch()
        if not self.places:
            raise DefinitionError(
                f"{at_return}: {name} returns without launching a Triton kernel. Call one, as in "
                "kernel[grid](...), on every path."
            )
        results = tensors_in(result)
        self._check_results(results, f"{at_return}: {name}")
        # A result's type and shape win, so that it is compared and reported as the user knows it.
        like = {key: next(iter(memory.arguments.values())) for key, memory in self._allocations.items()}
        like |= {storage_key(tensor): tensor for tensor in reversed(results)}
        buffers = [memory.as_buffer(like[key]) for key, memory in self._allocations.items()]
        names = {key: memory.name for key, memory in self._allocations.items()}
        plan = Plan(
            buffers=tuple(buffer for buffer, _ in buffers),
            returned=tuple(_view(names[storage_key(tensor)], tensor) for tensor in results),
            **self._launch,
        )
        return Captured(plan, {buffer.name: values for buffer, values in buffers}, self._configs)

    def _check_results(self, results: Sequence[torch.Tensor], who: str) -> None:
        kernel = self.places[0][0]
        if not any(tensor.numel() for tensor in results):
            raise DefinitionError(
                f"{who} returns no tensor, so nothing could be checked. Return those that {kernel} writes, "
                "also if it updates them in place."
            )
        types: dict[int, torch.dtype] = {}
        for number, tensor in enumerate(results, start=1):
            memory, which = (
                self._allocations.get(storage_key(tensor)),
                f" (result {number})" * (len(results) > 1),
            )
            if memory is None:
                raise DefinitionError(
                    f"{who} returns a tensor that {kernel} did not write{which}, since it was not given it. "
                    "Return the kernel's own tensor or a view of it; a copy, a cast or a sum is a new tensor."
                )
            if not torch.equal(storage_bytes(tensor), memory.contents):
                raise DefinitionError(
                    f"{who} changes {memory.name} after the launch, so it returns values that {kernel} did "
                    "not write. Return it as the kernel leaves it."
                )
            if types.setdefault(storage_key(tensor), tensor.dtype) != tensor.dtype or (
                type_name(tensor) not in ELEMENT_BYTES
            ):
                raise DefinitionError(
                    f"{who} returns {memory.name} as {tensor.dtype}. Use the kernel's type."
                )

    def _take(self, kernel: Jitted, grid: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> None:
        frames = (each for each in _frames() if each.f_globals.get("__package__") != __package__)
        where, *callers = (Origin(each.f_code.co_filename, each.f_lineno) for each in frames)
        self._callers.append([*reversed(callers), where])
        self.places.append((kernel.__name__, where))
        if self.ignoring or len(self.places) > 1:
            return
        values = self._completed(kernel, arguments, keywords, where)
        launch_grid = _launch_grid(grid(dict(values)) if callable(grid) else grid, where)
        tensors: dict[str, torch.Tensor] = {}
        parts: dict[str, dict[str, Any]] = {"scalars": {}, "constants": {}, "options": {}}
        bound = {}
        for given, value in values.items():
            parameter, name, value = (
                kernel.signature.parameters.get(given),
                parameter_name(kernel, given),
                plain(value),
            )
            if parameter is None:
                if not isinstance(value, Scalar | None):
                    raise DefinitionError(f"{where}: the option {given} must be a number or a string.")
                parts["options"] |= {} if value is None else {given: value}
            elif isinstance(value, torch.Tensor) and type_name(value) in ELEMENT_BYTES:
                tensors[name] = value.detach()
            elif isinstance(value, int | float) and "constexpr" not in _annotation(parameter):
                parts["scalars"][name] = value
            elif isinstance(value, Scalar | None):
                parts["constants"][name] = value
            else:
                bound[name] = value
        sizes = {storage_key(tensor): tensor.untyped_storage().nbytes() for tensor in tensors.values()}
        if sum(sizes.values()) > self.max_bytes:
            raise TooLarge(sum(sizes.values()))
        try:
            source = write_module(kernel, bound)
        except Unwritable as error:
            raise DefinitionError(
                f"{where}: an argument of {kernel.__name__} ({', '.join(bound)}) is or holds {error}. "
                "Pass each tensor by itself; others may be numbers, None, types or jitted functions."
            ) from None
        self._allocations: dict[int, Allocation] = allocations(tensors)
        addresses = {
            name: Address(
                self._allocations[storage_key(tensor)].name,
                type_name(tensor),
                int(tensor.storage_offset()) * tensor.element_size(),
            )
            for name, tensor in tensors.items()
        }
        self._launch: dict[str, Any] = dict(
            kernel=kernel.__name__, source=source, launch_grid=launch_grid, addresses=addresses, **parts
        )
        self.recorded = True

    def _completed(
        self, kernel: Jitted, arguments: Sequence[Any], keywords: dict[str, Any], where: Origin
    ) -> dict[str, Any]:
        """Every argument and option by name, with what the decorators and the defaults add."""
        self._configs: tuple[str, ...] = ()
        positional = dict(zip(kernel.arg_names, arguments, strict=False))
        parameters = kernel.signature.parameters
        defaults = {name: each.default for name, each in parameters.items() if each.default is not each.empty}
        for step in kernel.steps:
            if isinstance(step, Autotune):
                keywords = self._configured(step, positional, keywords, where)
            else:
                for name, rule in step.items():
                    keywords[name] = rule({**defaults, **positional, **keywords})
        try:
            bound = kernel.signature.bind(
                *arguments, **{k: v for k, v in keywords.items() if k in parameters}
            )
        except TypeError as error:
            raise DefinitionError(
                f"{where}: {kernel.__name__}: {error}. Its parameters are {', '.join(parameters)}."
            ) from None
        bound.apply_defaults()
        return {**bound.arguments, **keywords}

    def _configured(
        self, step: Autotune, positional: dict[str, Any], keywords: dict[str, Any], where: Origin
    ) -> dict[str, Any]:
        """What the launcher passes itself wins over the config."""
        configs = list(step.prune(step.configs, positional, **keywords) if step.prune else step.configs)
        if not configs:
            return keywords
        if not 1 <= self.config <= len(configs):
            raise InputError(
                f"{where}: autotune is {self.config}; this kernel has configs 1 to {len(configs)}."
            )
        offers = [
            {k: v for k, v in config.all_kwargs().items() if k not in positional and k not in keywords}
            for config in configs
        ]
        self._configs = tuple(", ".join(f"{k}={_shown(v)}" for k, v in offer.items()) for offer in offers)
        keywords = {**offers[self.config - 1], **keywords}
        if hook := configs[self.config - 1].pre_hook:
            hook({**positional, **keywords})
        return keywords


def capture(call: Callable[[], Any]) -> Captured:
    """The one launch of `call`, which returns the tensors that the kernel writes. Use in `intercepting`."""
    with Interceptor() as interceptor:
        result = call()
    return interceptor.captured(call, result)


def _shown(value: Any) -> str:
    return getattr(value, "__name__", None) or str(plain(value))


def _frames() -> Iterator[Any]:
    frame = inspect.currentframe()
    while frame:
        yield frame
        frame = frame.f_back


def _annotation(parameter: inspect.Parameter) -> str:
    return getattr(parameter.annotation, "__name__", None) or str(parameter.annotation)


def _view(buffer: str, tensor: torch.Tensor) -> Returned:
    return Returned(buffer, tuple(tensor.shape), tuple(tensor.stride()), int(tensor.storage_offset()))


def _launch_grid(grid: Any, where: Origin) -> tuple[int, ...]:
    with contextlib.suppress(TypeError):
        sizes = tuple(operator.index(size) for size in grid)
        if 1 <= len(sizes) <= 3 and min(sizes) > 0:
            return sizes
    raise DefinitionError(
        f"{where}: the launch grid is {grid!r}. It must be a tuple of one to three positive whole numbers, "
        "such as (triton.cdiv(n, TILE),)."
    )


def origin_of(function: Any) -> Origin:
    function = inspect.unwrap(getattr(function, "func", function))
    code = getattr(function, "__code__", None)
    return Origin(code.co_filename, code.co_firstlineno) if code else Origin(repr(function), 1)


def _return_line(function: Any) -> Origin:
    """Its only `return`, or else its first line."""
    origin = origin_of(function)
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
    except (OSError, TypeError, SyntaxError):
        return origin
    lines = [node.lineno for node in ast.walk(tree) if isinstance(node, ast.Return)]
    return Origin(origin.file, origin.line + lines[0] - 1) if len(lines) == 1 else origin
