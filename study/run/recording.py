"""Fills a run's folder: prepares each cell, times it block by block, and records all of that."""

import dataclasses
from collections.abc import Mapping, Sequence

from analysis.folder import files
from analysis.folder.draws import draws_table
from analysis.folder.files import encode
from analysis.folder.record import RawRecord
from analysis.folder.recorder import Recorder
from analysis.folder.schema import OK, Outcome, PlansFile, Prepared
from analysis.folder.writing import write_bytes
from analysis.report.setting import describe_setting
from study.process.blame import label
from study.process.parallel import MOST_HELPERS, ParallelTarget, Targets
from study.process.progress import say, stage
from study.run import describe, resume
from study.run.blocks import Timer, kernels_of_block
from study.run.counting import Counting
from study.run.design import Design
from study.run.flags import command
from study.run.schedule import Turn, run_block
from study.subjects.protocol import PreparedCell, UserFiles, check_size

_FEW_KERNELS = 8  # up to this many are estimated in less time than a helper process takes to start


def keep_definitions(design: Design, user_files: UserFiles, recorder: Recorder) -> None:
    """Copy the user's files into the run. A launcher may import more of them as it goes."""
    copies, recorded = describe.copy_definitions(design, user_files), recorder.manifest.definitions
    resume.check_definitions(recorder.folder, recorded, list(copies))
    named = [each for each in recorded if each.flag] or [each for each in copies if each.flag]
    used = dict.fromkeys(each for each in (*recorded, *copies) if not each.flag)
    definitions = (*named, *used)
    recorder.update(definitions=definitions, command=command(recorder.manifest.settings, definitions))
    texts = {each.sha256: data for each, data in copies.items()}
    for each in definitions:
        if each.sha256 in texts and not (recorder.folder / each.file).exists():
            write_bytes(recorder.folder, each.file, texts[each.sha256])


def complete(design: Design, user_files: UserFiles, recorder: Recorder, targets: Targets) -> None:
    """Prepares and times whatever the recorder still lacks, and marks the run as finished."""
    opened = targets.open(design.settings)
    restored = _begin(design, user_files, recorder, opened)
    for target, raw, kernels in zip(opened, recorder.records, restored, strict=True):
        held = f", with {', '.join(design.grid.held_on)} held on" if design.grid.held_on else ""
        say(f"{len(design.grid.cells)} cells{held}. {describe_setting(target.setup)}.")
        _CompilerRun(design, user_files, recorder, raw, target).finish(kernels)
        if not design.outline.divide:  # after a diff's end cells, its other cells still need the target
            target.close_all()
    _checkpoint(recorder)
    recorder.update(finished=True)


def _checkpoint(recorder: Recorder) -> None:
    for copy in recorder.checkpoint():
        say(f"A table was edited since the run wrote it. Your version is kept as {recorder.folder / copy}.")


def _begin(
    design: Design, user_files: UserFiles, recorder: Recorder, targets: Sequence[ParallelTarget]
) -> list[dict[str, list[PreparedCell]]]:
    """Records each compiler's setup, and refuses to resume a run whose setup has changed.

    Returns, for each compiler, the cells that were prepared before the run stopped, by workload.
    """
    before, setups = recorder.manifest, [target.setup for target in targets]
    prefixes = ["", *(files.compiler_folder(setup.compiler) for setup in setups[1:])]
    first, *others = parts = [
        describe.first_part(design, *each) for each in zip(setups, prefixes, strict=True)
    ]
    now = dataclasses.replace(
        describe.with_setup(before, setups[0]), **vars(first), other_compilers=tuple(others)
    )
    check_size(design.outline, (now.settings.draws or 1) * len(setups))
    draws = {
        prefix + files.DRAWS: draws_table(each)
        for each, prefix in zip(setups, prefixes, strict=True)
        if each.draws
    }
    if before.setup:
        resume.check_same(recorder.folder, before, now)
        if any(files.digest(data) != before.files.get(name) for name, data in draws.items()):
            resume.refuse(recorder.folder, [f"the model's constants differ from those in {files.DRAWS}"])
    recorder.manifest, recorder.records = now, list(map(RawRecord, parts))
    restored = [
        resume.restore(design, recorder, *each) for each in zip(recorder.records, targets, strict=True)
    ]
    resume.check_definitions(
        recorder.folder, before.definitions, list(describe.copy_definitions(design, user_files))
    )
    for name, data in draws.items():
        recorder.write(name, data)
    for setup, raw in zip(setups, recorder.records, strict=True):
        raw.part = describe.with_findings(design, setup, raw)
    _checkpoint(recorder)
    keep_definitions(design, user_files, recorder)
    return restored


