"""Triton's operations that involve neither memory nor control flow.

A value is an array whose first axis has one *lane* for each running program. Any axis along which it does not
vary may have length 1.

Values are kept in a *raw* form: integers are signed, a pointer is an address divided by its element's size,
and floats narrower than 32 bits are integers with the same bits. `as_numbers` and `as_raw` convert.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from study.targets.ascend_model.mlir import Statement, Type
from study.targets.protocol import CellFailure

Array = np.ndarray
Function = Callable[..., Any]

_NARROW_FLOATS = {"f16": torch.float16, "bf16": torch.bfloat16}
_NARROW_FLOATS |= {"f8E4M3FN": torch.float8_e4m3fn, "f8E5M2": torch.float8_e5m2}
_RAW_DTYPES = {
    "i1": "?",
    "i8": "i1",
    "i16": "i2",
    "i32": "i4",
    "i64": "i8",
    "index": "i8",
    "f32": "f4",
    "f64": "f8",
}
_RAW_DTYPES |= {name: f"i{dtype.itemsize}" for name, dtype in _NARROW_FLOATS.items()}
_DYNAMIC = -(1 << 63)  # MLIR's mark for an offset or a stride that an operand supplies


class NotInterpreted(CellFailure):
    """The gate cannot say whether the kernel is right, so it is not timed."""


class KernelFault(Exception):
    """An error in the kernel, such as an index out of range. `lane` tells which running program made it."""

    def __init__(self, message: str, lane: int = 0) -> None:
        super().__init__(message)
        self.lane = lane


def raw_dtype(element: str) -> np.dtype:
    return np.dtype(_RAW_DTYPES[element])


def as_numbers(value: Array, element: str, unsigned: bool = False) -> Array:
    if element in _NARROW_FLOATS:
        return _torch(value).view(_NARROW_FLOATS[element]).float().numpy()
    if element == "i1":
        return value.view(np.uint8) if unsigned else -value.view(np.int8)
    return value.view(f"u{value.itemsize}") if unsigned and value.dtype.kind == "i" else value


def as_raw(numbers: Array, element: str) -> Array:
    """Floats round to the nearest, and integers wrap."""
    if element in _NARROW_FLOATS:
        narrow = _torch(numbers.astype(np.float32, copy=False)).to(_NARROW_FLOATS[element])
        return narrow.view(torch.int16 if narrow.itemsize == 2 else torch.int8).numpy()
    if element == "i1" and numbers.dtype != bool:
        return numbers & 1 != 0
    return numbers.astype(raw_dtype(element), copy=False)


def expanded(value: Array, shape: Sequence[int], lanes: int = 0) -> Array:
    """Broadcasts every axis to its full length. With `lanes=0`, the first axis stays as it is."""
    whole = (lanes or len(value), *shape)
    return value if value.shape == whole else np.broadcast_to(value, whole)


def function_of(step: Statement) -> Function:
    """A function from the step's raw operands to its raw result, or to a tuple of several."""
    name = step.attributes["symbol"] if step.name == "tt.extern_elementwise" else step.name
    if name in _ON_RAW_VALUES:
        return _ON_RAW_VALUES[name]
    if name in _TAKING_THE_STEP:
        return functools.partial(_TAKING_THE_STEP[name], step)
    if name == "arith.constant":
        value = _constant(step)
        return lambda: value
    function, unsigned = _numeric(name, step)
    inputs, output = [each.element for each in step.operand_types], step.result_types[0].element
    if not unsigned and not {*inputs} & {"i1", *_NARROW_FLOATS}:
        return lambda *values: as_raw(function(*values), output)
    return lambda *values: as_raw(
        function(*map(as_numbers, values, inputs, [unsigned] * len(inputs))), output
    )


