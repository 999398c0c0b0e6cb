"""From the flags to a family's grid."""

import dataclasses
from collections.abc import Sequence

from analysis.folder.manifest import Settings
from study.flags import check_range
from study.subjects.protocol import split_vary
from variants.cells import Grid, Levels
from variants.errors import InputError
from variants.family.definition import Family
from variants.family.grid import make_grid
from variants.plan import Dialect
from variants.sweeps import parse_factor, parse_value

TILE = "TILE"  # the one factor with levels that a family has
MAX_TILE = 1 << 20  # Triton's own limit on a tensor's elements


def chosen_grid(
    family: Family, dialect: Dialect, settings: Settings, added: Sequence[str]
) -> tuple[Grid, Settings]:
    """The grid, and settings that reproduce it. `added` are the user's own toggles, which always vary."""
    check_range("tile", settings.tile, 1, MAX_TILE)
    flags, _ = split_vary(settings)
    defaults = [name for name in family.default_toggles or () if dialect in family.toggle(name).dialects]
    named = [*(settings.toggles or ()), *flags]
    varied = [*(defaults if settings.toggles is None and not named else named), *added]
    grid = make_grid(family, dialect, varied, settings.on or (), settings.off or (), _tiles(settings))
    # The recorded command would vary these by default, so it must turn off any that are not in the grid.
    implied = [*added, *flags, *([] if grid.toggles_in(grid.varied) else defaults)]
    off = tuple(name for name in implied if name not in grid.varied + grid.held_on)
    return grid, dataclasses.replace(settings, toggles=grid.toggles_in(grid.varied), on=grid.held_on, off=off)


def _tiles(settings: Settings) -> list[Levels]:
    _, listed = split_vary(settings)
    if tiles := settings.tiles:
        listed.append(f"{TILE}={','.join(map(str, tiles))}")
    for text in listed:
        if text.partition("=")[0].strip().upper() != TILE:
            raise InputError(
                f"--vary {text}: only a family's tile has levels (--tile 256,512). To sweep sizes, use "
                "--workload. To vary any parameter, write a launcher: ablate run FILE.py:FUNCTION."
            )
    if len(listed) + bool(settings.tile) > 1:
        raise InputError("The tile is given twice. List its levels once: --tile 256,512.")
    factors = [parse_factor(f"{TILE}={text.partition('=')[2]}", 1, parse_value) for text in listed]
    for factor in factors:
        for level in factor.levels:
            check_range("tile", int(level), 1, MAX_TILE)
    return factors
