"""Reads MLIR's generic form, in which both Triton IR and the compiler's final IR reach us.

That form has one operation a line. Reading it by line takes a thirtieth of the time of a general parser.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

# %results:count = "name"(operands)[successors] and the rest
_OPERATION = re.compile(r'(?:(%\w+)(?::(\d+))? = )?"([\w.]+)"\(([^)]*)\)(?:\[([^\]]*)\])?(.*)')
# <{properties}> {attributes} : (operand types) -> result types loc(location)
_REST = re.compile(r"(?: <\{(.*?)\}>)?(?: \{(.*)\})? : \(([^()]*)\) -> \(?([^()]*?)\)? loc\((.*)\)")
_ARGUMENT = re.compile(r"(%\w+): (.*?) loc\(")
_PUNCTUATION = re.compile(r'"[^"]*"|->|[][(){}<>,]')
_SOURCE_LINE = re.compile(r'"kernel\.py":(\d+)')


@dataclass(frozen=True)
class Type:
    element: str  # the innermost type, such as "bf16"
    shape: tuple[int, ...]  # -1 for a size that is known only at run time
    text: str

    @property
    def is_pointer(self) -> bool:
        """Whether it is a pointer, a tensor of pointers, a block pointer or a tensor descriptor."""
        return "!tt." in self.text

    @property
    def is_window(self) -> bool:
        """A *window* is a block pointer or a tensor descriptor. Its `shape` is that of the block."""
        return "<tensor<" in self.text


@dataclass(eq=False)
class BasicBlock:
    label: str = ""
    arguments: Mapping[str, Type] = field(default_factory=dict)
    steps: list[Statement] = field(default_factory=list)

    @property
    def yielded(self) -> Sequence[str]:
        return self.steps[-1].operands


@dataclass(eq=False)
class Statement:
    """One MLIR operation. Variables that hold one are called `step`."""

    name: str
    operands: Sequence[str]
    results: Sequence[str]
    successors: Sequence[str]
    attributes: dict[str, Any] = field(default_factory=dict)
    regions: list[list[BasicBlock]] = field(default_factory=list)
    operand_types: Sequence[Type] = ()
    result_types: Sequence[Type] = ()
    line: int = 0  # in the user's source: the innermost line if calls were inlined, and 0 if none

    def walk(self) -> Iterator[Statement]:
        yield self
        for region in self.regions:
            for block in region:
                for step in block.steps:
                    yield from step.walk()

    def segments(self, values: Sequence[Any]) -> list[list[Any]]:
        """Splits one value per operand into the groups of `operandSegmentSizes`. A group may be empty."""
        rest = iter(values)
        return [[next(rest) for _ in range(size)] for size in self.attributes["operandSegmentSizes"]]


def read(text: str) -> Statement:
    """Returns the module's operation. Raises `ValueError` for text that it cannot read."""
    opened: list[tuple[Statement, str]] = []
    for line in map(str.strip, text.split("\n")):
        if line.startswith("^"):
            arguments = {name: _type(spelled) for name, spelled in _ARGUMENT.findall(line)}
            opened[-1][0].regions[-1].append(BasicBlock(re.split("[(:]", line)[0], arguments))
            continue
        if line == "}, {":
            opened[-1][0].regions.append([])
            continue
        if line.startswith("})"):
            step, properties = opened.pop()
            rest = properties + line.removeprefix("})")
        elif found := _OPERATION.match(line):
            name, count, operation, operands, successors, rest = found.groups("")
            results = [f"{name}#{n}" for n in range(int(count))] if count else _listed(name)
            step = Statement(operation, _listed(operands), results, _listed(successors))
            if rest.endswith(" ({"):
                step.regions.append([])
                opened.append((step, rest.removesuffix(" ({")))
                continue
        else:
            continue
        _finish(step, rest)
        if not opened:
            return step
        region = opened[-1][0].regions[-1]
        if not region:
            region.append(BasicBlock())
        region[-1].steps.append(step)
    raise ValueError("it holds no whole module")


def _finish(step: Statement, rest: str) -> None:
    if not (found := _REST.fullmatch(rest)):
        raise ValueError(f"{step.name}{rest}")
    properties, attributes, operand_types, result_types, location = found.groups("")
    step.attributes = _attributes(properties) | _attributes(attributes)
    step.operand_types, step.result_types = (
        [_type(each) for each in _split(types)] for types in (operand_types, result_types)
    )
    step.line = int(line[1]) if (line := _SOURCE_LINE.search(location)) else 0


def _listed(text: str) -> list[str]:
    return text.split(", ") if text else []


@functools.cache
def _split(text: str) -> list[str]:
    """Splits at the commas outside all brackets and quotes."""
    depth, cuts = 0, [-1]
    for mark in _PUNCTUATION.finditer(text):
        depth += (mark[0] in "[({<") - (mark[0] in "])}>")
        if mark[0] == "," and not depth:
            cuts.append(mark.start())
    ends = [*cuts[1:], len(text)]
    return [text[cut + 1 : end].strip() for cut, end in zip(cuts, ends, strict=True) if text]


@functools.cache
def _type(text: str) -> Type:
    bare = text.partition(",")[0].rstrip(">")  # without a memref's layout and address space
    shape = tuple(-1 if size == "?" else int(size) for size in re.findall(r"(\d+|\?)x", bare))
    return Type(re.split(r"<|(?<=[\d?])x", bare)[-1], shape, text)


@functools.cache
def _attributes(text: str) -> dict[str, Any]:
    pairs = (each.partition(" = ") for each in _split(text))
    return {name: _value(value) if value else True for name, _, value in pairs}


def _value(text: str) -> Any:
    """A number, a truth value, a tuple or text. A tensor that holds one number is that number."""
    if text.startswith("array<"):
        return tuple(map(_value, _split(text[:-1].partition(":")[2])))
    if text.startswith("["):
        return tuple(map(_value, _split(text[1:-1])))
    # A wrapper around text: "string", @symbol, #dialect.attribute<...> or affine_map<...>.
    if wrapped := re.fullmatch(r'"(.*)"|@"?([^"]*)"?|(?:#[\w.]+|affine_map)<(.*)>', text):
        return wrapped[wrapped.lastindex or 0]
    # A literal with an optional type, as in `3 : i32` or `dense<1.0> : tensor<8xf32>`.
    if not (number := re.fullmatch(r"(?:dense<)?(true|false|-?\d[\w.+-]*)>?(?: : (.*))?", text)):
        return text
    digits, element = number[1], _type(number[2] or "i64").element
    if digits in ("true", "false"):
        return digits == "true"
    if element.startswith(("i", "u", "s")):
        return int(digits, 0)
    if not digits.startswith("0x"):
        return float(np.float32(digits) if element == "f32" else digits)
    # The bits of an infinity or a NaN. Those of a bfloat16 are the first half of a float32's.
    packed = bytes.fromhex(digits[2:].ljust(8, "0") if element == "bf16" else digits[2:])
    return float(np.frombuffer(packed, f">f{len(packed)}")[0])