def _numeric(name: str, step: Statement) -> tuple[Function, bool]:
    """The function on plain numbers, and whether it takes integers as unsigned."""
    if name == "arith.cmpi":
        predicate = step.attributes["predicate"]
        return _COMPARE_INTEGERS[predicate], predicate > 5
    if name == "arith.cmpf":
        predicate = step.attributes["predicate"]
        if predicate < len(_COMPARE_ORDERED):
            return _COMPARE_ORDERED[predicate], False
        opposite = _COMPARE_ORDERED[_OPPOSITE_OF_UNORDERED[predicate]]
        return lambda a, b: ~opposite(a, b), False
    if name == "tt.fp_to_fp" and step.attributes.get("rounding") == 0:
        return functools.partial(_toward_zero, step.result_types[0].element), False
    if name in ("arith.fptosi", "arith.fptoui", "arith.trunci"):
        return functools.partial(_to_integer, step), False
    if name == "tt.clampf" and step.attributes["propagateNan"] == 0:
        return lambda x, low, high: np.fmin(np.fmax(x, low), high), False
    # Ascend's math library has names such as __hmf_tanhf, with a suffix for the type: "f" or "Dh".
    short = name.removeprefix("__hmf_").rpartition(".")[2]
    for stem in (short, short.removesuffix("Dh"), short.removesuffix("f")):
        if stem in NUMERIC:
            return NUMERIC[stem], stem.endswith("ui") or stem == "uitofp"
    raise NotInterpreted(f"line {step.line}: the gate's interpreter does not know {name}. Check it on a card")


def _torch(value: Array) -> torch.Tensor:
    return torch.from_numpy(value if value.flags.writeable and min(value.strides) >= 0 else value.copy())


def _constant(step: Statement) -> Array:
    kind = step.result_types[0]
    return as_raw(np.array(step.attributes["value"]).reshape(1, *[1] * len(kind.shape)), kind.element)


def _same(value: Array) -> Array:
    return value


def _divide(a: Array, b: Array) -> Array:
    """Toward zero, as in C."""
    return a // b if a.min() >= 0 and b.min() >= 0 else (a - np.fmod(a, b)) // b


def _high_half(a: Array, b: Array) -> Array:
    wide = np.uint64 if a.itemsize < 8 else object
    return (a.astype(wide) * b.astype(wide) >> 8 * a.itemsize).astype(a.dtype)


def _to_integer(step: Statement, numbers: Array) -> Array:
    """What does not fit wraps, unless the cast saturates."""
    kind = "u" if step.name == "arith.fptoui" else "i"
    limits = np.iinfo(f"{kind}{raw_dtype(step.result_types[0].element).itemsize}")
    whole = numbers.astype(np.uint64 if limits.max >> 63 else np.int64)
    if step.attributes.get("overflow_mode") == "saturate":
        whole[numbers >= limits.max], whole[numbers <= limits.min] = limits.max, limits.min
    return whole


def _toward_zero(element: str, numbers: Array) -> Array:
    nearest = as_raw(numbers, element)
    beyond = abs(as_numbers(nearest, element)) > abs(numbers)
    bits = nearest.view(f"i{nearest.itemsize}")
    return as_numbers((bits - beyond).view(nearest.dtype), element)


def _power(base: Array, exponent: Array) -> Array:
    return torch.pow(_torch(base), _torch(exponent)).numpy()  # numpy refuses an integer's negative powers


def _bitcast(step: Statement, value: Array) -> Array:
    before, after = (raw_dtype(each.element) for each in (step.operand_types[0], step.result_types[0]))
    if not step.result_types[0].is_pointer:
        return value.view(after)
    if (value * before.itemsize % after.itemsize).any():
        raise KernelFault(f"casts a pointer that is not aligned to {after.itemsize} bytes")
    return value * before.itemsize // after.itemsize


def _range(step: Statement) -> Array:
    return np.arange(step.attributes["start"], step.attributes["end"], dtype=np.int32)[None]


def _expanded_operands(step: Statement, *values: Array) -> list[Array]:
    lanes = max(map(len, values))
    return [
        expanded(value, kind.shape, lanes) for value, kind in zip(values, step.operand_types, strict=False)
    ]


def _axis(step: Statement, attribute: str = "axis") -> int:
    axis = step.attributes[attribute]
    return axis + (axis >= 0)


def _sort(step: Statement, value: Array) -> Array:
    element, axis = step.result_types[0].element, _axis(step, "dim")
    ordered = as_raw(np.sort(as_numbers(_expanded_operands(step, value)[0], element), axis), element)
    return np.flip(ordered, axis) if step.attributes["descending"] else ordered


def _gather(step: Statement, source: Array, index: Array) -> Array:
    source, index = _expanded_operands(step, source, index)
    _check_inside(index, source.shape[_axis(step)], "a gather")
    return np.take_along_axis(source, index, _axis(step))


