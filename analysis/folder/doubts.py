"""What a run's cells and timings warned of. Each text is given once, however many of them said it."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from analysis.folder.schema import CELL, CONTROL, OK, CellRecord, Outcome, Prepared, cell_name
from analysis.formats import listed
from analysis.results import Caution

_UNSURE = "The target is unsure of some of these times."
_LINES = re.compile(r" \(lines? (\d+(?:, \d+)*)\)")  # " (line 3)" or " (lines 3, 7)"
_SOME_LINES = " (lines)"
# The lines in brackets, or the places after "at", as in " at ops.py:3, ops.py:7"
_PLACES = re.compile(r"(?: \((?P<lines>lines? [^()]+)\)| at (?P<files>\S+:\d+(?:, \S+:\d+)*))")
_NUMBER = re.compile(r"\b\d+([.,]\d+)*\b")  # 12, 0.5 or 1,024, but not the 1 in a name such as x1
_MOST_NAMED = 4


class _Warning(NamedTuple):
    workload: str
    cell: str  # empty if the text does not begin with its name
    text: str


def cells_warnings(prepared: Mapping[str, Sequence[Prepared]]) -> Iterator[str]:
    """The cells' warnings, each once. One that begins with its cell's name lists all cells that have it."""
    for alike in _alike_warnings(prepared):
        cells = list(dict.fromkeys(each.cell for each in alike if each.cell))
        workloads = list(dict.fromkeys(each.workload for each in alike))
        every = {cell_name(kernel.on) for workload in workloads for kernel in prepared[workload]}
        who = "Every cell" if len(cells) == len(every) > 1 else listed(cells, _MOST_NAMED)
        first, text = alike[0], alike[0].text
        if len(workloads) < len(prepared):
            text += f" (workload {listed(workloads, _MOST_NAMED)})"
        if any(each.text != first.text for each in alike):
            at = f" at {first.workload}" if len(workloads) > 1 else ""
            text += f" The numbers are those of {first.cell}{at}."
        yield f"{who}: {text}" if who else text


def _alike_warnings(prepared: Mapping[str, Sequence[Prepared]]) -> Iterable[list[_Warning]]:
    """Group warnings that differ only in numbers, such as a moved line. Two from one cell stay apart."""
    groups: dict[tuple[str, int], list[_Warning]] = defaultdict(list)
    for workload, kernels in prepared.items():
        for kernel in kernels:
            earlier: Counter[str] = Counter()
            for warning in dict.fromkeys(kernel.warnings):
                text = warning.removeprefix(f"{cell_name(kernel.on)}: ")
                cell = cell_name(kernel.on) if text != warning else ""
                pattern = _NUMBER.sub("#", text) if cell else text
                groups[pattern, earlier[pattern]].append(_Warning(workload, cell, text))
                earlier[pattern] += 1
    return groups.values()


def timings_warnings(outcomes: Mapping[str, Sequence[Outcome]]) -> Iterator[str]:
    """The timings' warnings, each once, with how many timings had it."""
    timed = [(workload, each) for workload, own in outcomes.items() for each in own if each.status == OK]
    about: dict[str, list[str]] = defaultdict(list)
    for workload, outcome in timed:
        for warning in set(outcome.warnings):
            about[warning].append(workload)
    for warning, workloads in sorted(about.items()):
        own = list(dict.fromkeys(workloads))
        where = f", in workload {listed(own, _MOST_NAMED)}" if len(own) < len(outcomes) else ""
        yield f"{warning} ({len(workloads)} of {len(timed)} timings{where})"


def with_lines_of_the_ends(
    entries: Sequence[tuple[str, CellRecord]], changes: Collection[str]
) -> Iterator[tuple[str, CellRecord]]:
    """The cells of a diff, with cautions that name only lines which the user can look up.

    Each version numbers its lines differently. So a caution takes the new version's lines if that has it too,
    or else the old version's, marked as old. One that only a version in between has names no line.
    """
    known: dict[tuple[str, str], dict[str, None]] = {}
    for applied, marked in ((set(), _marked_as_old), (set(changes), str)):
        of_this_end: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
        for workload, each in entries:
            for text in each.cautions if applied == set(each.on).intersection(changes) else ():
                of_this_end[workload, _PLACES.sub("", text)][marked(text)] = None
        known |= of_this_end
    for workload, each in entries:
        bare = [_PLACES.sub("", text) for text in each.cautions]
        texts = (text for own in bare for text in known.get((workload, own), [own]))
        yield workload, replace(each, cautions=tuple(texts))


def _marked_as_old(caution: str) -> str:
    def marked(places: re.Match[str]) -> str:
        return f" (the old {places['lines']})" if places["lines"] else f" at the old {places['files']}"

    return _PLACES.sub(marked, caution)


def cells_cautions(entries: Iterable[tuple[str, CellRecord]]) -> list[Caution]:
    """The cautions, with the cells that each leaves unsure. Those that differ only in lines are merged."""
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
