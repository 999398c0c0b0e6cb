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

from study.gate.values import OWN_VALUES, REFERENCE, NotRecorded, Values
from study.process import CORES
from study.process.forking import Crashed, Hung
from study.process.output import print_to
from study.process.pool import MOST_ALIVE, CellProcess
from study.subjects.kernel_facts import with_compiled
from study.subjects.processes import CellProcesses
from study.subjects.seen import Expectation, Seen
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
from variants.launcher.order import Call

Verdict = Seen | CellFailure
# On a card these cost less than the processes that would have to start again for want of them.
_PARTS_AHEAD = ("usual_moves", "lines", "undefined", "most_moves")
_LEAST_START_S = 1.0


@dataclass(frozen=True)
class BaselineRun:
    """The cell whose results are a workload's right ones: the baseline, or the next if that cannot run."""

    call: Call
    seen: Seen
    folder: Path


class _BaselineSearch:
    """Other cells start and compile while the first candidate runs. They must never keep the next waiting."""

    def __init__(self, candidates: Sequence[Call]) -> None:
        self.candidates = candidates
        self.failures: dict[Call, CellFailure] = {}
        self.found: Future[BaselineRun | None] = Future()
        self.started, self.first_ended = threading.Event(), threading.Event()

    def awaited_by(self, process: CellProcess) -> BaselineRun:
        while not self.found.done():
            if self.first_ended.is_set() or process.stopping.is_set():
                break
            wait([self.found], 0.02)
        if not self.found.done() or not (baseline := self.found.result()):
            raise _NoBaselineYet
        return baseline


class _NoBaselineYet(Exception):
    pass


