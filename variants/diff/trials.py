"""What splitting a diff needs to learn by running versions of it."""

import enum
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol, TypeVar

from variants.diff.ties import Hunks

_Part = TypeVar("_Part")


class Stage(enum.Enum):
    """The stages of a diff's study. Each value is the share of --minutes by which it should end."""

    SIFTING = 0.35  # setting aside the hunks that leave the device's work as it was
    SPLITTING = 0.55  # dividing the other hunks into changes that work
    RELATING = 0.65  # finding which other changes each change needs
    FOLDING = 0.75  # merging a change into those that it prepares for. Late, as it saves cells to time.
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
        """Whether `after` may be faster than `before` anywhere. True too if either has no time."""

    def try_ahead(self, versions: Iterable[Hunks]) -> None:
        """A hint that `works` may be asked of these next, likeliest first, so they can run together."""

    def look_ahead(self, versions: Iterable[Hunks]) -> None:
        """Like `try_ahead`, but for `same_work`."""

    def has_time_for(self, stage: Stage) -> bool: ...


def most_that_hold(parts: Sequence[_Part], holds: Callable[[list[_Part]], bool]) -> list[_Part]:
    """The parts that `holds` accepts together: all of them, or else those found by halving the list."""
    kept: list[_Part] = []
    waiting = [list(parts)] if parts else []
    while waiting:
        group = waiting.pop()
        if holds([*kept, *group]):
            kept += group
        elif middle := len(group) // 2:
            waiting += [group[middle:], group[:middle]]
    return kept
