"""Global memory for the interpreter. It records which programs touch each element, to find races."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from study.targets.ascend_model.ttir.arithmetic import (
    Array,
    KernelFault,
    as_numbers,
    as_raw,
    expanded,
    raw_dtype,
)
from study.targets.memory import span, whole_storage

# Buffers lie 2**44 bytes apart, so that no wrong offset lands in another one.
_SPACING_BITS = 44
_POISON = 0xA5
# By Triton's number for the operation: the function, and whether integers are unsigned.
_ATOMICS: dict[int, tuple[Callable[..., Any], bool]] = {
    1: (np.bitwise_and, False),
    2: (np.bitwise_or, False),
    3: (np.bitwise_xor, False),
    4: (np.add, False),
    5: (np.add, False),
    6: (np.maximum, False),
    7: (np.minimum, False),
    8: (np.maximum, True),
    9: (np.minimum, True),
    10: (lambda _, new: new, False),
}


class AccessRecord:
    """For each element, the last program that accessed it, and one other that did.

    Programs count from 1 here, so that 0 means none. `shared` says whether any element has had two.
    """

    def __init__(self, elements: int, programs: int) -> None:
        self.last, self.other = (np.zeros(elements, np.min_scalar_type(programs)) for _ in range(2))
        self.shared = False

    def note(self, index: Array, programs: Array) -> None:
        programs = programs.astype(self.last.dtype, copy=False)
        before = self.last.take(index)
        self.last[index] = programs
        after = self.last.take(index)
        if before.any() or (after != programs).any():
            for earlier in (before, np.broadcast_to(programs, index.shape)):
                displaced = (earlier != after) & (earlier != 0)
                self.other[index[displaced]] = earlier[displaced]
                self.shared |= bool(displaced.any())

    def records(self) -> list[Array]:
        return [self.last, self.other] if self.shared else [self.last]


class Storage:
    """One buffer between its guard bands."""

    def __init__(self, name: str, view: torch.Tensor, place: int) -> None:
        self.name, self.size = name, view.element_size()
        self.bytes = whole_storage(view).view(torch.uint8).numpy()
        self.elements = len(self.bytes) // self.size
        self.address = (place + 1) << _SPACING_BITS
        self.first = int(view.storage_offset()) * self.size
        self.end = self.first + span(view) * self.size
        # An atomic update counts as a read too. It is not recorded as a write, so two do not race.
        self.readers: AccessRecord | None = None
        self.writers: AccessRecord | None = None
        self.skipped = np.zeros(self.elements, bool)  # written by programs whose values were not computed

    def typed(self, dtype: np.dtype) -> Array:
        return self.bytes[: len(self.bytes) // dtype.itemsize * dtype.itemsize].view(dtype)

    def covering(self, index: Array, size: int) -> Iterator[Array]:
        """Turns indices of `size`-byte elements into the buffer's own, for a pointer that was cast."""
        for byte in range(0, size, self.size):
            yield index if size == self.size else (index * size + byte) // self.size

    def races(self) -> Iterator[tuple[Array, Array]]:
        """Pairs of programs of which one writes an element that the other reads or writes."""
        if self.writers:
            writers, readers = self.writers.records(), self.readers.records() if self.readers else []
            for place, one in enumerate(writers):
                for other in (*writers[place + 1 :], *readers):
                    meet = (one != other) & (one != 0) & (other != 0)
                    yield one[meet] - 1, other[meet] - 1


@dataclass(frozen=True)
class MemoryAccess:
    """Where running programs read or write. `programs` count from 1, and `mask` may be None."""

    pointers: Array
    mask: Array | None
    element: str
    shape: Sequence[int]
    programs: Array
    line: int


def leftovers(access: MemoryAccess) -> Array:
    """Stands in for uninitialized memory on chip. It is not all NaN, which a max or min would ignore."""
    integers = [0x5B5B5B5B5B5B5B5B, -0x3333333333333333]  # large, odd and of these signs at every width
    values = integers if access.element.startswith("i") else [np.nan, 3e4, -2e4]
    return as_raw(np.resize(values, (1, *access.shape)), access.element)


@dataclass(frozen=True)
class _Part:
    """The elements of an access that fall in one buffer. `chosen` picks them out of a whole block."""

    storage: Storage
    memory: Array
    index: Array
    chosen: Any
    access: MemoryAccess

    def of(self, values: Array) -> Array:
        return expanded(values, self.access.shape, len(self.access.programs))[self.chosen]

    def note(self, record: AccessRecord | None) -> None:
        if record:
            programs = self.access.programs.reshape(-1, *[1] * len(self.access.shape))
            for index in self.storage.covering(self.index, self.memory.itemsize):
                record.note(index, programs if self.chosen is ... else self.of(programs))


