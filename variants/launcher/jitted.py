"""What Triton's decorators give a launcher: a kernel that reports its launch and runs nothing."""

from __future__ import annotations

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from variants.errors import DefinitionError
from variants.launcher.stubs import users_line

# While a launch is wanted, the last of these takes it. Others, such as one during an import, are dropped.
listeners: list[Callable[[Jitted, Any, Sequence[Any], dict[str, Any]], None]] = []


@dataclass(frozen=True)
class Autotune:
    configs: Sequence[Any]
    prune: Callable[..., Sequence[Any]] | None


@dataclass(eq=False, repr=False)
class Jitted:
    """A listener gets one whose `fn` is the Python function.

    `steps` are the `autotune` and `heuristics` decorators that it has yet to apply, outermost first.
    `constants` are the parameters that this launch gives a `tl.constexpr`, whatever their annotation.
    """

    fn: Any
    decorator: str = "jit"
    settings: Mapping[str, Any] = field(default_factory=dict)
    steps: tuple[Autotune | Mapping[str, Callable[..., Any]], ...] = ()
    constants: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        self.__name__, self.__doc__ = self.fn.__name__, self.fn.__doc__
        parameters = [
            each.replace(annotation="tl.constexpr") if name in self.constants else each
            for name, each in inspect.signature(self.fn).parameters.items()
        ]
        self.signature = inspect.Signature(parameters)
        self.arg_names = list(self.signature.parameters)

    def __getitem__(self, grid: Any) -> Callable[..., None]:
        return functools.partial(self.run, grid=grid, warmup=False)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if self.decorator == "jit":
            raise TypeError(f"a kernel needs a launch grid: {self.__name__}[grid](...)")
        return self.fn(*arguments, **keywords)

    def run(self, /, *arguments: Any, grid: Any, warmup: bool = False, **keywords: Any) -> None:
        if listeners and not warmup:
            constants = {
                name
                for name, value in self._passed(arguments, keywords).items()
                if unwrapped(value) is not value and name in self.arg_names
            }
            listeners[-1](
                dataclasses.replace(self.whole(), constants=frozenset(constants)), grid, arguments, keywords
            )

    def whole(self) -> Jitted:
        """The function, with the decorators around it as its steps."""
        return self

    def warmup(self, *_: Any, **__: Any) -> None:
        raise TypeError(
            "nothing is compiled while a launcher runs, so there is no warmup. To size the launch grid for "
            "the device, give the launcher a parameter `cores`"
        )

    def _passed(self, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
        """With the defaults."""
        parameters = self.signature.parameters
        defaults = {name: each.default for name, each in parameters.items() if each.default is not each.empty}
        return {**defaults, **dict(zip(parameters, arguments, strict=False)), **keywords}


class _Decorated(Jitted):
    """As in Triton, `fn` is the kernel inside, and can be launched by itself."""

    def __init__(self, fn: Jitted) -> None:
        if not isinstance(fn, Jitted):
            raise TypeError("@triton.autotune and @triton.heuristics belong above @triton.jit")
        self.fn, self.base_fn = fn, fn.whole().fn
        self.__name__, self.signature, self.arg_names = fn.__name__, fn.signature, fn.arg_names

    def _after(self, step: Any) -> Jitted:
        inner = self.fn.whole()
        return dataclasses.replace(inner, steps=(step, *inner.steps))


class Heuristics(_Decorated):
    def __init__(self, fn: Jitted, arg_names: Any, values: Mapping[str, Callable[..., Any]]) -> None:
        super().__init__(fn)
        self.values = values

    def whole(self) -> Jitted:
        return self._after(self.values)

    def run(self, /, *arguments: Any, **keywords: Any) -> None:
        """Computed at once, since an autotuner of the user's own may be next, and read them."""
        for name, rule in self.values.items():
            keywords[name] = rule(self._passed(arguments, keywords))
        self.fn.run(*arguments, **keywords)


class Autotuner(_Decorated):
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

    def whole(self) -> Jitted:
        return self._after(Autotune(self.configs, self.early_config_prune))

    def run(self, /, *arguments: Any, **keywords: Any) -> None:
        computed = [step for step in self.fn.whole().steps if isinstance(step, Mapping)]
        known = set(self._passed(arguments, keywords)).union(*computed)
        if listeners and not self.configs and (left := [n for n in self.arg_names if n not in known]):
            raise DefinitionError(
                f"{users_line()}: {self.__name__} has configs=[], so triton-ascend would choose "
                f"{', '.join(left)} on a card. The model cannot: pass {left[0]}=... at the launch, and try "
                f"values with --tune, or list configs such as triton.Config({{{left[0]!r}: 1024}})."
            )
        super().run(*arguments, **keywords)


def unwrapped(value: Any) -> Any:
    """The value in a `tl.constexpr`, whether that is the stand-in's or Triton's."""
    return value.value if type(value).__name__.lower() == "constexpr" else value


def _jit(fn: Any = None, **settings: Any) -> Any:
    return Jitted(fn, "jit", settings) if fn else functools.partial(_jit, **settings)


def _autotune(
    configs: Sequence[Any] = (), key: Any = (), prune_configs_by: Any = None, *_: Any, **__: Any
) -> Any:
    return lambda fn: Autotuner(fn, None, configs, key, prune_configs_by=prune_configs_by)


DECORATORS: dict[str, Callable[..., Any]] = {
    "jit": _jit,
    "autotune": _autotune,
    "heuristics": lambda values: lambda fn: Heuristics(fn, None, values),
    "constexpr_function": lambda fn: Jitted(fn, "constexpr_function"),
}
