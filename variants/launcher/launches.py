"""Intercepts Triton launches, on the user's own Triton or on the stand-in, and turns them into plans."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import inspect
import operator
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import torch
from torch.utils._python_dispatch import _disable_current_modes

from variants.errors import DefinitionError, InputError
from variants.launcher.cache_key import add_values_to_key
from variants.launcher.jitted import Jitted, layers, listeners, with_heuristics
from variants.launcher.options import TUNED
from variants.launcher.source import Unwritable, parameter_name, plain, shown, write_module
from variants.launcher.stand_in import unwrapped
from variants.launcher.stubs import Stub, no_value
from variants.launcher.tensors import buffers_of, storage_key, tensors_in, type_name
from variants.origin import Origin, users_lines
from variants.plan import ELEMENT_BYTES, Address, Plan, Scalar


@dataclass(eq=False)
class Launch:
    """One `kernel[grid](...)`. `config` numbers the autotuner's config to use, from 1, or is TUNED.

    `kernel` may be wrapped in decorators such as `triton.autotune`. The *innermost launch* is the one that
    they finally make of the jitted function, with all that they add to its arguments.
    """

    kernel: Any
    grid: Any
    arguments: Sequence[Any]
    keywords: Mapping[str, Any]
    callers: Sequence[Origin]  # the user's lines, the innermost first
    config: int = 1
    within: list[Launch] = field(default_factory=list)  # after `run`: the last launch its decorators made

    @property
    def where(self) -> Origin:
        return self.callers[0] if self.callers else Origin(self.name, 1)

    @property
    def name(self) -> str:
        return self._function.__name__

    @property
    def file(self) -> str:
        return self._function.__code__.co_filename

    @property
    def _function(self) -> Any:
        return layers(self.kernel)[-1].fn

    @functools.cached_property
    def _signature(self) -> inspect.Signature:
        return inspect.signature(self._function)

    @property
    def _generates_configs(self) -> bool:
        """Whether an autotuner was given no configs. triton-ascend's then generates its own."""
        lists = (
            getattr(each, "user_configs", getattr(each, "configs", None)) for each in layers(self.kernel)
        )
        return [] in lists

    @property
    def _positional(self) -> dict[str, Any]:
        """The positional arguments by parameter. One like `*ptrs` has a tuple of all that are left."""
        found: dict[str, Any] = {}
        for place, (name, parameter) in enumerate(self._signature.parameters.items()):
            if parameter.kind is parameter.VAR_POSITIONAL:
                found[name] = tuple(self.arguments[place:])
                break
            if place < len(self.arguments):
                found[name] = self.arguments[place]
        return found

    def tensors(self) -> dict[str, torch.Tensor]:
        """The tensor arguments by parameter, including those inside tuples and tensor descriptors."""
        found = {}
        for name, value in {**self._positional, **self.keywords}.items():
            for place, tensor in enumerate(tensors_in(getattr(value, "base", value))):
                found[f"{name}[{place}]" if place else name] = tensor
        return found

    def offers(self) -> list[dict[str, Any]]:
        """What each config of its autotuner would add to the arguments."""
        return self._apply_decorators(1)[1]

    def overridden(self) -> list[str]:
        """The names that both a config and the launch itself set. Triton would refuse to tune with any."""
        passed = {*self._positional, *self.keywords}
        configs = (config for layer in layers(self.kernel) for config in getattr(layer, "configs", ()))
        return sorted({name for config in configs for name in passed.intersection(config.all_kwargs())})

    def is_pinned(self) -> bool:
        """Whether we choose its config, in place of its autotuner."""
        return bool(self.overridden() or (self.config != TUNED and self.offers()))

    def with_config(self, number: int) -> Launch:
        """The innermost launch under this config, bypassing the autotuner. Runs the config's pre-hook."""
        keywords, _, hooks = self._apply_decorators(number)
        needed = [name for name, each in self._signature.parameters.items() if each.default is each.empty]
        left = [name for name in needed if name not in self._positional and name not in keywords]
        if left and self._generates_configs:
            raise DefinitionError(
                f"{self.where}: {self.name} has configs=[], so triton-ascend would choose {', '.join(left)} "
                f"on a card. The model cannot: pass {left[0]}=... at the launch and try values with --tune, "
                f"or list configs such as triton.Config({{{left[0]!r}: 1024}})."
            )
        for hook in hooks:
            hook({**self._positional, **keywords})
        return dataclasses.replace(self, kernel=layers(self.kernel)[-1], keywords=keywords, within=[])

    def _apply_decorators(self, number: int) -> tuple[dict[str, Any], list[dict[str, Any]], list[Any]]:
        """Works out what the heuristics and config `number` add, without launching.

        Returns all the keyword arguments, what each config would add to them, and the chosen config's
        pre-hooks. An argument that the launcher passes wins over a config's.
        """
        keywords, positional, offers = dict(self.keywords), self._positional, []
        hooks: list[Any] = []
        for layer in layers(self.kernel):
            keywords = with_heuristics(
                getattr(layer, "values", {}), self._signature, self.arguments, keywords
            )
            configs = getattr(layer, "configs", ())
            if prune := getattr(layer, "early_config_prune", None):
                configs = list(prune(configs, positional, **keywords))
            if not configs:
                continue
            if not 1 <= number <= len(configs):
                raise InputError(
                    f"{self.where}: autotune is {number}; this kernel has configs 1 to {len(configs)}."
                )
            passed = {*positional, *keywords}
            offers = [{k: v for k, v in each.all_kwargs().items() if k not in passed} for each in configs]
            keywords |= offers[number - 1]
            hooks += filter(None, [configs[number - 1].pre_hook])
        return keywords, offers, hooks

    def run(self) -> tuple[Launch, Any]:
        """Launches on the user's Triton. Returns the innermost launch, and what Triton compiled."""
        add_values_to_key(layers(self.kernel)[-1])
        launch = self if self.config == TUNED or self._generates_configs else self.with_config(self.config)
        _running.append(launch)
        try:
            compiled = launch.kernel.run(*launch.arguments, grid=launch.grid, warmup=False, **launch.keywords)
        finally:
            _running.pop()
        return (launch.within or [launch])[-1], compiled

    def values(self) -> dict[str, Any]:
        """Every argument and option, by name. Call it on an innermost launch."""
        parameters = self._signature.parameters
        try:
            bound = self._signature.bind(
                *self.arguments, **{k: v for k, v in self.keywords.items() if k in parameters}
            )
        except TypeError as error:
            raise DefinitionError(
                f"{self.where}: {self.name}: {error}. Its parameters are {', '.join(parameters)}."
            ) from None
        bound.apply_defaults()
        return {**bound.arguments, **self.keywords}

    def plan(self) -> tuple[Plan, dict[str, torch.Tensor]]:
        """An innermost launch as plain data, and the memory of each of its buffers.

        For a kernel of the stand-in, the plan's source is a module that can be compiled. For one of Triton's,
        it is only the function's text, for people to read.
        """
        values, on_stand_in = self.values(), isinstance(self.kernel, Jitted)
        tensors: dict[str, torch.Tensor] = {}
        parts: dict[str, Any] = {"scalars": {}, "constants": {}, "options": {}}
        bound = {}
        wrapped = {name for name, value in values.items() if unwrapped(value) is not value}
        for given, value in values.items():
            parameter, value = self._signature.parameters.get(given), plain(value)
            name = parameter_name(self.kernel, given) if on_stand_in else given
            if isinstance(value, Stub):
                raise DefinitionError(f"{self.where}: {no_value(value.__name__, value.__reason__)}.")
            if on_stand_in and parameter and parameter.kind is parameter.VAR_POSITIONAL:
                raise DefinitionError(
                    f"{self.where}: {self.name} takes *{given}, which the Triton of ascend-model cannot "
                    "compile. Give each argument a parameter of its own."
                )
            if parameter is None:
                if value is not None:
                    parts["options"][given] = value if isinstance(value, Scalar) else shown(value)
            elif isinstance(value, torch.Tensor) and (not on_stand_in or type_name(value) in ELEMENT_BYTES):
                tensors[name] = value
            elif isinstance(value, int | float) and not (given in wrapped or _is_constexpr(parameter)):
                parts["scalars"][name] = value
            elif isinstance(value, Scalar | None):
                parts["constants"][name] = value
            elif on_stand_in:
                bound[name] = value
            else:
                parts["constants"][name] = shown(value)
        buffers = buffers_of(tensors)
        addresses = {
            name: Address(
                buffers[storage_key(tensor)][0].name,
                type_name(tensor),
                int(tensor.storage_offset()) * tensor.element_size(),
            )
            for name, tensor in tensors.items()
        }
        source = self._module(bound, wrapped) if on_stand_in else inspect.getsource(self._function)
        layouts = tuple(buffer for buffer, _ in buffers.values())
        plan = Plan(self.name, source, self._launch_grid(values), layouts, addresses=addresses, **parts)
        return plan, {buffer.name: memory for buffer, memory in buffers.values()}

    def _module(self, bound: Mapping[str, Any], constants: set[str]) -> str:
        try:
            return write_module(self.kernel, bound, constants)
        except Unwritable as error:
            raise DefinitionError(
                f"{self.where}: an argument of {self.name} ({', '.join(bound)}) is or holds {error}. On "
                "ascend-model, pass each tensor by itself; others may be numbers, None, types or jitted "
                "functions."
            ) from None

    def _launch_grid(self, values: Mapping[str, Any]) -> tuple[int, ...]:
        grid = self.grid(dict(values)) if callable(self.grid) else self.grid
        with contextlib.suppress(TypeError):
            sizes = tuple(operator.index(size) for size in grid)
            if 1 <= len(sizes) <= 3 and min(sizes) >= 0:
                return sizes
        raise DefinitionError(
            f"{self.where}: the launch grid is {grid!r}. It must be a tuple of one to three positive whole "
            "numbers, such as (triton.cdiv(n, TILE),)."
        )


