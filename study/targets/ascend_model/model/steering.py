"""Which values decide what a kernel does. The rest is data, which costs the same whatever it holds."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from study.targets.ascend_model.model.ir import Block, Operation, Value
from study.targets.ascend_model.model.operations import is_pure


@dataclass(frozen=True)
class Steering:
    values: frozenset[Value]
    through_ub: bool  # an address or a branch depends on UB, as in a gather, so its contents are followed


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
