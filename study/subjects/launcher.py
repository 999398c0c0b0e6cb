"""A launcher as a subject. The user's code runs in the target's process, and this side only asks."""

from __future__ import annotations

import dataclasses
import itertools
import statistics
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from analysis.folder.files import digest, kernel_file
from analysis.folder.manifest import Settings
from analysis.folder.schema import CELL, Prepared
from analysis.results import Caution, PublishedTime
from study.process.blame import attempt, reason
from study.process.parallel import Targets
from study.process.progress import stage
from study.process.watched import Crashed, Hung, Resident, WatchedTarget
from study.subjects.protocol import (
    MAX_TIMES,
    WHOLE,
    Outline,
    Ready,
    Role,
    UserFiles,
    launch_facts,
    launch_record,
    split_vary,
    toggle_infos,
)
from study.subjects.seen import Seen
from study.targets.ascend_model.toolchain.choice import default_compiler
from study.targets.known import find_target
from study.targets.protocol import CellFailure, Fact, NotCompiled, NotLaunchable, Ran, Setup, Unsupported
from variants.cells import Cell, cell_name
from variants.errors import DefinitionError, InputError
from variants.launcher.order import AUTOTUNE, TUNED, Call, Choices, Order
from variants.launcher.stubs import stubbing
from variants.plan import Plan, Scalar, launch_text

Tuning = Mapping[str, Scalar]
_MOST_LISTED = 8