class Heap:
    def __init__(self, tensors: Mapping[str, torch.Tensor]) -> None:
        self.storages = [Storage(name, view, place) for place, (name, view) in enumerate(tensors.items())]
        # An ordered set, with the line and the buffer of each access to a guard band.
        self.strays: dict[tuple[int, str], None] = {}
        self.moved_elements = 0  # read or written

    def load(self, access: MemoryAccess, other: Array | None) -> Array:
        dtype, result = raw_dtype(access.element), None
        alike = all(len(each) == 1 for each in (access.pointers, access.mask, other) if each is not None)
        if alike and len(access.programs) > 2:  # two readers are enough to show that the elements are shared
            return self.load(dataclasses.replace(access, programs=access.programs[[0, -1]]), other)[:1]
        for part in self._parts(access):
            part.note(part.storage.readers)
            values = part.memory.take(part.index)
            if part.chosen is ...:
                return values
            if result is None:
                result = self._filled(access, other, dtype)
            result[part.chosen] = values
        return self._filled(access, other, dtype) if result is None else result

    def store(self, access: MemoryAccess, values: Array) -> None:
        for part in self._parts(access):
            part.note(part.storage.writers)
            part.memory[part.index] = part.of(values)

    def poison(self, access: MemoryAccess) -> None:
        """Stores a marker for values that were not computed, so that the gate still sees stray writes."""
        for part in self._parts(access):
            part.memory[part.index] = np.full(part.memory.itemsize, _POISON, np.uint8).view(part.memory.dtype)
            for index in part.storage.covering(part.index, part.memory.itemsize):
                part.storage.skipped[index] = True

    def atomic_update(self, access: MemoryAccess, operation: int, values: Array, old_wanted: bool) -> Array:
        function, unsigned = _ATOMICS[operation]

        def combine(*pair: Array) -> Array:
            return as_raw(
                function(*(as_numbers(each, access.element, unsigned) for each in pair)), access.element
            )

        if old_wanted or not isinstance(function, np.ufunc) or access.element in ("i1", "f16", "bf16"):
            return self._in_turn(access, combine, values)
        for part in self._parts(access):
            part.note(part.storage.readers)
            memory, given = (
                as_numbers(each, access.element, unsigned) for each in (part.memory, part.of(values))
            )
            function.at(memory, part.index.ravel(), given.ravel())
        return values

    def compare_and_swap(self, access: MemoryAccess, expected: Array, values: Array) -> Array:
        def combine(old: Array, asked: Array, new: Array) -> Array:
            return np.where(old == asked, new, old)

        return self._in_turn(access, combine, expected, values)

    def _in_turn(self, access: MemoryAccess, combine: Callable[..., Array], *operands: Array) -> Array:
        """Applies atomic updates of the same element one after another. Returns the old value each saw."""
        result = self._filled(access, None, raw_dtype(access.element))
        for part in self._parts(access):
            part.note(part.storage.readers)
            index, given = part.index.ravel(), [part.of(each).ravel() for each in operands]
            order = index.argsort(kind="stable")
            turn = np.arange(len(index)) - index[order].searchsorted(index[order])
            found = np.empty(len(index), result.dtype)
            for now in np.split(order[turn.argsort(kind="stable")], np.bincount(turn).cumsum()[:-1]):
                found[now] = part.memory[index[now]]
                part.memory[index[now]] = combine(found[now], *(each[now] for each in given))
            result[part.chosen] = found.reshape(part.index.shape)
        return result

    def _filled(self, access: MemoryAccess, other: Array | None, dtype: np.dtype) -> Array:
        return np.full((len(access.programs), *access.shape), 0 if other is None else other, dtype)

    def _parts(self, access: MemoryAccess) -> Iterator[_Part]:
        dtype, lanes = raw_dtype(access.element), len(access.programs)
        pointers = expanded(access.pointers, access.shape, lanes)
        self.moved_elements += pointers.size
        whole = access.mask is None or access.mask.all()
        chosen: Any = ... if whole or access.mask is None else expanded(access.mask, access.shape, lanes)
        wanted = access.pointers if whole else pointers[chosen]
        if not wanted.size:
            return
        low, high = (int(each) * dtype.itemsize for each in (wanted.min(), wanted.max()))
        if storage := self._holding(low, high + dtype.itemsize, access.line):
            index = wanted - storage.address // dtype.itemsize
            index = expanded(index, access.shape, lanes) if whole else index
            yield _Part(storage, storage.typed(dtype), index, chosen, access)
            return
        left = np.ones(pointers.shape, bool) if whole else chosen.copy()
        for storage in self.storages:
            memory, index = storage.typed(dtype), pointers - storage.address // dtype.itemsize
            if (inside := left & (index >= 0) & (index < len(memory))).any():
                left &= ~inside
                yield _Part(storage, memory, index[inside], inside, access)
        if left.any():
            place = (int(pointers[left][0]) * dtype.itemsize + (1 << _SPACING_BITS - 1) >> _SPACING_BITS) - 1
            where = self.storages[place].name if 0 <= place < len(self.storages) else "its buffers"
            raise KernelFault(f"reaches memory far outside {where}", int(np.argwhere(left)[0, 0]))

    def _holding(self, start: int, end: int, line: int) -> Storage | None:
        for storage in self.storages:
            if start - storage.address >= 0 and end - storage.address <= len(storage.bytes):
                if start - storage.address < storage.first or end - storage.address > storage.end:
                    self.strays[line, storage.name] = None
                return storage
        return None
