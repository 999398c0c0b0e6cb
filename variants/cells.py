"""The grid: which toggles vary, and the cells that they make."""

import hashlib
import itertools
import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from variants.errors import InputError
from variants.family import Family
from variants.plan import Dialect, Scalar

MAX_TOGGLES = 12
MAX_CELLS = 2**MAX_TOGGLES
# The Ascend compiler keeps only this much of a kernel's name.
_MAX_KERNEL_NAME = 49

Cell = tuple[str, ...]  # the toggles that are on, in the family's order, then levels such as TILE=512


@dataclass(frozen=True)
class Levels:
    """A factor's values. The first is the baseline's, and each other is on or off like a toggle."""

    name: str
    levels: tuple[Scalar, ...]

    @property
    def switches(self) -> dict[str, Scalar]:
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

    def toggles_in(self, cell: Cell) -> Cell:
        levels = {name for factor in self.factors for name in factor.switches}
        return tuple(name for name in cell if name not in levels)


def make_grid(
    family: Family,
    dialect: Dialect | None,
    varied: Sequence[str] | None = None,
    held_on: Sequence[str] = (),
    held_off: Sequence[str] = (),
    factors: Sequence[Levels] = (),
) -> Grid:
    """`varied` defaults to the family's own choice. With no dialect, toggles of either are accepted."""
    if varied is None:
        defaults = map(family.toggle, family.default_toggles or ())
        varied = [toggle.name for toggle in defaults if dialect in (None, *toggle.dialects)]
    on, off = _in_order(family, held_on), _in_order(family, held_off)
    if both := [name for name in on if name in off]:
        raise InputError(f"{both[0]} is held both on and off. Choose one.")
    varying = tuple(name for name in _in_order(family, varied) if name not in on + off)
    if not varying and not factors:
        raise InputError("No toggle is left to vary. Name at least one with --toggles.")
    full = full_grid(varying, on, factors)
    check_dialect(family, varying + on, dialect)
    parts = (
        (_in_order(family, toggles := full.toggles_in(cell)), cell[len(toggles) :]) for cell in full.cells
    )
    cells = tuple(toggles + levels for toggles, levels in parts if not _contradiction(family, toggles))
    for name in on + varying:
        if not any(name in cell for cell in cells):
            needed = _in_order(family, {*on, name, *(set(family.toggle(name).requires) & set(varying))})
            raise InputError(
                f"{name} cannot be on in any cell: {_contradiction(family, needed)}. "
                "Change --toggles, --on or --off."
            )
    for name in varying:
        if all(name in cell for cell in cells):
            raise InputError(
                f"{name} cannot vary, because a toggle that is held on requires it. Add it to --on."
            )
    return Grid(full.varied, on, cells, full.factors)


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
    chosen = (some for size in range(len(axes) + 1) for some in itertools.combinations(axes, size))
    cells = tuple((*held_on, *names) for some in chosen for names in itertools.product(*some))
    return Grid(varied, tuple(held_on), cells, tuple(factors))


def make_cell(family: Family, names: Collection[str]) -> Cell:
    cell = _in_order(family, names)
    if reason := _contradiction(family, cell):
        raise InputError(f"There is no cell {cell_name(cell)}: {reason}.")
    return cell


def parse_cell(family: Family, text: str) -> Cell:
    """`baseline`, or toggles joined by `+`, where `all` stands for the default toggles."""
    words = [word.strip() for word in text.split("+")]
    expansions = {"baseline": (), "all": family.default_toggles or ()}
    return make_cell(family, [name for word in words for name in expansions.get(word, (word,))])


def cell_name(on: Iterable[str]) -> str:
    return "+".join(on) or "baseline"


def kernel_name(family: Family, cell: Cell) -> str:
    """A name from which a profile's reader can tell the cell, or else a short and distinct one."""
    name = "__".join((family.name, *(cell or ("baseline",))))
    if name.isascii() and name.isidentifier() and len(name) <= _MAX_KERNEL_NAME:
        return name
    prefix = family.name[:32] if family.name.isascii() and family.name.isidentifier() else "kernel"
    return f"{prefix}__0x{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def check_dialect(family: Family, names: Iterable[str], dialect: Dialect | None) -> None:
    for toggle in map(family.toggle, names):
        if dialect not in (None, *toggle.dialects):
            raise InputError(
                f"{toggle.name} applies only to the {toggle.dialects[0]} dialect, and this target needs "
                f"{dialect}. Leave it out, or choose another target."
            )


def _in_order(family: Family, names: Iterable[str]) -> Cell:
    wanted = {family.toggle(name).name for name in names}
    return tuple(toggle.name for toggle in family.toggles if toggle.name in wanted)


def _contradiction(family: Family, cell: Cell) -> str | None:
    for toggle in map(family.toggle, cell):
        if missing := [name for name in toggle.requires if name not in cell]:
            return f"{toggle.name} requires {' and '.join(missing)}"
        if present := [name for name in toggle.excludes if name in cell]:
            return f"{toggle.name} excludes {' and '.join(present)}"
    return None
