"""The compiler's final IR as plain operations, with each value linked to its uses."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from study.targets.ascend_model import mlir
from study.targets.protocol import CellFailure


class NotModelled(CellFailure):
    """The kernel uses something that the model cannot price. The message names it."""


@dataclass(frozen=True, eq=False)
class Value:
    """A scalar, or a memref if it has a `space` ("gm" or "ub"). A dynamic size or stride is None."""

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
    operations: tuple[IrOperation, ...]

    @property
    def yielded(self) -> tuple[Value, ...]:
        return self.operations[-1].operands if self.operations else ()

    def walk(self) -> Iterator[IrOperation]:
        for operation in self.operations:
            yield from operation.walk()


@dataclass(frozen=True, eq=False)
class IrOperation:
    name: str
    operands: tuple[Value, ...]
    results: tuple[Value, ...]
    attributes: Mapping[str, Any]
    regions: tuple[Block, ...]
    line: int  # in the kernel's source

    def walk(self) -> Iterator[IrOperation]:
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
    refuse_unmodelled(generic)
    try:
        functions = mlir.read(generic).regions[0][0].steps
    except ValueError as error:
        raise NotModelled(f"the model cannot read this kernel's final IR: {error}") from None
    (entry,) = (each for each in functions if "hacc.entry" in each.attributes)
    body = _linked(entry.regions[0], entry.line, {}, {})
    hidden = str(entry.attributes.get("arg_attrs")).count("hacc.arg_type = ")
    return Kernel(body, body.arguments[:hidden], body.arguments[hidden:-3], body.arguments[-3:])


def _linked(
    region: Sequence[mlir.BasicBlock],
    line: int,
    values: dict[str, Value],
    outer: Mapping[Hashable, tuple[Value, ...]],
) -> Block:
    """Builds a block whose operands are `Value` objects in place of names.

    Repeated arithmetic is dropped, as the compiler's last stage would drop it. `outer` has the results that
    enclosing blocks have already computed.
    """
    if len(region) > 1:
        raise NotModelled("the model does not know unstructured branches (cf.br, cf.cond_br)")
    block = region[0] if region else mlir.BasicBlock()
    arguments = {name: Value(*_fields(kind)) for name, kind in block.arguments.items()}
    values.update(arguments)
    operations, computed = [], dict(outer)
    for step in block.steps:
        # An operation that the compiler inserted has no line, so it takes that of the one before it.
        line, operands = step.line or line, tuple(values[name] for name in step.operands)
        results = made = tuple(Value(*_fields(kind)) for kind in step.result_types)
        if step.name.startswith(("arith.", "affine.")) and not step.regions:
            results = computed.setdefault(
                (step.name, operands, repr(step.attributes), *step.result_types), made
            )
        if results is made:
            blocks = tuple(_linked(inner, line, values, computed) for inner in step.regions)
            operations.append(IrOperation(step.name, operands, made, step.attributes, blocks, line))
        values.update(zip(step.results, results, strict=True))
    return Block(tuple(arguments.values()), tuple(operations))


@functools.cache
def _fields(kind: mlir.Type) -> tuple[Any, ...]:
    """The fields of a `Value` of this type."""
    width = re.search(r"\d+", kind.element)
    scalar = int(width[0]) if width else 64, "f" in kind.element
    if not kind.text.startswith("memref"):
        return scalar
    shape = tuple(None if size < 0 else size for size in kind.shape)
    if strided := re.search(r"strided<\[(.*?)\]", kind.text):
        strides = [None if each == "?" else int(each) for each in re.findall(r"[-?\d]+", strided[1])]
    else:
        inner = (kind.shape[axis + 1 :] for axis in range(len(shape)))
        strides = [None if -1 in sizes else math.prod(sizes) for sizes in inner]
    space = re.search(r"address_space<(\w+)>", kind.text)
    return *scalar, space[1] if space else "ub", shape, tuple(strides)
