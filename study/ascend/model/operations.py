"""What the IR's side-effect-free operations compute: scalar arithmetic, affine maps and memref views."""

from __future__ import annotations

import ast
import math
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from study.ascend.model.errors import NotModelled
from study.ascend.model.ir import Operation, Value

_DYNAMIC = -(2**63)
Function = Callable[..., Any]


class View(NamedTuple):
    """A memref at run time. `base` is an address in bytes; the rest is in elements."""

    base: int
    offset: int
    sizes: tuple[int, ...]
    strides: tuple[int, ...]


def _quotient(left: int, right: int) -> int:
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1) if right else 0


def _remainder(left: int, right: int) -> int:
    return left - right * _quotient(left, right)


def _same(value: Any) -> Any:
    return value


_ARITHMETIC: dict[str, Function] = {
    **dict.fromkeys(["addi", "addf"], operator.add),
    **dict.fromkeys(["subi", "subf"], operator.sub),
    **dict.fromkeys(["muli", "mulf"], operator.mul),
    **dict.fromkeys(["divsi", "divui"], _quotient),
    **dict.fromkeys(["remsi", "remui"], _remainder),
    **dict.fromkeys(["ceildivsi", "ceildivui"], lambda left, right: -(-left // right) if right else 0),
    **dict.fromkeys(["minsi", "minui", "minimumf", "minnumf"], min),
    **dict.fromkeys(["maxsi", "maxui", "maximumf", "maxnumf"], max),
    **dict.fromkeys(["shrsi", "shrui"], lambda value, by: value >> (by & 63)),
    **dict.fromkeys(["extsi", "extui", "trunci", "index_cast", "index_castui", "extf", "truncf"], _same),
    **dict.fromkeys(["sitofp", "uitofp"], float),
    **dict.fromkeys(["fptosi", "fptoui"], lambda value: int(value) if math.isfinite(value) else 0),
    **dict.fromkeys(["absi", "absf"], abs),
    "floordivsi": lambda left, right: left // right if right else 0,
    "shli": lambda value, by: value << (by & 63),
    "andi": operator.and_,
    "ori": operator.or_,
    "xori": operator.xor,
    "negf": operator.neg,
    "divf": lambda left, right: left / right if right else math.inf,
    "sqrt": lambda value: math.sqrt(value) if value >= 0 else math.nan,
    "floor": lambda value: value // 1,
    "ceil": lambda value: -(-value // 1),
    "select": lambda condition, chosen, other: chosen if condition else other,
}
_ORDERINGS = [operator.lt, operator.le, operator.gt, operator.ge]
_INTEGER_PREDICATES = [operator.eq, operator.ne, *_ORDERINGS, *_ORDERINGS]
_FLOAT_ORDERINGS = [operator.eq, operator.gt, operator.ge, operator.lt, operator.le, operator.ne]
_FLOAT_PREDICATES: list[Function] = [
    lambda *_: False,
    *_FLOAT_ORDERINGS,
    lambda *pair: not any(map(math.isnan, pair)),
    *_FLOAT_ORDERINGS,
    lambda *pair: any(map(math.isnan, pair)),
    lambda *_: True,
]
# Affine maps are read as Python, with an operator of the same precedence standing in for each word.
_AFFINE_WORDS = {"mod": "%", "floordiv": "//", "ceildiv": "@"}
_AFFINE: dict[type[ast.operator], Function] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Mod: lambda left, right: left % right if right else 0,
    ast.FloorDiv: _ARITHMETIC["floordivsi"],
    ast.MatMult: _ARITHMETIC["ceildivsi"],
}


def is_pure(operation: Operation) -> bool:
    return operation.name in _VIEWS or operation.name.startswith(("arith.", "math.", "affine."))


def meaning(operation: Operation) -> Function:
    """A function from the operands to the result, or to a tuple if there are several results."""
    if operation.name in _VIEWS:
        return _VIEWS[operation.name](operation)
    name = operation.name.partition(".")[2]
    if operation.name.startswith("affine.") and name in ("apply", "min", "max"):
        return _affine_map(operation.attributes["map"], max if name == "max" else min)
    unsigned = "ui" in name
    if name == "constant":
        function: Function = lambda: operation.attributes["value"]  # noqa: E731
    elif name == "cmpi":
        function = _INTEGER_PREDICATES[operation.attributes["predicate"]]
        unsigned = operation.attributes["predicate"] >= 6
    elif name == "cmpf":
        function = _FLOAT_PREDICATES[operation.attributes["predicate"]]
    elif name in _ARITHMETIC:
        function = _ARITHMETIC[name]
    else:
        raise NotModelled(
            f"line {operation.line}: an address or a branch depends on {operation.name}, "
            "which the model does not evaluate"
        )
    if unsigned and not operation.operands[0].is_float:
        signed, mask = function, (1 << operation.operands[0].bits) - 1
        function = lambda *values: signed(*[value & mask for value in values])  # noqa: E731
    (result,) = operation.results
    if result.is_float or result.space:
        return function
    half = 1 << (result.bits - 1)
    return lambda *values: (function(*values) + half) % (2 * half) - half


def _affine_map(text: str, pick: Function) -> Function:
    inputs, _, results = text.partition(" -> ")
    spelled = re.sub("|".join(_AFFINE_WORDS), lambda word: _AFFINE_WORDS[word[0]], results[1:-1])
    listed = ast.parse(f"[{spelled}]", mode="eval").body
    assert isinstance(listed, ast.List)
    terms = [_affine(result, re.findall(r"\w+", inputs)) for result in listed.elts]
    return lambda *values: pick([term(values) for term in terms])


def _affine(expression: ast.expr, inputs: list[str]) -> Callable[[Sequence[int]], int]:
    match expression:
        case ast.Name(name):
            return operator.itemgetter(inputs.index(name))
        case ast.UnaryOp(_, negated):
            return _affine(ast.BinOp(ast.Constant(0), ast.Sub(), negated), inputs)
        case ast.BinOp(first, kind, second):
            combine, left, right = _AFFINE[type(kind)], _affine(first, inputs), _affine(second, inputs)
            return lambda values: combine(left(values), right(values))
    constant = ast.literal_eval(expression)
    return lambda _: constant


def _filled(static: Sequence[int | None], dynamic: Iterator[int]) -> tuple[int, ...]:
    return tuple([next(dynamic) if size is None or size == _DYNAMIC else size for size in static])


def _dense(base: int, sizes: tuple[int, ...]) -> View:
    return View(base, 0, sizes, tuple(math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))))


