"""The grid: which toggles vary, and the cells that they make."""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from variants.errors import InputError
from variants.plan import Scalar

MAX_TOGGLES = 12
MAX_CELLS = 2**MAX_TOGGLES

Cell = tuple[str, ...]  # the toggles that are on, in the family's order, then levels such as TILE=512


@dataclass(frozen=True)
class Levels:
    """The values of a parameter that varies, such as TILE.

    The first is the baseline's. Each of the others is on or off in a cell, like a toggle.
    """

    name: str
    levels: tuple[Scalar, ...]

    @property
    def switches(self) -> dict[str, Scalar]:
        """Each level but the first, by the name that it has in a cell, such as TILE=512."""
        return {f"{self.name}={level}": level for level in self.levels[1:]}

    def level_in(self, cell: Cell) -> Scalar:
        return next((level for name, level in self.switches.items() if name in cell), self.levels[0])


@dataclass(frozen=True)
class Grid:
    """`cells` run from fewest toggles to most, and each includes those that are held on."""

    varied: tuple[str, ...]
    held_on: tuple[str, ...]
    cells: tuple[Cell, ...]
    factors: tuple[Levels, ...] = ()

    def varied_in(self, names: Iterable[str]) -> Cell:
        """The names that vary, which leaves out toggles that are held on."""
        return tuple(name for name in names if name in self.varied)

    def toggles_in(self, cell: Cell) -> Cell:
        """The cell without its levels."""
        levels = {name for factor in self.factors for name in factor.switches}
        return tuple(name for name in cell if name not in levels)


def full_grid(toggles: Sequence[str], held_on: Sequence[str], factors: Sequence[Levels]) -> Grid:
    """Every combination of the toggles and the factors' levels."""
    count = 2 ** len(toggles) * math.prod(len(factor.levels) for factor in factors)
    if count > MAX_CELLS:
        causes = [f"{len(toggles)} toggles"] if toggles else []
        causes += [f"{len(factor.levels)} levels of {factor.name}" for factor in factors]
        raise InputError(
            f"{' and '.join(causes)} make {count:,} cells; the limit is {MAX_TOGGLES} toggles, or "
            f"{MAX_CELLS:,} cells. Hold some with --on or --off, or name fewer levels."
        )
    axes = [[name] for name in toggles] + [list(factor.switches) for factor in factors]
    varied = tuple(itertools.chain(*axes))
    # A cell picks some of the axes, the fewest first, and one name from each of those.
    chosen = (some for size in range(len(axes) + 1) for some in itertools.combinations(axes, size))
    cells = tuple((*held_on, *names) for some in chosen for names in itertools.product(*some))
    return Grid(varied, tuple(held_on), cells, tuple(factors))


def cell_name(on: Iterable[str]) -> str:
    return "+".join(on) or "baseline"
