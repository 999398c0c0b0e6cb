"""What a run will do, settled and checked before a target opens or memory is taken."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from analysis.folder.manifest import Settings
from analysis.folder.schema import CELL, VARIATION
from analysis.results import ToggleInfo
from study.process.watched import DEFAULT_TIMEOUT_S
from study.targets.known import KnownTarget, find_target
from variants.cells import Cell, Grid, Levels
from variants.errors import DefinitionError, InputError, UnsupportedInput
from variants.family.definition import Family, Published
from variants.family.grid import make_grid
from variants.family.loading import load_family, toggles_in, with_toggles
from variants.family.planning import Machine, candidate_plans
from variants.family.toggle import Toggle, Variation
from variants.family.workloads import choose_workloads, declared_buffers, fields_of, make_inputs
from variants.launcher.loaded import Launcher, Order, load_launcher
from variants.plan import Plan, Scalar
from variants.sweeps import parse_factor, parse_value

if TYPE_CHECKING:
    import torch

TILE = "TILE"  # the one factor with levels that a family has
DEFAULT_BLOCKS = 10
MAX_BLOCKS = 1_000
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
    launcher: str | None = None  # FILE.py:FUNCTION, like the reference
    reference: str | None = None


@dataclass(frozen=True)
class Design:
    """`settings` has every default filled in that does not depend on the opened target.

    `baseline` is the first cell of the whole grid, also where `only` has left it out.
    """

    settings: Settings
    target: KnownTarget
    family: Family | Launcher
    grid: Grid
    workloads: Mapping[str, Any]
    baseline: Cell
    with_variations: bool = True
    _last_inputs: list[Any] = field(default_factory=list, repr=False, compare=False)

    def only(self, cells: Iterable[Cell], variations: bool = True) -> Design:
        grid = dataclasses.replace(self.grid, cells=tuple(cells))
        return dataclasses.replace(self, grid=grid, with_variations=self.with_variations and variations)

    def varied(self, cell: Cell) -> tuple[str, ...]:
        return tuple(name for name in cell if name in self.grid.varied)

    def cell(self, varied: Iterable[str]) -> Cell:
        """The cell of which `varied` gave these names."""
        names = set(varied)
        return next(cell for cell in (self.baseline, *self.grid.cells) if set(self.varied(cell)) == names)

    def toggles(self, names: Cell) -> list[Toggle]:
        """The definitions of those that have one. A level has none, nor has a launcher's flag."""
        if isinstance(self.family, Launcher):
            return []
        return list(map(self.family.toggle, self.grid.toggles_in(names)))

    def toggle_infos(self) -> tuple[ToggleInfo, ...]:
        infos = {name: ToggleInfo(name) for name in self.grid.varied}
        for toggle in self.toggles(self.grid.varied):
            requires, excludes = (self.varied(tuple(names)) for names in (toggle.requires, toggle.excludes))
            infos[toggle.name] = ToggleInfo(toggle.name, toggle.claim, requires, excludes)
        for factor in self.grid.factors:
            for name, level in factor.switches.items():
                siblings = tuple(other for other in factor.switches if other != name)
                infos[name] = ToggleInfo(name, "", (), siblings, factor.name, level, factor.levels[0])
        return tuple(infos.values())

    def workload_fields(self) -> dict[str, dict[str, Scalar]]:
        if isinstance(self.family, Launcher):
            return {name: dict(workload.fields) for name, workload in self.workloads.items()}
        return {
            name: {key: v if isinstance(v, Scalar) else str(v) for key, v in fields_of(workload).items()}
            for name, workload in self.workloads.items()
        }

    def published(self) -> Sequence[Published]:
        """Somebody else's times were not taken at the user's tiles."""
        return () if self.settings.tile or self.grid.factors else self.family.published

    def user_modules(self) -> tuple[Path, ...]:
        return self.family.modules if isinstance(self.family, Launcher) else ()

    def notes(self) -> tuple[str, ...]:
        """What a reader of the result must know about how the kernel was taken."""
        return self.family.notes if isinstance(self.family, Launcher) else ()

    def variations(self) -> list[tuple[Toggle, Variation]]:
        toggles = self.toggles(self.grid.varied)
        if not self.with_variations or len(toggles) > MAX_TOGGLES_WITH_VARIATIONS:
            return []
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
        if isinstance(self.family, Launcher):
            yield self.family.plan(workload, cell)
            return
        variation = next((each for _, each in self.variations() if VARIATION + each.name == role), None)
        machine, toggles = Machine(self.target.dialect, cores), self.grid.toggles_in(cell)
        tile = tile or next((int(each.level_in(cell)) for each in self.grid.factors), self.settings.tile)
        yield from candidate_plans(self.family, workload, toggles, machine, tile=tile, variation=variation)

    def inputs(self, workload: Any, cell: Cell) -> Mapping[str, torch.Tensor]:
        """Each buffer's values before the launch: the same object for as long as they are the same."""
        if isinstance(self.family, Launcher):
            return self.family.inputs(workload, cell)
        held, tensors = self._last_inputs or (None, {})
        if held != workload:  # a workload need not be hashable
            self._last_inputs.clear()
            del tensors  # before the next are made
            tensors = make_inputs(self.family, workload, self.settings.seed or 0)
            self._last_inputs[:] = workload, tensors
        return tensors

    def reference(self, workload: Any, cell: Cell) -> Sequence[torch.Tensor] | None:
        """What a launcher's --reference returned. Without one, the baseline's results are the reference."""
        return self.family.reference(workload, cell) if isinstance(self.family, Launcher) else None


