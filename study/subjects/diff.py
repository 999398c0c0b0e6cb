"""A diff as a subject: a launcher whose cells are trees with some of the diff's changes applied."""

from __future__ import annotations

import contextlib
import dataclasses
import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence, Set
from pathlib import Path
from typing import TYPE_CHECKING

from analysis.folder.manifest import Settings
from analysis.folder.read import read_results
from analysis.folder.recorder import Recorder
from analysis.folder.schema import Prepared
from analysis.folder.writing import write_bytes
from analysis.results import RESERVED_NAMES, ToggleInfo
from study.process.blame import reason
from study.process.parallel import Targets
from study.process.progress import say
from study.process.watched import WatchedTarget
from study.subjects.cell_runs import Verdict
from study.subjects.diff_ends import Ends
from study.subjects.launcher import LauncherSubject
from study.subjects.protocol import Ready, UserFiles
from study.subjects.seen import Seen
from study.subjects.tunings import Advance, Tuning
from study.subjects.unreached import Work, hunks_that_act
from study.targets.protocol import CellFailure, Unsupported, WrongResult
from variants.cells import MAX_TOGGLES, Cell, Grid, cell_name
from variants.diff.changes import in_words, named_changes, names_of, signed_lines
from variants.diff.patches import patch
from variants.diff.search import MAX_PARTS, Search, Split, cells_to_time
from variants.diff.ties import Hunks, Ties
from variants.diff.trees import Trees
from variants.diff.versions import find_versions
from variants.errors import InputError
from variants.launcher.order import Call, Choices

if TYPE_CHECKING:
    from analysis.stats.records import Attribution

UNREACHED = "unreached"  # the name of the change that holds the hunks that seem so
_REASON_WIDTH = 160
_MOST_ROWS_SHOWN = 200  # of that change, which may hold a whole test suite
_INSTALLS = re.compile(r"\bpip\d*\s+install\b|\bsetup\.py\b.*\s(develop|install)\b")


class Comparison(LauncherSubject):
    """Runs both versions once, to find the hunks that seem to matter and how their names tie them."""

    trees: Trees

    def __init__(self, settings: Settings, files: UserFiles, targets: Targets) -> None:
        if _INSTALLS.search(settings.build or ""):
            raise InputError(
                "--build would install a copy that is deleted after the run, and so break your environment. "
                "Build in place, as with --build 'python setup.py build_ext --inplace'."
            )
        super().__init__(settings, files, targets)
        self._calls = [self._call_with("", "a trial", workload) for workload in self.outline.workloads]
        self.ends.compare(self._calls)
        work = Work(self.runs(self.target).processes, self._calls, by_time=False)
        if (reworded := self.ends.reworded) and not work.is_same(reworded, self.ends.old):
            self.ends.keep_reworded_files_whole()
        self.reserved = {*RESERVED_NAMES, *self.choices.grid.held_on}
        self.named = named_changes(settings.change or (), self.ends.diff.hunks, self.reserved)
        self.ties = Ties(self.ends.diff, self.ends.reached, list(self.named.values()))

    def _find_choices(self, settings: Settings) -> Choices:
        launcher = Path(self.order.launcher.rpartition(":")[0]).resolve()
        if not launcher.is_file():
            self.imported()  # says what is wrong with it
        self.versions = find_versions(str(settings.since), launcher, self._modules_imported)
        self.trees = Trees(self.versions, self.target.server.scratch / "trees", settings.build)
        processes = self.runs(self.target).processes
        processes.trees = self.trees
        self.ends = Ends(self.versions, processes)
        return self.ends.imported()

    def _modules_imported(self) -> list[Path]:
        """By the new version where it lies, also those that only its first call imports."""
        processes = self.runs(self.target).processes
        self.choices = processes.choices = self.imported()
        call = self._call_with("", "new", next(iter(self.choices.workloads)))
        with contextlib.suppress(CellFailure):  # its run in a tree says so
            processes.run(call, lambda process: process.ask("call"))
        modules = list(self.user_files())
        self._files.modules.clear()
        return modules

    def _call_with(self, version: str, name: str, workload: str) -> Call:
        return Call(
            name, workload, self.levels(workload, self.choices.grid.held_on, self.tunings()[0]), version
        )

    def in_words(self, hunks: Hunks) -> str:
        return in_words(hunks, self.ends.diff.hunks)

    def _described(self, changes: Sequence[Hunks], requires: Sequence[Set[int]]) -> dict[ToggleInfo, Hunks]:
        """Each change, with all the hunks that it adds to those that it requires."""
        ties = self.ties
        befores = [ties.applied(hunk for index in each for hunk in changes[index]) for each in requires]
        owns = [ties.applied(a | b) - b for a, b in zip(changes, befores, strict=True)]
        named = self.named
        if ties.unreached in changes and len(changes) > 1:
            named = {UNREACHED: ties.unreached, **named}
        names = names_of(owns, self.ends.diff.hunks, named, self.reserved)
        described = {}
        for name, own, before, needs in zip(names, owns, befores, requires, strict=True):
            shown = self.ends.diff.shown(before, own)
            if name == UNREACHED and len(rows := shown.splitlines(keepends=True)) > _MOST_ROWS_SHOWN:
                shown = "".join(
                    [*rows[:_MOST_ROWS_SHOWN], f"and {len(rows) - _MOST_ROWS_SHOWN:,} more rows\n"]
                )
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
                yield from (f"    {line}" for line in signed_lines(self.ends.diff.hunks[number]))
        yield from self.ends.cautions
        yield "A run joins any of these that do not work apart. To name or join them: --change NAME=1,4,5."


