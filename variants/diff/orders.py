"""Which subsets of a diff's changes are timed."""

import itertools
from collections.abc import Callable, Iterator, Sequence

FULL_GRID_CELLS = 64

Subset = tuple[int, ...]  # the indexes of its changes


def cells_to_time(
    requires: Sequence[frozenset[int]], fit: Callable[[list[Subset]], bool] = lambda _: True
) -> tuple[list[Subset], int]:
    """The cells to time, and how many cells are possible.

    It takes as many orders of the changes as `fit` accepts, and always at least one.
    """
    order = range(len(requires))
    subsets = (some for size in range(len(order) + 1) for some in itertools.combinations(order, size))
    cells = [cell for cell in subsets if all(requires[index] <= set(cell) for index in cell)]
    passed, choices = {frozenset[int]()}, []
    for more in _cells_by_order(requires):
        passed |= more
        choices.append([cell for cell in cells if frozenset(cell) in passed])
    if len(cells) <= FULL_GRID_CELLS:
        choices.append(cells)
    return next(filter(fit, reversed(choices[1:])), choices[0]), len(cells)


def _cells_by_order(requires: Sequence[frozenset[int]]) -> Iterator[set[frozenset[int]]]:
    """The cells of the changes' own order, then of its reverse, then of each rotation with its reverse.

    Together, those have each change alone and each left out. Each change comes before any other as often as
    after it.
    """
    order = list(range(len(requires)))

    def cells_of(waiting: list[int]) -> Iterator[frozenset[int]]:
        on = frozenset[int]()
        while waiting:
            waiting.remove(ready := next(index for index in waiting if requires[index] <= on))
            on |= {ready}
            yield on

    yield set(cells_of(list(order)))
    for start in order:
        rotated = order[start:] + order[:start]
        yield {*cells_of(rotated[::-1]), *cells_of(rotated)}
    yield {requires[index] | {index} for index in order}