def _window(operation: Operation) -> Callable[[Sequence[int]], list[tuple[int, ...]]]:
    """From the dynamic operands to offsets, sizes and strides."""
    parts = [operation.attributes[f"static_{part}"] for part in ("offsets", "sizes", "strides")]
    open_parts = [_DYNAMIC in part for part in parts]

    def window(values: Sequence[int]) -> list[tuple[int, ...]]:
        dynamic = iter(values)
        return [
            _filled(part, dynamic) if fill else part for part, fill in zip(parts, open_parts, strict=True)
        ]

    return window


def _reinterpret(operation: Operation) -> Function:
    window = _window(operation)

    def reinterpret(source: View, *values: int) -> View:
        (offset,), sizes, strides = window(values)
        return View(source.base, offset, sizes, strides)

    return reinterpret


def _subview(operation: Operation) -> Function:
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


def _collapse(operation: Operation) -> Function:
    groups = operation.attributes["reassociation"]

    def collapse(source: View) -> View:
        sizes = tuple(math.prod(source.sizes[axis] for axis in group) for group in groups)
        inner = [
            max((axis for axis in group if source.sizes[axis] != 1), default=group[0]) for group in groups
        ]
        return source._replace(sizes=sizes, strides=tuple(source.strides[axis] for axis in inner))

    return collapse


def _expand(operation: Operation) -> Function:
    def expand(source: View, *values: int) -> View:
        sizes = _filled(operation.attributes["static_output_shape"], iter(values))
        strides = [1] * len(sizes)
        for group, stride in zip(operation.attributes["reassociation"], source.strides, strict=True):
            for axis in group:
                strides[axis] = stride * math.prod(sizes[axis + 1 : group[-1] + 1])
        return source._replace(sizes=sizes, strides=tuple(strides))

    return expand


def _pointer_cast(operation: Operation) -> Function:
    addresses, shape = operation.attributes["operandSegmentSizes"][0], operation.results[0].shape
    return lambda *values: _dense(values[0], _filled(shape, iter(values[addresses:])))


def _byte_view(operation: Operation) -> Function:
    shape = operation.results[0].shape
    return lambda source, shift, *sizes: _dense(
        source.base + source.offset + shift, _filled(shape, iter(sizes))
    )


def _metadata(view: View) -> tuple[View | int, ...]:
    return View(view.base, 0, (), ()), view.offset, *view.sizes, *view.strides


def _with_declared_strides(build: Callable[[Operation], Function]) -> Callable[[Operation], Function]:
    """The stride of an axis of size 1 is arbitrary, yet the library branches on it: take the compiler's."""

    def corrected(operation: Operation) -> Function:
        function, declared = build(operation), operation.results[0].strides

        def view(*values: Any) -> View:
            base, offset, sizes, strides = function(*values)
            pairs = zip(strides, declared, strict=True)
            return View(base, offset, sizes, tuple([own if fixed is None else fixed for own, fixed in pairs]))

        return view

    return corrected


_VIEWS: dict[str, Callable[[Operation], Function]] = {
    "hivm.hir.pointer_cast": _pointer_cast,
    "hivm.hir.bitcast": lambda _: _same,
    "memref.cast": lambda _: _same,
    "memref.memory_space_cast": lambda _: _same,
    "memref.reinterpret_cast": _reinterpret,
    "memref.subview": _with_declared_strides(_subview),
    "memref.collapse_shape": _with_declared_strides(_collapse),
    "memref.expand_shape": _with_declared_strides(_expand),
    "memref.view": _byte_view,
    "memref.dim": lambda _: lambda view, axis: view.sizes[axis],
    "memref.extract_aligned_pointer_as_index": lambda _: lambda view: view.base,
    "memref.extract_strided_metadata": lambda _: _metadata,
}
