"""What a run will do, settled and checked before a target opens or memory is taken."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from study.folder.manifest import CELL, VARIATION, Settings
from study.targets.known import KnownTarget, find_target
from variants.cells import Cell, Grid, make_grid
from variants.errors import DefinitionError, InputError, UnsupportedInput
from variants.family import Family
from variants.loading import load_family, toggles_in
from variants.plan import Plan
from variants.planning import Machine, candidate_plans
from variants.toggle import Toggle, Variation
from variants.workloads import choose_workloads, declared_buffers

DEFAULT_BLOCKS = 10
MAX_BLOCKS = 1_000
MAX_DRAWS = 10_000
MAX_TILE = 1 << 20  # Triton's own limit on a tensor's elements
MAX_SEED = (1 << 32) - 1
MAX_WORKLOAD_BYTES = 1 << 30
MAX_TIMES = 5_000_000
MAX_TOGGLES_WITH_VARIATIONS = 5
# Stands in for the device's count while definitions are checked.
_ANY_CORES = 48


@dataclass(frozen=True)
class UserFiles:
    family: Path | None = None
    toggles: tuple[Path, ...] = ()


@dataclass(frozen=True)
class Design:
    """`settings` has every default filled in that does not depend on the opened target."""

    settings: Settings
    target: KnownTarget
    family: Family
    grid: Grid
    workloads: Mapping[str, Any]

    def varied(self, cell: Cell) -> tuple[str, ...]:
        return tuple(name for name in cell if name in self.grid.varied)

    def variations(self) -> list[tuple[Toggle, Variation]]:
        if len(self.grid.varied) > MAX_TOGGLES_WITH_VARIATIONS:
            return []
        toggles = map(self.family.toggle, self.grid.varied)
        return [(toggle, variation) for toggle in toggles for variation in toggle.variations]

    def kernels(self) -> list[tuple[Cell, str]]:
        """Each cell in its own role, then in the role of each variation that may change it."""
        others = [
            (cell, VARIATION + variation.name)
            for toggle, variation in self.variations()
            for cell in self.grid.cells
            if toggle.name in cell
        ]
        return [*((cell, CELL) for cell in self.grid.cells), *others]

    def candidates(
        self, workload: Any, cell: Cell, role: str, cores: int, tile: int | None = None
    ) -> Iterator[Plan]:
        variation = next((each for _, each in self.variations() if VARIATION + each.name == role), None)
        machine = Machine(self.target.dialect, cores)
        tile = tile or self.settings.tile
        return candidate_plans(self.family, workload, cell, machine, tile=tile, variation=variation)


def make_design(settings: Settings, user_files: UserFiles) -> Design:
    assert settings.target
    target = find_target(settings.target)
    _check_numbers(settings, target)
    family = load_family(user_files.family, user_files.toggles)
    added = [toggle.name for path in user_files.toggles for toggle in toggles_in(path)]
    defaults = [
        name for name in family.default_toggles or () if target.dialect in family.toggle(name).dialects
    ]
    varied = [*(defaults if settings.toggles is None else settings.toggles), *added]
    grid = make_grid(family, target.dialect, varied, settings.on or (), settings.off or ())
    workloads = choose_workloads(family, settings.workload or ())
    settings = dataclasses.replace(
        settings,
        toggles=grid.varied,
        on=grid.held_on,
        off=tuple(name for name in added if name not in grid.varied + grid.held_on),
        workload=tuple(workloads),
        blocks=(settings.blocks or DEFAULT_BLOCKS) if target.kind == "measured" else None,
        seed=settings.seed or 0,
    )
    design = Design(settings, target, family, grid, workloads)
    check_size(design, settings.blocks or settings.draws or 1)
    for name, workload in workloads.items():
        check_bytes(family, name, workload)
    _check_variation_names(design.variations())
    return design


def check_definitions(design: Design) -> None:
    """Plan every cell, which is when a mistake in a toggle or a template shows."""
    for workload in design.workloads.values():
        for cell, role in design.kernels():
            try:
                next(design.candidates(workload, cell, role, _ANY_CORES))
            except UnsupportedInput:
                continue


def check_size(design: Design, repeats: int) -> None:
    cells, workloads = len(design.grid.cells), len(design.workloads)
    if cells * workloads * repeats > MAX_TIMES:
        flag = "blocks" if design.target.kind == "measured" else "draws"
        raise InputError(
            f"{cells:,} cells, {workloads} workloads and {repeats:,} {flag} make more than the limit of "
            f"{MAX_TIMES:,} times in one run. Lower --{flag}, hold toggles, or split the workloads."
        )


def workload_bytes(family: Family, workload: Any) -> int:
    return sum(buffer.span * buffer.element_bytes for buffer in declared_buffers(family, workload))


def check_bytes(family: Family, name: str, workload: Any) -> None:
    if (size := workload_bytes(family, workload)) > MAX_WORKLOAD_BYTES:
        raise InputError(
            f"The buffers of workload {name} take {size >> 20:,} MiB; the limit is "
            f"{MAX_WORKLOAD_BYTES >> 20:,} MiB. Choose a smaller one."
        )


def _check_numbers(settings: Settings, target: KnownTarget) -> None:
    if settings.blocks is not None and target.kind == "estimated":
        raise InputError(f"--blocks is for measurements, and {settings.target} estimates. Use --draws.")
    if settings.draws is not None and target.kind == "measured":
        raise InputError(f"--draws is for estimates, and {settings.target} measures. Use --blocks.")
    ranges = {
        "blocks": (1, MAX_BLOCKS),
        "draws": (1, MAX_DRAWS),
        "tile": (1, MAX_TILE),
        "seed": (0, MAX_SEED),
    }
    for flag, (least, most) in ranges.items():
        value = getattr(settings, flag)
        if value is not None and not least <= value <= most:
            raise InputError(f"--{flag} is {value:,}; it must be from {least} to the limit of {most:,}.")


def _check_variation_names(variations: Sequence[tuple[Toggle, Variation]]) -> None:
    seen: dict[str, Variation] = {}
    for _, variation in variations:
        if first := seen.get(variation.name.lower()):
            raise DefinitionError(
                f"{variation.origin}: the name {variation.name!r} is taken by {first.origin}. Choose another."
            )
        seen[variation.name.lower()] = variation
