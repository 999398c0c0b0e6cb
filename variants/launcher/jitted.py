"""What Triton's decorators give a launcher: a kernel that reports its launch and runs nothing."""

from __future__ import annotations

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

# While a launch is wanted, the last of these takes it. Others, such as one during an import, are dropped.
listeners: list[Callable[[Jitted, Any, Sequence[Any], dict[str, Any]], None]] = []


@dataclass(frozen=True)
class Autotune:
    configs: Sequence[Any]
    prune: Callable[..., Sequence[Any]] | None


@dataclass(eq=False)
class Jitted:
    """`steps` are its `autotune` and `heuristics` decorators, outermost first."""

    fn: Any
    decorator: str = "jit"
    settings: Mapping[str, Any] = field(default_factory=dict)
    steps: tuple[Autotune | Mapping[str, Callable[..., Any]], ...] = ()

    def __post_init__(self) -> None:
        self.__name__, self.__doc__ = self.fn.__name__, self.fn.__doc__
        self.signature = inspect.signature(self.fn)
        self.arg_names = list(self.signature.parameters)

    def __getitem__(self, grid: Any) -> Callable[..., None]:
        return functools.partial(self._launch, grid)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if self.decorator == "jit":
            raise TypeError(f"a kernel needs a launch grid: {self.__name__}[grid](...)")
        return self.fn(*arguments, **keywords)

    def run(self, *arguments: Any, grid: Any, warmup: bool = False, **keywords: Any) -> None:
        if not warmup:
            self._launch(grid, *arguments, **keywords)

    def warmup(self, *_: Any, **__: Any) -> None:
        raise TypeError(
            "nothing is compiled while a launcher runs, so there is no warmup. To size the launch grid for "
            "the device, give the launcher a parameter `cores`"
        )

    def _launch(self, grid: Any, /, *arguments: Any, **keywords: Any) -> None:
        if listeners:
            listeners[-1](self, grid, arguments, keywords)


def _jit(fn: Any = None, **settings: Any) -> Any:
    return Jitted(fn, "jit", settings) if fn else functools.partial(_jit, **settings)


def _autotune(
    configs: Sequence[Any] = (), key: Any = (), prune_configs_by: Any = None, *_: Any, **__: Any
) -> Any:
    return _step(Autotune(configs, (prune_configs_by or {}).get("early_config_prune")))


def _step(values: Any) -> Callable[[Jitted], Jitted]:
    return lambda kernel: dataclasses.replace(kernel, steps=(values, *kernel.steps))


DECORATORS: dict[str, Callable[..., Any]] = {
    "jit": _jit,
    "autotune": _autotune,
    "heuristics": _step,
    "constexpr_function": lambda fn: Jitted(fn, "constexpr_function"),
}
