"""Runs the final IR for one program after another, computing only what addresses and branches depend on.

The IR is first turned into Python closures, called steps. A stretch of operations that does not touch global
memory depends on a few scalars at most. It is run once for each set of their values, and that result is
reused by every program and loop trip.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from study.targets.ascend_model.model.contents import Memory
from study.targets.ascend_model.model.core import CACHE_LINE_BYTES, CallSite, Core
from study.targets.ascend_model.model.events import (
    NOTHING,
    Barrier,
    Event,
    Graph,
    NarrowTile,
    OneElementLoop,
    Pipe,
    PipeFlag,
    ScalarWork,
)
from study.targets.ascend_model.model.ir import Block, IrOperation, Kernel, NotModelled, Value
from study.targets.ascend_model.model.operations import evaluator, is_pure
from study.targets.ascend_model.model.relocation import RememberedLoop
from study.targets.ascend_model.model.steering import SteeringValues, find_steering, touches_global_memory
from study.targets.ascend_model.model.views import View, dense
from study.targets.ascend_model.model.weaknesses import is_masked, narrow_tile_elements, uncast

_STEPS_PER_READ = 8  # what reading a value from memory adds to `Core.steps`
_PIPES: dict[str, Pipe] = {"PIPE_S": "scalar", "PIPE_V": "vector", "PIPE_MTE2": "load", "PIPE_MTE3": "store"}
_NO_CODE = ("scf.yield", "scf.condition", "func.return", "annotation.mark", "llvm.intr.assume")
_ONE_INSTRUCTION = ("hivm.hir.set_mask_norm", "hivm.hir.set_ffts_base_addr", "hivm.hir.set_ctrl")
_LOCK, _UNLOCK = "sync_block_lock", ("sync_block_unlock", "free_lock_var")
_MAX_TRIPS = {"scf.for": 1 << 20, "scf.while": 1 << 15}
Region = Callable[[], int]  # runs a region once, and returns the node of its events in the `Graph`
TracingStep = Callable[[list[int]], None]  # runs one step, and appends the nodes of its events
# Called for each access to global memory, with: whether it stores, bytes per element, the view, the line.
AccessListener = Callable[[bool, int, View, int], None]


@dataclass(frozen=True)
class _Repeatable:
    """Gives the same node whenever its inputs are the same, and does nothing else."""

    node: Callable[[], int]
    inputs: Sequence[Value] = ()


@dataclass(frozen=True)
class _Computation:
    """Computes a value and makes no event, so it may run before the `_Repeatable` parts that precede it."""

    step: TracingStep


_Part = TracingStep | _Repeatable | _Computation


class Interpreter:
    def __init__(
        self,
        kernel: Kernel,
        arguments: Mapping[Value, Any],
        core: Core,
        memory: Memory,
        watch: AccessListener | None = None,
    ) -> None:
        """With `watch`, a run only reports accesses to global memory, and its result cannot be priced."""
        self._watch, self.steering_buffers = watch, memory.lines_reading
        self._core, self._graph, self._memory = core, core.graph, memory
        self._steering = find_steering(kernel.body)
        self._values = SteeringValues(arguments)
        self._constant: set[Value] = set()  # known to the compiler, so computing it costs nothing
        self._origins = {result: maker for maker in kernel.body.walk() for result in maker.results}
        self._sites: dict[IrOperation, CallSite] = {}
        self._variables: set[Value] = set()
        self._lock_start = 0
        self.guessed_lines: set[int] = set()  # where the model may have an address or a branch wrong
        self.has_masks = False
        core.library.prepare(
            call.attributes["callee"] for call in kernel.body.walk() if call.name == "func.call"
        )
        self._body = self._region(kernel.body)

    def run(self, program: int) -> int:
        self._core.start(program)
        return self._body()

    def _region(self, block: Block) -> Region:
        steps: list[TracingStep] = []
        stretch: list[_Repeatable] = []
        for part in [part for operation in block.operations for part in self._parts(operation)]:
            if isinstance(part, _Repeatable):
                stretch.append(part)
            elif isinstance(part, _Computation):
                steps.append(part.step)
            else:
                steps += [self._memoized(stretch), part] if stretch else [part]
                stretch = []
        steps.append(self._memoized(stretch))
        core, sequence = self._core, self._graph.sequence

        def run() -> int:
            nodes: list[int] = []
            for step in steps:
                step(nodes)
            core.steps += len(steps)
            return sequence(nodes)

        return run

    def _memoized(self, stretch: Sequence[_Repeatable]) -> TracingStep:
        roots, read = (
            self._values.roots(value for part in stretch for value in part.inputs),
            self._values.read,
        )
        seen: dict[tuple[Any, ...], int] = {}

        def memoized(nodes: list[int]) -> None:
            key = read(roots) if roots else ()
            if key not in seen:
                seen[key] = self._graph.condensed([part.node() for part in stretch])
            nodes.append(seen[key])

        return memoized

    def _fixed(self, event: Event) -> _Repeatable:
        node = self._graph.add(event)
        return _Repeatable(lambda: node)

    def _parts(self, operation: IrOperation) -> list[_Part]:
        name, line = operation.name, operation.line
        if is_pure(operation):
            return self._pure(operation)
        if name in _NO_CODE:
            return []
        if name in _ONE_INSTRUCTION:
            return [self._fixed(ScalarWork(line, "operation"))]
        if name == "memref.alloca":
            return self._variable(operation.results[0])
        if name == "hivm.hir.get_block_idx":
            return [_Computation(lambda _: self._values.update({operation.results[0]: self._core.program}))]
        if name == "hivm.hir.pipe_barrier":
            everything = operation.attributes["pipe"] == "PIPE_ALL"
            return [self._fixed(Barrier(line, "all" if everything else _pipe(operation, "pipe")))]
        if name in ("hivm.hir.set_flag", "hivm.hir.wait_flag"):
            return [self._flag(operation)]
        if name in ("memref.load", "memref.store"):
            return [self._access(operation)]
        if name == "func.call":
            return [self._call(operation)]
        if name in _CONTROL:
            return [self._fixed(ScalarWork(line, "operation")), self._control(operation)]
        raise NotModelled(f"line {line}: the model does not know the operation {name}")

    def _pure(self, operation: IrOperation) -> list[_Part]:
        operands, results, values = operation.operands, operation.results, self._values
        parts: list[_Part] = []
        if self._constant.issuperset(operands):
            self._constant.update(results)
        elif any(not operand.space and operand not in self._constant for operand in operands):
            parts.append(self._fixed(ScalarWork(operation.line, "operation")))
        if not self._steering.needs(operation) and operation.name != "arith.constant":
            return parts
        function = evaluator(operation)

        def compute(_: list[int]) -> None:
            made = function(*[values[operand] for operand in operands])
            if len(results) == 1:
                values[results[0]] = made
            else:
                values.update(zip(results, made, strict=True))

        if values.invariant.issuperset(operands):
            compute([])
            values.invariant.update(results)
        elif results[0].space == "ub":
            values.defer(operation)
        else:
            parts.append(_Computation(compute))
        return parts

    def _variable(self, memref: Value) -> list[_Part]:
        """Allocates a `memref.alloca`: a few scalars, which the compiler's last stage keeps in registers."""
        self._variables.add(memref)
        self._values[memref] = dense(self._memory.reserve(memref), tuple(size or 0 for size in memref.shape))
        self._values.invariant.add(memref)
        return []

    def _flag(self, operation: IrOperation) -> _Repeatable:
        action: Literal["set", "wait"] = "set" if operation.name.endswith("set_flag") else "wait"
        pipes = _pipe(operation, "set_pipe"), _pipe(operation, "wait_pipe")

        def flag() -> int:
            fixed = operation.attributes.get("static_event_id")
            number = int(fixed.removeprefix("EVENT_ID")) if fixed else self._values[operation.operands[0]]
            return self._graph.add(PipeFlag(operation.line, action, *pipes, number))

        return _Repeatable(flag, operation.operands)

    def _access(self, operation: IrOperation) -> _Part:
        is_store, line, values = operation.name == "memref.store", operation.line, self._values
        memref, *indices = operation.operands[is_store:]
        steers = not is_store and operation.results[0] in self._steering.values
        local = ScalarWork(line, "operation" if memref in self._variables else "ub_access")
        if memref.space != "gm" and not steers and operation not in self._steering.ub_writers:
            return self._fixed(local)
        cached, on_chip = "disableDCache" not in operation.attributes, self._graph.add(local)
        miss, hit = (self._core.access(line, is_store, hit) for hit in (False, True))

        def access(nodes: list[int]) -> None:
            view = values[memref]
            position = view.offset + sum(map(operator.mul, values.read(indices), view.strides))
            if memref.space == "gm":
                if self._watch:
                    self._watch(is_store, memref.bits // 8, View(view.base, position, (), ()), line)
                cache_line = (view.base + position * memref.bits // 8) // CACHE_LINE_BYTES
                nodes.append(hit if cached and self._core.cache.hits(cache_line) else miss)
            else:
                nodes.append(on_chip)
                if is_store:
                    self._memory.write(memref, view.base, position, values[operation.operands[0]])
            if steers:
                value = float(self._memory.read(memref, view.base, position, line))
                self._core.steps += _STEPS_PER_READ
                if math.isnan(value) or (math.isinf(value) and not memref.is_float):
                    self.guessed_lines.add(line)
                    value = 1
                values[operation.results[0]] = value if memref.is_float else int(value)

        return access

    def _call(self, operation: IrOperation) -> _Part:
        function, operands, values = operation.attributes["callee"], operation.operands, self._values
        if function.startswith((_LOCK, *_UNLOCK)):
            return self._lock(operation)
        site = CallSite(self._core, operation, list(self._preamble(operation)))
        is_global, writes_steering_ub = (
            touches_global_memory(operation),
            operation in self._steering.ub_writers,
        )
        self._sites[operation] = site
        self.has_masks |= is_masked(operation, self._origins)
        integers = [value for value in operands if not value.is_float]
        # The operands that can change which instructions the call issues. Any other is passed as 1.
        shaping = {value for value in integers if value in self._constant or (is_global and value.bits == 64)}
        shaping.update(value for value in operands if value.space)

        def node() -> int:
            if not self._watch:
                return site.call([values[value] if value in shaping else 1 for value in operands])
            if memref := site.in_global_memory:
                self._watch(site.log.is_store, memref.bits // 8, values[memref], operation.line)
                if not function.startswith(("load_gm_to_ubuf", "store_ubuf_to_gm")):
                    self.guessed_lines.add(operation.line)  # it may reach beyond its view, as a gather does
            return NOTHING

        def call(nodes: list[int]) -> None:
            nodes.append(node())
            if writes_steering_ub:
                self._memory.perform(function, operands, values.read(operands), operation.line)
            self._core.steps += 10 * _STEPS_PER_READ if writes_steering_ub else 3

        return call if is_global or writes_steering_ub else _Repeatable(node, list(shaping))

    def _preamble(self, call: IrOperation) -> Iterator[Event]:
        """What a call costs besides the instructions that the library records."""
        views = [uncast(value, self._origins) for value in call.operands]
        if any(None in view.shape or None in view.strides for view in views):
            yield ScalarWork(call.line, "sized_call")
        if elements := narrow_tile_elements(call, self._origins):
            yield NarrowTile(call.line, elements)

    def _lock(self, operation: IrOperation) -> TracingStep:
        takes = operation.attributes["callee"].startswith(_LOCK)
        access = self._core.access(operation.line, is_store=not takes, hit=False)

        def lock(nodes: list[int]) -> None:
            if takes:
                self._lock_start = len(nodes)
            nodes.append(access)
            if not takes:
                self._core.locked[self._graph.sequence(nodes[self._lock_start :])] += 1

        return lock

    def _control(self, operation: IrOperation) -> _Part:
        regions, steering = [self._region(region) for region in operation.regions], self._steering

        def node() -> int:
            return _CONTROL[operation.name](operation, self._values, self._graph, *regions)

        def unrepeatable(part: IrOperation) -> bool:
            """Whether it reads or writes steering values, uses the scalar cache, or takes the lock."""
            if part.name in ("memref.load", "memref.store"):
                return steering.needs(part) or part in steering.ub_writers or touches_global_memory(part)
            return part in steering.ub_writers or (part.name == "func.call" and part not in self._sites)

        if not any(map(unrepeatable, operation.walk())):
            if not touches_global_memory(operation) and not steering.needs(operation):
                return _Repeatable(node, [value for value in operation.inputs() if value in steering.values])
            if operation.name == "scf.for" and not self._watch:
                sites = [self._sites[part] for part in operation.walk() if part in self._sites]
                logs = [(site.in_global_memory, site.log) for site in sites if site.in_global_memory]
                return RememberedLoop(operation, node, logs, steering, self._values, self._core)
        return lambda nodes: nodes.append(node())


def _pipe(operation: IrOperation, attribute: str) -> Pipe:
    name = operation.attributes[attribute]
    if name not in _PIPES:
        raise NotModelled(f"line {operation.line}: the model does not know the pipe {name}")
    return _PIPES[name]


def _if(operation: IrOperation, values: SteeringValues, graph: Graph, *branches: Region) -> int:
    taken = 0 if values[operation.operands[0]] else 1
    node = branches[taken]()
    values.assign(operation.results, operation.regions[taken].yielded)
    return node


def _for(operation: IrOperation, values: SteeringValues, graph: Graph, body: Region) -> int:
    (region,), (start, stop, step) = operation.regions, values.read(operation.operands[:3])
    counters = range(start, stop, step) if step > 0 else range(0)
    if counters[_MAX_TRIPS[operation.name] :]:
        raise _too_long(operation)
    carried, advance = region.arguments[1:], graph.add(ScalarWork(operation.line, "operation", 2))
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


def _while(operation: IrOperation, values: SteeringValues, graph: Graph, test: Region, body: Region) -> int:
    before, after = operation.regions
    values.assign(before.arguments, operation.operands)
    trips = [test()]
    while values[before.yielded[0]]:
        if len(trips) > _MAX_TRIPS[operation.name]:
            raise _too_long(operation)
        values.assign(after.arguments, before.yielded[1:])
        done = body()
        values.assign(before.arguments, after.yielded)
        trips.append(graph.add((done, test())))
    values.assign(operation.results, before.yielded[1:])
    return graph.loop(trips)


def _too_long(operation: IrOperation) -> NotModelled:
    return NotModelled(
        f"line {operation.line}: the loop runs more than {_MAX_TRIPS[operation.name]:,} times, which is the "
        "model's limit. Check its bounds; a loop that waits for a write to global memory never ends here."
    )


_CONTROL: dict[str, Callable[..., int]] = {"scf.if": _if, "scf.for": _for, "scf.while": _while}
