"""A launcher as a subject: its cells, the values that are tuned for each, and what the run records."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from analysis.folder.files import digest, kernel_file
from analysis.folder.manifest import Settings
from analysis.folder.schema import CELL, Prepared
from analysis.results import Caution, PublishedTime
from study.process.blame import reason
from study.process.forking import Crashed, ForkServer, Hung
from study.process.parallel import Targets
from study.process.progress import say, stage
from study.process.watched import WatchedTarget
from study.subjects.cell_runs import CellRuns, GateVerdict
from study.subjects.differences import differences
from study.subjects.messages import CellReport
from study.subjects.processes import CellProcesses, SourceSnapshot
from study.subjects.protocol import (
    MAX_TIMES,
    WHOLE,
    Outline,
    PreparedCell,
    Role,
    UserFiles,
    launch_facts,
    launch_record,
    split_vary,
    toggle_infos,
)
from study.subjects.stubbed import stub_notes, unshared_failure
from study.subjects.timing_batches import GatedCell, TimingBatches
from study.subjects.tunings import Advance, ChosenOption, Option, TunedValues, choose_tunings
from study.subjects.untimed import untimed_difference
from study.targets.ascend_model.toolchain.choice import default_compiler
from study.targets.known import find_target
from study.targets.protocol import (
    CellFailure,
    Fact,
    RecordedLaunch,
    Setup,
    Timing,
)
from variants.cells import Cell, cell_name
from variants.diff.trees import Trees
from variants.errors import AblationError, DefinitionError, InputError
from variants.launcher.options import AUTO, AUTOTUNE, TUNED, Call, Choices, LauncherOptions
from variants.launcher.stubs import stubbing
from variants.plan import Scalar, launch_text

_MOST_LISTED = 8


class LauncherSubject:
    trees: Trees | None = None  # only a diff has them: a copy of the checkout for each version
    cautions: tuple[str, ...] = ()  # those that concern the whole study, not one cell

    def __init__(self, settings: Settings, files: UserFiles, targets: Targets) -> None:
        if find_target(str(settings.target)).kind == "estimated" and not settings.compiler:
            settings = dataclasses.replace(settings, compiler=(default_compiler(),))
        self.options = _options_of(settings, files)
        self._files = SourceSnapshot()
        self._said: set[str] = set()
        self._runs: dict[WatchedTarget, CellRuns] = {}
        self._batches: dict[WatchedTarget, TimingBatches] = {}
        self.target = targets.open(settings, users_code=True)[0]
        try:
            self.choices = self._find_choices(settings)
        except (Crashed, Hung) as failure:
            raise DefinitionError(f"Importing {self.options.launcher} failed: {failure}.") from None
        self.runs(self.target).processes.choices = self.choices
        named = [each for each in self.options.stub if each != AUTO]
        self.outline = Outline(
            name=self.choices.name,
            settings=dataclasses.replace(settings, workload=tuple(self.choices.workloads)),
            grid=self.choices.grid,
            toggles=toggle_infos(self.choices.grid),
            workloads={name: each.fields for name, each in self.choices.workloads.items()},
            notes=(f"These were stubbed: {', '.join(named)}.",) if named else (),
            shares_processes=False,
        )

    def runs(self, target: WatchedTarget) -> CellRuns:
        if target not in self._runs:
            processes = CellProcesses(target, self.options, self._files, self.trees)
            if target is not self.target:
                processes.choices = self.choices
            self._runs[target] = CellRuns(processes)
            self._batches[target] = TimingBatches(self._runs[target])
        return self._runs[target]

    def _find_choices(self, settings: Settings) -> Choices:
        return self.imported()

    def imported(self) -> Choices:
        """Imports the launcher in a process of its own, and reads the flags against its parameters."""
        return self.runs(self.target).processes.run(Call("", "", ()), lambda process: process.ask("choices"))

    def call(self, workload: str, cell: Cell, tuning: TunedValues) -> Call:
        return Call(
            cell_name(self.outline.grid.varied_in(cell)), workload, self.levels(workload, cell, tuning)
        )

    def levels(self, workload: str, cell: Cell, tuning: TunedValues) -> tuple[tuple[str, Scalar], ...]:
        """The launcher's arguments for this cell: toggles, levels, workload fields and tuned values."""
        grid = self.choices.grid
        levels: dict[str, Scalar] = {
            name: name in cell for name in grid.toggles_in(grid.varied + grid.held_on)
        }
        levels |= {factor.name: factor.level_in(cell) for factor in grid.factors}
        levels |= {**self.choices.workloads[workload].given, **tuning}
        return tuple(levels.items())

    def tunings(self) -> list[TunedValues]:
        """Every combination of the values of --tune. Without that flag there is one, which is empty."""
        tuned = self.choices.tuned
        names = [each.name for each in tuned]
        return [
            dict(zip(names, levels, strict=True)) for levels in itertools.product(*(t.levels for t in tuned))
        ]

    def prepare(
        self, target: WatchedTarget, workload: str, wanted: Sequence[tuple[Cell, Role]], gate: bool = True
    ) -> list[PreparedCell]:
        """Checks every cell whatever `gate` says, since only running a cell compiles it.

        The first cell's record carries the cautions about all of them.
        """
        cells = [cell for cell, _ in wanted]
        self.runs(target).processes.pool.forget_footprints()
        chosen = self._chosen_options(target, workload, cells)
        first, *others = (self._prepared(target, each) for each in chosen)
        passed = {
            self.outline.grid.varied_in(each.option.cell): each.verdict
            for each in chosen
            if isinstance(each.verdict, CellReport)
        }
        said = (*differences(passed), *self.cautions)
        notes = stub_notes([report.stubbed for report in passed.values()])
        record = dataclasses.replace(
            first.record, cautions=(*first.record.cautions, *said), warnings=(*notes, *first.record.warnings)
        )
        return [dataclasses.replace(first, record=record), *others]

    def restore(
        self, target: WatchedTarget, workload: str, recorded: Sequence[tuple[Cell, Prepared]]
    ) -> list[PreparedCell]:
        calls = {}
        for _, record in recorded:
            if record.launch or record.gated_on:
                calls[record.on] = self._recorded_call(workload, record)
                self.runs(target).processes.restore_autotuner_choices(record.choices)
        verdicts = dict(zip(calls, self.verdicts(target, list(calls.values())), strict=True)) if calls else {}
        return [
            self._restored(target, calls[record.on], verdicts[record.on], record)
            if record.on in calls
            else PreparedCell(record)
            for _, record in recorded
        ]

    def count(
        self, target: WatchedTarget, server: ForkServer, workload: str, cells: Mapping[str, Prepared]
    ) -> Mapping[str, CellFailure]:
        processes = self.runs(target).processes

        def count(label: str) -> None:
            call = self._recorded_call(workload, cells[label])
            try:
                processes.run(call, lambda process: process.ask("count", label), server)
            except AblationError as error:  # the cell keeps its time, and only lacks counters
                raise CellFailure(call.cause_in(error)) from None

        with stage(f"{workload}: counting", len(cells)) as advance:
            outcomes = processes.pool.side_by_side(count, list(cells), advance)
        return {label: failure for label, failure in zip(cells, outcomes, strict=True) if failure}

    def _recorded_call(self, workload: str, record: Prepared) -> Call:
        tuning = {name: record.tuned.get(name, level) for name, level in self.tunings()[0].items()}
        return self.call(workload, (*self.outline.grid.held_on, *record.on), tuning)

    def user_files(self) -> Mapping[Path, bytes]:
        return dict(sorted(self._files.modules.items()))

    def background(self, setup: Setup) -> tuple[Sequence[PublishedTime], Sequence[Caution]]:
        return (), ()

    def launches(
        self, target: WatchedTarget, workload: str, cell: Cell, explain: bool
    ) -> Sequence[RecordedLaunch]:
        """The cell's Triton launches, with its fastest values if any are tuned."""
        first, *others = self.tunings()
        call = (
            self._chosen_options(target, workload, [cell])[0].option.call
            if others
            else self.call(workload, cell, first)
        )
        report = self.runs(target).processes.run(call, lambda process: process.ask("call", explain))
        for note in stub_notes([report.stubbed]):
            if note not in self._said:
                self._said.add(note)
                say(note)
        return report.launches

    def verdicts(
        self, target: WatchedTarget, calls: Sequence[Call], advance: Advance = lambda: None
    ) -> list[GateVerdict]:
        """Gates these calls of one workload side by side."""
        runs, workload = self.runs(target), calls[0].workload
        self._batches[target].cancel()
        verdicts = runs.check_all(calls, self.baselines(workload), advance)
        baseline = runs.baseline(workload)
        for place, (call, report) in enumerate(zip(calls, verdicts, strict=True)):
            if baseline and isinstance(report, CellReport):
                theirs = baseline.report
                if cause := untimed_difference(report, theirs) or unshared_failure(
                    report.stubbed, theirs.stubbed
                ):
                    verdicts[place] = self.refusal(call, cause)
        return verdicts

    def baselines(self, workload: str) -> list[Call]:
        """The calls that may give the right results, in the order in which they are tried."""
        return [
            self.call(workload, *each) for each in itertools.product(self.outline.grid.cells, self.tunings())
        ]

    def refusal(self, call: Call, cause: str) -> CellFailure:
        """A cell cannot be compared with the baseline. That ends a launcher's run; a diff overrides this."""
        raise DefinitionError(f"Cell {call.cell} cannot be compared with the baseline. {cause}")

    def _chosen_options(
        self, target: WatchedTarget, workload: str, cells: Sequence[Cell]
    ) -> list[ChosenOption]:
        """Each cell with the fastest of its tunings that passes the gate."""
        options = [
            [Option(cell, each, self.call(workload, cell, each)) for each in self.tunings()] for cell in cells
        ]
        self._batches[target].cancel()
        return choose_tunings(
            workload, options, self.runs(target).time_all, functools.partial(self.verdicts, target)
        )

    def _prepared(self, target: WatchedTarget, chosen: ChosenOption) -> PreparedCell:
        call, report, tuning = chosen.option.call, chosen.verdict, chosen.option.tuning
        on, baseline = (
            self.outline.grid.varied_in(chosen.option.cell),
            self.runs(target).baseline(call.workload),
        )
        if isinstance(report, CellFailure):
            return PreparedCell(Prepared(on, CELL, report.status, reason(report)))
        assert baseline
        own = (f"{call.cell}: {text}." for text in report.warnings)
        tuned = {name: level for name, level in tuning.items() if (name, level) != (AUTOTUNE, TUNED)}
        ready = self._ready(target, call, on, report)
        record = dataclasses.replace(
            ready.record,
            warnings=(*own, *self._notes(call, report, baseline.call), *chosen.warnings),
            cautions=report.cautions,
            tuned={**tuned, **{each.plan.kernel: each.config for each in report.launches if each.config}},
            choices=report.choices,
        )
        return dataclasses.replace(ready, record=record)

    def _restored(
        self, target: WatchedTarget, call: Call, report: GateVerdict, record: Prepared
    ) -> PreparedCell:
        """A resumed cell: its saved record, with the launch and sources that the gate has just seen."""
        if isinstance(report, CellFailure):
            return PreparedCell(Prepared(record.on, CELL, report.status, reason(report)))
        now = self._ready(target, call, record.on, report)
        record = dataclasses.replace(record, launch=now.record.launch, sources=now.record.sources)
        return dataclasses.replace(now, record=record)

    def _ready(self, target: WatchedTarget, call: Call, on: Cell, report: CellReport) -> PreparedCell:
        """A cell that passed the gate, with its record, its source files and the function that times it."""
        file = kernel_file(call.workload, call.cell)
        facts = (Fact("tensor_bytes", report.tensor_bytes, "bytes"), *report.facts)
        variables = [f"# The launcher set {name}={value!r}.\n" for name, value in report.variables.items()]
        record = Prepared(on, CELL, gated_on=WHOLE, facts=facts)
        if len(report.launches) == 1:
            [ran] = report.launches
            record = dataclasses.replace(record, facts=(*launch_facts(ran.plan, ran.compiled), *facts))
        if report.operation:
            sources = dict.fromkeys(each.plan.source for each in report.launches)
            launches = dict.fromkeys(launch_text(each.plan) for each in report.launches)
            text = "\n\n".join([*sources, "".join([*variables, *launches])])
            files = {file: text} if report.launches else {}
            record = dataclasses.replace(
                record,
                sources={file: digest(text.encode())} if files else {},
                code_hash=f"{report.work} on {report.inputs}" if _runs_only_triton(report) else "",
            )
        else:
            plan = dataclasses.replace(ran.plan, source=ran.plan.source + "".join(variables))
            files, code = {file: plan.source}, ran.compiled.code_hash
            launch = launch_record(call.workload, on, CELL, plan)
            record = dataclasses.replace(
                record, launch=launch, code_hash=code and f"{code} on {report.inputs}"
            )
        if report.timing:  # an estimate
            return PreparedCell(record, files, functools.partial(_estimate, report.timing))
        batches, gated = self._batches[target], GatedCell(call, report)
        return PreparedCell(
            record, files, lambda _: batches.time(gated), functools.partial(batches.announce, gated)
        )

    def _notes(self, call: Call, report: CellReport, baseline: Call) -> Iterator[str]:
        if baseline.cell != cell_name(()) and not self.options.reference:
            yield f"The baseline did not run, so results were compared with those of {baseline.cell}."
        if len(configs := report.configs) > 1:
            listed = "; ".join(f"{n} is {each}" for n, each in enumerate(configs[:_MOST_LISTED], start=1))
            yield f"Of the {len(configs)} autotune configs, {listed}."