def _histogram(step: Statement, value: Array) -> Array:
    bins = step.result_types[0].shape[0]
    rows = _expanded_operands(step, value)[0]
    return np.array([np.bincount(row[(row >= 0) & (row < bins)], minlength=bins) for row in rows], np.int32)


def _dot(step: Statement, *values: Array) -> Array:
    a, b, total = map(
        as_numbers, _expanded_operands(step, *values), (each.element for each in step.operand_types)
    )
    return as_raw(np.matmul(a, b, dtype=total.dtype) + total, step.result_types[0].element)


def _check_inside(index: Array, length: int, what: str) -> None:
    if index.min() < 0 or index.max() >= length:
        lane = ((index < 0) | (index >= length)).reshape(len(index), -1).any(1).argmax()
        raise KernelFault(f"takes {what} that leaves an axis of {length}", int(lane))


def positions_along(starts: Array, axis: int, shape: Sequence[int], step: Any = 1) -> Array:
    """Each program's positions on one axis of a block, shaped to broadcast against the other axes."""
    positions = starts[:, None] + np.arange(shape[axis]) * np.reshape(step, (-1, 1))
    return positions.reshape(-1, *(size if each == axis else 1 for each, size in enumerate(shape)))


def _slice_index(step: Statement, values: Sequence[Array], whole: Type, part: Type) -> tuple[Any, ...]:
    *_, offsets, _sizes, strides = map(iter, step.segments(values))
    starts, steps = (
        [next(given) if each == _DYNAMIC else np.array([each]) for each in step.attributes[name]]
        for name, given in (("static_offsets", offsets), ("static_strides", strides))
    )
    index = [positions_along(start, axis, part.shape, steps[axis]) for axis, start in enumerate(starts)]
    for positions, length in zip(index, whole.shape, strict=True):
        _check_inside(positions, length, "a slice")
    if all(len(each) == 1 for each in index) and min(each[0] for each in steps) > 0:
        ends = [each.flat[-1] + 1 for each in index]
        return slice(None), *map(slice, (each[0] for each in starts), ends, (each[0] for each in steps))
    return np.arange(max(map(len, values))).reshape(-1, *[1] * len(index)), *index


def _extract_slice(step: Statement, *values: Array) -> Array:
    source = expanded(values[0], step.operand_types[0].shape, max(map(len, values)))
    return source[_slice_index(step, values, step.operand_types[0], step.result_types[0])]


def _insert_slice(step: Statement, *values: Array) -> Array:
    result = expanded(values[1], step.operand_types[1].shape, max(map(len, values))).copy()
    result[_slice_index(step, values, step.operand_types[1], step.operand_types[0])] = values[0]
    return result


def _extract(step: Statement, *values: Array) -> Array:
    source, *index = _expanded_operands(step, *values)
    for positions, length in zip(index, source.shape[1:], strict=True):
        _check_inside(positions, length, "an element")
    return source[(np.arange(len(source)), *index)]


def _window(step: Statement, base: Array, *numbers: Array) -> Array:
    """A block pointer or descriptor, as one row for each program: base, shape, strides and offsets."""
    offsets = [np.zeros(1, np.int64)] * (3 * len(step.result_types[0].shape) - len(numbers))
    return np.stack(np.broadcast_arrays(base, *numbers, *offsets), axis=1)


def advanced(window: Array, *offsets: Array) -> Array:
    moved = expanded(window, window.shape[1:], max(map(len, (window, *offsets)))).copy()
    moved[:, -len(offsets) :] += np.stack(np.broadcast_arrays(*offsets), axis=1)
    return moved


def _select(step: Statement, condition: Array, a: Array, b: Array) -> Array:
    return np.where(condition.reshape(*condition.shape, *[1] * (a.ndim - condition.ndim)), a, b)


def _reshape(step: Statement, value: Array) -> Array:
    shape = step.result_types[0].shape
    if math.prod(value.shape[1:]) == 1:
        return value.reshape(-1, *[1] * len(shape))
    return _expanded_operands(step, value)[0].reshape(-1, *shape)


