"""What the runner needs from a subject: its cells, how each is prepared, and what counts as right.

A subject lives in the command's process and drives a watched target. Its class is called with the settings,
the user's files and the run's `Targets`, and has a line in `study.run.design`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from analysis.folder.files import digest, kernel_file
from analysis.folder.manifest import Settings
from analysis.folder.recorder import Recorder
from analysis.folder.schema import CELL, VARIATION, LaunchRecord, Prepared
from analysis.results import AboutDiff, Caution, PublishedTime, ToggleInfo, VariationInfo
from study.process.forking import ForkServer
from study.process.parallel import Job
from study.process.watched import WatchedTarget
from study.targets.protocol import CellFailure, Compiled, Fact, Setup
from variants.cells import Cell, Grid, cell_name
from variants.errors import InputError
from variants.plan import Plan, Scalar

WHOLE = "the whole workload"  # what the gate checked, unless a launch was too long
MAX_TIMES = 5_000_000

Role = str  # CELL, or VARIATION and a name


@dataclass(frozen=True)
class UserFiles:
    family: Path | None = None
    toggles: tuple[Path, ...] = ()
    launcher: str | None = None  # FILE.py:FUNCTION, like the reference and the check
    reference: str | None = None
    check: str | None = None
    test: str | None = None  # a shell command. Like the files, it runs only if the command line names it.


@dataclass(frozen=True, kw_only=True)
class Outline:
    """What a study will run: its grid and its workloads.

    `settings` has every default filled in that does not depend on the opened target.
    """

    name: str
    title: str = ""  # what reports call it, if not by its name
    settings: Settings
    grid: Grid
    toggles: tuple[ToggleInfo, ...]
    workloads: Mapping[str, Mapping[str, Scalar]]  # each one's fields
    variations: tuple[VariationInfo, ...] = ()
    automated_by: Mapping[str, str] = field(default_factory=dict)  # a compiler's feature, by toggle
    notes: tuple[str, ...] = ()  # for the report's warnings
    files: Mapping[str, bytes] = field(default_factory=dict)  # saved, and compared again on resuming
    shares_processes: bool = True  # whether one process may run several cells
    about_diff: AboutDiff = field(default_factory=AboutDiff)
    # A diff's first outline has only the old and the new version. This divides the diff into changes, and
    # returns the outline with all cells. It saves its trials in the run folder, if it is given one.
    divide: Callable[[Path | None], Outline] | None = None
    afterwards: Callable[[Recorder], None] | None = None  # adds files to the finished run


@dataclass(frozen=True)
class PreparedCell:
    """A cell after the gate. Only an `ok` cell has `time`, which works on any process of the target."""

    record: Prepared
    files: Mapping[str, str] = field(default_factory=dict)  # the texts that the run folder keeps, by name
    time: Job | None = None
    announce: Callable[[], None] = lambda: None  # queues a coming call of `time`, so its process starts early


class Subject(Protocol):
    outline: Outline

    def prepare(
        self, target: WatchedTarget, workload: str, wanted: Sequence[tuple[Cell, Role]], gate: bool = True
    ) -> list[PreparedCell]:
        """Compiles and checks each cell. Without `gate`, compiling is enough.

        A variation is left out if it gives the same kernel as its cell, or if its cell failed.
        """

    def restore(
        self, target: WatchedTarget, workload: str, recorded: Sequence[tuple[Cell, Prepared]]
    ) -> list[PreparedCell]:
        """For a resumed run: each cell from the current definitions, with its recorded tile and tuning."""

    def count(
        self, target: WatchedTarget, server: ForkServer, workload: str, cells: Mapping[str, Prepared]
    ) -> Mapping[str, CellFailure]:
        """For --counters: calls each cell once, by its label, in a process of `server`. Returns failures."""

    def user_files(self) -> Mapping[Path, bytes]:
        """The user's source files that the run has used so far, with their content."""

    def background(self, setup: Setup) -> tuple[Sequence[PublishedTime], Sequence[Caution]]:
        """Published times to show beside ours, and cautions to print with the answer."""


def toggle_infos(grid: Grid, defined: Iterable[ToggleInfo] = ()) -> tuple[ToggleInfo, ...]:
    """One for each toggle and each level that varies."""
    infos = {name: ToggleInfo(name) for name in grid.varied} | {each.name: each for each in defined}
    for factor in grid.factors:
        for name, level in factor.switches.items():
            siblings = tuple(other for other in factor.switches if other != name)
            infos[name] = ToggleInfo(name, "", (), siblings, factor.name, level, factor.levels[0])
    return tuple(infos.values())


def launch_record(workload: str, on: Cell, role: Role, plan: Plan) -> LaunchRecord:
    file = kernel_file(workload, cell_name(on), "" if role == CELL else role.removeprefix(VARIATION))
    return LaunchRecord(
        file,
        digest(plan.source.encode()),
        plan.kernel,
        plan.tile,
        plan.launch_grid,
        plan.constants,
        plan.scalars,
        plan.options,
        plan.buffers,
        plan.addresses,
    )


def launch_facts(plan: Plan, compiled: Compiled) -> tuple[Fact, ...]:
    ours = [Fact("tile", plan.tile, "elements")] if plan.tile else []
    ours.append(Fact("programs", math.prod(plan.launch_grid), "programs"))
    return (*ours, *(fact for fact in compiled.facts if fact.name not in ("tile", "programs")))


def with_variations(cells: Sequence[Cell], variations: Sequence[VariationInfo]) -> list[tuple[Cell, Role]]:
    """Each cell in its own role, then in the role of each variation that may change it."""
    others = [(cell, VARIATION + each.name) for each in variations for cell in cells if each.toggle in cell]
    return [*((cell, CELL) for cell in cells), *others]


def check_size(outline: Outline, repeats: int) -> None:
    cells, workloads = len(outline.grid.cells), len(outline.workloads)
    if cells * workloads * repeats > MAX_TIMES:
        flag = "blocks" if outline.settings.blocks else "draws"
        raise InputError(
            f"{cells:,} cells, {workloads} workloads and {repeats:,} {flag} make more than the limit of "
            f"{MAX_TIMES:,} times in one run. Lower --{flag}, hold toggles, or split the workloads."
        )


def split_vary(settings: Settings) -> tuple[list[str], list[str]]:
    """Splits --vary into plain names, and entries with levels such as TILE=64,128."""
    words = [text for text in settings.vary or () if "=" not in text]
    return ",".join(words).replace(",", " ").split(), [text for text in settings.vary or () if "=" in text]
