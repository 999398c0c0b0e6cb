"""Finds the values that *steer* a kernel: those on which an address, a branch or a loop's bounds depend.

The rest is data, which costs the same whatever it holds, so the model never computes it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from study.targets.ascend_model.model.contents import written_operands
from study.targets.ascend_model.model.ir import Block, IrOperation, Value
from study.targets.ascend_model.model.operations import evaluator, is_pure

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Steering:
    values: frozenset[Value]
    # Calls and stores that write a buffer in UB on which an address or a branch depends, as in a gather.
    ub_writers: frozenset[IrOperation]

    def needs(self, operation: IrOperation) -> bool:
        return not self.values.isdisjoint(operation.results)


class SteeringValues(dict[Value, Any]):
    """The current values of the running program. One that steers nothing is not computed, and reads as None.

    Views of UB are *deferred*: computed only when asked for. Each comes from a few scalars, its *roots*, such
    as which half of a double buffer is in use. So work on a view can be cached by its roots alone.
    """

    def __init__(self, arguments: Mapping[Value, Any]) -> None:
        super().__init__(arguments)
        self.invariant = set(arguments)  # the same throughout the launch
        self._deferred: dict[Value, tuple[IrOperation, tuple[Value, ...], dict[tuple[Any, ...], Any]]] = {}

    def defer(self, operation: IrOperation) -> None:
        for result in operation.results:
            self._deferred[result] = operation, self.roots(operation.operands), {}

    def roots(self, values: Iterable[Value]) -> tuple[Value, ...]:
        """The values that determine these ones, less those that never change during the launch."""
        found = (
            root
            for value in values
            for root in (self._deferred[value][1] if value in self._deferred else [value])
        )
        return tuple(root for root in dict.fromkeys(found) if root not in self.invariant)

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
            made = evaluator(operation)(*self.read(operation.operands))
            seen[key] = made if len(operation.results) == 1 else made[operation.results.index(value)]
        return seen[key]


def find_steering(body: Block) -> Steering:
    sources: dict[Value, list[Value]] = defaultdict(list)
    for operation in body.walk():
        for value, source in _flows(operation):
            sources[value].append(source)

    derived = {value for value, found in sources.items() if any(source.space for source in found)}

    def buffers(view: Value) -> set[Value]:
        """The allocations in UB that a view may lie in. Those that share an address never live together."""
        found = _reach([view], lambda value: (source for source in sources[value] if source.space))
        return {value for value in found if value.space == "ub" and value not in derived}

    writers: dict[Value, list[IrOperation]] = defaultdict(list)
    loaded_from = {}
    for operation in body.walk():
        if operation.name == "memref.load":
            loaded_from[operation.results[0]] = operation.operands[0]
        for view in _written(operation):
            for buffer in buffers(view):
                writers[buffer].append(operation)

    def depends_on(needed: Value | IrOperation) -> Iterator[Value | IrOperation]:
        if isinstance(needed, IrOperation):
            yield from needed.operands
            views = [view for view in needed.operands if view.space and view not in _written(needed)]
        else:
            yield from sources[needed]
            views = [loaded_from[needed]] if needed in loaded_from else []
        yield from (writer for view in views for buffer in buffers(view) for writer in writers[buffer])

    steering_operands: list[Value | IrOperation] = [
        value for operation in body.walk() for value in _steering_operands(operation)
    ]
    found = _reach(steering_operands, depends_on)
    values = frozenset(each for each in found if isinstance(each, Value))
    return Steering(values, frozenset(each for each in found if isinstance(each, IrOperation)))


def touches_global_memory(operation: IrOperation) -> bool:
    accesses = (part for part in operation.walk() if not part.regions and not is_pure(part))
    return any(operand.space == "gm" for part in accesses for operand in part.operands)


def _reach(starts: Iterable[_Item], following: Callable[[_Item], Iterable[_Item]]) -> set[_Item]:
    waiting, found = list(starts), set()
    while waiting:
        item = waiting.pop()
        if item not in found:
            found.add(item)
            waiting += following(item)
    return found


def _written(operation: IrOperation) -> list[Value]:
    operands = operation.operands
    if operation.name == "func.call":
        indices = written_operands(operation.attributes["callee"], len(operands))
        return [operands[index] for index in indices if operands[index].space == "ub"]
    return [operands[1]] if operation.name == "memref.store" and operands[1].space == "ub" else []


def _steering_operands(operation: IrOperation) -> Sequence[Value]:
    operands = operation.operands
    match operation.name:
        case "scf.for":
            return operands[:3]
        case "scf.if" | "scf.condition" | "hivm.hir.set_flag" | "hivm.hir.wait_flag":
            return operands[:1]
        case "memref.load" | "memref.store" if touches_global_memory(operation):
            return operands[operation.name == "memref.store" :]
        case "func.call":
            # Only one run-time scalar changes a call's instructions: a load's count of padding elements.
            is_global = touches_global_memory(operation)
            return [value for value in operands if value.space or (is_global and value.bits == 64)]
    return ()


def _flows(operation: IrOperation) -> Iterator[tuple[Value, Value]]:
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
