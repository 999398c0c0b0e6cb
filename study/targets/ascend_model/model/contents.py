"""The contents of global memory and UB, as far as addresses and branches depend on them.

Values are float64, and NaN stands for one that the model does not know.
"""

from __future__ import annotations

import functools
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from study.targets.ascend_model.model.ir import Value
from study.targets.ascend_model.model.views import View

# Buffer i lies at address (i + 1) << BUFFER_BITS, so an address tells its buffer.
BUFFER_BITS = 44
_UB_BYTES = 192 << 10
_IMAGE_BITS = 8 << 18  # UB, and after it the kernel's own variables


@dataclass(frozen=True)
class Contents:
    """One buffer. `read` takes positions in elements from the kernel's pointer."""

    name: str
    element_bits: int
    read: Callable[[np.ndarray], np.ndarray]
    misalignment_bytes: int = 0


def buffer_at(address: int) -> int:
    """The nearest buffer, since an address may lie a little before its own."""
    return ((address + (1 << BUFFER_BITS - 1)) >> BUFFER_BITS) - 1


def _on_integers(function: np.ufunc) -> Callable[[Any, Any], np.ndarray]:
    def applied(left: Any, right: Any) -> np.ndarray:
        result = function(np.asarray(left).astype(np.int64), np.asarray(right).astype(np.int64))
        return np.where(np.isnan(left + right), np.nan, result)

    return applied


def _comparing(function: np.ufunc) -> Callable[[Any, Any], np.ndarray]:
    return lambda left, right: np.where(np.isnan(left + right), np.nan, function(left, right))


_COMPARISONS = {"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal}
_COMPARISONS |= {"gt": np.greater, "ge": np.greater_equal}
# By a pattern for the start of a library routine's name: its number of inputs, and what it computes. The
# output is the operand after the inputs.
_ELEMENTWISE: dict[str, tuple[int, Callable[..., Any]]] = {
    "load_gm|copy_ubuf|vcast|broadcast": (1, np.asarray),
    "vabs": (1, np.abs),
    "vrelu": (1, lambda value: np.maximum(value, 0)),
    "vexp": (1, np.exp),
    "vln": (1, np.log),
    "vsqrt": (1, np.sqrt),
    "vrec": (1, np.reciprocal),
    "vnot": (1, lambda value: -1 - value),
    "vadd": (2, np.add),
    "vsub": (2, np.subtract),
    "vmul": (2, np.multiply),
    "vdiv": (2, np.divide),
    "vmin": (2, np.minimum),
    "vmax": (2, np.maximum),
    "vand": (2, _on_integers(np.bitwise_and)),
    "vor": (2, _on_integers(np.bitwise_or)),
    "vxor": (2, _on_integers(np.bitwise_xor)),
    "vshl": (2, _on_integers(np.left_shift)),
    "vshr": (2, _on_integers(np.right_shift)),
    "vsel": (3, lambda mask, on, off: np.where(np.isnan(mask), np.nan, np.where(mask, on, off))),
    **{f"vcmps?_{name}": (2, _comparing(function)) for name, function in _COMPARISONS.items()},
}
_REDUCTIONS: dict[str, Callable[..., Any]] = {"sum": np.sum, "max": np.max, "min": np.min, "prod": np.prod}
_REDUCTION = re.compile(r"reduce_(sum|max|min|prod)_(?!with)")


@functools.cache
def _elementwise(function: str) -> tuple[int, Callable[..., Any]] | None:
    return next((found for pattern, found in _ELEMENTWISE.items() if re.match(pattern, function)), None)


def written_operands(function: str, count: int) -> Sequence[int]:
    """Which of a library call's operands it may write."""
    if function.startswith("arange"):
        return [0]
    if known := _elementwise(function):
        return [known[0]]
    return [1] if _REDUCTION.search(function) else range(1, count)


class Memory:
    def __init__(self, buffers: Sequence[Contents]) -> None:
        self._buffers = buffers
        # One image of UB for each element width: a buffer is read as the type it was written as.
        self._ub: dict[int, np.ndarray] = {}
        self._free = _UB_BYTES
        self.lines_reading: dict[str, set[int]] = defaultdict(set)

    def pointer(self, buffer: int, offset_bytes: int = 0) -> View:
        start = ((buffer + 1) << BUFFER_BITS) + self._buffers[buffer].misalignment_bytes
        return View(start + offset_bytes, 0, (0,), (1,))

    def reserve(self, memref: Value) -> int:
        """An address for a variable."""
        address, self._free = self._free, self._free + 8 * (memref.elements or 1)
        return address

    def read(self, memref: Value, base: int, positions: Any, line: int) -> Any:
        if memref.space != "gm":
            return self._image(memref).take(base * 8 // memref.bits + positions, mode="clip")
        buffer = buffer_at(base)
        if not 0 <= buffer < len(self._buffers) or self._buffers[buffer].element_bits != memref.bits:
            return positions * np.nan
        contents = self._buffers[buffer]
        self.lines_reading[contents.name].add(line)
        return contents.read(np.asarray((base - self.pointer(buffer).base) * 8 // memref.bits + positions))

    def write(self, memref: Value, base: int, positions: Any, values: Any) -> None:
        if memref.space != "gm":
            self._image(memref).put(base * 8 // memref.bits + positions, values, mode="clip")

    def perform(self, function: str, types: Sequence[Value], arguments: Sequence[Any], line: int) -> None:
        """Leave in UB what a library call computes, or mark as unknown all that it may have written."""

        def given(index: int) -> Any:
            view = arguments[index]
            return self.read(types[index], view.base, _positions(view), line) if types[index].space else view

        result: Any = np.nan
        with np.errstate(all="ignore"):
            if function.startswith("arange"):
                result = _positions(View(0, arguments[1], arguments[0].sizes, tuple(arguments[2:])))
            elif known := _elementwise(function):
                result = known[1](*map(given, range(known[0])))
            elif (reduction := _REDUCTION.search(function)) and 0 not in arguments[0].sizes:
                axes = tuple(axis for axis, size in enumerate(arguments[1].sizes) if size == 1)
                result = _REDUCTIONS[reduction[1]](given(0), axis=axes, keepdims=True)
            for index in written_operands(function, len(types)):
                if types[index].space:
                    self._fill(types[index], arguments[index], result, function)

    def _fill(self, memref: Value, view: View, values: Any, function: str) -> None:
        if memref.bits == 1:
            values = np.abs(np.sign(values)) if function.startswith("vcast") else np.mod(values, 2)
        elif not memref.is_float:
            half = 2.0 ** (memref.bits - 1)
            values = (
                np.trunc(values) if memref.bits == 64 else np.mod(np.trunc(values) + half, 2 * half) - half
            )
        try:
            values = np.broadcast_to(values, view.sizes)
        except ValueError:
            values = np.nan
        self.write(memref, view.base, _positions(view), values)

    def _image(self, memref: Value) -> np.ndarray:
        if memref.bits not in self._ub:
            self._ub[memref.bits] = np.full(_IMAGE_BITS // memref.bits, np.nan)
        return self._ub[memref.bits]


def _positions(view: View) -> np.ndarray:
    axes = np.indices(view.sizes, sparse=True)
    return np.asarray(
        view.offset + sum(axis * stride for axis, stride in zip(axes, view.strides, strict=True))
    )
