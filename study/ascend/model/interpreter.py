"""Runs the final IR for one program after another, computing only the values that steer it.

The IR is first turned into steps. Whatever is the same in every program and every trip of a loop is worked
out then, once, and stays as a ready node of the graph.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from study.ascend.model.core import CACHE_LINE_BYTES, CallSite, Core
from study.ascend.model.errors import NotModelled
from study.ascend.model.events import Barrier, Flag, OneElementLoop, Pipe, Scalar
from study.ascend.model.ir import Block, Kernel, Operation, Value
from study.ascend.model.memory import Memory
from study.ascend.model.operations import is_pure, meaning
from study.ascend.model.steering import find_steering, touches_global_memory

MAX_TRIPS = 1 << 20
_STEPS_PER_READ = 8
Step = Callable[[list[int]], None]  # appends the nodes that happen
_PIPES: dict[str, Pipe] = {"PIPE_S": "scalar", "PIPE_V": "vector", "PIPE_MTE2": "load", "PIPE_MTE3": "store"}
_NO_CODE = (
    "scf.yield",
    "scf.condition",
    "func.return",
    "annotation.mark",
    "memref.dealloc",
    "llvm.intr.assume",
)
_ONE_INSTRUCTION = ("hivm.hir.set_mask_norm", "hivm.hir.set_ffts_base_addr", "hivm.hir.set_ctrl")
_LOCK, _UNLOCK = "sync_block_lock", ("sync_block_unlock", "free_lock_var")


class Interpreter:
    def __init__(self, kernel: Kernel, arguments: Mapping[Value, Any], core: Core, memory: Memory) -> None:
        self._core, self._graph, self._memory = core, core.graph, memory
        self._steering = find_steering(kernel.body)
        self._values: dict[Value, Any] = dict(arguments)
        self._known = set(arguments)  # the same throughout the launch
        self._constant: set[Value] = set()  # known to the compiler, so computing it costs nothing
        self._origins = {result: maker for maker in kernel.body.walk() for result in maker.results}
        self._lock_start = 0
        self.guessed_lines: set[int] = set()
        calls = (call.attributes["callee"] for call in kernel.body.walk() if call.name == "func.call")
        core.library.prepare(calls)
        self._body = self._block(kernel.body)

    def run(self, program: int) -> int:
        self._core.start(program)
        return self._body()

    def _block(self, block: Block) -> Callable[[], int]:
        parts = [part for operation in block.operations for part in self._parts(operation)]
        steps: list[Step] = []
        ready: list[int] = []
        for part in parts:
            if isinstance(part, int):
                ready.append(part)
                continue
            if ready and not isinstance(part, _Computation):
                steps.append(self._emit(ready))
                ready = []
            steps.append(part.step if isinstance(part, _Computation) else part)
        steps.append(self._emit(ready))
        core, sequence = self._core, self._graph.sequence

        def run() -> int:
            nodes: list[int] = []
            for step in steps:
                step(nodes)
            core.steps += len(steps)
            return sequence(nodes)

        return run

    def _emit(self, nodes: list[int]) -> Step:
        """Runs of scalar events are summed on the way."""
        merged: list[int] = []
        for is_scalar, run in itertools.groupby(
            nodes, lambda node: isinstance(self._graph.nodes[node], Scalar)
        ):
            events: list[Any] = list(run)
            merged += (
                [self._graph.events(map(self._graph.nodes.__getitem__, events))] if is_scalar else events
            )
        return operator.methodcaller("append", self._graph.sequence(merged))

    def _parts(self, operation: Operation) -> list[Any]:
        name, line = operation.name, operation.line
        if is_pure(operation):
            return self._pure(operation)
        if name in _NO_CODE:
            return []
        if name in _ONE_INSTRUCTION:
            return [self._graph.add(Scalar(line, "operation"))]
        if name == "hivm.hir.get_block_idx":
            return [_Computation(lambda _: self._values.update({operation.results[0]: self._core.program}))]
        if name == "hivm.hir.pipe_barrier":
            everything = operation.attributes["pipe"] == "PIPE_ALL"
            return [self._graph.add(Barrier(line, "all" if everything else _pipe(operation, "pipe")))]
        if name in ("hivm.hir.set_flag", "hivm.hir.wait_flag"):
            return self._settled(self._flag(operation), operation.operands)
        if name in ("memref.load", "memref.store"):
            return self._access(operation)
        if name == "func.call":
            return self._call(operation)
        if name in ("scf.for", "scf.if", "scf.while"):
            return [self._graph.add(Scalar(line, "operation")), *self._control(operation)]
        raise NotModelled(f"line {line}: the model does not know the operation {name}")

    def _settled(self, step: Step, inputs: Sequence[Value], results: Sequence[Value] = ()) -> list[Any]:
        """The step, or what it gives if that is always the same."""
        if not self._known.issuperset(inputs):
            return [step]
        nodes: list[int] = []
        step(nodes)
        self._known.update(results)
        return list(nodes)

    def _pure(self, operation: Operation) -> list[Any]:
        operands, results, values = operation.operands, operation.results, self._values
        parts: list[Any] = []
        if self._constant.issuperset(operands):
            self._constant.update(results)
        elif any(not operand.space and operand not in self._constant for operand in operands):
            parts.append(self._graph.add(Scalar(operation.line, "operation")))
        if self._steering.values.isdisjoint(results) and operation.name != "arith.constant":
            return parts
        function, result = meaning(operation), results[0]

        def compute(_: list[int]) -> None:
            values[result] = function(*[values[operand] for operand in operands])

        def compute_several(_: list[int]) -> None:
            values.update(zip(results, function(*[values[operand] for operand in operands]), strict=True))

        steps = self._settled(compute if len(results) == 1 else compute_several, operands, results)
        return parts + [_Computation(step) for step in steps]

    def _flag(self, operation: Operation) -> Step:
        action: Literal["set", "wait"] = "set" if operation.name.endswith("set_flag") else "wait"
        pipes = _pipe(operation, "set_pipe"), _pipe(operation, "wait_pipe")

        def flag(nodes: list[int]) -> None:
            fixed = operation.attributes.get("static_event_id")
            number = int(fixed.removeprefix("EVENT_ID")) if fixed else self._values[operation.operands[0]]
            nodes.append(self._graph.add(Flag(operation.line, action, *pipes, number)))

        return flag

    def _access(self, operation: Operation) -> list[Any]:
        is_store, line, values = operation.name == "memref.store", operation.line, self._values
        memref, *indices = operation.operands[is_store:]
        steers = not is_store and operation.results[0] in self._steering.values
        on_chip = self._graph.add(Scalar(line, "ub_access"))
        if memref.space != "gm" and not steers and not (is_store and self._steering.through_ub):
            return [on_chip]
        cached = "disableDCache" not in operation.attributes
        miss, hit = (self._core.access(line, is_store, hit) for hit in (False, True))

        def access(nodes: list[int]) -> None:
            view = values[memref]
            position = view.offset + sum(map(operator.mul, map(values.__getitem__, indices), view.strides))
            if memref.space == "gm":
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

        return [access]

    def _call(self, operation: Operation) -> list[Any]:
        function, operands, values = operation.attributes["callee"], operation.operands, self._values
        if function.startswith((_LOCK, *_UNLOCK)):
            return [self._lock(operation)]
        site = CallSite(self._core, operation, any(map(self._sized_at_run_time, operands)))
        is_global, follows_ub = touches_global_memory(operation), self._steering.through_ub
        shaping = [
            value.space
            or (not value.is_float and (value in self._constant or (is_global and value.bits == 64)))
            for value in operands
        ]
        inputs = list(itertools.compress(operands, shaping))
        shaping = [value if shapes else None for value, shapes in zip(operands, shaping, strict=True)]

        def call(nodes: list[int]) -> None:
            nodes.append(site.call([values.get(value, 1) if value else 1 for value in shaping]))
            if follows_ub:
                self._memory.perform(
                    function, operands, [values[value] for value in operands], operation.line
                )
                self._core.steps += 10 * _STEPS_PER_READ

        inputs = [value for value in inputs if value in self._steering.values]
        return [call] if is_global or follows_ub else self._settled(call, inputs)

    def _sized_at_run_time(self, value: Value) -> bool:
        while value in self._origins and self._origins[value].name == "memref.cast":
            value = self._origins[value].operands[0]
        return None in value.shape or None in value.strides

    def _lock(self, operation: Operation) -> Step:
        takes = operation.attributes["callee"].startswith(_LOCK)
        access = self._core.access(operation.line, is_store=not takes, hit=False)

        def lock(nodes: list[int]) -> None:
            if takes:
                self._lock_start = len(nodes)
            nodes.append(access)
            if not takes:
                self._core.locked[self._graph.sequence(nodes[self._lock_start :])] += 1

        return lock

    def _control(self, operation: Operation) -> list[Any]:
        inside = [inner for region in operation.regions for inner in region.walk()]
        bodies = [self._block(region) for region in operation.regions]
        run = {"scf.for": self._for, "scf.if": self._if, "scf.while": self._while}[operation.name]
        if self._steering.through_ub or touches_global_memory(operation):
            return [lambda nodes: nodes.append(run(operation, *bodies))]
        # It depends on nothing but the values that it takes from outside, so equal values need no second run.
        own = {value for inner in inside for value in inner.results}
        own |= {
            value for inner in (operation, *inside) for region in inner.regions for value in region.arguments
        }
        used = {value for inner in (operation, *inside) for value in inner.operands}
        inputs = list(used & self._steering.values - own - self._known)
        seen: dict[tuple[Any, ...], tuple[int, list[Any]]] = {}

        def remembered(nodes: list[int]) -> None:
            key = tuple(map(self._values.get, inputs))
            if key not in seen:
                seen[key] = run(operation, *bodies), list(map(self._values.get, operation.results))
            nodes.append(seen[key][0])
            self._values.update(zip(operation.results, seen[key][1], strict=True))

        return self._settled(remembered, inputs, operation.results)

    def _assign(self, targets: Sequence[Value], sources: Sequence[Value]) -> None:
        if targets:
            self._values.update(zip(targets, list(map(self._values.get, sources)), strict=True))

    def _if(self, operation: Operation, *bodies: Callable[[], int]) -> int:
        branch = 0 if self._values[operation.operands[0]] else 1
        node = bodies[branch]()
        self._assign(operation.results, operation.regions[branch].yielded)
        return node

    def _for(self, operation: Operation, body: Callable[[], int]) -> int:
        (region,), (start, stop, step) = (
            operation.regions,
            map(self._values.__getitem__, operation.operands[:3]),
        )
        counters = range(start, stop, step) if step > 0 else range(0)
        if counters[MAX_TRIPS:]:
            raise _endless(operation)
        carried, advance = region.arguments[1:], self._graph.add(Scalar(operation.line, "operation", 2))
        self._assign(carried, operation.operands[3:])
        trips = []
        for counter in counters:
            self._values[region.arguments[0]] = counter
            trips.append(self._graph.add((body(), advance)))
            self._assign(carried, region.yielded)
        self._assign(operation.results, carried)
        if len(trips) > 1 and any(map(self._is_one_element_call, region.operations)):
            trips.append(self._graph.add(OneElementLoop(operation.line, len(trips))))
        return self._graph.loop(trips)

    def _is_one_element_call(self, operation: Operation) -> bool:
        views = (self._values[value] for value in operation.operands if value.space)
        return operation.name == "func.call" and math.prod(next(views).sizes) == 1

    def _while(self, operation: Operation, test: Callable[[], int], body: Callable[[], int]) -> int:
        before, after = operation.regions
        self._assign(before.arguments, operation.operands)
        trips = [test()]
        while self._values[before.yielded[0]]:
            if len(trips) > MAX_TRIPS // 16:
                raise _endless(operation)
            self._assign(after.arguments, before.yielded[1:])
            done = body()
            self._assign(before.arguments, after.yielded)
            trips.append(self._graph.add((done, test())))
        self._assign(operation.results, before.yielded[1:])
        return self._graph.loop(trips)


class _Computation:
    """A step that only computes a value, so ready nodes on its two sides can be joined."""

    def __init__(self, step: Step) -> None:
        self.step = step


def _pipe(operation: Operation, attribute: str) -> Pipe:
    name = operation.attributes[attribute]
    if name not in _PIPES:
        raise NotModelled(f"line {operation.line}: the model does not know the pipe {name}")
    return _PIPES[name]


def _endless(operation: Operation) -> NotModelled:
    limit = MAX_TRIPS if operation.name == "scf.for" else MAX_TRIPS // 16
    return NotModelled(
        f"line {operation.line}: the loop runs more than {limit:,} times, which is the model's limit. Check "
        "its bounds; a loop that waits for another program's write never ends in the model."
    )
