"""Enough of triton-ascend and torch_npu for a launcher's host code to run where neither is installed.

Kernels are never run here, so most of Triton needs only a name, which `source.py` writes back as an import.
"""

from __future__ import annotations

import contextlib
import importlib
import operator
import sys
from collections.abc import Callable, Iterator
from types import ModuleType, SimpleNamespace
from typing import Any, Union

from variants.errors import DefinitionError
from variants.launcher.jitted import DECORATORS, Autotuner, Heuristics, Jitted
from variants.launcher.stubs import calling_line, holds_tensor, replacing

_PACKAGES = ("triton", "torch_npu")
_OPERATOR_PREFIXES = ("torch_npu.npu_", "torch.ops.")  # how the names of compiled operators start
_TRITON_VERSION = "3.2.0"


class Symbol(ModuleType):
    """Any module, function or type of Triton or torch_npu. As a decorator, it leaves a kernel as it is."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.__path__: list[str] = []

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        symbol = vars(self)[name] = _IMPLEMENTED.get(name) or Symbol(f"{self.__name__}.{name}")
        return symbol

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        may_compute = self.__name__.startswith("torch") and not self.__name__.startswith("torch_npu.npu.")
        if self.__name__.startswith(_OPERATOR_PREFIXES) or (
            may_compute and holds_tensor([arguments, keywords])
        ):
            raise DefinitionError(
                f"{calling_line()}: {self.__name__} is a compiled operator, which the model can neither run "
                "nor estimate. Write that step with torch or Triton, or measure with --target npu."
            )
        if self.__name__.endswith(".constexpr"):
            return Constexpr(unwrapped(*arguments))
        if function := _HOST_FUNCTIONS.get(self.__name__.removeprefix("triton.")):
            return function(*map(unwrapped, arguments))
        return (
            arguments[0] if arguments and isinstance(arguments[0], Jitted) else Symbol(f"{self.__name__}()")
        )

    # For annotations, base classes and `isinstance`.
    def __or__(self, other: Any) -> Any:
        return self if other is None else Union[self, other]  # noqa: UP007

    def __getitem__(self, _: Any) -> Symbol:
        return self

    __ror__ = __getitem__
    __iter__ = None

    def __mro_entries__(self, _: Any) -> tuple[()]:
        return ()

    def __instancecheck__(self, value: Any) -> bool:
        return issubclass(type(value), self)  # type: ignore[arg-type]

    def __subclasscheck__(self, kind: type) -> bool:
        return kind is {"constexpr": Constexpr, "JITFunction": Jitted}.get(self.__name__.rpartition(".")[2])


class Constexpr:
    """`tl.constexpr(value)`, with the arithmetic that host code does on one."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return hash(self.value)


def unwrapped(value: Any) -> Any:
    """The value in a `tl.constexpr`, whether that is the stand-in's or Triton's."""
    return value.value if type(value).__name__.lower() == "constexpr" else value


def _add_arithmetic() -> None:
    def method(operation: Callable[..., Any], order: int = 1) -> Callable[..., Any]:
        return lambda *operands: operation(*map(unwrapped, operands[::order]))

    for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lshift", "rshift", "and", "or"):
        setattr(Constexpr, f"__{name}__", method(getattr(operator, f"__{name}__")))
        setattr(Constexpr, f"__r{name}__", method(getattr(operator, f"__{name}__"), -1))
    for name in ("eq", "ne", "lt", "le", "gt", "ge", "neg", "index"):
        setattr(Constexpr, f"__{name}__", method(getattr(operator, name)))
    for kind in (bool, int, float):
        setattr(Constexpr, f"__{kind.__name__}__", method(kind))


_add_arithmetic()


class Config:
    def __init__(
        self,
        kwargs: dict[str, Any],
        num_warps: int = 4,
        num_stages: int = 2,
        pre_hook: Any = None,
        **more: Any,
    ) -> None:
        self.kwargs, self.num_warps, self.num_stages, self.pre_hook = kwargs, num_warps, num_stages, pre_hook
        self._more = more

    def all_kwargs(self) -> dict[str, Any]:
        return {**self.kwargs, "num_warps": self.num_warps, "num_stages": self.num_stages, **self._more}


_IMPLEMENTED: dict[str, Any] = {
    "Config": Config,
    "Autotuner": Autotuner,
    "Heuristics": Heuristics,
    "autotune": DECORATORS["autotune"],
    "heuristics": DECORATORS["heuristics"],
}
_HOST_FUNCTIONS: dict[str, Callable[..., int]] = {
    "cdiv": lambda x, y: (x + y - 1) // y,
    "next_power_of_2": lambda n: 1 << (int(n) - 1).bit_length() if n > 0 else 0,
}


@contextlib.contextmanager
def standing_in(chip: str, cores: int) -> Iterator[None]:
    """Inside the block, `triton` and `torch_npu` are stand-ins that report a card with this chip.

    An installed Triton is hidden, since one for CUDA lacks Ascend's names.
    """
    triton, torch_npu = map(Symbol, _PACKAGES)
    properties = {"num_vectorcore": cores, "num_aicore": cores // 2, "multiprocessor_count": cores}
    properties["max_shared_mem"] = 1  # as triton-ascend reports it
    card = SimpleNamespace(
        name=chip, vector_core_num=cores, cube_core_num=cores // 2, multi_processor_count=cores
    )
    vars(triton).update(DECORATORS, __version__=_TRITON_VERSION)
    vars(triton.runtime.jit).update(DECORATORS)
    driver = triton.runtime.driver
    driver.driver = driver  # in Triton, the module `driver` holds an object that is also named `driver`
    driver.active = SimpleNamespace(
        get_current_device=lambda: 0,
        get_active_torch_device=lambda: importlib.import_module("torch").device("cpu"),
        get_current_target=lambda: SimpleNamespace(backend="npu", arch=chip, warp_size=0),
        utils=SimpleNamespace(get_device_properties=lambda *_: properties),
    )
    vars(torch_npu.npu).update(
        is_available=lambda: True,
        is_current_stream_capturing=lambda: False,
        device_count=lambda: 1,
        current_device=lambda: 0,
        device=lambda _: contextlib.nullcontext(),
        get_device_name=lambda *_: chip,
        get_device_properties=lambda *_: card,
    )

    def module(dotted: str) -> Symbol:
        parent, _, name = dotted.rpartition(".")
        found = getattr(sys.modules[parent], name) if parent else {"triton": triton}.get(name, torch_npu)
        return found if isinstance(found, Symbol) else Symbol(dotted)

    with replacing(_PACKAGES, module):
        yield
