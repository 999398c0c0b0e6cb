"""The compiler's final IR as plain operations, which the rest of the model reads without xDSL."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from xdsl import ir
from xdsl.context import Context
from xdsl.dialects import builtin
from xdsl.parser import Parser
from xdsl.utils.exceptions import ParseError

from study.targets.protocol import CellFailure

_SOURCE_LINE = re.compile(r'"kernel\.py":(\d+)')
_FUNCTION = re.compile(r'^(?P<start>  "func\.func".*)\n(?P<body>(?:  [ ^].*\n)*)(?P<end>  }\).*)', re.M)
_ARGUMENT = re.compile(r"(%\w+): (.*?) loc\(")
_OPERATION = re.compile(
    r'(?:(?P<result>%\w+)(?::\d+)? = )?"(?P<name>[\w.]+)"\((?P<operands>[^)]*)\)(?P<attributes>.*)'
    r" : \(.*\) -> (?P<types>.*?) loc\((?P<location>.*)"
)


class NotModelled(CellFailure):
    """The kernel uses something that the model cannot price. The message names it."""


@dataclass(frozen=True, eq=False)
class Value:
    """A scalar, or a memref if it has a `space` ("gm" or "ub"). What only the run knows is None."""

    bits: int
    is_float: bool
    space: str | None = None
    shape: tuple[int | None, ...] = ()
    strides: tuple[int | None, ...] = ()

    @property
    def elements(self) -> int | None:
        return None if None in self.shape else math.prod(size or 0 for size in self.shape)


@dataclass(frozen=True, eq=False)
class Block:
    arguments: tuple[Value, ...]
    operations: tuple[Operation, ...]

    @property
    def yielded(self) -> tuple[Value, ...]:
        return self.operations[-1].operands if self.operations else ()

    def walk(self) -> Iterator[Operation]:
        for operation in self.operations:
            yield from operation.walk()


@dataclass(frozen=True, eq=False)
class Operation:
    name: str
    operands: tuple[Value, ...]
    results: tuple[Value, ...]
    attributes: Mapping[str, Any]
    regions: tuple[Block, ...]
    line: int  # in the kernel's source

    def walk(self) -> Iterator[Operation]:
        yield self
        for region in self.regions:
            yield from region.walk()

    def defined(self) -> set[Value]:
        arguments = {value for part in self.walk() for region in part.regions for value in region.arguments}
        return arguments.union(*(part.results for part in self.walk()))

    def inputs(self) -> list[Value]:
        """What it and its regions use from outside."""
        own = self.defined()
        return [*{value: None for part in self.walk() for value in part.operands if value not in own}]


@dataclass(frozen=True)
class Kernel:
    """`arguments` are the user's; `hidden` are the runtime's own, and `launch_grid` has the three sizes."""

    body: Block
    hidden: tuple[Value, ...]
    arguments: tuple[Value, ...]
    launch_grid: tuple[Value, ...]


def refuse_unmodelled(text: str) -> None:
    if "init_debug" in text:
        raise NotModelled(
            "the kernel prints or asserts on the device (tl.device_print). Take that out first."
        )
    if re.search(r"core_type<(AIC|MIX)>", text):
        raise NotModelled(
            "the kernel uses the matrix (cube) unit, as tl.dot does, and the model covers vector kernels "
            "only. Measure it on a card with --target npu."
        )


def parse(generic: str) -> Kernel:
    """Read IR in MLIR's generic form, as MLIR prints it: an operation a line, and regions indented.

    xDSL reads each distinct type and set of attributes once. Given the whole text, it would take longer than
    all the rest of an estimate.
    """
    refuse_unmodelled(generic)
    (function,) = (found for found in _FUNCTION.finditer(generic) if "hacc.entry" in found["end"])
    try:
        body = _Reader().block(function["body"].splitlines(), _line(function["end"], 0), {})
    except ParseError as error:
        raise NotModelled(f"the model cannot read this kernel's final IR: {error.msg}") from None
    hidden = function["start"].count("hacc.arg_type = ")
    return Kernel(body, body.arguments[:hidden], body.arguments[hidden:-3], body.arguments[-3:])


class _Reader:
    def __init__(self) -> None:
        self._values: dict[str, Value] = {}

    def block(self, texts: Sequence[str], line: int, outer: Mapping[Hashable, tuple[Value, ...]]) -> Block:
        """Repeated arithmetic is dropped, as the compiler's last stage would drop it."""
        named = _ARGUMENT.findall(texts[0]) if texts and texts[0].lstrip().startswith("^") else []
        arguments = tuple(Value(*_types(kind)[0]) for _, kind in named)
        self._values.update(zip((name for name, _ in named), arguments, strict=True))
        operations, computed = [], dict(outer)
        for text, regions in _statements(texts[bool(named) :]):
            found = _OPERATION.fullmatch(text)
            if not found or found["name"].startswith("cf."):
                raise NotModelled("the model does not know unstructured branches (cf.br, cf.cond_br)")
            # What the compiler inserts has no line of its own: it serves the operation before it.
            line, name = _line(found["location"], line), found["name"]
            operands = tuple(self._values[used] for used in found["operands"].split(", ") if used)
            results = made = tuple(Value(*kind) for kind in _types(found["types"]))
            if name.startswith(("arith.", "affine.")) and not regions:
                results = computed.setdefault((name, operands, found["attributes"], found["types"]), made)
            if results is made:
                blocks = tuple(self.block(region, line, computed) for region in regions)
                operations.append(
                    Operation(name, operands, made, _attributes(found["attributes"]), blocks, line)
                )
            for index, result in enumerate(results):
                self._values[found["result"] + (f"#{index}" if len(results) > 1 else "")] = result
        return Block(arguments, tuple(operations))


