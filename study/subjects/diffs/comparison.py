"""A launcher that is run on versions of a checkout, each in a tree of its own."""

from __future__ import annotations

import contextlib
import dataclasses
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from analysis.folder.manifest import Settings
from analysis.folder.schema import Prepared
from analysis.results import RESERVED_NAMES
from study.process.parallel import Targets
from study.process.pool import Pool
from study.process.watched import WatchedTarget
from study.subjects.cell_runs import GateVerdict
from study.subjects.diffs.ends import Ends
from study.subjects.diffs.libraries import importing_meanwhile
from study.subjects.launcher import LauncherSubject
from study.subjects.messages import CellReport
from study.subjects.protocol import PreparedCell, UserFiles
from study.subjects.tunings import Advance, TunedValues
from study.targets.protocol import CellFailure, Timing, Unsupported, WrongResult
from variants.cells import Cell
from variants.diff.changes import check_numbers, named_changes
from variants.diff.trees import Trees
from variants.diff.versions import find_commits, find_steps, find_versions
from variants.launcher.options import Call, Choices

INCOMPLETE = "these changes fail without the rest"


class VersionComparison(LauncherSubject):
    """Gates and times any version. It starts by running the two ends once, to see which hunks they reach."""

    trees: Trees

    def __init__(self, settings: Settings, files: UserFiles, targets: Targets) -> None:
        super().__init__(settings, files, targets)
        self.targets = targets.open(self.outline.settings)
        self._verdicts: dict[tuple[WatchedTarget, Call], GateVerdict] = {}
        started = time.monotonic()
        place = self.runs(self.target).processes.place(Call("", "", ()))
        with importing_meanwhile(self.target, self.ends.libraries, place):
            self.ends.compare([self.call_of("", "a trial", workload) for workload in self.outline.workloads])
        self.gating_s = time.monotonic() - started  # so far, that is the compiling of the two ends
        self.reserved = {*RESERVED_NAMES, *self.choices.grid.held_on}
        self.named = named_changes(settings.change or (), self.reserved)
        check_numbers(self.named, self.ends.diff.hunks)

    def _find_choices(self, settings: Settings) -> Choices:
        launcher = Path(self.options.launcher.rpartition(":")[0]).resolve()
        if not launcher.is_file():
            self.imported()  # says what is wrong with it
        self.versions = versions = find_versions(str(settings.since), launcher, self._modules_imported)
        steps = find_commits(versions) if settings.commits else find_steps(versions, settings.step or ())
        folder = Path(tempfile.mkdtemp("-trees", dir=self.target.server.scratch))
        self.trees = Trees(versions, folder, settings.build)
        processes = self.runs(self.target).processes
        processes.trees = self.trees
        self.ends = Ends(versions, steps, processes)
        return self.ends.imported()

    def _modules_imported(self) -> list[Path]:
        """The user's modules that the launcher imports in the checkout itself, up to the end of one call."""
        processes = self.runs(self.target).processes
        self.choices = processes.choices = self.imported()
        call = self.call_of("", "new", next(iter(self.choices.workloads)))
        with contextlib.suppress(CellFailure):  # reported later, when the new version runs in its tree
            processes.run(call, lambda process: process.ask("call"))
        modules = list(self.user_files())
        self._files.modules.clear()
        return modules

    def call_of(self, tree: str, name: str, workload: str, tuning: TunedValues | None = None) -> Call:
        levels = self.levels(workload, self.choices.grid.held_on, tuning or self.tunings()[0])
        return Call(name, workload, levels, tree)

    def baselines(self, workload: str) -> list[Call]:
        """The old version comes first. If --reference shows it to be wrong, the new one is the baseline."""
        ends = ((self.ends.old, "baseline"), (self.ends.new, "the new version"))
        return [self.call_of(tree, name, workload, each) for tree, name in ends for each in self.tunings()]

    def verdicts(
        self, target: WatchedTarget, calls: Sequence[Call], advance: Advance = lambda: None
    ) -> list[GateVerdict]:
        """Gates each call only once. A failure of a part of the diff, unlike an end's, is `Unsupported`."""
        if new := [call for call in calls if (target, call) not in self._verdicts]:
            started, verdicts = time.monotonic(), super().verdicts(target, new, advance)
            if any(isinstance(each, CellReport) for each in verdicts):
                self.gating_s += time.monotonic() - started
            for call, verdict in zip(new, verdicts, strict=True):
                if isinstance(verdict, CellReport) and not self._is_an_end(call):
                    verdict = self._with_an_ends_forms(target, call, verdict)
                if isinstance(verdict, CellFailure) and not self._is_an_end(call):
                    status = "" if verdict.status in ("unsupported", "failed") else f"{verdict.status}: "
                    verdict = Unsupported(f"{INCOMPLETE} ({status}{verdict})")
                self._verdicts[target, call] = verdict
        return [self._verdicts[target, call] for call in calls]

    def known_verdict(self, target: WatchedTarget, call: Call) -> GateVerdict | None:
        return self._verdicts.get((target, call))

    @property
    def pool(self) -> Pool:
        return self.runs(self.target).processes.pool

    @property
    def version_s(self) -> float:
        """How long a version that works has taken to compile and gate, on all workloads."""
        calls_each = len(self.outline.workloads)
        passed = sum(isinstance(each, CellReport) for each in self._verdicts.values())
        return self.gating_s / max(2, passed / calls_each)

    def timings(self, calls: Sequence[Call], repeats: int) -> list[list[Timing]]:
        """Times calls of one workload in turns, `repeats` times each. If one fails, that is raised."""
        jobs = []
        for call, verdict in zip(calls, self.verdicts(self.target, calls), strict=True):
            if isinstance(verdict, CellFailure):
                raise verdict
            jobs.append(self._ready(self.target, call, (), verdict))
        try:
            for job in jobs * repeats:
                job.announce()
            taken = [job.time(self.target) for job in jobs * repeats if job.time]
        finally:
            self._batches[self.target].cancel()
        return [taken[place :: len(jobs)] for place in range(len(jobs))]

    def refusal(self, call: Call, cause: str) -> CellFailure:
        return super().refusal(call, cause) if self._is_an_end(call) else Unsupported(cause)

    def restore(
        self, target: WatchedTarget, workload: str, recorded: Sequence[tuple[Cell, Prepared]]
    ) -> list[PreparedCell]:
        if any(record.choices for _, record in recorded):  # the trials' autotuners may have chosen otherwise
            self._verdicts.clear()
            self.runs(target).forget_baseline(workload)
        return super().restore(target, workload, recorded)

    def _with_an_ends_forms(self, target: WatchedTarget, call: Call, report: CellReport) -> GateVerdict:
        """Each result must have the shape and the type that it has in the old version or in the new."""
        if not report.other_forms:
            return report
        [new] = self.verdicts(target, [dataclasses.replace(call, version=self.ends.new)])
        odd = [
            each
            for each in report.other_forms
            if not isinstance(new, CellReport) or each not in new.other_forms
        ]
        return WrongResult(f"{odd[0]}, as in neither version") if odd else report

    def _is_an_end(self, call: Call) -> bool:
        return call.version in (self.ends.old, self.ends.new)
