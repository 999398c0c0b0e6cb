"""Reads all that an operation returned as plain tensors, and runs none of the user's code to do so."""

from __future__ import annotations

import collections
import enum
import inspect
import sys
import types
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from variants.origin import is_users

_LABELS = (str, bytes, enum.Enum, torch.dtype, torch.device, np.dtype, type, range, slice)
_NUMBERS = (bool, int, float, complex)
_FLOAT_TYPES = (torch.bfloat16, torch.float16, torch.float32)
# What launching a kernel or recording an event returns is no result.
_HANDLES = ("CompiledKernel", "Event", "Stream")
_DEEPEST = 12


class Unreadable(Exception):
    """A part of a result cannot be read as tensors. The arguments are the part's keys and its type's name."""


@dataclass(frozen=True)
class Slot:
    """Stands for `Returned.tensors[place]`. `kind` says what it was: tensor, complex, python or numpy."""

    place: int
    kind: str


@dataclass
class Returned:
    """`layout` is the value with plain containers, and a `Slot` for each tensor, array or number."""

    layout: Any = None
    tensors: list[torch.Tensor] = field(default_factory=list)
    kinds: list[str] = field(default_factory=list)
    keys: list[str] = field(default_factory=list)  # the keys and fields that lead to each, joined by dots
    labels: list[str] = field(default_factory=list)  # the text, types and the like that it holds


def read_returned(value: Any) -> Returned:
    reader = _Reader()
    with torch._C.DisableTorchFunctionSubclass():
        reader.found.layout = reader.read(value, (), ())
    return reader.found


def rebuilt(layout: Any, tensors: Sequence[torch.Tensor]) -> Any:
    """Rebuilds the returned value for the user's --check. An object becomes a namespace with its fields."""
    if isinstance(layout, Slot):
        tensor = tensors[layout.place]
        if layout.kind == "complex" and not tensor.is_complex():
            return torch.view_as_complex(tensor)
        return (
            tensor.tolist()
            if layout.kind == "python"
            else tensor.numpy()
            if layout.kind == "numpy"
            else tensor
        )
    if isinstance(layout, dict):
        return {key: rebuilt(item, tensors) for key, item in layout.items()}
    if isinstance(layout, types.SimpleNamespace):
        return types.SimpleNamespace(**rebuilt(vars(layout), tensors))
    if isinstance(layout, _NamedTupleFields):
        kind = collections.namedtuple("Result", list(layout.fields), rename=True)  # type: ignore[misc]
        return kind(*rebuilt(layout.fields, tensors).values())
    if isinstance(layout, tuple | list):
        return type(layout)(rebuilt(item, tensors) for item in layout)
    return layout


@dataclass(frozen=True)
class _NamedTupleFields:
    """The fields of a named tuple, without its class, which may be the user's."""

    fields: dict[str, Any]


