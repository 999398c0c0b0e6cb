"""Checks that the compiled code loads and stores all the bytes that the source needs.

A compiler bug that drops an access would otherwise look like a speedup. A sample of the programs runs twice:
as the final IR, and as the source's Triton IR. Neither run writes memory, so both see the same addresses.
"""

from __future__ import annotations

import contextlib
import functools
import math
import random
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch

from study.targets.ascend_model.model.contents import BUFFER_BITS, Contents, buffer_at
from study.targets.ascend_model.model.interpreter import AccessListener, Interpreter
from study.targets.ascend_model.model.views import View
from study.targets.ascend_model.ttir.arithmetic import Array, expanded, raw_dtype
from study.targets.ascend_model.ttir.heap import Heap, MemoryAccess, leftovers
from study.targets.ascend_model.ttir.lockstep import OverBudget
from study.targets.ascend_model.ttir.schedule import InterpretedLaunch, module_of
from study.targets.memory import GUARD_BYTES
from study.targets.protocol import CellFailure, WrongResult
from variants.plan import Plan

# No further program starts once one of these is reached. A running one stops at ten times `_MOST_CALLS`.
_MOST_PROGRAMS, _MOST_CALLS, _MOST_ELEMENTS = 64, 4_000, 1 << 20
_WORK_BUDGET = 150_000_000  # about a second of the source's interpreter
# A program's place in the sample goes above this bit of an address, so each program is checked separately.
_PROGRAM_BITS = BUFFER_BITS + 12


class Miscompiled(CellFailure):
    pass


@dataclass
class _CompiledAccesses:
    """The compiled code's accesses to global memory. `views` has their addresses, by direction and layout."""

    programs: list[int] = field(default_factory=list)
    views: dict[tuple[bool, int, View], list[int]] = field(default_factory=lambda: defaultdict(list))
    # By source line and buffer: the lowest address loaded, and the end of the highest.
    loads: dict[tuple[int, int], tuple[int, int]] = field(default_factory=dict)
    calls: int = 0
    elements: int = 0

    def record(self, is_store: bool, size: int, view: View, line: int) -> None:
        self.calls += 1
        if self.calls > 10 * _MOST_CALLS:
            raise OverBudget
        if min(view.sizes, default=1) > 0:
            self.elements += math.prod(view.sizes)
            address = (len(self.programs) << _PROGRAM_BITS) + view.base + view.offset * size
            self.views[is_store, size, view._replace(base=0, offset=0)].append(address)
            if not is_store:
                steps = [
                    stride * (count - 1) * size
                    for stride, count in zip(view.strides, view.sizes, strict=True)
                ]
                first = view.base + view.offset * size
                low, high = (
                    first + sum(min(0, each) for each in steps),
                    first + size + sum(max(0, each) for each in steps),
                )
                lowest, highest = self.loads.get(key := (line, buffer_at(first)), (low, high))
                self.loads[key] = min(low, lowest), max(high, highest)

    def ranges(self, stores: bool) -> tuple[Array, Array]:
        """The bytes that were stored, or else loaded, as the sorted starts and ends of disjoint ranges."""
        parts = [np.zeros((2, 1), np.int64)]
        for (is_store, size, view), addresses in self.views.items():
            if is_store == stores:
                starts, length = np.array(addresses), size
                for stride, count in sorted(zip(view.strides, view.sizes, strict=True)):
                    if stride * size == length:
                        length *= count
                    else:
                        starts = np.add.outer(starts, np.arange(count) * stride * size).ravel()
                parts.append(np.stack([starts, starts + length]))
        starts, ends = np.sort(np.concatenate(parts, axis=1))
        opens = np.concatenate([[True], starts[1:] > ends[:-1]])
        return starts[opens], ends[np.roll(opens, -1)]


class _ComparingHeap(Heap):
    """Memory for the source's run. It records the lines that access bytes which the compiled code omits.

    On `corrupted_line`, loads of such bytes return garbage. If `checksum` then changes, the result needs
    them.
    """

    def __init__(
        self,
        tensors: Mapping[str, torch.Tensor],
        moved: _CompiledAccesses,
        programs: Array,
        corrupted_line: int | None,
    ) -> None:
        super().__init__(tensors)
        self._programs, self._corrupted_line = programs + 1, corrupted_line
        self._ranges = [moved.ranges(stores) for stores in (False, True)]
        # By (is_store, line): the program and the buffer of the first omission.
        self.omitted: dict[tuple[bool, int], tuple[int, str]] = {}
        self.checksum = 0  # of all that is stored

    def load(self, access: MemoryAccess, other: Array | None) -> Array:
        values, omitted = super().load(access, other), self._omitted(access, is_store=False)
        return np.where(omitted, leftovers(access), values) if access.line == self._corrupted_line else values

    def store(self, access: MemoryAccess, values: Array) -> None:
        self._omitted(access, is_store=True)
        for each in (access.pointers, values):
            self.checksum = zlib.crc32(np.where(_mask(access), each, 0).tobytes(), self.checksum)

    def atomic_update(self, access: MemoryAccess, operation: int, values: Array, old_wanted: bool) -> Array:
        if old_wanted:  # the old value depends on other programs, so the check ends here
            raise OverBudget
        self.store(access, values)
        return values

    def compare_and_swap(self, access: MemoryAccess, expected: Array, values: Array) -> Array:
        raise OverBudget

    def _omitted(self, access: MemoryAccess, is_store: bool) -> Array:
        (starts, ends), size = self._ranges[is_store], raw_dtype(access.element).itemsize
        places = (access.programs[:, None] == self._programs).argmax(1).reshape(-1, *[1] * len(access.shape))
        addresses = expanded(access.pointers * size + (places << _PROGRAM_BITS), access.shape)
        self.moved_elements += addresses.size
        omitted = _mask(access) & (addresses + size > ends[starts.searchsorted(addresses, "right") - 1])
        if omitted.any():
            place, address = divmod(int(addresses[omitted][0]), 1 << _PROGRAM_BITS)
            found = self._programs[place] - 1, self.storages[buffer_at(address)].name
            self.omitted.setdefault((is_store, access.line), found)
        return omitted


