"""What a run will do: its target, its subject and the cells to time."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from analysis.anchors import cells_and_times
from analysis.folder.manifest import Settings
from analysis.results import ToggleInfo
from study.flags import FLAGS, check_range
from study.process.parallel import Targets
from study.process.progress import say
from study.subjects.diffs.flags import check_flags
from study.subjects.diffs.subject import DiffSubject
from study.subjects.family import FamilySubject
from study.subjects.launcher import LauncherSubject
from study.subjects.protocol import Outline, Role, Subject, UserFiles, with_variations
from study.targets.known import KnownTarget, find_target
from variants.cells import Cell, Grid
from variants.errors import InputError

DEFAULT_BLOCKS = 10
LAUNCHERS_BLOCKS = 4  # fewer, since each block of a launcher starts a process for every cell


@dataclass(frozen=True)
class Design:
    """A subject and the cells to time. `outline` is the subject's own, or has only some of its cells."""

    subject: Subject
    outline: Outline

    @property
    def settings(self) -> Settings:
        return self.outline.settings

    @property
    def grid(self) -> Grid:
        return self.outline.grid

    @property
    def workloads(self) -> Mapping[str, object]:
        return self.outline.workloads

    @property
    def varied_toggles(self) -> list[ToggleInfo]:
        return [toggle for toggle in self.outline.toggles if toggle.name not in self.grid.held_on]

    def only(self, cells: Iterable[Cell]) -> Design:
        """These cells, and no variations."""
        grid = dataclasses.replace(self.grid, cells=tuple(cells))
        return Design(self.subject, dataclasses.replace(self.outline, grid=grid, variations=()))

    def divided(self, folder: Path | None = None) -> Design:
        """For a diff, finds its changes and returns a design with all their cells. Else this design."""
        return Design(self.subject, self.outline.divide(folder)) if self.outline.divide else self

    def cell(self, varied: Iterable[str]) -> Cell:
        """The cell in which these of the varied toggles are on."""
        names = set(varied)
        return next(cell for cell in self.grid.cells if set(self.grid.varied_in(cell)) == names)

    def kernels(self) -> list[tuple[Cell, Role]]:
        """All that is to be prepared and timed: the cells and their variations, each with its role."""
        return with_variations(self.grid.cells, self.outline.variations)


def make_design(settings: Settings, user_files: UserFiles, targets: Targets) -> Design:
    """The design with all its cells. Unlike `first_design`, it splits a diff into its changes."""
    return first_design(settings, user_files, targets).divided()


def first_design(settings: Settings, user_files: UserFiles, targets: Targets) -> Design:
    """The design as it is known at the start. A diff has only its two end cells so far.

    A subject opens the targets only if it must run code to know its cells.
    """
    subject = _kind_of(settings, user_files)(completed(settings, user_files), user_files, targets)
    return Design(subject, subject.outline)


def _kind_of(settings: Settings, user_files: UserFiles) -> Callable[[Settings, UserFiles, Targets], Subject]:
    if not user_files.launcher:
        return FamilySubject
    return DiffSubject if settings.since else LauncherSubject


def with_target(settings: Settings) -> Settings:
    """The settings with a target: the one that was given, or else one chosen for this machine."""
    if settings.target:
        return settings
    if settings.compiler:
        return dataclasses.replace(settings, target="ascend-model")  # only the model takes --compiler
    from study.targets.detect import choose_target

    name, why = choose_target()
    say(f"Target {name}: {why}.")
    return dataclasses.replace(settings, target=name)


def completed(settings: Settings, user_files: UserFiles) -> Settings:
    """Checks the settings, and returns them with the defaults that every subject shares."""
    settings = with_target(settings)
    target = find_target(str(settings.target))
    _check_numbers(settings, target)
    check_flags(settings, user_files)
    usual = LAUNCHERS_BLOCKS if user_files.launcher else DEFAULT_BLOCKS
    blocks = (settings.blocks or usual) if target.kind == "measured" else None
    return dataclasses.replace(settings, blocks=blocks, seed=settings.seed or 0)


def _check_numbers(settings: Settings, target: KnownTarget) -> None:
    if settings.compiler and target.kind == "measured":
        raise InputError(
            f"--compiler is for estimates, and {settings.target} measures with the compiler that is "
            "installed. Leave out one of the two."
        )
    if settings.anchor and target.kind == "measured":
        raise InputError(f"--anchor is for estimates, and {settings.target} measures. Leave it out.")
    if settings.anchor and len(settings.compiler or ()) > 1:
        raise InputError("--anchor gives times of one compiler. Name only the one that your card has.")
    for text in settings.anchor or ():  # its cells are checked once the grid is known
        cells_and_times(text)
    if settings.blocks is not None and target.kind == "estimated":
        raise InputError(f"--blocks is for measurements, and {settings.target} estimates. Use --draws.")
    if settings.draws is not None and target.kind == "measured":
        raise InputError(f"--draws is for estimates, and {settings.target} measures. Use --blocks.")
    if settings.draws is not None:
        from study.targets.ascend_model.model.constants import MAX_DRAWS, MIN_DRAWS

        if not 1 <= settings.draws <= MAX_DRAWS:  # the model itself refuses too few
            check_range("draws", settings.draws, MIN_DRAWS, MAX_DRAWS)
    for key in ("blocks", "seed"):  # a resumed run takes them from its manifest, which may have been edited
        FLAGS[key].check(getattr(settings, key))