class DiffSubject(Comparison):
    def __init__(self, settings: Settings, files: UserFiles, targets: Targets) -> None:
        super().__init__(settings, files, targets)
        self._changes: dict[str, Hunks] = {}
        self._verdicts: dict[tuple[WatchedTarget, Call], Verdict] = {}
        say(f"Since {self.versions.described}: {self.in_words(self._everything)}.")
        self._split_what_acts()
        self._try_ahead([self._everything])
        self._trial(self._everything)
        found = Search(self.ends.diff.hunks, self.ties, self._trial, self._try_ahead).run()
        toggles = list(self._described(found.changes, found.requires))
        names = [toggle.name for toggle in toggles]
        self._changes = dict(zip(names, found.changes, strict=True))
        chosen, possible = cells_to_time(found.requires)
        held_on = self.choices.grid.held_on
        self.cautions = (*self.ends.cautions, *self._to_say(found, len(chosen), possible))
        say("\n".join(["The changes:", *(f"  {each.name}: {each.claim}" for each in toggles)]))
        # Recorded, so that a resumed run has the same changes.
        flags = tuple(f"{name}={','.join(map(str, sorted(each)))}" for name, each in self._changes.items())
        self.outline = dataclasses.replace(
            self.outline,
            settings=dataclasses.replace(self.outline.settings, since=self.versions.name, change=flags),
            grid=Grid(tuple(names), held_on, tuple((*held_on, *(names[i] for i in cell)) for cell in chosen)),
            toggles=(*self.outline.toggles, *toggles),
            notes=(*self.outline.notes, *self.versions.notes),
            files=self.ends.files_to_keep(),
            afterwards=self._write_patches,
        )

    @property
    def _everything(self) -> Hunks:
        return frozenset(self.ends.diff.hunks)

    def _hunks(self, cell: Sequence[str]) -> Hunks:
        return self.ties.applied(hunk for name in cell for hunk in self._changes.get(name, ()))

    def call(self, workload: str, cell: Cell, tuning: Tuning) -> Call:
        version = self.ends.version(self._hunks(cell))
        return dataclasses.replace(super().call(workload, cell, tuning), version=version)

    def baselines(self, workload: str) -> list[Call]:
        """The new version stands in for an old one that --reference refutes."""
        old = [self.call(workload, self.choices.grid.held_on, tuning) for tuning in self.tunings()]
        return [
            *old,
            *(dataclasses.replace(each, cell="the new version", version=self.ends.new) for each in old),
        ]

    def verdicts(
        self, target: WatchedTarget, calls: Sequence[Call], advance: Advance = lambda: None
    ) -> list[Verdict]:
        """A trial's verdict serves again for its cell. Only a failure of a whole version is a fault."""
        if new := [call for call in calls if (target, call) not in self._verdicts]:
            for call, verdict in zip(new, super().verdicts(target, new, advance), strict=True):
                if isinstance(verdict, Seen) and not self._is_an_end(call):
                    verdict = self._with_an_ends_forms(target, call, verdict)
                if isinstance(verdict, CellFailure) and not self._is_an_end(call):
                    status = "" if verdict.status in ("unsupported", "failed") else f"{verdict.status}: "
                    verdict = Unsupported(f"these changes fail without the rest ({status}{verdict})")
                self._verdicts[target, call] = verdict
        return [self._verdicts[target, call] for call in calls]

    def _with_an_ends_forms(self, target: WatchedTarget, call: Call, seen: Seen) -> Verdict:
        """Each result must have the shape and the type that it has in the old version or in the new."""
        if not seen.other_forms:
            return seen
        [new] = self.verdicts(target, [dataclasses.replace(call, version=self.ends.new)])
        odd = [each for each in seen.other_forms if not isinstance(new, Seen) or each not in new.other_forms]
        return WrongResult(f"{odd[0]}, as in neither version") if odd else seen

    def refusal(self, call: Call, cause: str) -> CellFailure:
        return super().refusal(call, cause) if self._is_an_end(call) else Unsupported(cause)

    def restore(
        self, target: WatchedTarget, workload: str, recorded: Sequence[tuple[Cell, Prepared]]
    ) -> list[Ready]:
        if any(record.choices for _, record in recorded):  # the trials' autotuners may have chosen otherwise
            self._verdicts.clear()
            self.runs(target).forget_baseline(workload)
        return super().restore(target, workload, recorded)

    def _is_an_end(self, call: Call) -> bool:
        return call.version in (self.ends.old, self.ends.new)

    def _split_what_acts(self) -> None:
        """Hunks that seem unreached, and yet change the work, are split like those that are reached."""
        work = Work(self.runs(self.target).processes, self._calls, self.target.setup.kind == "measured")
        if acting := hunks_that_act(self.ends, self.ties, work):
            ties = Ties(self.ends.diff, self.ends.reached | acting, list(self.named.values()))
            if len(ties.units) <= MAX_PARTS:
                self.ties, self.ends.reached = ties, self.ends.reached | acting

    def _verdict_of(self, subsets: Sequence[Hunks]) -> list[CellFailure | None]:
        """Each one's failure on the first workload on which it has one."""
        failures: dict[Hunks, CellFailure] = {}
        for workload in self.outline.workloads:
            left = [on for on in subsets if on not in failures]
            calls = [self._call_with(self.ends.version(on), self._name_of(on), workload) for on in left]
            for on, verdict in zip(left, self.verdicts(self.target, calls), strict=True):
                if isinstance(verdict, CellFailure):
                    failures[on] = verdict
        return [failures.get(on) for on in subsets]

    def _try_ahead(self, subsets: Iterable[Hunks]) -> None:
        """If the first must be tried, the idle cores try the next ones meanwhile."""
        workload, untried = next(iter(self.outline.workloads)), list[Hunks]()
        for on in subsets:
            if (self.target, self._call_with(self.ends.version(on), "", workload)) not in self._verdicts:
                untried.append(on)
            if not untried or len(untried) >= self.runs(self.target).processes.pool.width:
                break
        self._verdict_of(untried)

    def _trial(self, on: Hunks) -> bool:
        [failure] = self._verdict_of([on])
        if failure and on == self._everything:
            say(f"The new version itself is {failure.status}: {reason(failure)}")
        else:
            outcome = str(failure or "works.").replace(f"{self.versions.checkout}/", "")
            say(f"Tried {self._name_of(on)}: {textwrap.shorten(outcome, _REASON_WIDTH)}")
        return not failure

    def _name_of(self, on: Hunks) -> str:
        return "the new version" if on == self._everything else in_words(on)

    def _to_say(self, found: Split, cells: int, possible: int) -> Iterator[str]:
        if found.changes == (self.ties.unreached,):
            yield (
                "No workload was seen to reach any changed line. Check that the launcher calls the code that "
                "you changed."
            )
        elif len(found.changes) == 1 and len(self.ties.units) > 1 and not self.named:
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

    def _write_patches(self, recorder: Recorder) -> None:
        """They keep the unreached hunks, which are there for something else than these workloads' speed."""
        from analysis.stats.attribution import attribute_runs

        results = read_results(recorder.folder, recorder.manifest, recorder.records)
        grids = attribute_runs(results, anchored=False)
        if not _smallest_working(grids):
            return
        unreached = {name for name, hunks in self._changes.items() if not hunks & self.ends.reached}
        kept = self.outline.grid.varied_in(_smallest_working(grids, unreached))
        best = self.ends.files(self._hunks(kept))
        for name, version, on in (
            ("fastest.patch", "old", frozenset()),
            ("trim.patch", "new", self._everything),
        ):
            saved = self.ends.files(on)
            if kept and (data := b"".join(patch(path, saved[path], best[path]) for path in sorted(best))):
                write_bytes(recorder.folder, name, data)
                say(f"{name}, in the run folder, turns the {version} version into {cell_name(kept)}.")


def _smallest_working(grids: Sequence[Attribution], also: Set[str] = frozenset()) -> Cell:
    """It has what each workload needs to be fastest, and passed the gate on all of them."""
    found = [each for each in grids if each.enough]
    needed = {name for each in found for name in each.cell(each.enough).on} | also
    passes = Counter(cell.on for each in found for cell in each.cells if cell.status == "ok")
    return min((on for on in passes if passes[on] == len(found) and needed <= {*on}), key=len, default=())