class LauncherSubject:
    RESIDENT = "study.subjects.resident:Launcher"

    def __init__(self, settings: Settings, files: UserFiles, targets: Targets) -> None:
        if find_target(str(settings.target)).kind == "estimated" and not settings.compiler:
            settings = dataclasses.replace(settings, compiler=(default_compiler(),))
        self.order = _order(settings, files)
        self._resident = Resident(self.RESIDENT, (self.order,))
        target = targets.open(settings, users_code=True)[0]
        try:
            self.choices: Choices = self.ask(target, "choices")
        except (Crashed, Hung) as failure:
            raise DefinitionError(f"Importing {self.order.launcher} failed: {failure}.") from None
        self._files: dict[Path, None] = dict.fromkeys(self.ask(target, "files"))
        self._standards: dict[tuple[str, str], tuple[Call, Seen] | CellFailure | None] = {}
        self.outline = Outline(
            name=self.choices.name,
            settings=dataclasses.replace(settings, workload=tuple(self.choices.workloads)),
            grid=self.choices.grid,
            toggles=toggle_infos(self.choices.grid),
            workloads={name: each.fields for name, each in self.choices.workloads.items()},
            notes=(f"These were stubbed: {', '.join(settings.stub)}.",) if settings.stub else (),
        )

    def ask(self, target: WatchedTarget, method: str, *arguments: Any) -> Any:
        """Call a method of the launcher's resident in that process."""
        return target.ask(self._resident, method, *arguments)

    def call(self, workload: str, cell: Cell, tuning: Tuning) -> Call:
        grid = self.choices.grid
        levels: dict[str, Scalar] = {
            name: name in cell for name in grid.toggles_in(grid.varied + grid.held_on)
        }
        levels |= {factor.name: factor.level_in(cell) for factor in grid.factors}
        levels |= {**self.choices.workloads[workload].given, **tuning}
        return Call(cell_name(self.outline.grid.varied_in(cell)), workload, tuple(levels.items()))

    def tunings(self) -> list[Tuning]:
        tuned = self.choices.tuned
        names = [each.name for each in tuned]
        return [
            dict(zip(names, levels, strict=True)) for levels in itertools.product(*(t.levels for t in tuned))
        ]

    def prepare(
        self, target: WatchedTarget, workload: str, wanted: Sequence[tuple[Cell, Role]], gate: bool = True
    ) -> list[Ready]:
        """Running a cell is what compiles it, so each is gated in any case."""
        cells = [cell for cell, _ in wanted]
        if target.setup.interpreted:
            self._compile_ahead(
                target, [self.call(workload, *each) for each in itertools.product(cells, self.tunings())]
            )
        prepared = []
        with stage(f"{workload}: compiling and gating", len(cells)) as advance:
            for cell in cells:
                try:
                    prepared.append(self._prepared(target, workload, cell))
                except CellFailure as failure:
                    on = self.outline.grid.varied_in(cell)
                    prepared.append(Ready(Prepared(on, CELL, failure.status, reason(failure))))
                advance()
        self._files |= dict.fromkeys(self.ask(target, "files"))
        return prepared

    def restore(self, target: WatchedTarget, workload: str, cell: Cell, record: Prepared) -> Ready:
        if not (record.launch or record.gated_on):
            return Ready(record)
        tuning = {name: record.tuned.get(name, level) for name, level in self.tunings()[0].items()}
        call = self.call(workload, cell, tuning)
        try:
            seen = self.ask(target, "look", call)
        except CellFailure as failure:
            return Ready(Prepared(record.on, CELL, failure.status, reason(failure)))
        self._files |= dict.fromkeys(self.ask(target, "files"))
        now = self._ready(call, record.on, seen)
        if record.tuned.keys() - tuning.keys():  # an autotuner may choose another config each time
            return dataclasses.replace(now, record=record)
        return dataclasses.replace(
            now, record=dataclasses.replace(record, launch=now.record.launch, sources=now.record.sources)
        )

    def user_files(self) -> Sequence[Path]:
        return list(self._files)

    def background(self, setup: Setup) -> tuple[Sequence[PublishedTime], Sequence[Caution]]:
        return (), ()

    def gated(self, target: WatchedTarget, call: Call, standard: Call) -> Seen:
        """Raises a `CellFailure` unless the call gives the results of the standard, or of --reference."""
        source = "the baseline" if standard.cell == cell_name(()) else standard.cell
        seen, warnings = attempt(target, call.cell, lambda: self.ask(target, "gate", call, standard, source))
        return dataclasses.replace(seen, warnings=(*warnings, *seen.warnings))

    def launches(self, target: WatchedTarget, workload: str, cell: Cell, explain: bool) -> Sequence[Ran]:
        """The cell's Triton launches, with its fastest values if any are tuned."""
        tuning, *others = self.tunings()
        if others:
            tuned = self._prepared(target, workload, cell).record.tuned
            tuning = {name: tuned.get(name, level) for name, level in tuning.items()}
        return self.ask(target, "look", self.call(workload, cell, tuning), explain).launches

    def _compile_ahead(self, target: WatchedTarget, calls: Sequence[Call]) -> None:
        """Each cell's first launch, in parallel. The gate meets any failure again."""
        plans: list[Plan] = []
        for call in calls:
            try:
                plans += self.ask(target, "first_plans", call)
            except (Crashed, Hung):
                break
        with stage(f"{calls[0].workload}: compiling", len(plans)) as advance:
            for _ in target.compile(plans):
                advance()

    def _standard(self, target: WatchedTarget, workload: str) -> tuple[Call, Seen] | None:
        """None if no cell runs, when each has a reason of its own."""
        key = target.setup.compiler, workload
        if key not in self._standards:
            self._standards[key] = self._first_that_runs(target, workload)
        if isinstance(found := self._standards[key], CellFailure):
            raise found
        return found

    def _first_that_runs(
        self, target: WatchedTarget, workload: str
    ) -> tuple[Call, Seen] | CellFailure | None:
        """The next stands in for a baseline that does not fit or compile, or that --reference refutes."""
        cells = self.outline.grid.cells
        for cell, tuning in itertools.product(cells, self.tunings()):
            call = self.call(workload, cell, tuning)
            try:
                return call, self.gated(target, call, call)
            except CellFailure as failure:
                if isinstance(failure, Unsupported) and cell == cells[0] and not tuning:
                    raise DefinitionError(f"{failure}. The baseline cannot be left out.") from None
                if not (
                    self.order.reference or isinstance(failure, NotCompiled | NotLaunchable | Unsupported)
                ):
                    return type(failure)(f"{call.cell}, which is the reference, failed: {failure}")
        return None

    def _prepared(self, target: WatchedTarget, workload: str, cell: Cell) -> Ready:
        on, passed, failures = self.outline.grid.varied_in(cell), [], []
        first = self.call(workload, cell, self.tunings()[0])
        standard, baseline = self._standard(target, workload) or (first, self.gated(target, first, first))
        for tuning in self.tunings():
            call = self.call(workload, cell, tuning)
            try:
                seen = baseline if call == standard else self.gated(target, call, standard)
                # These timings only choose. The ones that are reported come later.
                us = statistics.median(self.ask(target, "time", call).samples_us) if self.tunings()[1:] else 0
                passed.append((us, tuning, call, seen))
            except CellFailure as failure:
                failures.append((tuning, failure))
        if not passed:
            raise failures[0][1]
        _, tuning, call, seen = min(passed, key=lambda each: each[0])
        warnings = [*seen.warnings, *self._notes(call, seen, standard, baseline)]
        warnings += [
            f"{call.cell} cannot take {_listed(tuning)}, with which it is {failure.status}: {reason(failure)}"
            for tuning, failure in failures
            if not isinstance(failure, NotCompiled | NotLaunchable | Unsupported)
        ]
        tuned = {name: level for name, level in tuning.items() if (name, level) != (AUTOTUNE, TUNED)}
        ready = self._ready(call, on, seen)
        record = dataclasses.replace(
            ready.record,
            warnings=tuple(warnings),
            cautions=(*seen.cautions, *_untimed_work(seen, baseline)),
            tuned={**tuned, **{each.plan.kernel: each.config for each in seen.launches if each.config}},
        )
        return dataclasses.replace(ready, record=record)

    def _ready(self, call: Call, on: Cell, seen: Seen) -> Ready:
        """Only a single launch is known well enough to tell that two cells are the same."""
        file, facts = (
            kernel_file(call.workload, call.cell),
            (Fact("tensor_bytes", seen.tensor_bytes, "bytes"),),
        )
        variables = [f"# The launcher set {name}={value!r}.\n" for name, value in seen.variables.items()]
        record = Prepared(on, CELL, gated_on=WHOLE, facts=facts)
        if len(seen.launches) == 1:
            [ran] = seen.launches
            record = dataclasses.replace(record, facts=(*launch_facts(ran.plan, ran.compiled), *facts))
        if seen.operation:
            sources = dict.fromkeys(each.plan.source for each in seen.launches)
            launches = dict.fromkeys(launch_text(each.plan) for each in seen.launches)
            text = "\n\n".join([*sources, "".join([*variables, *launches])])
            files = {file: text} if seen.launches else {}
            record = dataclasses.replace(record, sources={file: digest(text.encode())} if files else {})
        else:
            plan = dataclasses.replace(ran.plan, source=ran.plan.source + "".join(variables))
            files, code = {file: plan.source}, ran.compiled.code_hash
            launch = launch_record(call.workload, on, CELL, plan)
            record = dataclasses.replace(record, launch=launch, code_hash=code and f"{code} on {seen.inputs}")
        return Ready(record, files, lambda target: self.ask(target, "time", call))

    def _notes(self, call: Call, seen: Seen, standard: Call, baseline: Seen) -> Iterator[str]:
        if standard.cell != cell_name(()) and not self.order.reference:
            yield f"The baseline did not run, so results were compared with those of {standard.cell}."
        if len(configs := seen.configs) > 1:
            listed = "; ".join(f"{n} is {each}" for n, each in enumerate(configs[:_MOST_LISTED], start=1))
            if AUTOTUNE in dict(call.levels):
                yield f"Of the {len(configs)} autotune configs, {listed}."
            else:
                yield (
                    f"{seen.launches[0].plan.kernel} was not autotuned: every cell takes its first config "
                    f"({configs[0]}) of {len(configs)}. To give each cell its fastest, add --tune {AUTOTUNE}."
                )


