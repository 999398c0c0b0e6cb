"""A family's grid: the cells that its toggles' rules allow."""

import hashlib
from collections.abc import Collection, Iterable, Sequence

from variants.cells import Cell, Grid, Levels, cell_name, full_grid
from variants.errors import InputError
from variants.family.definition import Family
from variants.plan import Dialect

# The Ascend compiler keeps only this much of a kernel's name.
_MAX_KERNEL_NAME = 49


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
    cells = tuple(toggles + levels for toggles, levels in parts if not _broken_rule(family, toggles))
    for name in on + varying:
        if not any(name in cell for cell in cells):
            needed = _in_order(family, {*on, name, *(set(family.toggle(name).requires) & set(varying))})
            raise InputError(
                f"{name} cannot be on in any cell: {_broken_rule(family, needed)}. "
                "Change --toggles, --on or --off."
            )
    for name in varying:
        if all(name in cell for cell in cells):
            raise InputError(
                f"{name} cannot vary, because a toggle that is held on requires it. Add it to --on."
            )
    return Grid(full.varied, on, cells, full.factors)


def make_cell(family: Family, names: Collection[str]) -> Cell:
    cell = _in_order(family, names)
    if reason := _broken_rule(family, cell):
        raise InputError(f"There is no cell {cell_name(cell)}: {reason}.")
    return cell


def parse_cell(family: Family, text: str) -> Cell:
    """`baseline`, or toggles joined by `+`, where `all` stands for the default toggles."""
    words = [word.strip() for word in text.split("+")]
    expansions = {"baseline": (), "all": family.default_toggles or ()}
    return make_cell(family, [name for word in words for name in expansions.get(word, (word,))])


def kernel_name(family: Family, cell: Cell) -> str:
    """FAMILY__TOGGLE__TOGGLE, so that a profile shows the cell. If that cannot be used, FAMILY__HASH."""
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


def _broken_rule(family: Family, cell: Cell) -> str | None:
    """The first `requires` or `excludes` that the cell breaks, in words."""
    for toggle in map(family.toggle, cell):
        if missing := [name for name in toggle.requires if name not in cell]:
            return f"{toggle.name} requires {' and '.join(missing)}"
        if present := [name for name in toggle.excludes if name in cell]:
            return f"{toggle.name} excludes {' and '.join(present)}"
    return None
