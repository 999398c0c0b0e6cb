"""Memrefs at run time, and the IR's operations that make one from another."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from study.targets.ascend_model.model.ir import IrOperation, Value

_DYNAMIC = -(2**63)
Function = Callable[..., Any]


class View(NamedTuple):
    """A memref at run time. `base` is an address in bytes; the rest is in elements."""

    base: int
    offset: int
    sizes: tuple[int, ...]
    strides: tuple[int, ...]


def _filled(static: Sequence[int | None], dynamic: Iterator[int]) -> tuple[int, ...]:
    return tuple([next(dynamic) if size is None or size == _DYNAMIC else size for size in static])


def dense(base: int, sizes: tuple[int, ...]) -> View:
    return View(base, 0, sizes, tuple(math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))))


def _window(operation: IrOperation) -> Callable[[Sequence[int]], list[tuple[int, ...]]]:
    """From the dynamic operands to offsets, sizes and strides."""
    parts = [operation.attributes[f"static_{part}"] for part in ("offsets", "sizes", "strides")]
    open_parts = [_DYNAMIC in part for part in parts]

    def window(values: Sequence[int]) -> list[tuple[int, ...]]:
        dynamic = iter(values)
        return [
            _filled(part, dynamic) if fill else part for part, fill in zip(parts, open_parts, strict=True)
        ]

    return window


def _reinterpret(operation: IrOperation) -> Function:
    window = _window(operation)

    def reinterpret(source: View, *values: int) -> View:
        (offset,), sizes, strides = window(values)
        return View(source.base, offset, sizes, strides)

    return reinterpret


def _subview(operation: IrOperation) -> Function:
    window = _window(operation)
    kept = _kept_axes(operation.attributes["static_sizes"], operation.results[0])

    def subview(source: View, *values: int) -> View:
        offsets, sizes, steps = window(values)
        offset = source.offset + sum(map(operator.mul, offsets, source.strides))
        strides = tuple([source.strides[axis] * steps[axis] for axis in kept])
        return View(source.base, offset, tuple([sizes[axis] for axis in kept]), strides)

    return subview


def _kept_axes(sizes: Sequence[int], result: Value) -> list[int]:
    """The axes that a rank-reducing subview keeps."""
    kept: list[int] = []
    for axis, size in enumerate(sizes):
        if len(kept) < len(result.shape) and (size != 1 or result.shape[len(kept)] == 1):
            kept.append(axis)
    return kept


def _collapse(operation: IrOperation) -> Function:
    groups = operation.attributes["reassociation"]

    def collapse(source: View) -> View:
        sizes = tuple(math.prod(source.sizes[axis] for axis in group) for group in groups)
        inner = [
            max((axis for axis in group if source.sizes[axis] != 1), default=group[0]) for group in groups
        ]
        return source._replace(sizes=sizes, strides=tuple(source.strides[axis] for axis in inner))

    return collapse


def _expand(operation: IrOperation) -> Function:
    def expand(source: View, *values: int) -> View:
        sizes = _filled(operation.attributes["static_output_shape"], iter(values))
        strides = [1] * len(sizes)
        for group, stride in zip(operation.attributes["reassociation"], source.strides, strict=True):
            for axis in group:
                strides[axis] = stride * math.prod(sizes[axis + 1 : group[-1] + 1])
        return source._replace(sizes=sizes, strides=tuple(strides))

    return expand


def _pointer_cast(operation: IrOperation) -> Function:
    addresses, shape = operation.attributes["operandSegmentSizes"][0], operation.results[0].shape
    return lambda *values: dense(values[0], _filled(shape, iter(values[addresses:])))


def _byte_view(operation: IrOperation) -> Function:
    shape = operation.results[0].shape
    return lambda source, shift, *sizes: dense(
        source.base + source.offset + shift, _filled(shape, iter(sizes))
    )


def _metadata(view: View) -> tuple[View | int, ...]:
    return View(view.base, 0, (), ()), view.offset, *view.sizes, *view.strides


def _with_declared_strides(build: Callable[[IrOperation], Function]) -> Callable[[IrOperation], Function]:
    """Makes a view use the strides that its type declares, where those are static.

    The stride of an axis of size 1 is arbitrary, but the library branches on it, so it must be the
    compiler's.
    """

    def corrected(operation: IrOperation) -> Function:
        function, declared = build(operation), operation.results[0].strides

        def view(*values: Any) -> View:
            base, offset, sizes, strides = function(*values)
            pairs = zip(strides, declared, strict=True)
            return View(base, offset, sizes, tuple([own if fixed is None else fixed for own, fixed in pairs]))

        return view

    return corrected


VIEWS: dict[str, Callable[[IrOperation], Function]] = {
    "hivm.hir.pointer_cast": _pointer_cast,
    "memref.cast": lambda _: lambda view: view,
    "memref.memory_space_cast": lambda _: lambda view: view,
    "memref.reinterpret_cast": _reinterpret,
    "memref.subview": _with_declared_strides(_subview),
    "memref.collapse_shape": _with_declared_strides(_collapse),
    "memref.expand_shape": _with_declared_strides(_expand),
    "memref.view": _byte_view,
    "memref.dim": lambda _: lambda view, axis: view.sizes[axis],
    "memref.extract_aligned_pointer_as_index": lambda _: lambda view: view.base,
    "memref.extract_strided_metadata": lambda _: _metadata,
}