_ON_RAW_VALUES: dict[str, Function] = {
    "arith.andi": np.bitwise_and,
    "arith.ori": np.bitwise_or,
    "arith.xori": np.bitwise_xor,
    "tt.addptr": np.add,
    "tt.advance": advanced,
    "tt.broadcast": _same,
}
_TAKING_THE_STEP: dict[str, Function] = {
    "arith.bitcast": _bitcast,
    "arith.select": _select,
    "tensor.extract": _extract,
    "tensor.extract_slice": _extract_slice,
    "tensor.insert_slice": _insert_slice,
    "tt.bitcast": _bitcast,
    "tt.cat": lambda step, *values: np.concatenate(_expanded_operands(step, *values), axis=1),
    "tt.dot": _dot,
    "tt.expand_dims": lambda step, value: np.expand_dims(value, _axis(step)),
    "tt.flip": lambda step, value: np.flip(value, _axis(step, "dim")),
    "tt.gather": _gather,
    "tt.histogram": _histogram,
    "tt.int_to_ptr": lambda step, value: value // raw_dtype(step.result_types[0].element).itemsize,
    "tt.join": lambda step, *values: np.stack(np.broadcast_arrays(*values), axis=-1),
    "tt.make_range": _range,
    "tt.make_tensor_descriptor": _window,
    "tt.make_tensor_ptr": _window,
    "tt.ptr_to_int": lambda step, value: value * raw_dtype(step.operand_types[0].element).itemsize,
    "tt.reshape": _reshape,
    "tt.sort": _sort,
    "tt.splat": _reshape,
    "tt.split": lambda step, value: (value[..., 0], value[..., -1]),
    "tt.trans": lambda step, value: value.transpose(0, *(axis + 1 for axis in step.attributes["order"])),
}
_NAMES_BY_FUNCTION: dict[Function, str] = {
    _same: "extf truncf extsi extui sitofp uitofp index_cast fp_to_fp",
    np.add: "addi addf",
    np.subtract: "subi subf",
    np.multiply: "muli mulf",
    np.divide: "divf precise_divf",
    _divide: "divsi divui",
    np.fmod: "remsi remui remf",
    np.remainder: "mod",
    np.left_shift: "shli",
    np.right_shift: "shrsi shrui",
    np.maximum: "maxsi maxui maximumf",
    np.minimum: "minsi minui minimumf",
    np.fmax: "maxnumf",
    np.fmin: "minnumf",
    np.negative: "negf",
    np.abs: "absi absf",
    np.sqrt: "sqrt precise_sqrt",
    np.arctan: "atan",
    np.reciprocal: "recip",
    np.clip: "clampf",
    _high_half: "mulhiui",
    _power: "pow powi",
    **{getattr(np, name): name for name in ("exp", "exp2", "log", "log2", "log1p", "floor", "ceil")},
    **{getattr(np, name): name for name in ("sin", "cos", "tan", "tanh", "isnan", "isinf")},
}
# By an operation's name without its dialect, or a library function's without its prefix and type.
NUMERIC: dict[str, Function] = {
    name: each for each, names in _NAMES_BY_FUNCTION.items() for name in names.split()
}
NUMERIC |= {
    "erf": lambda x: torch.erf(_torch(x)).numpy(),
    "fma": lambda a, b, c: a.astype(np.float64) * b + c,
    "ilogb": lambda x: np.frexp(x)[1] - 1,
    "ldexp": lambda x, exponent: x * np.exp2(exponent),
    "relu": lambda x: np.maximum(x, 0),
    "round": lambda x: np.trunc(x.astype(np.float64) + np.copysign(0.5, x)),
    "rsqrt": lambda x: 1 / np.sqrt(x),
}
# In the order of MLIR's predicates.
_COMPARE_INTEGERS = (np.equal, np.not_equal, *2 * (np.less, np.less_equal, np.greater, np.greater_equal))
_COMPARE_ORDERED: tuple[Function, ...] = (
    lambda a, b: (a < b) & (a > b),
    *(np.equal, np.greater, np.greater_equal, np.less, np.less_equal),
    lambda a, b: (a < b) | (a > b),
    lambda a, b: (a == a) & (b == b),
)
_OPPOSITE_OF_UNORDERED = {8: 6, 9: 5, 10: 4, 11: 3, 12: 2, 13: 1, 14: 7, 15: 0}
