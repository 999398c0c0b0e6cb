"""Which programs of a launch are interpreted, and in which orders."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import random
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import torch

from study.gate.family import LaunchResult
from study.targets.ascend_model.ttir.arithmetic import Array, NotInterpreted, as_raw, raw_dtype
from study.targets.ascend_model.ttir.heap import AccessRecord, Heap, Storage
from study.targets.ascend_model.ttir.lockstep import Lockstep, OverBudget
from study.targets.ascend_model.ttir.syntax import ATOMICS, READS, WRITES, Module
from study.targets.memory import place, same_view
from variants.plan import Plan

# In operations on one element. Once it is spent, the remaining programs compute only their addresses.
WORK_BUDGET = 20_000_000_000
# Half a program cannot be checked, so one that has started may run on to this multiple of the budget.
_HARD_LIMIT_FACTOR = 2
_BATCH_ELEMENTS = 1 << 17

Tensors = Mapping[str, torch.Tensor]
module_of = functools.lru_cache(maxsize=256)(Module)


def interpret(text: str, parameters: Sequence[str], plan: Plan, tensors: Tensors) -> None:
    """Run every program, and leave in each tensor's whole storage what the kernel left there."""
    launch = InterpretedLaunch(module_of(text), parameters, plan, tensors, math.inf)
    launch.compute(launch.batches(np.arange(launch.programs)))


def loaded_buffers(text: str, parameters: Sequence[str], plan: Plan) -> set[str]:
    module = module_of(text)
    names = dict(zip(module.entry[0].arguments, parameters, strict=True))
    return {plan.pointers[names[each]].buffer for each in module.pointed_at((*READS, *ATOMICS))}


def launches(
    text: str, parameters: Sequence[str], plan: Plan, tensors: Tensors, full: bool
) -> Iterator[LaunchResult]:
    """The launch on copies of the tensors. If programs share elements, it runs again in other orders."""

    def fresh() -> InterpretedLaunch:
        copies = {each.name: place(each, tensors[each.name]) for each in plan.buffers}
        return InterpretedLaunch(module_of(text), parameters, plan, copies, math.inf if full else WORK_BUDGET)

    launch = fresh()
    launch.record_accesses()
    batches = launch.batches(np.arange(launch.programs))
    # The budget may run out, so the first and last batches go first, and the rest in random order.
    if not launch.atomic and len(batches) > 2:
        first, *middle, last = batches
        batches = [first, last, *random.Random(0).sample(middle, len(middle))]
    computed = launch.compute(batches)
    yield launch.outcome(computed, followed=launch.follow_addresses(batches[len(computed) :]))

    if races := launch.races():
        groups = _race_free_groups(np.concatenate(computed), races)
        one, other = map(launch.lockstep.name, races[0])
        order = f"programs {one} and {other}, for example, share an element that one of them writes"
        for ordered in (groups, groups[::-1]):
            launch = fresh()
            launch.record_accesses(reads=False)
            again = launch.compute([batch for group in ordered for batch in launch.batches(group)])
            yield launch.outcome(again, race=order)


