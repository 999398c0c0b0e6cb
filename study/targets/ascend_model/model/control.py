"""The IR's branches and loops. Each takes its regions as functions that run once and give a node."""

from __future__ import annotations

import math
from collections.abc import Callable

from study.targets.ascend_model.model.events import Graph, OneElementLoop, Scalar
from study.targets.ascend_model.model.ir import Operation
from study.targets.ascend_model.model.unmodelled import NotModelled
from study.targets.ascend_model.model.values import Values

MAX_TRIPS = {"scf.for": 1 << 20, "scf.while": 1 << 15}
Region = Callable[[], int]


def _if(operation: Operation, values: Values, graph: Graph, *branches: Region) -> int:
    taken = 0 if values[operation.operands[0]] else 1
    node = branches[taken]()
    values.assign(operation.results, operation.regions[taken].yielded)
    return node


def _for(operation: Operation, values: Values, graph: Graph, body: Region) -> int:
    (region,), (start, stop, step) = operation.regions, values.read(operation.operands[:3])
    counters = range(start, stop, step) if step > 0 else range(0)
    if counters[MAX_TRIPS[operation.name] :]:
        raise _too_long(operation)
    carried, advance = region.arguments[1:], graph.add(Scalar(operation.line, "operation", 2))
    values.assign(carried, operation.operands[3:])
    trips = []
    for counter in counters:
        values[region.arguments[0]] = counter
        trips.append(graph.add((body(), advance)))
        values.assign(carried, region.yielded)
    values.assign(operation.results, carried)
    calls = (inner for inner in region.operations if inner.name == "func.call")
    views = (next(values[value] for value in call.operands if value.space) for call in calls)
    if len(trips) > 1 and any(math.prod(view.sizes) == 1 for view in views):
        trips.append(graph.add(OneElementLoop(operation.line, len(trips))))
    return graph.loop(trips)


def _while(operation: Operation, values: Values, graph: Graph, test: Region, body: Region) -> int:
    before, after = operation.regions
    values.assign(before.arguments, operation.operands)
    trips = [test()]
    while values[before.yielded[0]]:
        if len(trips) > MAX_TRIPS[operation.name]:
            raise _too_long(operation)
        values.assign(after.arguments, before.yielded[1:])
        done = body()
        values.assign(before.arguments, after.yielded)
        trips.append(graph.add((done, test())))
    values.assign(operation.results, before.yielded[1:])
    return graph.loop(trips)


def _too_long(operation: Operation) -> NotModelled:
    return NotModelled(
        f"line {operation.line}: the loop runs more than {MAX_TRIPS[operation.name]:,} times, which is the "
        "model's limit. Check its bounds; a loop that waits for a write to global memory never ends here."
    )


CONTROL: dict[str, Callable[..., int]] = {"scf.if": _if, "scf.for": _for, "scf.while": _while}
