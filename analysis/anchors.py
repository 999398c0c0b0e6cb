"""The user's own times for an estimate, as `--anchor` gives them. A run checks them before it starts."""

import re
from collections.abc import Collection, Sequence

from analysis.errors import AnalysisError
from analysis.formats import listed
from analysis.results import ALL_ON, BASELINE, PublishedTime, ToggleInfo

_EXAMPLE = "--anchor baseline=1400,all=12"
_US_PER_UNIT = {"": 1.0, "ns": 1e-3, "us": 1.0, "µs": 1.0, "μs": 1.0, "ms": 1e3, "s": 1e6}
_TIME = re.compile(r"(\d+\.?\d*|\.\d+) *(ns|[uµμ]s|ms|s|)", re.ASCII)


def read_anchors(
    texts: Sequence[str], toggles: Sequence[ToggleInfo], held_on: Collection[str], workloads: Collection[str]
) -> tuple[PublishedTime, ...]:
    """Each text is `[WORKLOAD:]CELL=TIME,CELL=TIME`."""
    found: dict[tuple[str, frozenset[str]], PublishedTime] = {}
    for text in texts:
        workload, pairs = _workload_of(text, workloads)
        for name, time_us in map(cell_and_time, pairs.split(",")):
            on = _toggles_of(name, toggles) | frozenset(held_on)
            if (workload, on) in found:
                raise AnalysisError(f"--anchor gives the cell {name} two times. Give one.")
            found[workload, on] = PublishedTime(workload, on, time_us, "", "--anchor", kind="imported")
    return tuple(found.values())


def cell_and_time(pair: str) -> tuple[str, float]:
    name, _, time = (part.strip() for part in pair.rpartition("="))  # a level's name holds a = too
    number = _TIME.fullmatch(time)
    if not (name and number and float(number[1]) > 0):
        raise AnalysisError(
            f"--anchor needs CELL=TIME, and {pair.strip()!r} is not that. Give positive times in µs, with no "
            f"comma for thousands: {_EXAMPLE}"
        )
    return name, float(number[1]) * _US_PER_UNIT[number[2]]


def _workload_of(text: str, workloads: Collection[str]) -> tuple[str, str]:
    named, colon, pairs = text.rpartition(":")
    if colon and named.strip() in workloads:
        return named.strip(), pairs
    if not colon and len(workloads) == 1:
        return next(iter(workloads)), pairs
    cause = (
        f"There is no workload {named!r}" if colon else "--anchor must say which workload its times are of"
    )
    first = next(iter(workloads))
    raise AnalysisError(
        f"{cause}. Begin with one of {listed(list(workloads), 6)}, as in --anchor {first}:{pairs.strip()}"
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
            raise AnalysisError(
                f"--anchor names {cell}, but {toggle.name} and {clash[0]} are never on together. Name the "
                "cell that you measured by its toggles, joined by +."
            )
        if lacking := sorted(set(toggle.requires).intersection(names) - on):
            raise AnalysisError(f"--anchor names {cell}, but {toggle.name} requires {lacking[0]}. Add it.")
    return on