def _statements(texts: Sequence[str]) -> Iterator[tuple[str, list[list[str]]]]:
    """Each operation on one line, and the lines of its regions."""
    rest = iter(texts)
    for text in rest:
        regions: list[list[str]] = []
        if text.endswith(" ({"):
            closing, regions = text[: -len(text.lstrip())] + "}", [[]]
            while not (inner := next(rest)).startswith(closing + ")"):
                if inner.startswith(closing):
                    regions.append([])
                else:
                    regions[-1].append(inner)
            text = text.removesuffix(" ({") + inner.removeprefix(closing + ")")
        yield text.strip(), regions


@functools.cache
def _context() -> Context:
    context = Context(allow_unregistered=True)
    context.load_dialect(builtin.Builtin)
    return context


@functools.cache
def _attributes(text: str) -> Mapping[str, Any]:
    # xDSL refuses maps that multiply two symbols, so maps become text.
    parser = Parser(_context(), re.sub(r"(?<== )affine_map<(.*?\))>", r'"\1"', text))
    found = parser.parse_optional_properties_dict() | parser.parse_optional_attr_dict()
    return {key: _plain(raw) for key, raw in found.items()}


@functools.cache
def _types(text: str) -> list[tuple[Any, ...]]:
    """The fields of a `Value` for each type."""
    fields = []
    for element in Parser(_context(), f"() -> {text}").parse_function_type().outputs:
        layout: tuple[Any, ...] = ()
        if isinstance(element, builtin.MemRefType):
            space = _plain(element.memory_space)
            shape = tuple(None if size < 0 else size for size in element.get_shape())
            strides = tuple(element.get_strides() or [None] * len(shape))
            layout, element = (
                (space if isinstance(space, str) else "ub", shape, strides),
                element.element_type,
            )
        is_float = not isinstance(element, builtin.IntegerType | builtin.IndexType)
        fields.append((getattr(element, "bitwidth", 64), is_float, *layout))
    return fields


def _line(location: str, fallback: int) -> int:
    """The innermost frame that is in the user's source."""
    found = _SOURCE_LINE.search(location)
    return int(found[1]) if found else fallback


def _plain(attribute: ir.Attribute) -> Any:
    match attribute:
        case builtin.IntegerAttr() | builtin.FloatAttr() | builtin.UnregisteredAttr():
            return attribute.value.data
        case builtin.DenseArrayBase():
            return tuple(attribute.get_values())
        case builtin.ArrayAttr():
            return tuple(map(_plain, attribute.data))
        case builtin.SymbolRefAttr():
            return attribute.root_reference.data
        case ir.Data():
            return attribute.data
    return attribute