class _Reader:
    def __init__(self) -> None:
        self.found = Returned()

    def read(self, value: Any, keys: tuple[str, ...], parents: tuple[int, ...]) -> Any:
        kind = type(value)
        if value is None or id(value) in parents or (kind.__name__ in _HANDLES and not _is_users(kind)):
            return None
        if issubclass(kind, _LABELS):
            label = value.__name__ if issubclass(kind, type) else _text(value)
            self.found.labels.append(label)
            return value if kind in (str, bytes, torch.dtype, torch.device) else label
        if leaf := _as_tensor(value):
            self.found.tensors.append(leaf[0])
            self.found.kinds.append(leaf[1])
            self.found.keys.append(".".join(keys))
            return Slot(len(self.found.tensors) - 1, leaf[1])
        if len(parents) == _DEEPEST:
            raise Unreadable(".".join(keys), f"{kind.__name__} nested {_DEEPEST} deep")
        return self._container(value, keys, (*parents, id(value)))

    def _container(self, value: Any, keys: tuple[str, ...], parents: tuple[int, ...]) -> Any:
        def by_key(items: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
            return {
                key if type(key) in (str, int) else _text(key): self.read(item, (*keys, _text(key)), parents)
                for key, item in items
            }

        kind = type(value)
        if issubclass(kind, dict):
            return by_key(dict.items(value))
        if issubclass(kind, Mapping) and not _is_users(kind):
            return by_key(value.items())
        if issubclass(kind, tuple) and hasattr(kind, "_fields"):
            return _NamedTupleFields(by_key(zip(kind._fields, tuple.__iter__(value), strict=True)))
        for base in (tuple, list, collections.deque):
            if issubclass(kind, base):
                items = [self.read(item, keys, parents) for item in base.__iter__(value)]
                return tuple(items) if base is tuple else items
        if kind in (set, frozenset):
            return [self.read(item, keys, parents) for item in sorted(value, key=_text)]
        if issubclass(kind, torch.Tensor) and _runs_no_code(value) and value.is_nested:
            return [self.read(item, keys, parents) for item in value.unbind()]
        if not (fields := _fields(value)):
            raise Unreadable(".".join(keys), kind.__name__)
        return types.SimpleNamespace(**by_key(fields.items()))


def _as_tensor(value: Any) -> tuple[torch.Tensor, str] | None:
    """The value as a tensor, with its `Slot.kind`. None if it is not one array of numbers."""
    kind = type(value)
    if issubclass(kind, torch.Tensor):
        if not _runs_no_code(value) or value.is_nested or value.is_meta:
            return None
        tensor = torch.Tensor.detach(value)
        tensor = tensor.dequantize() if tensor.is_quantized else tensor
        tensor = tensor if tensor.layout == torch.strided else tensor.to_dense()
        return tensor, "complex" if tensor.is_complex() else "tensor"
    if issubclass(kind, np.ndarray | np.generic) and np.asarray(value).dtype.kind in "biufc":
        return torch.from_numpy(np.array(value, order="C")), "numpy"
    if hasattr(kind, "__dlpack__") and not issubclass(kind, np.ndarray) and not _is_users(kind):
        return torch.from_dlpack(value), "tensor"  # CuPy's, for one
    if kind in _NUMBERS or (kind in (list, tuple) and value and set(map(type, value)) <= {*_NUMBERS}):
        numbers = np.array(value)
        return _narrowest(
            torch.from_numpy(numbers.astype(float) if numbers.dtype == object else numbers)
        ), "python"
    return None


def _narrowest(numbers: torch.Tensor) -> torch.Tensor:
    """Casts floats to the narrowest type that holds them exactly.

    A Python float does not say in which precision it was computed, so this is our best guess at that.
    """
    for dtype in _FLOAT_TYPES if numbers.is_floating_point() else ():
        if torch.allclose(numbers.to(dtype).double(), numbers, rtol=0, atol=0, equal_nan=True):
            return numbers.to(dtype)
    return numbers


def _runs_no_code(tensor: torch.Tensor) -> bool:
    """A subclass with `__torch_dispatch__` may hold no memory, and compute its values when they are read."""
    return not torch._C._dispatch_keys(tensor).has(torch._C.DispatchKey.Python)


def _fields(value: Any) -> dict[str, Any]:
    """The object's stored attributes. Properties are left out, since reading one would run its code."""
    kind = type(value)
    if inspect.isroutine(value) or inspect.ismodule(value):
        return {}
    if hasattr(kind, "__tensor_flatten__") and not _is_users(kind):
        return {name: getattr(value, name) for name in value.__tensor_flatten__()[0]}
    fields = {}
    for base in reversed(kind.__mro__):
        for name, slot in vars(base).items() if "__slots__" in vars(base) else ():
            if isinstance(slot, types.MemberDescriptorType):
                fields[name] = _stored(value, name)
    return fields | (_stored(value, "__dict__") or {})


def _stored(value: Any, name: str) -> Any:
    try:
        return object.__getattribute__(value, name)
    except AttributeError:
        return None


def _text(label: Any) -> str:
    if isinstance(label, enum.Enum):
        return label._name_
    return type(label).__name__ if _is_users(type(label)) else str(label)


def _is_users(kind: type) -> bool:
    module = sys.modules.get(kind.__module__)
    return module is None or is_users(str(getattr(module, "__file__", "")))
