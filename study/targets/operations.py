"""Work that a target is handed as a function, and what a target must do to run a launcher's."""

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
    plain_call: Callable[[], object] | None = None  # with none of our own work on the host


# Raises unless work is right when it runs once more as it was timed, which the last argument does.
Check = Callable[[Work, "Restorer", Callable[[], object]], None]


@dataclass(frozen=True)
class Operation:
    """`make` gives a new copy at each call. The other fields name tensors that every copy has."""

    make: Callable[[], Work]
    changed: frozenset[str] = frozenset()  # by a call, so the next must find them restored
    fed: str = ""  # the input that the kernel before it would write
    most_fed_bytes: int | None = None
    most_copies: int = MOST_COPIES
    one_launch: bool = False  # it is a single Triton launch
    check: Check | None = None


class Restorer:
    """Keeps the values that an operation changes, from a copy that has not been called yet."""

    def __init__(self, operation: Operation, fresh: Work) -> None:
        self.names = sorted(operation.changed & fresh.tensors.keys())
        self._values = {name: as_bytes(fresh.tensors[name]).clone() for name in self.names}

    def __bool__(self) -> bool:
        return bool(self._values)

    def pairs(self, work: Work) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """The bytes of each changed tensor, and what they should be."""
        return [(as_bytes(work.tensors[name]), values) for name, values in self._values.items()]

    def restore(self, work: Work) -> None:
        """With ordinary kernels, since a memory copy in a graph would delay the call that follows."""
        for memory, values in self.pairs(work):
            torch.bitwise_or(values, 0, out=memory)

    def keep(self, work: Work) -> None:
        """From now on it restores what the work holds now, also from within a graph."""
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
    """For a function of tensors, which stay as they are. One that allocates results returns them by name.

    Without `ends`, it is fed the first tensor that it leaves alone, and the last that it changes is read.
    `plain` gives a copy's `plain_call`.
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
    max_bytes: float  # of one tensor, and of one launch's together
    choices: Mapping[str, str]  # what autotuners chose here, by the name of its file among the kept choices

    def surroundings(self) -> contextlib.AbstractContextManager[Any]:
        """In which the user's code is imported and called."""

    def launch(self, launch: Launch, recording: Recording | None) -> Any:
        """Run it, and return what Triton would."""

    def first_use(self) -> contextlib.AbstractContextManager[Any]:
        """Around the import of the user's code and its first call, where it may compile and tune."""

    def spoil_on_chip_memory(self) -> None:
        """So that a kernel which reads what it never wrote there cannot be right by luck."""

    def finish(self) -> None:
        """Wait for the device, so that a fault is its own cell's."""

    def failure(self, error: Exception) -> CellFailure:
        """What an error from within a launch means."""

    def rehearse(self, operation: Operation) -> tuple[KernelTime, ...]:
        """Raises a `CellFailure` if it cannot be timed. Returns its kernels, unless `time` does."""

    def memory_facts(self, operation: Operation) -> tuple[Fact, ...]:
        """Its tensors with the most that a call allocates, unless `time` gives that."""

    def warm_up(self) -> None:
        """Does what a process needs before its first timing, while others still share the device."""

    def time_on_host(self, operation: Operation) -> tuple[Fact, ...]:
        """The time of a call as Python makes it, if that can be known. It comes before `warm_up`."""

    def time(self, operation: Operation) -> Timing: ...

    def device_bytes(self, tensor_bytes: int) -> int:
        """The most that this process takes of the device, once it times work on tensors of this size."""

    def copy_us(self, moved_bytes: int, fed_bytes: int) -> float:
        """The time of a copy that reads and writes so many bytes in all."""
