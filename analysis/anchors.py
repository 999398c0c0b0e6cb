"""The user's own times for an estimate, as `--anchor` gives them. A run checks them before it starts."""

import re
from collections.abc import Collection, Sequence

from analysis.errors import AnalysisError
from analysis.formats import listed
from analysis.results import ALL_ON, BASELINE, PublishedTime, ToggleInfo

_EXAMPLE = "--anchor baseline=80,all=20"
_US_PER_UNIT = {"": 1.0, "ns": 1e-3, "us": 1.0, "µs": 1.0, "μs": 1.0, "ms": 1e3, "s": 1e6}
_TIME = re.compile(r"(\d+\.?\d*|\.\d+) *(ns|[uµμ]s|ms|s|)", re.ASCII)


def read_anchors(
    texts: Sequence[str], toggles: Sequence[ToggleInfo], held_on: Collection[str], workloads: Collection[str]
) -> tuple[PublishedTime, ...]:
    found: dict[tuple[str, frozenset[str]], PublishedTime] = {}
    for text in texts:
        times_us = cells_and_times(text)
        workload = _workload_of(text, workloads)
        for name, time_us in times_us:
            on = _toggles_of(name, toggles) | frozenset(held_on)
            if (workload, on) in found:
                raise AnalysisError(f"--anchor gives the cell {name} two times. Give one.")
            found[workload, on] = PublishedTime(workload, on, time_us, "", "--anchor", kind="imported")
    return tuple(found.values())


def cells_and_times(text: str) -> list[tuple[str, float]]:
    """Each cell's name and time in µs, from a text of the form `[WORKLOAD:]CELL=TIME,CELL=TIME`."""
    pairs = text.rpartition(":")[2]
    return list(map(_cell_and_time, (pairs if "=" in pairs else text).split(",")))


def _cell_and_time(pair: str) -> tuple[str, float]:
    name, _, time = (part.strip() for part in pair.rpartition("="))  # a level's name holds a = too
    number = _TIME.fullmatch(time)
    if not (name and number and float(number[1]) > 0):
        raise AnalysisError(
            f"--anchor needs CELL=TIME, and {pair.strip()!r} is not that. Give positive times in µs, with no "
            f"comma for thousands: {_EXAMPLE}"
        )
    return name, float(number[1]) * _US_PER_UNIT[number[2]]


def _workload_of(text: str, workloads: Collection[str]) -> str:
    """The workload before the colon. For one named `batch=8,dim=64`, `batch=8` will do if no other has it."""
    named, colon, pairs = text.rpartition(":")
    fields = set(named.replace(" ", "").split(",")) if colon else set()
    matching = [each for each in workloads if each == named.strip()]
    matching = matching or [each for each in workloads if fields <= set(each.split(","))]
    if len(matching) == 1:
        return matching[0]
    cause = (
        "--anchor must say which workload its times are of" if matching else f"There is no workload {named!r}"
    )
    names = list(matching or workloads)
    raise AnalysisError(
        f"{cause}. Begin with one of {listed([repr(name) for name in names], 6)}, as in "
        f"--anchor {names[0]}:{pairs.strip()}"
    )


def _toggles_of(cell: str, toggles: Sequence[ToggleInfo]) -> frozenset[str]:
    names = [toggle.name for toggle in toggles]
    on = frozenset(part.strip() for part in cell.split("+"))
    if cell in (BASELINE, ALL_ON):
        on = frozenset(names if cell == ALL_ON else ())
    if unknown := sorted(on.difference(names)):
        raise AnalysisError(
            f"--anchor names {unknown[0]!r}, which is no toggle of this grid. A cell is baseline, all, or "
            f"some of {listed(names)}, joined by +."
        )
    for toggle in (each for each in toggles if each.name in on):
        if clash := sorted(on.intersection(toggle.excludes)):
            example = "+".join(name for name in names if name in on and name not in toggle.excludes)
            raise AnalysisError(
                f"--anchor names {cell}, but {toggle.name} and {clash[0]} are never on together. Name the "
                f"cell that you measured by its toggles, as in {example}=12."
            )
        if lacking := sorted(set(toggle.requires).intersection(names) - on):
            raise AnalysisError(f"--anchor names {cell}, but {toggle.name} requires {lacking[0]}. Add it.")
    return on
