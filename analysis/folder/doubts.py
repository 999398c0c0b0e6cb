"""What a run's cells and timings warned of. Each text is given once, however many of them said it."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from analysis.folder.schema import CELL, CONTROL, OK, CellRecord, Outcome, Prepared, cell_name
from analysis.formats import listed
from analysis.results import Caution

_UNSURE = "The target is unsure of some of these times."
_LINES = re.compile(r" \(lines? (\d+(?:, \d+)*)\)")
_SOME_LINES = " (lines)"
_MOST_NAMED = 4


def cells_warnings(prepared: Mapping[str, Sequence[Prepared]]) -> Iterator[str]:
    """By workload. A warning that begins with its cell's name gets the names of all that have it."""
    cells: dict[str, dict[str, None]] = defaultdict(dict)
    workloads: dict[str, dict[str, None]] = defaultdict(dict)
    for workload, kernels in prepared.items():
        for kernel in kernels:
            for warning in kernel.warnings:
                text = warning.removeprefix(f"{cell_name(kernel.on)}: ")
                workloads[text][workload] = None
                if text != warning:
                    cells[text][cell_name(kernel.on)] = None
    for text, own in workloads.items():
        every = {cell_name(kernel.on) for workload in own for kernel in prepared[workload]}
        who = "Every cell" if len(cells[text]) == len(every) > 1 else listed(list(cells[text]), _MOST_NAMED)
        where = f" (workload {listed(list(own), _MOST_NAMED)})" if len(own) < len(prepared) else ""
        yield f"{who}: {text}{where}" if who else f"{text}{where}"


def timings_warnings(outcomes: Mapping[str, Sequence[Outcome]]) -> Iterator[str]:
    """By workload. Each says how many timings had it."""
    timed = [(workload, each) for workload, own in outcomes.items() for each in own if each.status == OK]
    about: dict[str, list[str]] = defaultdict(list)
    for workload, outcome in timed:
        for warning in set(outcome.warnings):
            about[warning].append(workload)
    for warning, workloads in sorted(about.items()):
        own = list(dict.fromkeys(workloads))
        where = f", in workload {listed(own, _MOST_NAMED)}" if len(own) < len(outcomes) else ""
        yield f"{warning} ({len(workloads)} of {len(timed)} timings{where})"


def cells_cautions(entries: Iterable[tuple[str, CellRecord]]) -> list[Caution]:
    """With the cells that each leaves unsure. Those that differ only in their lines are one."""
    unsure: dict[tuple[str, str], dict[str, None]] = {}
    lines: dict[str, set[int]] = defaultdict(set)
    for workload, each in entries:
        for text in each.cautions or ((_UNSURE,) if each.unsure else ()):
            pattern = _LINES.sub(_SOME_LINES, text)
            lines[pattern].update(int(line) for own in _LINES.findall(text) for line in own.split(","))
            cells = unsure.setdefault((workload, pattern), {})
            if each.unsure and each.role in (CELL, CONTROL):
                cells[cell_name(each.on)] = None
    return [
        Caution(workload, _with_lines(pattern, lines[pattern]), tuple(cells))
        for (workload, pattern), cells in unsure.items()
    ]


def _with_lines(pattern: str, lines: Collection[int]) -> str:
    numbers = ", ".join(map(str, sorted(lines)))
    return pattern.replace(_SOME_LINES, f" (line{'s' if len(lines) > 1 else ''} {numbers})")
