"""Which values decide what a kernel does. The rest is data, which costs the same whatever it holds."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from study.targets.ascend_model.model.ir import Block, Operation, Value
from study.targets.ascend_model.model.operations import is_pure, meaning


@dataclass(frozen=True)
class Steering:
    values: frozenset[Value]
    through_ub: bool  # an address or a branch depends on UB, as in a gather, so its contents are followed


class Values(dict[Value, Any]):
    """A value that steers nothing is never computed, and reads as None.

    Views of UB are computed only when asked for. They come from a few scalars, such as which half of a double
    buffer is in use, so work on them can be remembered by those scalars alone.
    """

    def __init__(self, arguments: Mapping[Value, Any]) -> None:
        super().__init__(arguments)
        self.settled = set(arguments)  # the same throughout the launch
        self._deferred: dict[Value, tuple[Operation, tuple[Value, ...], dict[tuple[Any, ...], Any]]] = {}

    def defer(self, operation: Operation) -> None:
        for result in operation.results:
            self._deferred[result] = operation, self.roots(operation.operands), {}

    def roots(self, values: Iterable[Value]) -> tuple[Value, ...]:
        """What has to be the same for these values to be the same."""
        found = (
            root
            for value in values
            for root in (self._deferred[value][1] if value in self._deferred else [value])
        )
        return tuple(root for root in dict.fromkeys(found) if root not in self.settled)

    def read(self, values: Iterable[Value]) -> tuple[Any, ...]:
        return tuple([self[value] for value in values])

    def assign(self, targets: Sequence[Value], sources: Sequence[Value]) -> None:
        if targets:
            self.update(zip(targets, self.read(sources), strict=True))

    def __missing__(self, value: Value) -> Any:
        if value not in self._deferred:
            return None
        operation, roots, seen = self._deferred[value]
        key = self.read(roots)
        if key not in seen:
            made = meaning(operation)(*self.read(operation.operands))
            seen[key] = made if len(operation.results) == 1 else made[operation.results.index(value)]
        return seen[key]


def find_steering(body: Block) -> Steering:
    sources: dict[Value, list[Value]] = defaultdict(list)
    for operation in body.walk():
        for value, source in _flows(operation):
            sources[value].append(source)
    direct = _reach(body, sources, through_ub=False)
    loads = (load for load in body.walk() if load.name == "memref.load" and load.operands[0].space != "gm")
    if any(load.results[0] in direct for load in loads):
        return Steering(_reach(body, sources, through_ub=True), through_ub=True)
    return Steering(direct, through_ub=False)


def touches_global_memory(operation: Operation) -> bool:
    if operation.regions:
        return any(
            touches_global_memory(inner) for region in operation.regions for inner in region.operations
        )
    return not is_pure(operation) and any(operand.space == "gm" for operand in operation.operands)


def _reach(body: Block, sources: dict[Value, list[Value]], through_ub: bool) -> frozenset[Value]:
    waiting = [value for operation in body.walk() for value in _decisive(operation, through_ub)]
    found: set[Value] = set()
    while waiting:
        value = waiting.pop()
        if value not in found:
            found.add(value)
            waiting += sources[value]
    return frozenset(found)


def _decisive(operation: Operation, through_ub: bool) -> Sequence[Value]:
    operands, is_global = operation.operands, touches_global_memory(operation)
    match operation.name:
        case "scf.for":
            return operands[:3]
        case "scf.if" | "scf.condition" | "hivm.hir.set_flag" | "hivm.hir.wait_flag":
            return operands[:1]
        case "memref.load":
            return operands if is_global else ()
        case "memref.store":
            return operands[1:] if is_global else operands if through_ub else ()
        case "func.call" if through_ub:
            return operands
        case "func.call":
            # The one scalar that shapes a call at run time is a load's count of padding elements.
            return [value for value in operands if value.space or (is_global and value.bits == 64)]
    return ()


def _flows(operation: Operation) -> Iterator[tuple[Value, Value]]:
    """Pairs of a value and one that it is computed or copied from."""
    results, regions = operation.results, operation.regions
    if operation.name == "scf.for":
        carried = regions[0].arguments[1:]
        pairs = [(carried, operation.operands[3:]), (carried, regions[0].yielded), (results, carried)]
    elif operation.name == "scf.while":
        before, after = regions
        pairs = [(before.arguments, operation.operands), (before.arguments, after.yielded)]
        pairs += [(after.arguments, before.yielded[1:]), (results, before.yielded[1:])]
    elif regions:
        pairs = [(results, region.yielded) for region in regions]
    else:
        pairs = [(results, (operand,) * len(results)) for operand in operation.operands]
    for values, sources in pairs:
        yield from zip(values, sources, strict=False)
