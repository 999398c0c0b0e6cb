"""The range of a speedup between estimates that rest on a known weakness of the model.

In one draw, all cells have the same price for the weakness, so it cancels in their ratio. On cards it need
not: of two kernels with 64-bit indices, one took its estimated time and the other a tenth of it.
"""

import numpy as np
from scipy import sparse


def furthest_moves(
    weights: sparse.csr_matrix, draws: np.ndarray, below: np.ndarray, above: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """How far down and up each contrast (rows) goes if each cell (columns) may lie anywhere in its own range.

    `draws` has a row for each cell, whose range reaches `below` and `above` its estimate. Cells with the same
    draws are the same launch, and move as one.
    """
    _, first, launch = np.unique(draws, axis=0, return_index=True, return_inverse=True)
    cells = np.arange(len(draws))
    by_launch = weights @ sparse.csr_matrix((np.ones(len(cells)), (cells, launch.ravel())))
    adding, subtracting = by_launch.maximum(0), (-by_launch).maximum(0)
    below, above = below[first], above[first]
    return adding @ below + subtracting @ above, adding @ above + subtracting @ below
