"""What the IR's side-effect-free operations compute: scalar arithmetic, affine maps and memref views."""

from __future__ import annotations

import ast
import functools
import math
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from study.targets.ascend_model.model.ir import IrOperation, NotModelled, Value
from study.targets.ascend_model.model.views import VIEWS, Function


def _quotient(left: int, right: int) -> int:
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1) if right else 0


def _remainder(left: int, right: int) -> int:
    return left - right * _quotient(left, right)


def _quietly(function: np.ufunc) -> Function:
    def applied(value: float) -> float:
        with np.errstate(all="ignore"):
            return float(function(value))

    return applied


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
    **{name: _quietly(getattr(np, name)) for name in ("sqrt", "exp", "exp2", "log", "log2", "floor", "ceil")},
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


def is_pure(operation: IrOperation) -> bool:
    return operation.name in VIEWS or operation.name.startswith(
        ("arith.", "math.", "affine.", "hivm.hir.bitcast")
    )


@functools.lru_cache(maxsize=4096)
def evaluator(operation: IrOperation) -> Function:
    """A function from the operands to the result, or to a tuple if there are several results."""
    if operation.name in VIEWS:
        return VIEWS[operation.name](operation)
    name = operation.name.rpartition(".")[2]
    if operation.name.startswith("affine.") and name in ("apply", "min", "max"):
        return _affine_map(operation.attributes["map"], max if name == "max" else min)
    unsigned = "ui" in name
    if name in ("mulsi_extended", "mului_extended"):
        return _wide_product(operation.results[0].bits, unsigned)
    if name == "bitcast":
        return _bitcast(operation.operands[0], operation.results[0])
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


def _wide_product(bits: int, unsigned: bool) -> Function:
    half = 1 << (bits - 1)

    def halves(left: int, right: int) -> tuple[int, ...]:
        product = left % (2 * half) * (right % (2 * half)) if unsigned else left * right
        return tuple((part + half) % (2 * half) - half for part in (product, product >> bits))

    return halves


def _bitcast(source: Value, result: Value) -> Function:
    if source.space or source.is_float == result.is_float:
        return _same
    given, wanted = (f"{'f' if value.is_float else 'i'}{value.bits // 8}" for value in (source, result))
    return lambda value: np.array(value, given).view(wanted).item()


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