@dataclasses.dataclass
class _CompilerRun:
    """One compiler's share of a run."""

    design: Design
    user_files: UserFiles
    recorder: Recorder
    raw: RawRecord
    target: ParallelTarget
    printed_reasons: set[str] = dataclasses.field(default_factory=set)

    def finish(self, restored: Mapping[str, Sequence[PreparedCell]]) -> None:
        design, blocks = self.design, range(1, (self.design.settings.blocks or 1) + 1)
        todo = {name: [n for n in blocks if n not in self.raw.blocks[name]] for name in design.workloads}
        waiting: list[tuple[str, Sequence[PreparedCell]]] = []
        many = len(design.kernels()) * sum(map(bool, todo.values())) > _FEW_KERNELS
        if many and self.target.setup.kind == "estimated" and design.outline.shares_processes:
            self.target.add_helpers(MOST_HELPERS)
        for name in filter(todo.get, design.workloads):
            kernels = restored.get(name) or self._prepare(name)
            self.target.work_ahead([each.time for each in kernels if each.time and each.record.status == OK])
            waiting.append((name, kernels))
            # Helpers estimate one workload while the next is compiled and gated.
            if len(waiting) > 1 or not self.target.helpers:
                self._time(*waiting.pop(0), todo)
        for name, kernels in waiting:
            self._time(name, kernels, todo)

    def _time(self, name: str, kernels: Sequence[PreparedCell], todo: Mapping[str, Sequence[int]]) -> None:
        with stage(
            f"{name}: timing", len(todo[name]) * len(kernels_of_block(kernels, self.target.setup))
        ) as advance:
            timer = Timer(self.target, kernels, self.raw.outcomes(name), advance)
            # All are planned first, so that the processes of several blocks can start together.
            blocks = {n: timer.turns(f"{self.design.settings.seed}/{name}/{n}") for n in todo[name]}
            for number, turns in blocks.items():
                self._keep_block(name, number, turns)

    def _prepare(self, name: str) -> list[PreparedCell]:
        subject, wanted = self.design.subject, self.design.kernels()
        if self.design.settings.counters and not self.design.outline.divide:
            with Counting(subject, self.target) as counting:
                kernels = counting.counted(name, subject.prepare(self.target, name, wanted))
        else:
            kernels = subject.prepare(self.target, name, wanted)
        records, prefix = tuple(kernel.record for kernel in kernels), self.raw.part.prefix
        for file, text in (each for kernel in kernels for each in kernel.files.items()):
            self.recorder.write(prefix + file, text.encode())
        self.recorder.write(prefix + files.plans_file(name), encode(PlansFile(records), indent=None))
        self.raw.prepared[name] = records
        self.raw.part = describe.with_findings(self.design, self.target.setup, self.raw)
        keep_definitions(self.design, self.user_files, self.recorder)
        self._tell_failures(name, records)
        return kernels

    def _keep_block(self, name: str, number: int, turns: Sequence[Turn]) -> None:
        """Times one block, and saves its file and the run's progress."""
        design, raw, setup, manifest = self.design, self.raw, self.target.setup, self.recorder.manifest
        block = run_block(turns, setup, name, manifest.toggles, number)
        alone = RawRecord(raw.part, {name: raw.prepared[name]}, {name: {number: block.outcomes}})
        background = manifest.background(describe.with_findings(design, setup, alone))
        self.recorder.write(raw.part.prefix + files.block_file(name, number), block.json(background))
        raw.blocks[name][number] = block.outcomes
        raw.part = describe.with_findings(design, setup, raw)
        _checkpoint(self.recorder)
        self._tell_failures(name, block.outcomes)

    def _tell_failures(self, workload: str, records: Sequence[Prepared | Outcome]) -> None:
        """Print why cells failed, each reason once."""
        for record in records:
            if record.status != OK and record.reason not in self.printed_reasons:
                say(f"{workload}: {label(record.on, record.role)} is {record.status}: {record.reason}")
                self.printed_reasons.add(record.reason)
