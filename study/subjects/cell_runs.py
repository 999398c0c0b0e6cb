"""A launcher's cells on one target. Each is started, called, checked and timed in processes of its own."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import os
import statistics
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from study.gate.values import OWN_VALUES, REFERENCE, InputValues, NotRecorded
from study.process import CORES
from study.process.forking import Crashed, Hung
from study.process.output import print_to
from study.process.pool import MOST_ALIVE, CellProcess
from study.subjects.kernel_facts import with_compiled
from study.subjects.messages import CellReport, RightResultFiles
from study.subjects.processes import CellProcesses
from study.targets.protocol import (
    CellFailure,
    Fact,
    NotCompiled,
    NotLaunchable,
    Timing,
    Unsupported,
    WrongResult,
)
from variants.cells import cell_name
from variants.errors import AblationError, DefinitionError, InputError
from variants.launcher.options import Call

GateVerdict = CellReport | CellFailure
# Parts of the baseline's results (see `study.gate.baseline`) that a cell's gate may need. On a card the
# baseline saves them in advance, which is cheaper than restarting a cell that needs one. It spends about as
# long on this as its process took to start.
_RECORDED_AHEAD = ("usual_moves", "series", "undefined", "most_moves")
_LEAST_START_S = 1.0


@dataclass(frozen=True)
class BaselineRun:
    """The cell whose results are a workload's right ones: the baseline, or the next if that cannot run."""

    call: Call
    report: CellReport
    folder: Path


class _BaselineSearch:
    """Tries the candidates in order, until one runs and so becomes the baseline.

    Other cells start and compile while the first candidate runs. If that fails they end their processes, so
    that the next candidate has room.
    """

    def __init__(self, candidates: Sequence[Call]) -> None:
        self.candidates = candidates
        self.failures: dict[Call, CellFailure] = {}
        self.found: Future[BaselineRun | None] = Future()
        self.started, self.first_ended = threading.Event(), threading.Event()

    def wait_for_baseline(self, process: CellProcess) -> BaselineRun:
        """Waits for the baseline. Raises `_NoBaselineYet` if the first candidate fails, or on a stop."""
        while not self.found.done():
            if self.first_ended.is_set() or process.stopping.is_set():
                break
            wait([self.found], 0.02)
        if not self.found.done() or not (baseline := self.found.result()):
            raise _NoBaselineYet
        return baseline


class _NoBaselineYet(Exception):
    """Ends a cell's process, which starts again once the baseline is known."""


