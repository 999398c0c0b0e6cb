"""The torch operations that the user's code runs: what they allocate, read and write."""

from __future__ import annotations

import math
import sys
import traceback
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from variants.launcher.tensors import is_plain, storage_key, tensors_in, whole
from variants.origin import Origin, users_lines

_EMPTY = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}
_RANDOM_REALS = {"randn", "rand", "randn_like", "rand_like"}
_RANDOM_INTEGERS = {"randint", "randperm"}
_RANDOM_IN_PLACE = {"normal_", "uniform_"}
_SIZED = {"empty", "zeros", "ones", "full", "randn", "rand", "randint"}
_WAITS = {"_local_scalar_dense", "item", "is_nonzero", "equal", "allclose"}
# A larger tensor is drawn in its own type, since a wider copy might not fit.
_LARGEST_DRAWN_ALIKE = 1 << 28
TORCHS_GRAPHS = "torch._inductor.cudagraph_trees"


class TooLarge(Exception):
    """Its argument is the number of bytes."""


@dataclass(frozen=True)
class Step:
    """One torch operation that does work on the device. With nothing `written`, the host waits for it."""

    name: str
    where: Origin | None
    read: Sequence[torch.Tensor]
    written: Sequence[torch.Tensor]


@dataclass
class Allocation:
    """Memory that was taken while watching. This does not keep it alive."""

    storage: weakref.ref[torch.UntypedStorage]
    dtype: torch.dtype
    shape: torch.Size
    strides: tuple[int, ...]
    where: Origin | None
    blank: bool  # it came from torch.empty, and nothing has written it

    def tensor(self) -> torch.Tensor | None:
        if (storage := self.storage()) is None or not storage.nbytes():
            return None
        alias = torch.empty(0, dtype=self.dtype, device=storage.device)
        return whole(alias.set_(storage, 0, self.shape, self.strides))


class Watch(TorchDispatchMode):
    """`fill` gets each tensor that torch.empty made, and `touch` each one that is about to be used.

    With `alike`, random values do not depend on a tensor's type. `drawn` has their shapes.
    """

    def __init__(
        self,
        device: torch.device,
        *,
        alike: bool = False,
        max_bytes: float = math.inf,
        fill: Callable[[torch.Tensor], None] | None = None,
        touch: Callable[[torch.Tensor], None] | None = None,
        on_step: Callable[[Step], None] | None = None,
    ) -> None:
        super().__init__()
        self._device, self._alike, self._max_bytes = device, alike, max_bytes
        self._fill, self._touch, self._on_step = fill, touch, on_step
        self.allocations: dict[int, Allocation] = {}  # by storage, the oldest first
        self.types: set[torch.dtype] = set()  # of all that was allocated
        self.drawn: list[tuple[int, ...]] = []

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Otherwise torch.compile would run its function uncompiled, from then on."""
        return True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """torch would import its compiler for that, which takes seconds."""
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        if _within_torchs_graphs():
            return func(*args, **(kwargs or {}))
        if compiler := sys.modules.get("torch._dynamo"):  # or it would try to compile this very method
            return compiler.disable(self._dispatch)(func, args, kwargs or {})
        return self._dispatch(func, args, kwargs or {})

    def holds(self, tensor: torch.Tensor) -> Allocation | None:
        found = self.allocations.get(storage_key(tensor))
        return found if found and found.storage() is not None else None

    def _on_device(self, value: Any) -> list[torch.Tensor]:
        return [
            each for each in tensors_in(value) if is_plain(each) and each.device.type == self._device.type
        ]

    def _dispatch(self, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        name, given = func.overloadpacket.__name__, self._on_device([args, kwargs])
        if func.namespace != "aten" and given:  # a custom operator, whose steps are the work
            below = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.Python)
            with self:
                return func.redispatch(torch._C._dispatch_keys(given[0]) & below, *args, **kwargs)
        if name == "lift_fresh" or name in _EMPTY or name.endswith("_like") or name.startswith("new_"):
            given = []  # only a template, or the new tensor itself
        if self._touch and not func.is_view:
            for tensor in given:
                self._touch(tensor)
        result = self._computed(func, name, args, kwargs)
        old = set(map(storage_key, given))
        made = [each for each in self._on_device(result) if storage_key(each) not in old]
        where = next(iter(users_lines(1)), None)
        for tensor in made:
            self._note(tensor, where, blank=name in _EMPTY)
        changed = [] if torch.Tag.inplace_view in func.tags else self._on_device(_mutated(func, args, kwargs))
        for allocation in filter(None, map(self.holds, changed)):
            allocation.blank = False
        if self._on_step and name not in _EMPTY and (made or changed or (given and name in _WAITS)):
            self._on_step(Step(name, where, given, [*changed, *made]))
        return result

    def _note(self, tensor: torch.Tensor, where: Origin | None, blank: bool) -> None:
        key, storage = storage_key(tensor), weakref.ref(tensor.untyped_storage())
        self.types.add(tensor.dtype)
        self.allocations.pop(key, None)
        self.allocations[key] = Allocation(storage, tensor.dtype, tensor.shape, tensor.stride(), where, blank)
        if blank and self._fill and tensor.numel():
            self._fill(whole(tensor))

    def _computed(self, func: Any, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        first = args[0] if args else None
        shape = next((each for each in args if isinstance(each, list | tuple)), getattr(first, "shape", ()))
        dtype = kwargs.get("dtype") or getattr(first, "dtype", torch.float32)
        size = math.prod(shape) * dtype.itemsize if name in _SIZED else 0
        if size > self._max_bytes and str(kwargs.get("device")) != "meta":
            raise TooLarge(size)
        if not self._alike or name not in _RANDOM_REALS | _RANDOM_INTEGERS | _RANDOM_IN_PLACE:
            return func(*args, **kwargs)
        self.drawn.append(tuple(shape))
        if dtype.is_complex or "out" in kwargs or math.prod(shape) > _LARGEST_DRAWN_ALIKE:
            return func(*args, **kwargs)
        if name in _RANDOM_IN_PLACE:
            wide = args[0].new_empty(args[0].shape, dtype=torch.float32)
            return args[0].copy_(func(wide, *args[1:], **kwargs))
        if name in _RANDOM_REALS:
            wanted = kwargs.get("dtype") or getattr(first, "dtype", torch.get_default_dtype())
            return func(*args, **{**kwargs, "dtype": torch.float32}).to(wanted)
        return func(*args, **{**kwargs, "dtype": torch.int64}).to(kwargs.get("dtype") or torch.int64)


def _within_torchs_graphs() -> bool:
    """With mode="reduce-overhead", torch.compile refuses memory that anybody else takes or holds on to."""
    if TORCHS_GRAPHS not in sys.modules:
        return False
    frames = traceback.walk_stack(sys._getframe())
    return any(frame.f_globals.get("__name__") == TORCHS_GRAPHS for frame, _ in frames)


def _mutated(func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    parameters = func._schema.arguments
    values = {**dict(zip((each.name for each in parameters), args, strict=False)), **kwargs}
    return [values.get(each.name) for each in parameters if each.alias_info and each.alias_info.is_write]
