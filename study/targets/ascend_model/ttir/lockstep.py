"""Running a batch of programs together. Where they disagree on a branch, the batch splits and joins again."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from study.targets.ascend_model.mlir import BasicBlock, Statement
from study.targets.ascend_model.ttir import arithmetic
from study.targets.ascend_model.ttir.arithmetic import (
    Array,
    KernelFault,
    as_numbers,
    as_raw,
    expanded,
    positions_along,
)
from study.targets.ascend_model.ttir.heap import Heap, MemoryAccess, leftovers
from study.targets.ascend_model.ttir.syntax import Module
from study.targets.protocol import WrongResult

Values = Sequence[Array]

# Work is counted in operations on one element. These are the costs, in that unit, of interpreting one step
# and of loading or storing one element.
_WORK_OF_STEP = 3_000
_WORK_OF_ACCESS = 8
_WITHOUT_EFFECT = ("gpu.barrier", "tt.print", "tt.assert", "llvm.intr.assume")
# The interpreter honours the first. The others only guide where data lies and when it moves.
_ANNOTATIONS = (
    "overflow_mode",
    "multi_buffer",
    "dot_pad_only_k",
    "tile_mix_cube_num",
    "mayDiscretememaccess",
)
_FOLDS = (np.add, np.multiply, np.maximum, np.minimum, np.fmax, np.fmin)
_PAD_WITH_NAN = 2
_NOT_COMPUTED = np.zeros(1, np.int8)


class OverBudget(Exception):
    pass


class Lanes(dict[str, Array]):
    """The values of the programs that run together, by name in the IR. `programs` count from 1.

    A subset made by `only` fetches its rows of a value from the outer set when it first needs them.
    """

    def __init__(self, programs: Array, outer: Lanes | None = None, rows: Array | None = None) -> None:
        self.programs, self._outer, self._rows = programs, outer, rows

    def __missing__(self, name: str) -> Array:
        assert self._outer is not None and self._rows is not None, name
        [self[name]] = _picked([self._outer[name]], self._rows)
        return self[name]

    def only(self, rows: Array) -> Lanes:
        return Lanes(self.programs[rows], self, rows)


class Lockstep:
    def __init__(self, module: Module, launch_grid: Sequence[int], heap: Heap, arguments: Values) -> None:
        self._module, self._heap, self._arguments = module, heap, arguments
        self._launch_grid = (*launch_grid, 1, 1)[:3]
        self._functions: dict[Statement, arithmetic.Function] = {}
        self._computed, self._limit = 0, math.inf
        # If not None, only addresses are computed: these steps are skipped, and stores write a marker.
        self.skipped_steps: frozenset[Statement] | None = None

    @property
    def work(self) -> int:
        return self._computed + _WORK_OF_ACCESS * self._heap.moved_elements

    def run(self, programs: Array, work_limit: float) -> None:
        """`programs` count from 0, with the launch grid's last axis moving fastest."""
        self._limit = work_limit
        with np.errstate(all="ignore"):
            self._function(self._module.entry, Lanes(programs + 1), self._arguments)

    def name(self, program: int) -> str:
        place = [int(each) for each in np.unravel_index(program, self._launch_grid)]
        axes = max((axis + 1 for axis, size in enumerate(self._launch_grid) if size > 1), default=1)
        return str(tuple(place[:axes]) if axes > 1 else place[0])

    def _block(self, block: BasicBlock, lanes: Lanes, arguments: Values) -> Values:
        """Returns the operands of the block's last step."""
        lanes.update(zip(block.arguments, arguments, strict=True))
        for step in block.steps[:-1]:
            if self.skipped_steps and step in self.skipped_steps:
                lanes.update(dict.fromkeys(step.results, _NOT_COMPUTED))
                self._computed += _WORK_OF_STEP // 10
                continue
            values = [lanes[name] for name in step.operands]
            self._computed += _WORK_OF_STEP
            try:
                if handler := _HANDLERS.get(step.name):
                    results = handler(self, step, lanes, *values)
                else:
                    results = self._compute(step, values)
            except KernelFault as fault:
                program = self.name(lanes.programs[fault.lane] - 1)
                raise WrongResult(f"line {step.line}: program {program} {fault}") from None
            lanes.update(zip(step.results, results, strict=True))
            for name in self._module.last_uses.get(step, ()):
                del lanes[name]
        self._computed += _WORK_OF_STEP
        if self.work > self._limit:
            raise OverBudget
        return [lanes[name] for name in block.yielded]

    def _compute(self, step: Statement, values: Values) -> Values:
        if step not in self._functions:
            self._functions[step] = arithmetic.function_of(step)
        result = self._functions[step](*values)
        results = result if isinstance(result, tuple) else (result,)
        self._computed += results[0].size
        return results

    def _function(
        self, blocks: Sequence[BasicBlock], lanes: Lanes, arguments: Values, label: str = ""
    ) -> Values:
        block = next(each for each in blocks if label in ("", each.label))
        values, last = self._block(block, lanes, arguments), block.steps[-1]
        if last.name == "cf.br":
            return self._function(blocks, lanes, values, *last.successors)
        if last.name != "cf.cond_br":
            return values

        def follow(side: int, some: Lanes) -> Values:
            passed = [some[name] for name in last.segments(last.operands)[1 + side]]
            return self._function(blocks, some, passed, last.successors[side])

        return _branch(values[0], lanes, follow)

    def _call(self, step: Statement, lanes: Lanes, *values: Array) -> Values:
        return self._function(self._module.functions[step.attributes["callee"]], lanes, values)

    def _if(self, step: Statement, lanes: Lanes, condition: Array) -> Values:
        def follow(side: int, some: Lanes) -> Values:
            return self._block(step.regions[side][0], some, ()) if step.regions[side] else ()

        return _branch(condition, lanes, follow)

    def _for(
        self, step: Statement, lanes: Lanes, start: Array, _: Array, __: Array, *carried: Array
    ) -> Values:
        stop, stride = step.operands[1:3]
        return _loop(
            lanes,
            [start, *carried],
            lambda some, state: [state[0] < some[stop], *state],
            lambda some, state: [state[0] + some[stride], *self._block(step.regions[0][0], some, state)],
        )[1:]

    def _while(self, step: Statement, lanes: Lanes, *state: Array) -> Values:
        [test], [body] = step.regions
        return _loop(
            lanes,
            state,
            lambda some, state: self._block(test, some, state),
            lambda some, state: self._block(body, some, state),
        )

    def _program_id(self, step: Statement, lanes: Lanes) -> Values:
        place = np.unravel_index(lanes.programs - 1, self._launch_grid)
        return [place[step.attributes["axis"]].astype(np.int32)]

    def _num_programs(self, step: Statement, _: Lanes) -> Values:
        return [np.array([self._launch_grid[step.attributes["axis"]]], np.int32)]

    def _load(self, step: Statement, lanes: Lanes, pointers: Array, *rest: Array) -> Values:
        if step.operand_types[0].is_window:
            padding = np.nan if step.attributes.get("padding") == _PAD_WITH_NAN else 0
            other = as_raw(np.array([padding]), step.result_types[0].element)
            return [self._heap.load(_window_access(step, lanes, pointers, rest), other)]
        access = _access(step, lanes, pointers, rest[0] if rest else None)
        # The front end fills in `other=0` itself, so a mask lacks `other` only with `care_padding=False`.
        filling = rest[1] if len(rest) > 1 else leftovers(access) if rest else None
        return [self._heap.load(access, filling)]

    def _index_select(self, step: Statement, lanes: Lanes, *values: Array) -> Values:
        [base], [index], sizes, starts = step.segments(values)
        shape, picked = step.result_types[0].shape, step.attributes["dim"]
        offsets, mask = np.zeros(1, np.int64), np.ones(1, bool)
        for axis, (size, start) in enumerate(zip(sizes, starts, strict=True)):
            positions, length = positions_along(start, axis, shape), size.reshape(-1, *[1] * len(shape))
            if axis == picked:
                positions = expanded(index, [shape[axis]]).reshape(-1, *positions.shape[1:])
            else:
                mask = mask & (positions < length)
            offsets = offsets * length + positions
        pointers = base.reshape(-1, *[1] * len(shape)) + offsets
        access = MemoryAccess(pointers, mask, step.result_types[0].element, shape, lanes.programs, step.line)
        return [self._heap.load(access, None)]

    def _write(self, step: Statement, lanes: Lanes, pointers: Array, values: Array, *rest: Array) -> Values:
        if step.operand_types[0].is_window:
            access = _window_access(step, lanes, pointers, rest)
        else:
            access = _access(
                step, lanes, pointers, rest[0] if rest and step.name != "tt.atomic_cas" else None
            )
        if self.skipped_steps is not None:
            self._heap.poison(access)
            return [_NOT_COMPUTED] * len(step.results)
        if step.name == "tt.atomic_cas":
            return [self._heap.compare_and_swap(access, values, *rest)]
        if step.name == "tt.atomic_rmw":
            old_wanted = step.results[0] in self._module.used
            return [self._heap.atomic_update(access, step.attributes["atomic_rmw_op"], values, old_wanted)]
        self._heap.store(access, values)
        return ()

    def _reduce(self, step: Statement, lanes: Lanes, *values: Array) -> Values:
        rows = self._rows(step, lanes, values)
        if fold := _plain_fold(step):
            element = step.result_types[0].element
            return [as_raw(fold.reduce(as_numbers(rows[0], element), axis=-1), element)]
        while (length := rows[0].shape[-1]) > 1:
            even, odd = ([row[..., first : length // 2 * 2 : 2] for row in rows] for first in (0, 1))
            pairs = zip(self._combine(step, lanes, even, odd), rows, strict=True)
            rows = [np.concatenate([new, row[..., length // 2 * 2 :]], axis=-1) for new, row in pairs]
        return [row[..., 0] for row in rows]

    def _scan(self, step: Statement, lanes: Lanes, *values: Array) -> Values:
        direction = -1 if step.attributes["reverse"] else 1
        rows = [row[..., ::direction] for row in self._rows(step, lanes, values)]
        if fold := _plain_fold(step):
            element = step.result_types[0].element
            rows = [as_raw(fold.accumulate(as_numbers(rows[0], element), axis=-1), element)]
        else:
            for power in range((rows[0].shape[-1] - 1).bit_length()):
                gap = 1 << power
                early, late = [row[..., :-gap] for row in rows], [row[..., gap:] for row in rows]
                pairs = zip(self._combine(step, lanes, early, late), rows, strict=True)
                rows = [np.concatenate([row[..., :gap], new], axis=-1) for new, row in pairs]
        return [np.moveaxis(row[..., ::direction], -1, step.attributes["axis"] + 1) for row in rows]

    def _rows(self, step: Statement, lanes: Lanes, values: Values) -> Values:
        """The operands of a reduction or a scan, with its axis last."""
        whole = [expanded(value, step.operand_types[0].shape, len(lanes.programs)) for value in values]
        self._computed += whole[0].size
        return [np.moveaxis(value, step.attributes["axis"] + 1, -1) for value in whole]

    def _combine(self, step: Statement, lanes: Lanes, left: Values, right: Values) -> Values:
        """The combining function takes scalars, so each pair of elements runs as if it were a program."""
        shape = left[0].shape
        each = lanes.only(np.repeat(np.arange(shape[0]), math.prod(shape[1:])))
        results = self._block(step.regions[0][0], each, [value.ravel() for value in (*left, *right)])
        return [expanded(value, (), left[0].size).reshape(shape) for value in results]


def _annotation(_: Lockstep, step: Statement, *__: object) -> Values:
    for name in step.attributes:
        if name.removeprefix("hivm.") not in _ANNOTATIONS:
            raise arithmetic.NotInterpreted(
                f"line {step.line}: the gate's interpreter does not know the hint {name!r}, which may change "
                "a value. Check it on a card"
            )
    return ()


# Not an attribute of `Lockstep`: bound methods would make a reference cycle, which would keep its buffers
# alive until the next garbage collection.
_HANDLERS: dict[str, Callable[..., Values]] = {
    "scf.for": Lockstep._for,
    "scf.if": Lockstep._if,
    "scf.while": Lockstep._while,
    "tt.annotation": _annotation,
    "tt.atomic_cas": Lockstep._write,
    "tt.atomic_rmw": Lockstep._write,
    "tt.call": Lockstep._call,
    "tt.descriptor_load": Lockstep._load,
    "tt.descriptor_store": Lockstep._write,
    "tt.get_num_programs": Lockstep._num_programs,
    "tt.get_program_id": Lockstep._program_id,
    "tt.index_select_simd": Lockstep._index_select,
    "tt.load": Lockstep._load,
    "tt.reduce": Lockstep._reduce,
    "tt.scan": Lockstep._scan,
    "tt.store": Lockstep._write,
    **dict.fromkeys(_WITHOUT_EFFECT, lambda *_: ()),
}


def _plain_fold(step: Statement) -> np.ufunc | None:
    """numpy's own function, if the combining function is one operation on its two arguments."""
    body = step.regions[0][0]
    first, short = body.steps[0], body.steps[0].name.removeprefix("arith.")
    plain = len(body.steps) == 2 and {*first.operands} == {*body.arguments} and body.yielded == first.results
    function: Any = arithmetic.NUMERIC.get(short)
    return function if plain and function in _FOLDS and not short.endswith("ui") else None


def _access(step: Statement, lanes: Lanes, pointers: Array, mask: Array | None) -> MemoryAccess:
    return MemoryAccess(
        pointers, mask, step.operand_types[0].element, step.operand_types[0].shape, lanes.programs, step.line
    )


def _window_access(step: Statement, lanes: Lanes, window: Array, offsets: Values) -> MemoryAccess:
    shape = step.operand_types[0].shape
    window = arithmetic.advanced(window, *offsets) if offsets else window
    column = window.T.reshape(-1, len(window), *[1] * len(shape))
    pointers, mask, rank = column[0], None, len(shape)
    for axis in range(rank):
        positions = positions_along(window[:, 1 + 2 * rank + axis], axis, shape)
        pointers = pointers + positions * column[1 + rank + axis]
        if axis in step.attributes.get("boundaryCheck", range(rank)):
            inside = (positions >= 0) & (positions < column[1 + axis])
            mask = inside if mask is None else mask & inside
    return _access(step, lanes, pointers, mask)


def _picked(values: Values, rows: Array) -> Values:
    return [value if len(value) == 1 else value[rows] for value in values]


def _joined(parts: Sequence[tuple[Array, Values]]) -> Values:
    """Merges the values of disjoint subsets of the lanes. Each part is a subset's rows and its values."""
    if len(parts) == 1:
        return parts[0][1]
    lanes, joined = sum(len(rows) for rows, _ in parts), []
    for pieces in zip(*(values for _, values in parts), strict=True):
        shape = np.broadcast_shapes(*{piece.shape[1:] for piece in pieces})
        joined.append(np.empty((lanes, *shape), pieces[0].dtype))
        for (rows, _), piece in zip(parts, pieces, strict=True):
            joined[-1][rows] = piece
    return joined


def _branch(condition: Array, lanes: Lanes, follow: Callable[[int, Lanes], Values]) -> Values:
    if condition.all() or not condition.any():
        return follow(int(not condition[0]), lanes)
    sides = np.flatnonzero(condition), np.flatnonzero(~condition)
    return _joined([(rows, follow(side, lanes.only(rows))) for side, rows in enumerate(sides)])


def _loop(
    lanes: Lanes,
    state: Values,
    test: Callable[[Lanes, Values], Values],
    body: Callable[[Lanes, Values], Values],
) -> Values:
    """Runs a loop that each program may leave at a different trip, with the state that it then has.

    `test` returns the condition for each lane, followed by the state.
    """
    running, rows = lanes, np.arange(len(lanes.programs))
    ended: list[tuple[Array, Values]] = []
    while True:
        going, *state = test(running, state)
        if not going.any():
            return _joined([*ended, (rows, state)])
        if not going.all():
            ended.append((rows[~going], _picked(state, ~going)))
            rows, state = rows[going], _picked(state, going)
            running = lanes.only(rows)
        state = body(running, state)