def _order(settings: Settings, files: UserFiles) -> Order:
    assert files.launcher
    if files.family or files.toggles:
        raise InputError("A launcher takes the kernel as it is. Leave out --family and --toggle-file.")
    if settings.tile or settings.tiles:
        raise InputError(
            "--tile is for a family. Name the launcher's own parameter: --vary TILE=256,512 to vary it, "
            "or --workload TILE=256 to set it."
        )
    if settings.change and not settings.since:
        raise InputError("--change names the hunks of a diff. Add --since REVISION, or leave it out.")
    stubbing(settings.stub or ())  # refuses a bad one at once
    return Order(
        launcher=files.launcher,
        reference=files.reference,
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


def _listed(tuning: Tuning) -> str:
    return ", ".join(f"{name}={level}" for name, level in tuning.items())


def _untimed_work(seen: Seen, baseline: Seen) -> Iterator[str]:
    """Work that one of the two does with torch, and that is not timed because it lies outside the launch."""
    if seen.operation and baseline.operation:
        return
    if seen.operation != baseline.operation:
        yield (
            "Some cells return a function, and all its work is timed. Others return tensors, and only their "
            "launch is. Return a function in every cell."
        )
        return
    own, theirs = (Counter(step[:2] for step in each.untimed) for each in (seen, baseline))
    extra = [step for step in seen.untimed if step[:2] in own - theirs]
    extra += [step for step in baseline.untimed if step[:2] in theirs - own]
    if extra:
        name, _, where = extra[-1]
        line = f" at {Path(where.file).name}:{where.line}" if where else ""
        yield (
            f"The cells differ in work that is not timed: only some run torch's {name.strip('_')}{line}. "
            "To count it, return a function that does that work and the launch: `return lambda: op(x)`."
        )