class CellRuns:
    def __init__(self, processes: CellProcesses) -> None:
        self.processes, self._pool = processes, processes.pool
        self._estimates = processes.pool.target.setup.kind == "estimated"
        self._searches: dict[str, _BaselineSearch] = {}
        self._copies_us: dict[tuple[int, int], float | None] = {}

    def _run_cell(self, process: CellProcess, call: Call, search: _BaselineSearch) -> Seen:
        """A cell's way through its first process. A card's reported times come from later ones."""
        process.ask("call")
        baseline = search.awaited_by(process)
        seen = process.ask("gate", self.expectation(call, baseline), False)
        seen, trials = self._estimated_or_rehearsed(process, seen), baseline.seen.odd_trials
        oddities = self._on_odd_inputs(process, "oddities", trials) if trials else None
        return dataclasses.replace(seen, oddities=oddities or ())

    def _run_baseline(self, process: CellProcess, call: Call, search: _BaselineSearch) -> Seen:
        search.started.set()
        try:
            search.found.set_result(baseline := self._as_baseline(process, call))
        finally:
            search.first_ended.set()
        return baseline.seen

    def _as_baseline(self, process: CellProcess, call: Call) -> BaselineRun:
        """It is checked against a second call of itself, or against the reference."""
        folder, started = self.processes.new_folder(), time.monotonic()
        baseline = BaselineRun(call, process.ask("call"), folder)
        start_s = max(_LEAST_START_S, time.monotonic() - started)  # long, if the launcher imports much
        seen = process.ask("gate", self.expectation(call, baseline), True)
        process.ask("record", "first_call", OWN_VALUES, folder)
        seen = self._estimated_or_rehearsed(process, seen)
        every_values = [OWN_VALUES, *([seen.later.values] if seen.later else [])]
        for values in every_values[1:]:
            process.ask("record", "first_call", values, folder)
        until = time.monotonic() + start_s
        for part, values in itertools.product(() if self._estimates else _PARTS_AHEAD, every_values):
            if time.monotonic() < until:
                process.ask("record", part, values, folder)
        trials = self._on_odd_inputs(process, "odd_trials")
        return BaselineRun(call, dataclasses.replace(seen, odd_trials=trials), folder)

    def _estimated_or_rehearsed(self, process: CellProcess, seen: Seen) -> Seen:
        """Either checks a later call, of the kind that is timed."""
        if not self._estimates:
            kernels = process.ask("rehearse")
            seen = dataclasses.replace(seen, kernels=kernels, facts=seen.facts + process.ask("memory_facts"))
        else:
            try:
                seen = dataclasses.replace(seen, timing=self.timing(process, seen))
            except (Crashed, Hung, WrongResult):
                raise
            except CellFailure as failure:  # its results are right, so it can still be the baseline
                seen = dataclasses.replace(seen, timing=failure)
        later, cautions = process.ask("later_calls")
        return dataclasses.replace(seen, later=later, cautions=seen.cautions or cautions)

    def _on_odd_inputs(self, process: CellProcess, request: str, *arguments: object) -> Any:
        """They may be no valid ones, so a crash on them says nothing, and gives None."""
        self.processes.note(process)
        with contextlib.suppress(Crashed, Hung):
            return process.ask(request, *arguments)
        return None

    def check_all(
        self,
        calls: Sequence[Call],
        candidates: Sequence[Call],
        advance: Callable[[], None] = lambda: None,
    ) -> list[Verdict]:
        """Side by side. They are of one workload, whose baseline is the first of the candidates that runs."""
        first, workload = candidates[0], candidates[0].workload
        search = self._searches.setdefault(workload, _BaselineSearch(candidates))
        waiting = list(dict.fromkeys(calls if search.found.done() else [first, *calls]))

        def verdict(call: Call) -> Seen:
            if call == first and not search.found.done():
                self._find_baseline(search)
            return self._checked(call, search)

        verdicts = dict(zip(waiting, self._pool.side_by_side(verdict, waiting, advance), strict=True))
        return [verdicts[call] for call in calls]

    def time_all(self, calls: Sequence[Call], advance: Callable[[], None]) -> list[float | CellFailure]:
        """Each one's µs, unchecked, to choose among tuned values."""

        def in_process(process: CellProcess) -> float:
            process.ask("call")
            return statistics.median(process.ask("time").samples_us)

        def time_us(call: Call) -> float:
            try:
                return self.processes.run(call, in_process)
            except AblationError as error:
                raise _costing_only_a_version(error, call) from None

        # On a card, some compile while others wait for their turn.
        threads = CORES if self._estimates else MOST_ALIVE
        return self._pool.side_by_side(time_us, calls, advance, threads)

    def baseline(self, workload: str) -> BaselineRun | None:
        found = self._searches[workload].found
        return None if found.exception() else found.result()

    def forget_baseline(self, workload: str) -> None:
        self._searches.pop(workload, None)

    def expectation(self, call: Call, baseline: BaselineRun) -> Expectation:
        if self.processes.order.reference:
            return Expectation(
                baseline.folder, "the reference", (), self._reference(call), baseline.seen.later
            )
        source = "the baseline" if baseline.call.cell == cell_name(()) else baseline.call.cell
        return Expectation(baseline.folder, source, baseline.seen.drawn, later=baseline.seen.later)

    def record(self, call: Call, missing: NotRecorded) -> None:
        """Runs the baseline or the reference again, for what this cell's gate asked for."""
        part, values = missing.wanted
        if part == REFERENCE:
            self._record_reference(call, [values])
            return
        baseline = self.baseline(call.workload)
        assert baseline
        file = baseline.folder / values.file_name(part)

        def job(process: CellProcess) -> None:
            process.ask("call")
            if part == "precise":  # a compiler may print pages about a type that the user never chose
                process.run(print_to, Path(os.devnull), timeout_s=self._pool.target.timeout_s)
            process.ask("record", part, values, baseline.folder)

        def run() -> None:
            try:
                self.processes.run(baseline.call, job)
            except CellFailure:
                if part != "precise":
                    raise
                file.touch()  # in a type that it was not written for, it may crash

        self.processes.once(file, run)

    def timing(self, process: CellProcess, seen: Seen) -> Timing:
        """With the time of a copy of as many bytes, which is taken once."""
        timing, size = process.ask("time"), (seen.tensor_bytes, seen.fed_bytes)
        if size not in self._copies_us:
            self._copies_us[size] = process.ask("copy_us")
        copy = [Fact("copy_time", us, "us") for us in [self._copies_us[size]] if us]
        timing = dataclasses.replace(timing.with_facts(copy), kernels=timing.kernels or seen.kernels)
        return with_compiled(timing, [(each.plan, each.compiled) for each in seen.launches])

    def _find_baseline(self, search: _BaselineSearch) -> None:
        """The next stands in for a baseline that does not fit or compile, or that --reference refutes."""
        try:
            for call in search.candidates:
                try:
                    self._run_recording(call, functools.partial(self._run_baseline, call=call, search=search))
                    return
                except CellFailure as failure:
                    search.failures[call] = failure
                    is_only_baseline = call == search.candidates[0] and not self.processes.choices.tuned
                    if isinstance(failure, Unsupported) and is_only_baseline:
                        raise DefinitionError(f"{failure}. The baseline cannot be left out.") from None
                    cannot_run = isinstance(failure, NotCompiled | NotLaunchable | Unsupported)
                    if not (cannot_run or self.processes.order.reference):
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

    def _checked(self, call: Call, search: _BaselineSearch) -> Seen:
        search.started.wait()
        while True:
            if search.first_ended.is_set() or search.found.done():
                baseline = search.found.result()
                if call in search.failures or not baseline:
                    raise search.failures.get(call) or next(iter(search.failures.values()))
                if call == baseline.call:
                    return baseline.seen
            try:
                return self._run_recording(call, functools.partial(self._run_cell, call=call, search=search))
            except _NoBaselineYet:
                wait([search.found])
            except AblationError as error:
                search.found.result()  # a mistake that every cell shares is told as the baseline's
                raise _costing_only_a_version(error, call) from None

    def _run_recording(self, call: Call, job: Callable[[CellProcess], Seen]) -> Seen:
        """Starts again whenever its gate has asked for something that first had to be recorded."""
        if self.processes.order.reference:
            self._record_reference(call, [OWN_VALUES, Values(frozenset())])
        while True:
            try:
                return self.processes.run(call, job)
            except NotRecorded as missing:
                self.record(call, missing)

    def _reference(self, call: Call) -> Path:
        """The folder with its results for this cell's arguments."""
        takes = self.processes.choices.reference_takes
        taken = tuple(each for each in call.levels if takes is None or each[0] in takes)
        return self.processes.file_for("reference", taken)

    def _record_reference(self, call: Call, every_values: Sequence[Values]) -> None:
        """For a diff, it runs with the old version."""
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


def _costing_only_a_version(error: AblationError, call: Call) -> AblationError:
    """A mistake in the launcher ends the run, unless it is one that half of a diff may make."""
    if call.version and isinstance(error, DefinitionError | InputError):
        return CellFailure(call.cause_in(error))
    return error
