"""Cautions about cells that passed the gate, but differ from the baseline in types, shapes or odd inputs."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from analysis.formats import grouped, listed
from study.subjects.messages import CellReport
from variants.cells import Cell, cell_name

_MOST_NAMED = 3


def differences(passed: Mapping[Cell, CellReport]) -> Iterator[str]:
    for cells, forms in _by_cells({cell: report.other_forms for cell, report in passed.items()}).items():
        yield f"{_where(cells, passed)}, {listed(forms, _MOST_NAMED)}, so it is not the same operation."
    for cells, oddities in _by_cells({cell: report.oddities for cell, report in passed.items()}).items():
        yield f"{_where(cells, passed)}, {'; '.join(oddities)}. Check that no such inputs occur."


def _by_cells(texts: Mapping[Cell, Sequence[str]]) -> dict[tuple[Cell, ...], list[str]]:
    """Groups the texts by the cells that have them."""
    every = dict.fromkeys(text for own in texts.values() for text in own)
    return grouped(every, lambda text: tuple(cell for cell, own in texts.items() if text in own))


def _where(cells: Collection[Cell], every: Collection[Cell]) -> str:
    """Names the cells: by their common toggles if those pick out exactly these, and else one by one."""
    common = [name for name in min(cells, key=len) if all(name in cell for cell in cells)]
    if common and len(cells) == sum({*common} <= {*cell} for cell in every):
        return f"With {listed(common)}"
    return f"In {listed(list(map(cell_name, cells)), _MOST_NAMED)}"
