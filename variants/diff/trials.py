"""What splitting a diff needs to learn by running versions of it."""

import enum
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol, TypeVar

from variants.diff.ties import Hunks

_Part = TypeVar("_Part")


class Stage(enum.Enum):
    """Each with the share of a study's time by which it ends."""

    SIFTING = 0.35  # out the hunks that leave the device's work as it was
    SPLITTING = 0.55
    RELATING = 0.65  # each change to those that it needs
    FOLDING = 0.75  # late, since each fold leaves fewer cells to time
    TIMING = 0.85


class Trials(Protocol):
    """A version is given as its hunks, and is run on every workload."""

    def works(self, on: Hunks) -> bool:
        """Whether it passes the gate."""

    def same_work(self, on: Hunks, other: Hunks) -> bool:
        """Whether they make the same launches of the same compiled code, and the same torch operations."""

    def same_time(self, on: Hunks, other: Hunks) -> bool:
        """Whether both work, run the same kernels, and take as long on the device and on the host."""

    def gains(self, before: Hunks, after: Hunks) -> bool:
        """Whether the second may be faster anywhere. It may, unless both have times."""

    def try_ahead(self, versions: Iterable[Hunks]) -> None:
        """`works` may be asked of these next, the likeliest first. This decides nothing."""

    def look_ahead(self, versions: Iterable[Hunks]) -> None:
        """The same for `same_work`."""

    def has_time_for(self, stage: Stage) -> bool: ...


def most_that_hold(parts: Sequence[_Part], holds: Callable[[list[_Part]], bool]) -> list[_Part]:
    """All of them if that holds. Otherwise as many as do, found by halving."""
    kept: list[_Part] = []
    waiting = [list(parts)] if parts else []
    while waiting:
        group = waiting.pop()
        if holds([*kept, *group]):
            kept += group
        elif middle := len(group) // 2:
            waiting += [group[middle:], group[:middle]]
    return kept
