"""The cells that the operator's tests run on."""

import torch

from variants.conv1d import FAMILY
from variants.conv1d.fastest import FASTEST_ON_ASCEND
from variants.family.grid import make_cell, make_grid

ASCEND_CHIP = "Ascend910_9392"
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
NOTE_CELLS = make_grid(FAMILY, None).cells


def further_cells(dialect):
    """Each toggle beyond the note's, on top of as much of the rewrite as it allows."""
    further = [t for t in FAMILY.toggles if t.name not in FAMILY.default_toggles and dialect in t.dialects]
    cells = [make_cell(FAMILY, _with_rewrite(toggle)) for toggle in further]
    return [*cells, FASTEST_ON_ASCEND] if dialect == "ascend" else cells


def cells_that_keep_layouts(dialect):
    further = [
        cell for cell in further_cells(dialect) if not any(FAMILY.toggle(name).layouts for name in cell)
    ]
    return [*NOTE_CELLS, *further]


def _needs(toggle):
    return {toggle.name}.union(*(_needs(FAMILY.toggle(name)) for name in toggle.requires))


def _with_rewrite(toggle):
    needed = _needs(toggle)
    excluded = {name for other in needed for name in FAMILY.toggle(other).excludes}
    return needed | (set(FAMILY.default_toggles) - excluded)
