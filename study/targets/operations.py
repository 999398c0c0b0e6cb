"""`Operation`, the form in which a target gets work to time, and `Executor`, which runs the user's code."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import torch

from analysis.results import KernelTime
from study.targets.memory import as_bytes, copy_to, fingerprint
from study.targets.protocol import CellFailure, Fact, Recording, Timing

if TYPE_CHECKING:
    from variants.launcher.launches import Launch

Tensors = Mapping[str, torch.Tensor]
MOST_COPIES = 256


@dataclass(frozen=True)
class Work:
    """One copy of an operation, on tensors of its own. `call` returns its results, the main one first."""

    call: Callable[[], Sequence[torch.Tensor]]
    tensors: Tensors
    plain_call: Callable[[], object] | None = None  # the call without our overhead, for the host's time


# Checks a timed call, and raises if it is wrong. Its last argument reruns the work just as it was timed.
Check = Callable[[Work, "Restorer", Callable[[], object]], None]


@dataclass(frozen=True)
class Operation:
    """Work to time. Each call of `make` returns a new copy of it, with its own tensors."""

    make: Callable[[], Work]
    changed: frozenset[str] = frozenset()  # the tensors that a call changes, to restore before the next
    fed: str = ""  # the name of the input that the previous kernel in a model would write
    most_fed_bytes: int | None = None  # how much of `fed` that kernel writes; None for all of it
    most_copies: int = MOST_COPIES
    one_launch: bool = False  # it is a single Triton launch
    check: Check | None = None


class Restorer:
    """Saves the tensors that an operation changes, so that they can be reset between calls.

    `fresh` is a copy of the operation that has not been called yet.
    """

    def __init__(self, operation: Operation, fresh: Work) -> None:
        self.names = sorted(operation.changed & fresh.tensors.keys())
        self._values = {name: as_bytes(fresh.tensors[name]).clone() for name in self.names}

    def __bool__(self) -> bool:
        return bool(self._values)

    def pairs(self, work: Work) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """For each changed tensor, its storage as bytes and the saved bytes."""
        return [(as_bytes(work.tensors[name]), values) for name, values in self._values.items()]

    def restore(self, work: Work) -> None:
        """Copies with an elementwise kernel, since a memcpy in a CUDA graph would delay the next call."""
        for memory, values in self.pairs(work):
            torch.bitwise_or(values, 0, out=memory)

    def keep(self, work: Work) -> None:
        """Saves the work's current values instead. It does so in place, so captured graphs see them too."""
        for memory, values in self.pairs(work):
            values.copy_(memory)


@dataclass(frozen=True)
class NeighbourTensors:
    """The tensor that the kernel before a call writes, and the one that the kernel after it reads."""

    fed: str
    read: str
    most_bytes: int | None = None


def operation_of(
    call: Callable[[Tensors], object],
    tensors: Tensors,
    device: torch.device,
    ends: NeighbourTensors | None = None,
    plain: Callable[[Tensors], Callable[[], object]] | None = None,
) -> Operation:
    """Makes an `Operation` of a function of named tensors. It runs on copies, so `tensors` do not change.

    If `call` allocates its results, it must return them by name. Without `ends`, the fed tensor is the first
    that the call leaves alone, and the read one is the last that it changes. `plain` takes a copy's tensors,
    and returns that copy's `plain_call`.
    """
    originals = {name: copy_to(view, device) for name, view in tensors.items()}

    def copies() -> dict[str, torch.Tensor]:
        return {name: copy_to(view, device) for name, view in originals.items()}

    call(tried := copies())
    changed = [name for name in tried if fingerprint(tried[name]) != fingerprint(originals[name])]
    fed = next((name for name in tried if name not in changed), next(iter(tried), ""))
    ends = ends or NeighbourTensors(fed, changed[-1] if changed else fed)

    def make() -> Work:
        own = copies()

        def work() -> list[torch.Tensor]:
            made = call(own)
            made = made if isinstance(made, Mapping) else {}
            read = {**own, **made}.get(ends.read)
            return [] if read is None else [read, *made.values()]

        return Work(work, own, plain(own) if plain else None)

    return Operation(make, frozenset(changed), ends.fed, ends.most_bytes)


class Executor(Protocol):
    """A target's way to run the user's code. Its module has `open_executor(target, choices)`."""

    device: torch.device
    max_bytes: float  # the limit on one tensor's size, and on the total of one launch's tensors
    choices: Mapping[str, str]  # each config that an autotuner chose, by the name of the file that saves it

    def surroundings(self) -> contextlib.AbstractContextManager[Any]:
        """The context in which the user's code is imported and called."""

    def launch(self, launch: Launch, recording: Recording | None) -> Any:
        """Runs one Triton launch, and returns what Triton would."""

    def first_use(self) -> contextlib.AbstractContextManager[Any]:
        """The context for importing the user's code and for its first call, which may compile and tune."""

    def spoil_on_chip_memory(self) -> None:
        """Fills on-chip memory with junk, so that a kernel that reads it unwritten cannot pass by luck."""

    def finish(self) -> None:
        """Waits for the device, so that an asynchronous error is blamed on the cell that caused it."""

    def failure(self, error: Exception) -> CellFailure:
        """The `CellFailure` that stands for an error from within a launch."""

    def rehearse(self, operation: Operation) -> tuple[KernelTime, ...]:
        """Tries the operation out, and raises if it cannot be timed.

        Returns the time of each of its kernels, or nothing if `time` reports those.
        """

    def memory_facts(self, operation: Operation) -> tuple[Fact, ...]:
        """The peak memory: its tensors plus what a call allocates. Empty if `time` reports that."""

    def warm_up(self) -> None:
        """Does what a process needs before its first timing, while others still share the device."""

    def time_on_host(self, operation: Operation) -> tuple[Fact, ...]:
        """The host's time for a call, if it can be measured. Call this before `warm_up`."""

    def time(self, operation: Operation) -> Timing: ...

    def device_bytes(self, tensor_bytes: int) -> int:
        """The most device memory that this process needs to time work on tensors of this size."""

    def copy_us(self, moved_bytes: int, fed_bytes: int) -> float:
        """The time of a copy that reads and writes so many bytes in all."""
