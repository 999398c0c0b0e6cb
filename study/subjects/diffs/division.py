"""A diff as toggles and cells, however it was divided."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from analysis.results import AboutDiff, ToggleInfo
from variants.cells import Cell

IDLE = "same_work"  # the name of the row for what leaves the device's work as it was
_MOST_ROWS_KEPT = 400  # that row may hold a whole test suite


@dataclass(frozen=True)
class Division:
    toggles: tuple[ToggleInfo, ...]
    trees: Mapping[Cell, str]  # of each cell to time, by its varied toggles
    about: AboutDiff = field(default_factory=AboutDiff)
    cautions: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


def shortened(diff: str) -> str:
    rows = diff.splitlines(keepends=True)
    more = len(rows) - _MOST_ROWS_KEPT
    return "".join([*rows[:_MOST_ROWS_KEPT], f"and {more:,} more rows\n"]) if more > 1 else diff
