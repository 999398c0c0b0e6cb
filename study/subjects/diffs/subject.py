"""A diff as a subject. Its first outline has only the two ends; the second has the cells in between."""

from __future__ import annotations

import dataclasses
import functools
import math
import time
from pathlib import Path

from analysis.folder.manifest import Settings
from analysis.formats import printable
from analysis.results import ToggleInfo
from study.process.parallel import Targets
from study.process.progress import say
from study.subjects.diffs.by_hunks import ByHunks
from study.subjects.diffs.comparison import VersionComparison
from study.subjects.diffs.division import Division, shortened
from study.subjects.diffs.ladder import Ladder
from study.subjects.diffs.patching import Patching
from study.subjects.diffs.trial_log import TrialLog
from study.subjects.protocol import Outline, UserFiles
from study.subjects.tunings import TunedValues
from variants.cells import Cell, Grid
from variants.diff.changes import first_free, in_words, places_of
from variants.diff.orders import FULL_GRID_CELLS
from variants.launcher.options import Call

_TIMED_AT_THE_ENDS = 4  # each end, and its control


class DiffSubject(VersionComparison):
    def __init__(self, settings: Settings, files: UserFiles, targets: Targets) -> None:
        self._started, self._test = time.monotonic(), files.test
        super().__init__(settings, files, targets)
        diff, everything = self.ends.diff, frozenset(self.ends.diff.hunks)
        places = f"{in_words(everything)} in {places_of(everything, diff.hunks)}"
        say(f"Since {self.versions.described}: {places}.")
        self._undivided = dataclasses.replace(
            self.outline,
            settings=dataclasses.replace(self.outline.settings, since=self.versions.name),
            notes=(*self.outline.notes, *self.versions.notes),
            files=self.ends.files_to_keep(),
        )
        name = first_free(["diff"], self.reserved)
        whole = ToggleInfo(name, "the whole diff", diff=shortened(diff.shown(frozenset(), everything)))
        self._use_division(Division((whole,), {(): self.ends.old, (name,): self.ends.new}))
        self.outline = dataclasses.replace(self.outline, divide=self._divide)
        self._not_timing_s = time.monotonic() - self.gating_s

    def call(self, workload: str, cell: Cell, tuning: TunedValues) -> Call:
        tree = self._trees_of_cells[self.outline.grid.varied_in(cell)]
        return dataclasses.replace(super().call(workload, cell, tuning), version=tree)

    def _divide(self, folder: Path | None) -> Outline:
        """Splits the diff into changes, and returns the outline with their cells."""
        settings = self.outline.settings
        log = TrialLog(folder, settings.minutes, time.monotonic() - self._started)
        if self.target.setup.kind == "measured" and not log.found.timing_s:
            log.found.timing_s = (time.monotonic() - self.gating_s - self._not_timing_s) / _TIMED_AT_THE_ENDS
        way = Ladder(self, log, bool(settings.commits)) if self.ends.steps else ByHunks(self, log)
        if folder:
            say(self._forecast(way, log))
        # Half of a diff often fails to build, and its compiler's errors are not the user's.
        with self.pool.outputs.muted():
            division = way.divide()
        log.save()
        self._use_division(division)
        if isinstance(way, ByHunks):
            write_patches = functools.partial(Patching(self, way, division).write, self._test)
            self.outline = dataclasses.replace(self.outline, afterwards=write_patches)
        rows = [*division.toggles, *filter(None, [division.about.idle])]
        say("\n".join(["The changes:", *(printable(f"  {each.name}: {each.claim}") for each in rows)]))
        if folder:
            timing_s = way.trials.seconds_for(division.trees.values())
            say(f"Timing them will take about {_duration_text(timing_s)}.")
        return self.outline

    def _forecast(self, way: ByHunks | Ladder, log: TrialLog) -> str:
        """A sentence that says how long the rest will take.

        At best, all parts of the diff but one turn out to change nothing. At worst, each is a change of its
        own, which takes a few trials to find.
        """
        cell_s, parts = self.version_s + log.found.timing_s, way.parts
        if isinstance(way, Ladder):
            return f"The steps in between will take about {_duration_text((parts + 1) * cell_s)}."
        least_s = (parts / 2 + 1) * self.version_s + _TIMED_AT_THE_ENDS * log.found.timing_s
        most_s = least_s + min(2**parts, FULL_GRID_CELLS) * cell_s + parts * self.version_s
        least, most = (_duration_text(min(each, max(log.left_s, cell_s))) for each in (least_s, most_s))
        extent = f"about {most}" if least == most else f"from {least} to {most}"
        return f"Splitting it will take {extent}. A stop leaves this total, and --resume goes on."

    def _use_division(self, division: Division) -> None:
        held_on, names = self.choices.grid.held_on, tuple(toggle.name for toggle in division.toggles)
        self._trees_of_cells = division.trees
        self.cautions = (*self.ends.cautions, *division.cautions)
        self.outline = dataclasses.replace(
            self._undivided,
            grid=Grid(names, held_on, tuple((*held_on, *cell) for cell in division.trees)),
            toggles=(*self._undivided.toggles, *division.toggles),
            notes=(*self._undivided.notes, *division.notes),
            about_diff=division.about,
        )


def _duration_text(seconds: float) -> str:
    if seconds < 90:
        return f"{max(1, math.ceil(seconds / 10)) * 10} s"
    return f"{round(seconds / 60)} minutes"