def _mask(access: MemoryAccess) -> Array:
    mask = np.ones((1, *access.shape), bool) if access.mask is None else access.mask
    return expanded(mask, access.shape, len(access.programs))


def check(
    plan: Plan,
    tensors: Mapping[str, torch.Tensor],
    contents: Mapping[str, Contents],
    triton_ir: tuple[str, Sequence[str]],
    start: Callable[[Mapping[str, Contents], AccessListener], Interpreter],
) -> tuple[str, ...]:
    """Raises `Miscompiled`, or returns cautions. `start` gives the compiled code's interpreter."""
    tensors, moved = {each.name: tensors[each.name] for each in plan.buffers}, _CompiledAccesses()
    # Each buffer starts at its offset in its storage, so both interpreters give an element one address.
    first_bytes = {name: int(each.storage_offset()) * each.element_size() for name, each in tensors.items()}
    compiled = start(
        {name: replace(contents[name], misalignment_bytes=at) for name, at in first_bytes.items()},
        moved.record,
    )
    count = math.prod(plan.launch_grid)
    others = random.Random(0).sample(range(count), min(count, _MOST_PROGRAMS))
    with contextlib.suppress(OverBudget):
        for program in list(dict.fromkeys([count - 1, 0, *others]))[:_MOST_PROGRAMS]:
            compiled.run(program)
            moved.programs.append(program)
            if moved.calls > _MOST_CALLS or moved.elements > _MOST_ELEMENTS:
                break
    # Nothing can be compared if no program finished, or if the model's addresses may differ from the
    # source's: it guessed a value, or used a float, which it computes in another precision.
    if (
        not moved.programs
        or compiled.guessed_lines
        or any(tensors[name].is_floating_point() for name in compiled.steering_buffers)
    ):
        return ()

    # Compiler 1.1.0 numbers programs with the last axis moving fastest, and later ones with the first.
    # So the code is at fault only if it omits bytes under both numberings.
    places = np.unravel_index(moved.programs, plan.launch_grid, order="F")
    numberings = np.array(moved.programs), np.asarray(np.ravel_multi_index(places, plan.launch_grid))
    first, other = (
        functools.partial(_describe_omission, plan, tensors, triton_ir, moved, each) for each in numberings
    )
    if (fault := first()) and other():
        raise Miscompiled(fault)
    return tuple(dict.fromkeys(_far_loads(plan, tensors, moved)))


def _far_loads(plan: Plan, tensors: Mapping[str, torch.Tensor], moved: _CompiledAccesses) -> Iterator[str]:
    """Cautions about loads beyond the guard bands.

    The gate rejects a source that makes such a load, so the compiler must have added it.
    """
    for (line, buffer), (low, high) in sorted(moved.loads.items()):
        if not 0 <= buffer < len(plan.buffers):
            continue
        name, start = plan.buffers[buffer].name, (buffer + 1) << BUFFER_BITS
        below, beyond = start - low, high - start - tensors[name].untyped_storage().nbytes()
        if max(below, beyond) > GUARD_BYTES:
            reach = f"{below:,} bytes below" if below > beyond else f"{beyond:,} bytes beyond"
            yield (
                f"The compiled code of {plan.kernel} loads from {reach} {name} (line {line}), where the "
                "source masks that. A card can fault on it. Clamp the index as well as masking it."
            )


def _describe_omission(
    plan: Plan,
    tensors: Mapping[str, torch.Tensor],
    triton_ir: tuple[str, Sequence[str]],
    moved: _CompiledAccesses,
    programs: Array,
) -> str:
    """Describes an omitted store, or an omitted load that changes the result. Returns "" if there is none.

    `programs` are those that the compiled code ran, as the source's interpreter numbers them.
    """

    def run_source(corrupted_line: int | None = None) -> _ComparingHeap:
        heap = _ComparingHeap(tensors, moved, programs, corrupted_line)
        launch = InterpretedLaunch(module_of(triton_ir[0]), triton_ir[1], plan, tensors, _WORK_BUDGET, heap)
        with contextlib.suppress(OverBudget, WrongResult):  # the omissions found so far still count
            for batch in launch.batches(programs):
                launch.lockstep.run(batch, _WORK_BUDGET)
        return heap

    plain = run_source()
    for (is_store, line), (program, buffer) in sorted(plain.omitted.items(), reverse=True):
        if is_store or run_source(corrupted_line=line).checksum != plain.checksum:
            return (
                f"the compiler is at fault on line {line}: in program {program}, its code leaves out "
                f"bytes of {buffer} that the source {'stores' if is_store else 'loads and needs'}. A card "
                "would give a wrong result. Write that access in another way, such as with plain pointers"
            )
    return ""
