"""The model's error in what a study reports: the speedup between two forms of one problem."""

from __future__ import annotations

import csv
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

DISTINCT = 1.1  # published times that differ less are not compared


@dataclass(frozen=True)
class CheckedPair:
    """Speedups are the slower row's time over the faster's, by the published times."""

    slower: str
    faster: str
    calibration: bool  # one of its kernels supplied a constant or a mechanism
    unsure: bool
    published: float
    estimated: float
    low: float
    high: float
    # The range when the errors' spreads are fitted without its kernels.
    left_out_low: float
    left_out_high: float

    @property
    def error(self) -> float:
        return max(self.estimated / self.published, self.published / self.estimated)


def read_pairs(corpus: Path) -> list[tuple[str, str]]:
    with (corpus / "pairs.csv").open(encoding="utf-8", newline="") as file:
        return [(row["before"], row["after"]) for row in csv.DictReader(file)]


def relatives(kernels: Iterable[str], paired: Iterable[tuple[str, str]]) -> dict[str, str]:
    """One name for all the kernels that are forms of one problem. They are left out of a fit together."""
    names = {kernel: kernel for kernel in kernels}
    for first, second in paired:
        old, new = names[second], names[first]
        names = {kernel: new if name == old else name for kernel, name in names.items()}
    return names


def errors_of_pairs(pairs: Sequence[CheckedPair]) -> dict[str, Any]:
    if not pairs:
        return {"pairs": 0}
    worst = max(pairs, key=lambda pair: pair.error)
    return {
        "pairs": len(pairs),
        "median_error": statistics.median(pair.error for pair in pairs),
        "worst_error": worst.error,
        "worst_pair": [worst.slower, worst.faster],
        "lean": statistics.median(pair.estimated / pair.published for pair in pairs),
        "understated": sum(pair.estimated < pair.published for pair in pairs),
        "right_way": sum(pair.estimated > 1 for pair in pairs),
        "inside_left_out": sum(pair.left_out_low <= pair.published <= pair.left_out_high for pair in pairs),
    }
