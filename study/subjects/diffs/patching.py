"""Patches that leave out the changes that buy no time. None is written until its result is tested."""

from __future__ import annotations

import functools
import shlex
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from analysis.folder.read import read_results
from analysis.folder.recorder import Recorder
from analysis.folder.writing import write_bytes
from analysis.formats import listed, plural, printable
from study.process.progress import say
from study.subjects.diffs.by_hunks import ByHunks
from study.subjects.diffs.comparison import VersionComparison
from study.subjects.diffs.division import Division
from study.subjects.diffs.other_sizes import OtherSizes
from study.subjects.diffs.users_tests import failure_of_tests
from variants.cells import Cell
from variants.diff.git import Repository
from variants.diff.patches import patch
from variants.diff.ties import Hunks
from variants.diff.trials import most_that_hold
from variants.diff.trimming import reason_to_keep, trimmed

if TYPE_CHECKING:
    from analysis.stats.records import Attribution

_TRIM, _FASTEST = "trim.patch", "fastest.patch"


class Patching:
    def __init__(self, comparison: VersionComparison, by_hunks: ByHunks, division: Division) -> None:
        self._comparison, self._ends, self._trials = comparison, comparison.ends, by_hunks.trials
        self._toggles, self._ties = division.toggles, by_hunks.ideas.ties
        self._changes = {
            each.name: own for each, own in zip(self._toggles, by_hunks.ideas.changes, strict=True)
        }
        self._sizes = OtherSizes(comparison)
        self._failure_of_tests = functools.cache(functools.partial(failure_of_tests, comparison.trees))

    def write(self, test: str | None, recorder: Recorder) -> None:
        idle = self._buying_no_time(recorder)
        if not test:
            if idle:
                say(f"For a patch without {listed(idle)}, repeat this with --resume and --test COMMAND.")
            return
        for name in (_TRIM, _FASTEST):
            (recorder.folder / name).unlink(missing_ok=True)
        if not idle:
            say("There is no patch: it would have to keep all of the changes, or none.")
        elif removed := self._removable(idle, test):
            self._save(recorder.folder, removed)
        else:
            say("There is no patch.")

    def _buying_no_time(self, recorder: Recorder) -> list[str]:
        """The names of the changes that buy no time, in reverse order: each before any that it requires."""
        from analysis.stats.attribution import attribute_runs

        results = read_results(recorder.folder, recorder.manifest, recorder.records)
        grids = attribute_runs(results, anchored=False)
        kept = self._changes.keys() & smallest_working(grids)
        if not kept or any(found.cells[-1].status != "ok" for found in grids):
            return []
        return [name for name in reversed(self._changes) if name not in kept]

    def _removable(self, idle: Sequence[str], test: str) -> list[str]:
        causes = {}

        def may_go(names: Sequence[str]) -> bool:
            causes[names[-1]] = cause = self._objection(names, test)
            return not cause

        removed = most_that_hold(idle, may_go)
        for name in (name for name in idle if name not in removed):
            say(printable(f"A patch cannot take out {name}: {causes[name]}."))
        return removed

    def _hunks(self, names: Sequence[str]) -> Hunks:
        kept = (own for name, own in self._changes.items() if name not in names)
        return frozenset().union(*map(self._changes.__getitem__, names)).difference(*kept)

    def _objection(self, names: Sequence[str], test: str) -> str:
        """Why a patch must not take these changes out. Empty if it may. The quickest checks come first."""
        for toggle in self._toggles:
            if toggle.name not in names and {*toggle.requires} & {*names}:
                return f"{toggle.name} needs it"
        if cause := reason_to_keep(self._hunks(names), self._ties):
            return cause
        left = trimmed(self._hunks(names), self._ties)
        if self._trials.gains(left, frozenset(self._ends.diff.hunks)):
            return "the result is slower than the new version, or does not pass the gate"
        tree = self._ends.unpadded_version(left)
        if cause := self._sizes.disagreement(tree):
            return cause
        if not (failure := self._failure_of_tests(test, tree)):
            return ""
        if before := self._failure_of_tests(test, self._ends.new):
            return f"your tests fail on the new version itself, with {before}"
        return f"your tests then fail, with {failure}"

    def _save(self, folder: Path, removed: Sequence[str]) -> None:
        everything, versions = frozenset(self._ends.diff.hunks), self._comparison.versions
        result = self._ends.files(trimmed(self._hunks(removed), self._ties))
        old_home = Path(versions.name).resolve() if Path(versions.name).is_dir() else versions.checkout
        for name, on, home in (
            (_FASTEST, frozenset[int](), old_home),
            (_TRIM, everything, versions.checkout),
        ):
            # git reads a patch's paths from the top of the repository, and skips any outside its folder.
            top, start = _top_of(home), self._ends.files(on)
            paths = {path: (home / path).relative_to(top).as_posix() for path in sorted(result)}
            write_bytes(
                folder, name, b"".join(patch(paths[each], start[each], result[each]) for each in paths)
            )
        command = shlex.join(["git", "-C", str(_top_of(versions.checkout)), "apply", str(folder / _TRIM)])
        say(
            f"{_TRIM} takes out {listed(removed)}. The result passes your tests, and agrees with the new "
            f"version at {plural(self._sizes.tried, 'other size')}. To apply it: {command}"
        )


def _top_of(folder: Path) -> Path:
    return repository.top if (repository := Repository.holding(folder)) else folder


def smallest_working(grids: Sequence[Attribution]) -> Cell:
    """The smallest cell that has what each workload needs to be fastest, and passed the gate on all."""
    found = [each for each in grids if each.enough]
    needed = {name for each in found for name in each.cell(each.enough).on}
    passes = Counter(cell.on for each in found for cell in each.cells if cell.status == "ok")
    return min((on for on in passes if passes[on] == len(found) and needed <= {*on}), key=len, default=())
