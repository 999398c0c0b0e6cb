"""Runs versions of a diff to learn whether they work, and whether their work and their times differ."""

from __future__ import annotations

import itertools
import re
import statistics
from collections.abc import Callable, Container, Iterable, Iterator, Sequence

from analysis.folder.files import digest
from analysis.results import HOST_TIME
from study.process.blame import reason
from study.process.progress import say
from study.process.watched import WatchedTarget
from study.subjects.diffs.comparison import INCOMPLETE, VersionComparison
from study.subjects.diffs.trial_log import TrialLog
from study.subjects.messages import CellReport
from study.targets.protocol import CellFailure, Timing
from variants.diff.ties import Hunks
from variants.diff.trials import Stage
from variants.errors import DefinitionError, InputError
from variants.launcher.options import Call

_REASON_WIDTH = 160
_PROCESSES = 3  # for each of two versions whose times are compared
_DEVICE_GAP, _HOST_GAP = 1.02, 1.1  # two times differ only if their ratio is above this
_FASTER, _SLOWER, _OTHER_KERNELS, _NO_TIME = "faster", "slower", "other kernels", "no time"


class TreeTrials:
    """Answers a search's questions (`Trials`) by running versions, and keeps the answers in the log.

    A version is a set of numbers, for which `tree_of` gives the tree.
    """

    def __init__(
        self,
        comparison: VersionComparison,
        log: TrialLog,
        tree_of: Callable[[Hunks], str],
        name_of: Callable[[Hunks], str],
    ) -> None:
        self._comparison, self._log, self._found = comparison, log, log.found
        self._tree_of, self._name_of = tree_of, name_of
        self._target, self._workloads = comparison.target, comparison.outline.workloads

    def works(self, on: Hunks) -> bool:
        self.try_ahead([on])
        return self._found.works[self._tree_of(on)]

    def same_work(self, on: Hunks, other: Hunks) -> bool:
        return self.is_same_work(self._tree_of(on), self._tree_of(other))

    def is_same_work(self, tree: str, other: str) -> bool:
        self._observe([tree, other])
        return bool(self._found.work[tree]) and self._found.work[tree] == self._found.work[other]

    def same_time(self, on: Hunks, other: Hunks) -> bool:
        return not self._gaps(on, other)

    def gains(self, before: Hunks, after: Hunks) -> bool:
        return any(gap.endswith((_FASTER, _NO_TIME)) for gap in self._gaps(before, after))

    def has_time_for(self, stage: Stage) -> bool:
        return self._log.has_time_for(stage, self._comparison.version_s)

    def seconds_for(self, trees: Iterable[str]) -> float:
        """An estimate of the time to gate and time these cells and the two controls."""
        comparison, workload = self._comparison, next(iter(self._workloads))
        calls = [comparison.call_of(tree, "", workload) for tree in trees]
        each = len(comparison.targets) * len(comparison.tunings())
        to_gate = sum(each - bool(comparison.known_verdict(self._target, call)) for call in calls)
        return to_gate * comparison.version_s + (len(calls) + 2) * self._found.timing_s

    def try_ahead(self, versions: Iterable[Hunks]) -> None:
        untried = self._next_batch(versions, self._found.works)
        failures: dict[str, CellFailure] = {}
        for workload in self._workloads if untried else ():
            left = {tree: self._name_of(on) for tree, on in untried.items() if tree not in failures}
            calls = [self._comparison.call_of(tree, name, workload) for tree, name in left.items()]
            for call, verdict in zip(calls, self._comparison.verdicts(self._target, calls), strict=True):
                if isinstance(verdict, CellFailure):
                    failures[call.version] = verdict
        self._found.works |= {tree: tree not in failures for tree in untried}
        if untried:
            self._log.save()
        for tree, on in untried.items():
            if tree not in (self._comparison.ends.old, self._comparison.ends.new):
                outcome = str(failures.get(tree, "works.")).replace(INCOMPLETE, "fails")
                # Cuts each path in the checkout to its file's name, to leave room for the cause.
                outcome = re.sub(rf"{re.escape(str(self._comparison.trees.checkout))}/(\S*/)?", "", outcome)
                say(f"Tried {self._name_of(on)}: {reason(outcome, _REASON_WIDTH)}")

    def look_ahead(self, versions: Iterable[Hunks]) -> None:
        self._observe(list(self._next_batch(versions, self._found.work)))

    def _next_batch(self, versions: Iterable[Hunks], known: Container[str]) -> dict[str, Hunks]:
        """The versions to run now, by tree. Empty if the first is already known.

        Otherwise it has the first, and as many of the next unknown ones as can run beside it.
        """
        batch, width = {}, self._comparison.pool.width
        for on in versions:
            if (tree := self._tree_of(on)) not in known:
                batch[tree] = on
            if not batch or len(batch) >= width:
                break
        return batch

    def _observe(self, trees: Sequence[str]) -> None:
        if new := [tree for tree in dict.fromkeys(trees) if tree not in self._found.work]:
            works = self._comparison.pool.side_by_side(self._digest_of_work, new)
            for tree, work in zip(new, works, strict=True):
                self._found.work[tree] = "" if isinstance(work, CellFailure) else work
            self._log.save()

    def _digest_of_work(self, tree: str) -> str:
        """A hash of this version's work on every target, workload and tuning. Empty if it is unknown."""
        comparison = self._comparison
        settings = itertools.product(comparison.targets, self._workloads, comparison.tunings())
        try:
            works = [
                self._work(target, comparison.call_of(tree, "a trial", workload, tuning))
                for target, workload, tuning in settings
            ]
        except (DefinitionError, InputError):
            return ""
        return digest(repr(works).encode()) if any(works) else ""

    def _work(self, target: WatchedTarget, call: Call) -> str:
        """What identifies a call's work. It is taken from an earlier gate, or else from one plain call."""
        if isinstance(report := self._comparison.known_verdict(target, call), CellReport):
            return report.work
        try:
            return self._comparison.runs(target).processes.run(call, lambda process: process.ask("call")).work
        except CellFailure:
            if not self._comparison.choices.tuned:  # a tuned value may not fit in any version
                raise
            return ""

    def _gaps(self, before: Hunks, after: Hunks) -> list[str]:
        """The ways in which two versions' timings differ, in words. Empty if they are alike.

        On a card, a difference counts only if a second set of processes shows it too.
        """
        trees = self._tree_of(before), self._tree_of(after)
        if (key := " to ".join(trees)) not in self._found.gaps:
            self.try_ahead([before, after])
            gaps = self._timed_gaps(trees) if self.works(before) and self.works(after) else {_NO_TIME}
            if gaps and _NO_TIME not in gaps and self._target.setup.kind == "measured":
                gaps &= self._timed_gaps(trees)
            self._found.gaps[key] = sorted(gaps)
            self._log.save()
        return self._found.gaps[key]

    def _timed_gaps(self, trees: Sequence[str]) -> set[str]:
        gaps, repeats = set[str](), _PROCESSES if self._target.setup.kind == "measured" else 1
        for workload in self._workloads:
            calls = [self._comparison.call_of(tree, "a trial", workload) for tree in trees]
            try:
                before, after = self._comparison.timings(calls, repeats)
            except CellFailure:
                return {_NO_TIME}
            gaps.update(f"{workload}: {gap}" for gap in _gaps_between(before, after))
        return gaps


def _gaps_between(before: Sequence[Timing], after: Sequence[Timing]) -> Iterator[str]:
    launched = [sum(each.calls for each in own[0].kernels) for own in (before, after)]
    if launched[0] != launched[1]:
        yield _OTHER_KERNELS
    on_device = ([statistics.median(each.samples_us) for each in own] for own in (before, after))
    on_host = (
        [fact.value for each in own for fact in each.facts if fact.name == HOST_TIME]
        for own in (before, after)
    )
    for place, (old, new), least in (("device", on_device, _DEVICE_GAP), ("host", on_host, _HOST_GAP)):
        for word, slow, quick in ((_FASTER, old, new), (_SLOWER, new, old)):
            if old and new and min(slow) > max(quick) and min(slow) > least * min(quick):
                yield f"on the {place} it is {word}"
