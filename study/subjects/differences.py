"""What the answer must say of cells that passed the gate, and still are not quite like the baseline."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

from analysis.formats import listed
from study.subjects.seen import LARGER, Seen
from variants.cells import Cell, cell_name

_MOST_NAMED = 3


def differences(passed: Mapping[Cell, Seen], baseline: Seen) -> Iterator[str]:
    forms: dict[str, list[Cell]] = defaultdict(list)
    overflows: dict[str, list[Cell]] = defaultdict(list)
    for cell, seen in passed.items():
        for form in seen.other_forms:
            forms[form].append(cell)
        if seen.overflow and baseline.overflow == "":
            overflows[seen.overflow].append(cell)
    by_cells: dict[tuple[Cell, ...], list[str]] = defaultdict(list)
    for form, cells in forms.items():
        by_cells[tuple(cells)].append(form)
    for alike, own in by_cells.items():
        yield f"{_where(alike, passed)}, {listed(own, _MOST_NAMED)}, so it is not the same operation."
    for outcome, cells in overflows.items():
        yield (
            f"{_where(cells, passed)}, inputs {LARGER} times as large give {outcome}, "
            "where the baseline stays finite."
        )


def _where(cells: Collection[Cell], every: Collection[Cell]) -> str:
    """By the toggles that make these cells, or else by their names."""
    common = [name for name in min(cells, key=len) if all(name in cell for cell in cells)]
    if common and len(cells) == sum({*common} <= {*cell} for cell in every):
        return f"With {listed(common)}"
    return f"In {listed(list(map(cell_name, cells)), _MOST_NAMED)}"