def make_design(settings: Settings, user_files: UserFiles, timeout_s: float = DEFAULT_TIMEOUT_S) -> Design:
    assert settings.target
    target = find_target(settings.target)
    _check_numbers(settings, target)
    settings = dataclasses.replace(
        settings,
        blocks=(settings.blocks or DEFAULT_BLOCKS) if target.kind == "measured" else None,
        seed=settings.seed or 0,
    )
    if user_files.launcher:
        design = _of_launcher(settings, target, user_files, timeout_s)
    else:
        design = _of_family(settings, target, user_files)
    check_size(design, settings.blocks or settings.draws or 1)
    _check_variation_names(design.variations())
    return design


def _of_family(settings: Settings, target: KnownTarget, user_files: UserFiles) -> Design:
    if user_files.reference:
        raise InputError("--reference goes with a launcher, FILE.py:FUNCTION. A family has its own.")
    own = [toggle for path in user_files.toggles for toggle in toggles_in(path)]
    family, added = with_toggles(load_family(user_files.family), own), [toggle.name for toggle in own]
    defaults = [
        name for name in family.default_toggles or () if target.dialect in family.toggle(name).dialects
    ]
    named = [*(settings.toggles or ()), *_flags(settings)]
    varied = [*(defaults if settings.toggles is None and not named else named), *added]
    grid = make_grid(family, target.dialect, varied, settings.on or (), settings.off or (), _tiles(settings))
    workloads = choose_workloads(family, settings.workload or ())
    for name, workload in workloads.items():
        check_bytes(family, name, workload)
    # What the recorded command would vary, unless it said otherwise.
    implied = [*added, *_flags(settings), *([] if grid.toggles_in(grid.varied) else defaults)]
    settings = dataclasses.replace(
        settings,
        toggles=grid.toggles_in(grid.varied),
        on=grid.held_on,
        off=tuple(name for name in implied if name not in grid.varied + grid.held_on),
        workload=tuple(workloads),
    )
    return Design(settings, target, family, grid, workloads, grid.cells[0])


def _of_launcher(settings: Settings, target: KnownTarget, user_files: UserFiles, timeout_s: float) -> Design:
    assert user_files.launcher
    if user_files.family or user_files.toggles:
        raise InputError("A launcher takes the kernel as it is. Leave out --family and --toggle-file.")
    if settings.tile or settings.tiles:
        raise InputError(
            "--tile is for a family. Name the launcher's own parameter: --vary TILE=256,512 to vary it, "
            "or --workload TILE=256 to set it."
        )
    device, chip, cores = f"{settings.target}:{settings.device or 0}", "", 0
    repeats = settings.blocks or 1
    if target.kind == "estimated":
        from study.targets.ascend_model.model.constants import DEFAULT_CHIP, DEFAULT_DRAWS, find_chip

        repeats = settings.draws or DEFAULT_DRAWS
        found = find_chip(settings.chip or DEFAULT_CHIP)
        device, chip, cores = "cpu", found.name, found.cores
    order = Order(
        launcher=user_files.launcher,
        reference=user_files.reference,
        vary=(*(settings.toggles or ()), *_flags(settings), *_with_levels(settings)),
        on=settings.on or (),
        off=settings.off or (),
        workloads=settings.workload or (),
        seed=settings.seed or 0,
        device=device,
        chip=chip,
        cores=cores,
        max_bytes=MAX_WORKLOAD_BYTES,
        max_calls=MAX_TIMES // repeats,
        timeout_s=timeout_s,
    )
    launcher = load_launcher(order)
    settings = dataclasses.replace(settings, workload=tuple(launcher.workloads))
    return Design(settings, target, launcher, launcher.grid, launcher.workloads, launcher.grid.cells[0])


def _flags(settings: Settings) -> list[str]:
    words = [text for text in settings.vary or () if "=" not in text]
    return ",".join(words).replace(",", " ").split()


def _with_levels(settings: Settings) -> list[str]:
    return [text for text in settings.vary or () if "=" in text]


def _tiles(settings: Settings) -> list[Levels]:
    listed = _with_levels(settings)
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
            _check_range("tile", int(level), 1, MAX_TILE)
    return factors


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
    if settings.draws is not None:
        from study.targets.ascend_model.model.constants import MAX_DRAWS, MIN_DRAWS

        if not 1 <= settings.draws <= MAX_DRAWS:  # the model itself refuses too few
            _check_range("draws", settings.draws, MIN_DRAWS, MAX_DRAWS)
    ranges = {
        "blocks": (1, MAX_BLOCKS),
        "tile": (1, MAX_TILE),
        "seed": (0, MAX_SEED),
    }
    for flag, (least, most) in ranges.items():
        _check_range(flag, getattr(settings, flag), least, most)


def _check_range(flag: str, value: int | None, least: int, most: int) -> None:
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