class CellRuns:
    def __init__(self, processes: CellProcesses) -> None:
        self.processes, self._pool = processes, processes.pool
        self._estimates = processes.pool.target.setup.kind == "estimated"
        self._searches: dict[str, _BaselineSearch] = {}
        self._copies_us: dict[tuple[int, int], float | None] = {}

    def _run_cell(self, process: CellProcess, call: Call, search: _BaselineSearch) -> CellReport:
        """Calls and checks a cell that is not the baseline. On a card, later processes give its times."""
        process.ask("call")
        baseline = search.wait_for_baseline(process)
        report = process.ask("gate", self.expectation(call, baseline), False)
        report, trials = self._estimate_or_rehearse(process, report), baseline.report.odd_trials
        oddities = self._on_odd_inputs(process, "oddities", trials) if trials else None
        return dataclasses.replace(report, oddities=oddities or ())

    def _run_baseline(self, process: CellProcess, call: Call, search: _BaselineSearch) -> CellReport:
        search.started.set()
        try:
            search.found.set_result(baseline := self._as_baseline(process, call))
        finally:
            search.first_ended.set()
        return baseline.report

    def _as_baseline(self, process: CellProcess, call: Call) -> BaselineRun:
        """Checks the baseline against a second call or the reference, and saves its results for the rest."""
        folder, started = self.processes.new_folder(), time.monotonic()
        baseline = BaselineRun(call, process.ask("call"), folder)
        start_s = max(_LEAST_START_S, time.monotonic() - started)  # long, if the launcher imports much
        report = process.ask("gate", self.expectation(call, baseline), True)
        process.ask("record", "first_call", OWN_VALUES, folder)
        report = self._estimate_or_rehearse(process, report)
        every_values = [OWN_VALUES, *([report.later.values] if report.later else [])]
        for values in every_values[1:]:
            process.ask("record", "first_call", values, folder)
        until = time.monotonic() + start_s
        for part, values in itertools.product(() if self._estimates else _RECORDED_AHEAD, every_values):
            if time.monotonic() < until:
                process.ask("record", part, values, folder)
        trials = self._on_odd_inputs(process, "odd_trials")
        return BaselineRun(call, dataclasses.replace(report, odd_trials=trials), folder)

    def _estimate_or_rehearse(self, process: CellProcess, report: CellReport) -> CellReport:
        """On the model, estimates the time. On a card, tries out the timing. Both check a later call."""
        if not self._estimates:
            kernels = process.ask("rehearse")
            report = dataclasses.replace(
                report, kernels=kernels, facts=report.facts + process.ask("memory_facts")
            )
        else:
            try:
                report = dataclasses.replace(report, timing=self.timing(process, report))
            except (Crashed, Hung, WrongResult):
                raise
            except CellFailure as failure:  # its results are right, so it can still be the baseline
                report = dataclasses.replace(report, timing=failure)
        later, cautions = process.ask("later_calls")
        return dataclasses.replace(report, later=later, cautions=report.cautions or cautions)

    def _on_odd_inputs(self, process: CellProcess, request: str, *arguments: object) -> Any:
        """Sends a request that uses unusual inputs. They may be invalid, so a crash only gives None."""
        self.processes.note(process)
        with contextlib.suppress(Crashed, Hung):
            return process.ask(request, *arguments)
        return None

    def check_all(
        self,
        calls: Sequence[Call],
        candidates: Sequence[Call],
        advance: Callable[[], None] = lambda: None,
    ) -> list[GateVerdict]:
        """Checks the calls of one workload side by side. Its baseline is the first candidate that runs."""
        first, workload = candidates[0], candidates[0].workload
        search = self._searches.setdefault(workload, _BaselineSearch(candidates))
        waiting = list(dict.fromkeys(calls if search.found.done() else [first, *calls]))

        def verdict(call: Call) -> CellReport:
            if call == first and not search.found.done():
                self._find_baseline(search)
            return self._checked(call, search)

        verdicts = dict(zip(waiting, self._pool.side_by_side(verdict, waiting, advance), strict=True))
        return [verdicts[call] for call in calls]

    def time_all(self, calls: Sequence[Call], advance: Callable[[], None]) -> list[float | CellFailure]:
        """Times each call in µs without checking it, to choose among tuned values."""

        def in_process(process: CellProcess) -> float:
            process.ask("call")
            return statistics.median(process.ask("time").samples_us)

        def time_us(call: Call) -> float:
            try:
                return self.processes.run(call, in_process)
            except AblationError as error:
                raise _cell_failure_in_a_diff(error, call) from None

        # On a card, some compile while others wait for their turn.
        threads = CORES if self._estimates else MOST_ALIVE
        return self._pool.side_by_side(time_us, calls, advance, threads)

    def baseline(self, workload: str) -> BaselineRun | None:
        found = self._searches[workload].found
        return None if found.exception() else found.result()

    def forget_baseline(self, workload: str) -> None:
        self._searches.pop(workload, None)

    def expectation(self, call: Call, baseline: BaselineRun) -> RightResultFiles:
        """Where this cell's gate finds the right results: the baseline's files, or the reference's."""
        if self.processes.options.reference:
            return RightResultFiles(
                baseline.folder, "the reference", (), self._reference(call), baseline.report.later
            )
        source = "the baseline" if baseline.call.cell == cell_name(()) else baseline.call.cell
        return RightResultFiles(baseline.folder, source, baseline.report.drawn, later=baseline.report.later)

    def record(self, call: Call, missing: NotRecorded) -> None:
        """Runs the baseline or the reference again, to save the part that this cell's gate asked for."""
        part, values = missing.wanted
        if part == REFERENCE:
            self._record_reference(call, [values])
            return
        baseline = self.baseline(call.workload)
        assert baseline
        file = baseline.folder / values.file_name(part)

        def job(process: CellProcess) -> None:
            process.ask("call")
            if part == "precise":  # it runs in a wider type, about which a compiler may print pages
                process.run(print_to, Path(os.devnull), timeout_s=self._pool.target.timeout_s)
            process.ask("record", part, values, baseline.folder)

        def run() -> None:
            try:
                self.processes.run(baseline.call, job)
            except CellFailure:
                if part != "precise":
                    raise
                file.touch()  # the baseline may crash in a wider type. An empty file means no results.

        self.processes.once(file, run)

    def timing(self, process: CellProcess, report: CellReport) -> Timing:
        """Times the cell, and adds the time of a copy of as many bytes, which is taken once for each size."""
        timing, size = process.ask("time"), (report.tensor_bytes, report.fed_bytes)
        if size not in self._copies_us:
            self._copies_us[size] = process.ask("copy_us")
        copy = [Fact("copy_time", us, "us") for us in [self._copies_us[size]] if us]
        timing = dataclasses.replace(timing.with_facts(copy), kernels=timing.kernels or report.kernels)
        return with_compiled(timing, [(each.plan, each.compiled) for each in report.launches])

    def _find_baseline(self, search: _BaselineSearch) -> None:
        """A candidate is passed over if it does not fit or compile, or if --reference finds it wrong."""
        try:
            for call in search.candidates:
                try:
                    self._run_with_recorded_parts(
                        call, functools.partial(self._run_baseline, call=call, search=search)
                    )
                    return
                except CellFailure as failure:
                    search.failures[call] = failure
                    is_only_baseline = call == search.candidates[0] and not self.processes.choices.tuned
                    if isinstance(failure, Unsupported) and is_only_baseline:
                        raise DefinitionError(f"{failure}. The baseline cannot be left out.") from None
                    cannot_run = isinstance(failure, NotCompiled | NotLaunchable | Unsupported)
                    if not (cannot_run or self.processes.options.reference):
                        raise type(failure)(
                            f"{call.cell}, which is the reference, failed: {failure}"
                        ) from None
            search.found.set_result(None)
        except BaseException as error:
            if not search.found.done():
                search.found.set_exception(error)
            raise
        finally:
            search.started.set()

    def _checked(self, call: Call, search: _BaselineSearch) -> CellReport:
        """The verdict on one cell. The baseline's is known already, and any other needs a process."""
        search.started.wait()
        while True:
            if search.first_ended.is_set() or search.found.done():
                baseline = search.found.result()
                if call in search.failures or not baseline:
                    raise search.failures.get(call) or next(iter(search.failures.values()))
                if call == baseline.call:
                    return baseline.report
            try:
                return self._run_with_recorded_parts(
                    call, functools.partial(self._run_cell, call=call, search=search)
                )
            except _NoBaselineYet:
                wait([search.found])
            except AblationError as error:
                search.found.result()  # if the baseline fails too, its error is the one to report
                raise _cell_failure_in_a_diff(error, call) from None

    def _run_with_recorded_parts(self, call: Call, job: Callable[[CellProcess], CellReport]) -> CellReport:
        """Runs the job. If its gate lacks a part of the baseline, saves that part and runs it again."""
        if self.processes.options.reference:
            self._record_reference(call, [OWN_VALUES, InputValues(frozenset())])
        while True:
            try:
                return self.processes.run(call, job)
            except NotRecorded as missing:
                self.record(call, missing)

    def _reference(self, call: Call) -> Path:
        """The folder with the reference's results. Cells that give it the same arguments share one."""
        takes = self.processes.choices.reference_takes
        taken = tuple(each for each in call.levels if takes is None or each[0] in takes)
        return self.processes.scratch_path("reference", taken)

    def _record_reference(self, call: Call, every_values: Sequence[InputValues]) -> None:
        """Saves the reference's results on each of the values. For a diff, it runs in the old version."""
        folder = self._reference(call)
        own = dataclasses.replace(call, version=self._searches[call.workload].candidates[0].version)

        def job(process: CellProcess) -> None:
            folder.mkdir(exist_ok=True)
            for values in every_values:
                process.ask("record", REFERENCE, values, folder)

        try:
            self.processes.once((folder, *every_values), lambda: self.processes.run(own, job))
        except CellFailure as failure:  # it crashed or hung
            raise DefinitionError(f"The reference failed: {failure}") from None


def _cell_failure_in_a_diff(error: AblationError, call: Call) -> AblationError:
    """A mistake in the launcher ends the run. In a diff it fails only the cell, which may lack a hunk."""
    if call.version and isinstance(error, DefinitionError | InputError):
        return CellFailure(call.cause_in(error))
    return error