class InterpretedLaunch:
    def __init__(
        self,
        module: Module,
        parameters: Sequence[str],
        plan: Plan,
        tensors: Tensors,
        budget: float,
        heap: Heap | None = None,
    ) -> None:
        self._module, self._tensors, self._budget = module, tensors, budget
        self.programs = math.prod(plan.launch_grid)
        self._heap = heap or Heap(tensors)
        self._storages = {storage.name: storage for storage in self._heap.storages}
        self._parameters = dict(zip(module.entry[0].arguments, parameters, strict=True))
        self._pointers = plan.pointers
        arguments = [self._argument(name, plan) for name in self._parameters]
        self.lockstep = Lockstep(module, plan.launch_grid, self._heap, arguments)

        atomics = [step for step in module.steps if step.name in ATOMICS]
        self.atomic = bool(atomics)
        # Programs that use an atomic's result, or spin on a lock, depend on each other's progress. In
        # lockstep they could wait forever, so they run one at a time.
        self._one_by_one = self.atomic and (
            any(step.results[0] in module.used for step in atomics)
            or any(step.name == "scf.while" for step in module.steps)
        )

    def batches(self, programs: Array) -> list[Array]:
        largest = max((math.prod(kind.shape) for kind in self._module.types.values()), default=1)
        size = 1 if self._one_by_one else max(1, _BATCH_ELEMENTS // largest)
        return [programs[start : start + size] for start in range(0, len(programs), size)]

    def record_accesses(self, reads: bool = True) -> None:
        if self._one_by_one:
            return
        for storage in self._reached_by(WRITES):
            storage.writers = AccessRecord(storage.elements, self.programs)
        for storage in self._reached_by((*READS, *ATOMICS)) if reads else ():
            storage.readers = storage.writers and AccessRecord(storage.elements, self.programs)

    def compute(self, batches: Sequence[Array]) -> Sequence[Array]:
        """Runs batches until the budget is spent, and returns those that ran.

        A kernel with atomics runs every batch or fails, since a partial sum cannot be checked.
        """
        try:
            for done, batch in enumerate(batches):
                if self.lockstep.work > self._budget and not self.atomic:
                    return batches[:done]
                self.lockstep.run(batch, _HARD_LIMIT_FACTOR * self._budget)
        except OverBudget:
            raise NotInterpreted(
                "the gate could not check this launch: its programs do not end within the interpreter's "
                "budget. If no loop is endless, add --gate full, or choose a smaller workload"
            ) from None
        return batches

    def follow_addresses(self, batches: Sequence[Array]) -> bool:
        """Marks where these programs store, without computing the values. Returns whether all were done."""
        self.lockstep.skipped_steps = self._module.steps_unused_by_addresses() if batches else frozenset()
        if self.lockstep.skipped_steps is not None:
            limit = self.lockstep.work + self._budget
            with contextlib.suppress(OverBudget):
                for batch in batches:
                    self.lockstep.run(batch, limit)
                return True
        return False

    def races(self) -> list[tuple[int, int]]:
        codes = [
            np.unique(np.minimum(*pair).astype(np.int64) * self.programs + np.maximum(*pair))
            for storage in self._storages.values()
            for pair in storage.races()
        ]
        return [
            divmod(code, self.programs) for code in sorted({int(code) for code in itertools.chain(*codes)})
        ]

    def outcome(self, computed: Iterable[Array], followed: bool = False, race: str = "") -> LaunchResult:
        strays = [f"line {line} reaches outside {name}" for line, name in self._heap.strays]
        warnings = (f"{', and '.join(strays)}, which can crash on a card",) if strays else ()
        done, part = sum(map(len, computed)), ""
        if done < self.programs:
            rest = "where the others store" if followed else "nothing of the others"
            part = f"{done:,} of {self.programs:,} programs, and {rest}"
        unjudged, unstored = {}, {}
        for storage in self._storages.values():
            if storage.writers and storage not in self._reached_by(ATOMICS):
                view, untouched = self._tensors[storage.name], storage.writers.last == 0
                unstored[storage.name] = same_view(view, torch.from_numpy(untouched))
                if part:
                    unknown = storage.skipped if followed else storage.skipped | untouched
                    unjudged[storage.name] = same_view(view, torch.from_numpy(unknown))
        return LaunchResult(self._tensors, unjudged, unstored, part, race, warnings)

    def _reached_by(self, operations: Sequence[str]) -> list[Storage]:
        names = {
            self._pointers[self._parameters[each]].buffer for each in self._module.pointed_at(operations)
        }
        return [storage for name, storage in self._storages.items() if name in names]

    def _argument(self, name: str, plan: Plan) -> Array:
        parameter, kind = self._parameters[name], self._module.types[name]
        if not kind.is_pointer:
            return as_raw(np.array([{**plan.constants, **plan.scalars}[parameter]]), kind.element)
        pointer = self._pointers[parameter]
        storage = self._storages[pointer.buffer]
        return np.array(
            [(storage.address + storage.first + pointer.offset_bytes) // raw_dtype(kind.element).itemsize]
        )


def _race_free_groups(programs: Array, races: Iterable[tuple[int, int]]) -> list[Array]:
    """Splits the programs into groups, so that no two of one group race.

    If the groups run in order and then in reverse, each program of a racing pair comes first once.
    """
    earlier = defaultdict(list)
    for first, second in races:
        earlier[second].append(first)
    groups = np.zeros(programs.max() + 1, int)
    for program in sorted(earlier):
        taken = set(groups[earlier[program]].tolist())
        groups[program] = next(group for group in itertools.count() if group not in taken)
    return [programs[groups[programs] == group] for group in range(groups.max() + 1)]