def _runs_only_triton(report: CellReport) -> bool:
    """Whether Triton launches are all that an operation does, so that equal launches mean equal cells."""
    estimate = report.timing if isinstance(report.timing, Timing) else None
    kernels = {each.name for each in (estimate.kernels if estimate else report.kernels)}
    if not estimate and len(report.launches) > 1:  # on a card, streams may overlap them
        return False
    return bool(kernels) and kernels <= {ran.plan.kernel for ran in report.launches if ran.compiled.code_hash}


def _estimate(timing: Timing | CellFailure, _: WatchedTarget) -> Timing:
    if isinstance(timing, CellFailure):
        raise timing
    return timing


def _options_of(settings: Settings, files: UserFiles) -> LauncherOptions:
    assert files.launcher
    if files.family or files.toggles:
        raise InputError("A launcher takes the kernel as it is. Leave out --family and --toggle-file.")
    if settings.tile or settings.tiles:
        raise InputError(
            "--tile is for a family. Name the launcher's own parameter: --vary TILE=256,512 to vary it, "
            "or --workload TILE=256 to set it."
        )
    if files.check and settings.tolerance is not None:
        raise InputError("--check replaces the comparison that --tolerance sets. Leave out one of the two.")
    stubbing(settings.stub or ())  # called only to refuse a bad --stub before any process starts
    return LauncherOptions(
        launcher=files.launcher,
        reference=files.reference,
        check=files.check,
        constants=settings.constant or (),
        vary=(*(settings.toggles or ()), *itertools.chain(*split_vary(settings))),
        on=settings.on or (),
        off=settings.off or (),
        tune=settings.tune or (),
        stub=settings.stub or (),
        workloads=settings.workload or (),
        seed=settings.seed or 0,
        tolerance=settings.tolerance,
        max_calls=MAX_TIMES // (settings.blocks or settings.draws or 1),
        fixed=bool(settings.since),
    )