def tritons_variables() -> dict[str, str]:
    """The TRITON_* environment variables, which may change a kernel.

    TRITON_CACHE_DIR is left out: it changes no kernel, and torch.compile sets it.
    """
    names = sorted(name for name in os.environ if name.startswith("TRITON_") and name != "TRITON_CACHE_DIR")
    return {name: os.environ[name] for name in names}


def _is_constexpr(parameter: inspect.Parameter) -> bool:
    return "constexpr" in str(parameter.annotation)


Handler = Callable[[Launch], Any]
_running: list[Launch] = []
_hooked: dict[Any, Any] = {}  # the original `run` of each hooked class


@contextlib.contextmanager
def intercepting(handler: Handler, config: int = 1) -> Iterator[None]:
    """Inside the block, each launch goes to the handler instead of being run."""

    def take(kernel: Any, grid: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        with _disable_current_modes():  # the handler's own torch calls are not the user's
            return handler(Launch(kernel, grid, arguments, keywords, users_lines(), config))

    interface = getattr(sys.modules.get("triton.runtime.jit"), "KernelInterface", None)
    if isinstance(interface, type):
        _hook(interface)
    listeners.append(take)
    try:
        yield
    finally:
        listeners.pop()


def _hook(kind: Any) -> None:
    """Wraps `run` in this class and all its subclasses, the user's included, to intercept launches."""
    for subclass in kind.__subclasses__():
        _hook(subclass)
    usual = vars(kind).get("run")
    if usual is None or hasattr(usual, "hooked"):
        return

    @functools.wraps(usual)
    def run(kernel: Any, /, *arguments: Any, **keywords: Any) -> Any:
        # torch.compile launches its own kernels with no `warmup`.
        if listeners and keywords.get("warmup") is False:
            own = {name: value for name, value in keywords.items() if name not in ("grid", "warmup")}
            if not _running:
                return listeners[-1](kernel, keywords["grid"], arguments, own)
            inner = Launch(kernel, keywords["grid"], arguments, own, _running[-1].callers)
            _running[-1].within[:] = [inner]
        return usual(kernel, *arguments, **keywords)

    run.hooked = True  # type: ignore[attr-defined]
    kind.run, _hooked[kind] = run, usual


@contextlib.contextmanager
def unhooked() -> Iterator[None]:
    """Removes our hooks inside the block, so that a launch takes the host as long as it normally does."""
    with contextlib.ExitStack() as stack:
        for kind, usual in _hooked.items():
            stack.enter_context(mock.patch.object(kind, "run", usual))
        yield
