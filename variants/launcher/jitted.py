"""The stand-in's `triton.jit`, `autotune` and `heuristics`. A launch goes to a listener, and is not run."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

# One for each open `launches.intercepting` block. The innermost, which is the last, gets each launch.
listeners: list[Callable[[Any, Any, Sequence[Any], dict[str, Any]], Any]] = []


class Jitted:
    """`fn` is the Python function, or else the kernel that this decorates."""

    def __init__(self, fn: Any, decorator: str = "jit", **settings: Any) -> None:
        self.fn, self.decorator, self.settings = fn, decorator, settings
        self.__name__, self.__doc__, self.base_fn = fn.__name__, fn.__doc__, layers(self)[-1].fn
        self.signature = inspect.signature(self.base_fn)
        self.arg_names = list(self.signature.parameters)

    def __getitem__(self, grid: Any) -> Callable[..., None]:
        return functools.partial(self.run, grid=grid, warmup=False)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if self.decorator == "jit":
            raise TypeError(f"a kernel needs a launch grid: {self.__name__}[grid](...)")
        return self.fn(*arguments, **keywords)

    def run(self, /, *arguments: Any, grid: Any, warmup: bool = False, **keywords: Any) -> None:
        if listeners and not warmup:
            listeners[-1](self, grid, arguments, keywords)

    def warmup(self, *_: Any, **__: Any) -> None:
        raise TypeError(
            "the model has no warmup. To size the launch grid for the device, give the launcher a "
            "parameter `cores`"
        )


class Heuristics(Jitted):
    def __init__(self, fn: Jitted, arg_names: Any, values: Mapping[str, Callable[..., Any]]) -> None:
        super().__init__(fn)
        self.values = values

    def run(self, /, *arguments: Any, **keywords: Any) -> None:
        """Computes the values now, since the next decorator may be a user's autotuner that reads them."""
        self.fn.run(*arguments, **with_heuristics(self.values, self.signature, arguments, keywords))


class Autotuner(Jitted):
    """It has the attributes that subclasses of Triton's use. The listener chooses the config."""

    def __init__(
        self,
        fn: Jitted,
        arg_names: Any,
        configs: Sequence[Any],
        key: Sequence[str],
        reset_to_zero: Any = None,
        restore_value: Any = None,
        pre_hook: Any = None,
        post_hook: Any = None,
        prune_configs_by: Any = None,
        *_: Any,
        **__: Any,
    ) -> None:
        super().__init__(fn)
        self.configs, self.keys = configs or [], key
        self.reset_to_zero, self.restore_value = reset_to_zero or [], restore_value or []
        self.user_defined_pre_hook, self.user_defined_post_hook = bool(pre_hook), bool(post_hook)
        self.early_config_prune = (prune_configs_by or {}).get("early_config_prune")
        self.cache: dict[Any, Any] = {}


def layers(kernel: Any) -> list[Any]:
    """A kernel's decorators, outermost first, and then its jitted function. Triton's own kernels work too."""
    return [kernel] if inspect.isfunction(kernel.fn) else [kernel, *layers(kernel.fn)]


def with_heuristics(
    rules: Mapping[str, Any], signature: inspect.Signature, arguments: Sequence[Any], keywords: dict[str, Any]
) -> dict[str, Any]:
    given = {
        name: each.default for name, each in signature.parameters.items() if each.default is not each.empty
    }
    given.update(zip(signature.parameters, arguments, strict=False))
    for name, rule in rules.items():
        keywords = {**keywords, name: rule(given | keywords)}
    return keywords


def _jit(fn: Any = None, **settings: Any) -> Any:
    return Jitted(fn, **settings) if fn else functools.partial(_jit, **settings)


def _autotune(
    configs: Sequence[Any] = (), key: Any = (), prune_configs_by: Any = None, *_: Any, **__: Any
) -> Any:
    return lambda fn: Autotuner(fn, fn.arg_names, configs, key, prune_configs_by=prune_configs_by)


DECORATORS: dict[str, Callable[..., Any]] = {
    "jit": _jit,
    "autotune": _autotune,
    "heuristics": lambda values: lambda fn: Heuristics(fn, fn.arg_names, values),
    "constexpr_function": lambda fn: Jitted(fn, "constexpr_function"),
}
