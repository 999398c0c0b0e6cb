"""Traces a loop once, and reuses that trace where the loop runs again at other addresses in global memory."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from study.targets.ascend_model.model.core import Core
from study.targets.ascend_model.model.events import LINE_BYTES
from study.targets.ascend_model.model.ir import IrOperation, Value
from study.targets.ascend_model.model.operations import evaluator, is_pure
from study.targets.ascend_model.model.steering import Steering, SteeringValues
from study.targets.ascend_model.model.traffic import TransferLog

_SUMS = re.compile(r"arith\.(addi|subi|extsi|index_cast)")
_SAME_START = re.compile(r"memref\.(cast|subview|collapse_shape|expand_shape)")
# In an affine map: a remainder, a division, or a product with a symbol (s0) or a dimension (d0).
_NOT_LINEAR = re.compile(r"mod|div|\* \(?[sd]")
_TRANSFERS_PER_STEP = 4


class _Run(NamedTuple):
    node: int
    results: tuple[Any, ...]
    transfers: int
    executions: list[np.ndarray]  # each log's new rows, relative to the run's program, serial and line


class RememberedLoop:
    """A tracing step that caches the runs of a loop, and replays them at shifted addresses.

    `run` runs the loop and returns its node. `logs` pairs each call's operand in global memory with its log.

    An input that is only ever added to addresses cannot change what the loop does, as long as each call's
    address keeps its offset within a 512-byte line. All other inputs must be the same for a run to be reused.
    """

    def __init__(
        self,
        loop: IrOperation,
        run: Callable[[], int],
        logs: Sequence[tuple[Value, TransferLog]],
        steering: Steering,
        values: SteeringValues,
        core: Core,
    ) -> None:
        self._loop, self._run, self._logs, self._values, self._core = loop, run, logs, values, core
        self._inside = [part for part in loop.walk() if not is_pure(part) or steering.needs(part)]
        self._own = loop.defined() - values.invariant
        inputs = [value for value in loop.inputs() if value in steering.values - values.invariant]
        shifts = [value for value in inputs if value.space != "ub" and self._shifted_by(value) is not None]
        shifted = {part for value in shifts for part in self._shifted_by(value) or ()}
        self._shifted = [part for part in self._inside if part in shifted]
        self._views = [value for value in shifts if value.space]
        self._roots = values.roots(value for value in inputs if value not in shifts)
        self._runs: dict[tuple[Any, ...], _Run] = {}

    def __call__(self, nodes: list[int]) -> None:
        values, core = self._values, self._core
        places = [divmod(address, LINE_BYTES) for address in self._addresses()]
        shapes = [values[view][2:] for view in self._views]
        key = (values.read(self._roots), *shapes, *(within for _, within in places))
        origins = [np.array([core.program, core.transfers, line, 0]) for line, _ in places]
        run = self._runs.get(key)
        if run is None:
            lengths, transfers = [len(log.executions) for _, log in self._logs], core.transfers
            lookups, node = core.cache.lookups, self._run()
            executions = [
                np.array(log.executions[length:], np.int64).reshape(-1, 4) - origin
                for (_, log), length, origin in zip(self._logs, lengths, origins, strict=True)
            ]
            run = _Run(node, values.read(self._loop.results), core.transfers - transfers, executions)
            # A run that used the scalar cache is not kept, since its hits could differ next time.
            if core.cache.lookups == lookups:
                self._runs[key] = run
        else:
            for (_, log), moved, origin in zip(self._logs, run.executions, origins, strict=True):
                log.executions.frombytes((moved + origin).tobytes())
            values.update(zip(self._loop.results, run.results, strict=True))
            core.transfers += run.transfers
            core.steps += run.transfers // _TRANSFERS_PER_STEP
        nodes.append(run.node)

    def _addresses(self) -> list[int]:
        """The part of each call's address that comes from outside the loop."""
        known: dict[Value, Any] = {}

        def read(value: Value) -> Any:
            return known.get(value, 0) if value in self._own else self._values[value]

        for part in self._shifted:
            known[part.results[0]] = evaluator(part)(*map(read, part.operands))
        views = ((read(value), value.bits) for value, _ in self._logs)
        return [view.base + view.offset * bits // 8 if view else 0 for view, bits in views]

    def _shifted_by(self, value: Value) -> list[IrOperation] | None:
        """The operations that carry a value into addresses, or None if it decides anything else."""
        reached, parts = {value}, []
        for part in self._inside:
            used = {index: operand for index, operand in enumerate(part.operands) if operand in reached}
            if not used or (part.name == "func.call" and all(operand.space for operand in used.values())):
                continue
            if not self._only_adds(part, used):
                return None
            reached.update(part.results)
            parts.append(part)
        return parts

    def _only_adds(self, part: IrOperation, used: Mapping[int, Value]) -> bool:
        if part.name == "arith.muli":
            return not self._values.invariant.isdisjoint(part.operands)
        if part.name == "affine.apply":
            return not _NOT_LINEAR.search(part.attributes["map"])
        if part.name == "memref.reinterpret_cast":
            source, offsets = part.operands[0], part.attributes["operandSegmentSizes"][1]
            return source.space == "gm" and source not in self._own and min(used) == max(used) == offsets == 1
        return bool(_SUMS.fullmatch(part.name) or (_SAME_START.fullmatch(part.name) and max(used) == 0))
