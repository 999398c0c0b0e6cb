"""The compiler's final IR as plain operations, which the rest of the model reads without xDSL."""

from __future__ import annotations

import math
import re
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from xdsl import ir
from xdsl.context import Context
from xdsl.dialects import builtin
from xdsl.parser import Parser
from xdsl.utils.exceptions import ParseError

from study.targets.protocol import CellFailure

_SOURCE_LINE = re.compile(r'"kernel\.py":(\d+)')
_REPEATED = re.compile(r"(?<![.\w])(?:memref|array)<(?:[^<>]|<[^<>]*>)*>")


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
    """Read IR in MLIR's generic form."""
    refuse_unmodelled(generic)
    context = Context(allow_unregistered=True)
    context.load_dialect(builtin.Builtin)
    try:
        module = Parser(context, _prepared(generic)).parse_module()
    except ParseError as error:
        raise NotModelled(f"the model cannot read this kernel's final IR: {error.msg}") from None
    (entry,) = (function for function in module.ops if "hacc.entry" in function.attributes)
    body = _Reader().block(entry.regions[0], _line(entry, 0), {})
    described = entry.properties["arg_attrs"]
    assert isinstance(described, builtin.ArrayAttr)
    hidden = sum("hacc.arg_type" in attributes.data for attributes in described)
    return Kernel(body, body.arguments[:hidden], body.arguments[hidden:-3], body.arguments[-3:])


def _prepared(generic: str) -> str:
    """xDSL refuses maps that multiply two symbols, so maps become text. Aliases spare it most of its work."""
    aliases: dict[str, str] = {}

    def alias(found: re.Match[str]) -> str:
        return aliases.setdefault(found[0], f"{'!' if found[0].startswith('memref') else '#'}a{len(aliases)}")

    text = _REPEATED.sub(alias, re.sub(r"(?<== )affine_map<(.*?\))>", r'"\1"', generic))
    return "".join(f"{name} = {spelled}\n" for spelled, name in aliases.items()) + text


class _Reader:
    def __init__(self) -> None:
        self._values: dict[ir.SSAValue, Value] = {}

    def block(self, region: ir.Region, line: int, outer: Mapping[Hashable, tuple[Value, ...]]) -> Block:
        """Repeated arithmetic is dropped, as the compiler's last stage would drop it."""
        if not region.blocks:
            return Block((), ())
        if len(region.blocks) > 1:
            raise NotModelled("the model does not know unstructured branches (cf.br, cf.cond_br)")
        arguments = tuple(map(self._define, region.block.args))
        operations, computed = [], dict(outer)
        for operation in region.block.ops:
            # What the compiler inserts has no line of its own: it serves the operation before it.
            line = _line(operation, line)
            assert isinstance(operation, builtin.UnregisteredOp)
            name, operands = operation.op_name.data, tuple(self._values[used] for used in operation.operands)
            attributes = {
                key: _plain(raw) for key, raw in (operation.properties | operation.attributes).items()
            }
            results = tuple(map(self._define, operation.results))
            if name.startswith(("arith.", "affine.")) and not operation.regions:
                key = (name, operands, repr(attributes), tuple(map(str, operation.result_types)))
                if computed.setdefault(key, results) is not results:
                    self._values.update(zip(operation.results, computed[key], strict=True))
                    continue
            regions = tuple(self.block(inner, line, computed) for inner in operation.regions)
            operations.append(Operation(name, operands, results, attributes, regions, line))
        return Block(arguments, tuple(operations))

    def _define(self, value: ir.SSAValue) -> Value:
        element, space = value.type, None
        shape: tuple[int | None, ...] = ()
        strides: tuple[int | None, ...] = ()
        if isinstance(element, builtin.MemRefType):
            named = _plain(element.memory_space)
            space = named if isinstance(named, str) else "ub"
            shape = tuple(None if size < 0 else size for size in element.get_shape())
            strides = tuple(element.get_strides() or [None] * len(shape))
            element = element.element_type
        is_float = not isinstance(element, builtin.IntegerType | builtin.IndexType)
        self._values[value] = Value(getattr(element, "bitwidth", 64), is_float, space, shape, strides)
        return self._values[value]


def _line(operation: ir.Operation, fallback: int) -> int:
    """The innermost frame that is in the user's source."""
    found = _SOURCE_LINE.search(str(operation.location))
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
