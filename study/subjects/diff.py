"""A diff as a subject: a launcher whose cells are its files with some of their changes applied."""

from __future__ import annotations

import dataclasses
import os
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from importlib.util import decode_source
from pathlib import Path
from typing import TYPE_CHECKING, Any

from analysis.folder.manifest import Settings
from analysis.folder.read import read_results
from analysis.folder.recorder import Recorder
from analysis.folder.writing import write_bytes
from analysis.results import RESERVED_NAMES, ToggleInfo
from study.process.blame import reason
from study.process.parallel import Targets
from study.process.progress import say
from study.process.watched import WatchedTarget
from study.subjects.launcher import LauncherSubject, Tuning
from study.subjects.protocol import Ready, UserFiles
from study.subjects.seen import Seen
from study.targets.protocol import CellFailure, Unsupported
from variants.cells import MAX_TOGGLES, Cell, Grid, cell_name
from variants.diff.changes import in_words, named_changes, names_of, signed_lines
from variants.diff.files import Diff
from variants.diff.patches import patch
from variants.diff.reach import reached_hunks
from variants.diff.search import Search, Split, cells_to_time
from variants.diff.ties import Hunks, Ties, with_function
from variants.diff.versions import old_version
from variants.errors import DefinitionError, InputError
from variants.launcher.order import Call

if TYPE_CHECKING:
    from analysis.stats.records import Attribution

Overlay = tuple[tuple[str, str | None], ...]  # each file's path and text
_REASON_WIDTH = 160


class Comparison(LauncherSubject):
    """Runs both versions once, to find the hunks that matter and how their names tie them."""

    RESIDENT = "study.subjects.diff_resident:Versions"

    def __init__(self, settings: Settings, files: UserFiles, targets: Targets) -> None:
        super().__init__(settings, files, targets)
        self.target = targets.open(self.outline.settings)[0]
        self._kernels: set[str] = set()
        file, _, function = self.order.launcher.rpartition(":")
        launcher, in_new = Path(file).resolve(), self._executed("new", {})
        self.old = old_version(str(settings.since), [launcher, *in_new])
        edited = self.old.edited()
        if launcher in edited:
            edited[launcher] = with_function(edited[launcher], decode_source(launcher.read_bytes()), function)
        in_old = self._executed("old", edited)
        self.new_files = {path: path.read_bytes() for path in {*in_new, *in_old} if path.is_file()}
        new = {path: decode_source(saved) for path, saved in self.new_files.items()}
        # A file that the old version imports and never had, such as the launcher's, is the same in both.
        old = {path: edited.get(path, new.get(path)) for path in {*in_old, *(new.keys() & self.old.files)}}
        self.diff = Diff(self._relative(old), self._relative(new))
        self.reserved = {*RESERVED_NAMES, *self.choices.grid.held_on}
        self.named = named_changes(settings.change or (), self.diff.hunks, self.reserved)
        reached = reached_hunks(self.diff, self._relative(in_old), self._relative(in_new), self._kernels)
        self.ties = Ties(self.diff, reached, list(self.named.values()))
        aside = self.ties.set_aside
        self.notes = [f"Set aside, as no workload reaches them: {self.in_words(aside)}."] if aside else []
        if not self.ties.units:
            raise InputError(
                f"No code that {function} runs has changed since {settings.since}, in {self.old.root}. "
                "Comments, formatting and installed packages do not count. Name another version or workload."
                + "".join(f" {note}" for note in self.notes)
            )

    def _relative(self, by_path: Mapping[Path, Any]) -> dict[str, Any]:
        return {os.path.relpath(path, self.old.root): value for path, value in by_path.items()}

    def _executed(self, version: str, texts: Mapping[Path, str]) -> dict[Path, set[int]]:
        say(f"Running the {version} version.")
        rows: dict[Path, set[int]] = defaultdict(set)
        for workload in self.outline.workloads:
            call = self._call_with(
                tuple((str(path), text) for path, text in texts.items()), version, workload
            )
            try:
                executed, kernels = self.ask(self.target, "executed", call)
            except CellFailure as failure:
                raise DefinitionError(
                    f"The {version} version itself fails on workload {workload}: "
                    f"{reason(failure).rstrip('.')}. The launcher must run with both versions."
                ) from None
            self._kernels |= kernels
            for path, ran in executed.items():
                rows[path] |= ran
        return rows

    def _call_with(self, overlay: Overlay, name: str, workload: str) -> Call:
        call = super().call(workload, self.choices.grid.held_on, self.tunings()[0])
        return dataclasses.replace(call, cell=name, overlay=overlay)

    def in_words(self, hunks: Hunks) -> str:
        return in_words(hunks, self.diff.hunks)

    def _described(self, changes: Sequence[Hunks], requires: Sequence[Set[int]]) -> dict[ToggleInfo, Hunks]:
        """Each change, with all the hunks that it adds to those that it requires."""
        ties = self.ties
        befores = [ties.applied(hunk for index in each for hunk in changes[index]) for each in requires]
        owns = [ties.applied(a | b) - b - ties.set_aside for a, b in zip(changes, befores, strict=True)]
        names = names_of(owns, self.diff.hunks, self.named, self.reserved)
        described = {}
        for name, own, before, needs in zip(names, owns, befores, requires, strict=True):
            shown = self.diff.shown(before | ties.set_aside, own)
            needed = tuple(names[index] for index in sorted(needs))
            described[ToggleInfo(name, self.in_words(own), needed, diff=shown)] = own
        return described

    def listing(self) -> Iterator[str]:
        units = self.ties.units
        needs = [self.ties.needed(unit) - unit for unit in units]
        requires = [{index for index, unit in enumerate(units) if unit & each} for each in needs]
        for toggle, hunks in self._described(units, requires).items():
            yield toggle.name + (f", which needs {', '.join(toggle.requires)}" if toggle.requires else "")
            for number in sorted(hunks):
                yield f"  {self.in_words(frozenset({number}))}"
                yield from (f"    {line}" for line in signed_lines(self.diff.hunks[number]))
        yield from self.notes
        yield "A run joins any of these that do not work apart. To name or join them: --change NAME=1,4,5."


class DiffSubject(Comparison):
    def __init__(self, settings: Settings, files: UserFiles, targets: Targets) -> None:
        super().__init__(settings, files, targets)
        self._changes: dict[str, Hunks] = {}
        self._refused: dict[tuple[Any, ...], CellFailure] = {}
        self._everything = frozenset(self.diff.hunks)
        say(f"Since {settings.since}: {self.in_words(self._everything - self.ties.set_aside)}.")
        self._trial(self._everything)
        found = Search(self.diff.hunks, self.ties, self._trial).run()
        toggles = list(self._described(found.changes, found.requires))
        names = [toggle.name for toggle in toggles]
        self._changes = dict(zip(names, found.changes, strict=True))
        chosen, possible = cells_to_time(found.requires)
        held_on = self.choices.grid.held_on
        self._cautions = tuple(self._to_say(found, len(chosen), possible))
        say("\n".join(["The changes:", *(f"  {each.name}: {each.claim}" for each in toggles), *self.notes]))
        # Recorded, so that a resumed run has the same changes.
        flags = tuple(f"{name}={','.join(map(str, sorted(each)))}" for name, each in self._changes.items())
        self.outline = dataclasses.replace(
            self.outline,
            settings=dataclasses.replace(self.outline.settings, since=self.old.name, change=flags),
            grid=Grid(tuple(names), held_on, tuple((*held_on, *(names[i] for i in cell)) for cell in chosen)),
            toggles=(*self.outline.toggles, *toggles),
            notes=tuple(self.notes),
            afterwards=self._write_patches,
        )

    def _hunks(self, cell: Sequence[str]) -> Hunks:
        return self.ties.applied(hunk for name in cell for hunk in self._changes.get(name, ()))

    def _overlay(self, on: Hunks) -> Overlay:
        sources = self.diff.sources(on, padded=True)
        return tuple((str(self.old.root / file.path), sources.get(file.path)) for file in self.diff.files)

    def call(self, workload: str, cell: Cell, tuning: Tuning) -> Call:
        overlay = self._overlay(self._hunks(cell))
        return dataclasses.replace(super().call(workload, cell, tuning), overlay=overlay)

    def gated(self, target: WatchedTarget, call: Call, standard: Call) -> Seen:
        """Only the old and the new version are anybody's work, so only their failures are faults."""
        key = target.setup.compiler, call.workload, call.levels, call.overlay
        if key not in self._refused:
            try:
                return super().gated(target, call, standard)
            except CellFailure as failure:
                if call.overlay in (self._overlay(frozenset()), self._overlay(self._everything)):
                    raise
                status = "" if isinstance(failure, Unsupported) else f"{failure.status}: "
                self._refused[key] = Unsupported(f"these changes fail without the rest ({status}{failure})")
        raise self._refused[key]

    def _trial(self, on: Hunks) -> bool:
        name = "the new version" if on == self._everything else in_words(on - self.ties.set_aside)
        for workload in self.outline.workloads:
            old = self.call(workload, self.choices.grid.held_on, self.tunings()[0])
            try:
                self.gated(self.target, self._call_with(self._overlay(on), name, workload), old)
            except CellFailure as failure:
                if on == self._everything:
                    say(f"The new version itself is {failure.status}: {reason(failure)}")
                else:
                    say(f"Tried {name}: {textwrap.shorten(str(failure), _REASON_WIDTH)}")
                return False
        say(f"Tried {name}: works.")
        return True

    def _to_say(self, found: Split, cells: int, possible: int) -> Iterator[str]:
        if len(found.changes) == 1 and not self.named:
            yield (
                "This diff is one change, as a total rewrite is: no part was found to work without the rest. "
                "To split it, write a version in between and compare that with each end, or name hunks that "
                "work alone with --change. `ablate toggles` numbers them."
            )
        elif not found.complete:
            yield "The search was cut short, so a change may hold several. To split one, use --change."
        if grown := [name for name, hunks in self.named.items() if hunks not in found.changes]:
            yield f"What --change calls {', '.join(grown)} was joined with other hunks that it is tied to."
        if found.joined:
            yield f"The diff has over {MAX_TOGGLES} parts, so neighbours were joined. --change can choose."
        if cells < possible:
            yield f"{cells} of {possible:,} cells were timed. For all of them, join changes with --change."

    def _prepared(self, target: WatchedTarget, workload: str, cell: Cell) -> Ready:
        """The baseline brings both versions' files, and what must be said of the whole diff."""
        ready = super()._prepared(target, workload, cell)
        if ready.record.on:
            return ready
        versions = {
            f"versions/{version}/{file.path}": sources[file.path]
            for version, sources in (("old", self.diff.old), ("new", self.diff.new))
            for file in self.diff.files
            if file.path in sources
        }
        record = dataclasses.replace(ready.record, cautions=(*ready.record.cautions, *self._cautions))
        return Ready(record, {**ready.files, **versions}, ready.time)

    def user_files(self) -> Sequence[Path]:
        """With an old folder's, so that a resumed run notices if they have changed."""
        olds = (Path(self.old.name, file.path) for file in self.diff.files)
        return [*super().user_files(), *(path for path in olds if path.is_file())]

    def _write_patches(self, recorder: Recorder) -> None:
        from analysis.stats.attribution import attribute_runs

        runs = read_results(recorder.folder, recorder.manifest, recorder.records)
        kept = self.outline.grid.varied_in(_smallest_working(attribute_runs(runs)))
        best = self.diff.sources(self._hunks(kept))
        ends = ("fastest.patch", "old", self.old.files), ("trim.patch", "new", self.new_files)
        for name, version, saved in ends if kept else ():
            paths = (file.path for file in self.diff.files)
            if data := b"".join(patch(at, saved.get(self.old.root / at), best.get(at)) for at in paths):
                write_bytes(recorder.folder, name, data)
                say(f"{name}, in the run folder, turns the {version} version into {cell_name(kept)}.")


def _smallest_working(grids: Sequence[Attribution]) -> Cell:
    """It has what each workload needs to be fastest, and passed the gate on all of them."""
    found = [each for each in grids if each.enough]
    needed = {name for each in found for name in each.cell(each.enough).on}
    passes = Counter(cell.on for each in found for cell in each.cells if cell.status == "ok")
    return min((on for on in passes if passes[on] == len(found) and needed <= {*on}), key=len, default=())
