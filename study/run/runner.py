"""A run from its settings to a finished folder."""

import contextlib
import dataclasses
import importlib
import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from analysis.errors import AnalysisError
from analysis.folder import files
from analysis.folder.files import encode
from analysis.folder.manifest import Settings
from analysis.folder.read import read_results
from analysis.folder.record import RawRecord
from analysis.folder.recorder import Recorder, draws_table
from analysis.folder.schema import OK, Outcome, PlansFile, Prepared
from analysis.folder.writing import CannotWrite, empty_out, locked, new_folder, refuse_if_taken, write_bytes
from analysis.results import Results
from study.process.crew import MOST_HELPERS, Crew
from study.run import describe, resume
from study.run.blame import label
from study.run.blocks import Timer, places
from study.run.design import Design, UserFiles, check_definitions, check_size, make_design
from study.run.flags import file_words, named_files
from study.run.prepare import PreparedKernel, prepare
from study.run.progress import say, stage
from study.run.schedule import Turn, run_block
from study.targets.ascend_model.toolchain.choice import default_compiler
from study.targets.known import find_target
from study.targets.protocol import Request, Setup
from variants.errors import AblationError, InputError

_FEW_KERNELS = 8  # these are estimated before a helper would have started
Finished = tuple[Path, list[Results]]


@contextlib.contextmanager
def new_run(
    settings: Settings, user_files: UserFiles, out: Path | None, timeout_s: float
) -> Iterator[Finished]:
    """Run the grid, and yield its folder and results while the folder is still locked."""
    if out is not None:
        refuse_if_taken(out)
    design = settled_design(settings, user_files, timeout_s)
    copies = describe.copy_definitions(design, user_files)
    with new_folder(out, str(design.settings.target)) as folder:
        recorder = Recorder(folder.absolute(), describe.first_manifest(design, list(copies)))
        try:
            recorder.update()
            for definition, data in copies.items():
                write_bytes(folder, definition.file, data)
            _complete(design, recorder, timeout_s)
        except (AblationError, AnalysisError, KeyboardInterrupt) as error:
            stopped = isinstance(error, KeyboardInterrupt | CannotWrite)
            if not (stopped or recorder.records[0].prepared or any((folder / files.RAW).rglob("*.*"))):
                empty_out(folder)
            _tell_how_to_resume(folder, user_files)
            raise
        yield folder, read_results(folder, recorder.manifest, recorder.records)


@contextlib.contextmanager
def resumed_run(given: Settings, user_files: UserFiles, folder: Path, timeout_s: float) -> Iterator[Finished]:
    if not (folder / files.MANIFEST).exists():
        raise InputError(
            f"There is no run to resume: {folder / files.MANIFEST} is missing. Leave out --resume."
        )
    with locked(folder):
        recorded, settings = resume.recorded_run(folder, given, user_files)
        design = settled_design(settings, user_files, timeout_s)
        copies = describe.copy_definitions(design, user_files)
        now = describe.first_manifest(design, list(copies))
        resume.check_same(folder, recorded, now)
        # What today's definitions say replaces what the manifest says, which may have been edited.
        keys = ("settings", "toggles", "held_on", "variations", "workload_fields")
        renewed = {key: getattr(now, key) for key in keys}
        recorder = Recorder(folder.absolute(), dataclasses.replace(recorded, **renewed))
        try:
            for definition, data in zip(recorded.definitions, copies.values(), strict=False):
                if not (folder / definition.file).exists():
                    write_bytes(folder, definition.file, data)
            _complete(design, recorder, timeout_s)
        except (KeyboardInterrupt, CannotWrite):
            _tell_how_to_resume(folder, user_files)
            raise
        yield folder, read_results(folder, recorder.manifest, recorder.records)


def settled_design(settings: Settings, user_files: UserFiles, timeout_s: float) -> Design:
    """The checked design, with its target and its compilers chosen."""
    if settings.target is None and settings.compiler:
        settings = dataclasses.replace(settings, target="ascend-model")  # a card has its own compiler
    if settings.target is None:
        from study.targets.detect import choose_target

        name, why = choose_target()
        say(f"Target {name}: {why}.")
        settings = dataclasses.replace(settings, target=name)
    estimated = find_target(str(settings.target)).kind == "estimated"
    if settings.compiler and not estimated:
        raise InputError(
            f"--compiler is for estimates, and {settings.target} measures with the compiler that is "
            "installed. Leave out one of the two."
        )
    design = make_design(settings, user_files, timeout_s)
    check_definitions(design)
    if estimated and not settings.compiler:
        compiler = (default_compiler(design.family.published, design.workloads),)
        design = dataclasses.replace(design, settings=dataclasses.replace(design.settings, compiler=compiler))
    return design


@contextlib.contextmanager
def open_targets(design: Design, raw: Path | None, timeout_s: float) -> Iterator[list[Crew]]:
    """One for each compiler. All open at the start, so that a mistake in the last costs no time."""
    settings = design.settings
    chosen = settings.chip, settings.device, settings.cache, settings.draws, settings.seed or 0
    many = len(design.kernels()) * len(design.workloads) > _FEW_KERNELS
    helpers = MOST_HELPERS if many and design.target.kind == "estimated" else 0
    with contextlib.ExitStack() as stack:
        targets: list[Crew] = []
        for compiler in settings.compiler or [""]:
            name = os.path.expanduser(compiler)  # noqa: PTH111 (a recorded path hides the user's home)
            own = Request(*chosen, str(raw) if raw else None, name or None, settings.timing)
            target = Crew(str(settings.target), own, timeout_s, helpers)
            stack.enter_context(target)
            if settings.timing not in (None, target.setup.timing):
                raise InputError(f"{settings.target} has one way to get a time. Leave out --timing.")
            if any(target.setup.compiler == other.setup.compiler for other in targets):
                raise InputError(f"--compiler {compiler} is {target.setup.compiler} again. Name each once.")
            targets.append(target)
        yield targets


def _tell_how_to_resume(folder: Path, user_files: UserFiles) -> None:
    if (folder / files.MANIFEST).exists():
        words = ["ablate", "run", "--resume", "--out", str(folder)]
        words += [word for each in named_files(user_files) for word in file_words(*each)]
        say(f"The run stopped, and its finished blocks are kept. To finish it: {shlex.join(words)}")


def _complete(design: Design, recorder: Recorder, timeout_s: float) -> None:
    """Do whatever the recorder does not have yet."""
    with open_targets(design, recorder.folder / files.RAW, timeout_s) as targets:
        restored = _begin(design, recorder, [target.setup for target in targets])
        for target, raw, kernels in zip(targets, recorder.records, restored, strict=True):
            held = f", with {', '.join(design.grid.held_on)} held on" if design.grid.held_on else ""
            say(f"{len(design.grid.cells)} cells{held}, {describe.describe_setup(target.setup)}.")
            _Leg(design, recorder, raw, target).finish(kernels)
            target.dismiss()
    recorder.write_tables()
    recorder.update(finished=True)


def _begin(
    design: Design, recorder: Recorder, setups: Sequence[Setup]
) -> list[dict[str, list[PreparedKernel]]]:
    """Record each compiler's setup. A resumed run must find them the same, and gets its kernels back."""
    before = recorder.manifest
    prefixes = ["", *(files.compiler_folder(setup.compiler) for setup in setups[1:])]
    first, *others = parts = [
        describe.first_part(design, *each) for each in zip(setups, prefixes, strict=True)
    ]
    now = dataclasses.replace(
        describe.with_setup(before, setups[0]), **vars(first), other_compilers=tuple(others)
    )
    check_size(design, (now.settings.draws or 1) * len(setups))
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
    restored = [resume.restore(design, recorder, raw) for raw in recorder.records]
    for name, data in draws.items():
        recorder.write(name, data)
    for setup, raw in zip(setups, recorder.records, strict=True):
        raw.part = describe.with_findings(design, setup, raw)
    recorder.write_tables()
    return restored


@dataclasses.dataclass
class _Leg:
    """One compiler's share of a run."""

    design: Design
    recorder: Recorder
    raw: RawRecord
    target: Crew
    told: set[str] = dataclasses.field(default_factory=set)

    def finish(self, restored: Mapping[str, Sequence[PreparedKernel]]) -> None:
        design, blocks = self.design, range(1, (self.design.settings.blocks or 1) + 1)
        todo = {name: [n for n in blocks if n not in self.raw.blocks[name]] for name in design.workloads}
        waiting: list[tuple[str, Sequence[PreparedKernel]]] = []
        if any(todo.values()):
            self.target.warm_up()
        for name in filter(todo.get, design.workloads):
            kernels = restored.get(name) or self._keep_kernels(name, prepare(design, name, self.target))
            self.target.work_ahead(
                (each.plan, design.inputs(design.workloads[name], design.cell(each.record.on)))
                for each in kernels
                if each.plan and each.record.status == OK
            )
            waiting.append((name, kernels))
            # Helpers estimate one workload while the next is compiled and gated.
            if len(waiting) > bool(self.target.helpers):
                self._time(*waiting.pop(0), todo)
        if waiting:  # the report will need these seconds, and now the helpers can work meanwhile
            with contextlib.suppress(ImportError):
                importlib.import_module("analysis.report.figures.export")
        for name, kernels in waiting:
            self._time(name, kernels, todo)

    def _time(self, name: str, kernels: Sequence[PreparedKernel], todo: Mapping[str, Sequence[int]]) -> None:
        with stage(f"{name}: timing", len(todo[name]) * len(places(kernels, self.target.setup))) as advance:
            timer = Timer(self.target, kernels, self.design, name, self.raw.outcomes(name), advance)
            for block in todo[name]:
                self._keep_block(name, block, timer.turns(f"{self.design.settings.seed}/{name}/{block}"))

    def _keep_kernels(self, name: str, kernels: list[PreparedKernel]) -> list[PreparedKernel]:
        records, prefix = tuple(kernel.record for kernel in kernels), self.raw.part.prefix
        for kernel in kernels:
            if kernel.plan and kernel.record.launch:
                self.recorder.write(prefix + kernel.record.launch.file, kernel.plan.source.encode())
        self.recorder.write(prefix + files.plans_file(name), encode(PlansFile(records), indent=None))
        self.raw.prepared[name] = records
        self.raw.part = describe.with_findings(self.design, self.target.setup, self.raw)
        self.recorder.update()
        self._tell_failures(name, records)
        return kernels

    def _keep_block(self, name: str, number: int, turns: Sequence[Turn]) -> None:
        design, raw, setup, manifest = self.design, self.raw, self.target.setup, self.recorder.manifest
        block = run_block(turns, setup, name, manifest.toggles, number)
        alone = RawRecord(raw.part, {name: raw.prepared[name]}, {name: {number: block.outcomes}})
        background = manifest.background(describe.with_findings(design, setup, alone))
        self.recorder.write(raw.part.prefix + files.block_file(name, number), block.json(background))
        raw.blocks[name][number] = block.outcomes
        raw.part = describe.with_findings(design, setup, raw)
        self.recorder.write_tables()
        self._tell_failures(name, block.outcomes)

    def _tell_failures(self, workload: str, records: Sequence[Prepared | Outcome]) -> None:
        """Each reason once."""
        for record in records:
            if record.status != OK and record.reason not in self.told:
                say(f"{workload}: {label(record.on, record.role)} is {record.status}: {record.reason}")
                self.told.add(record.reason)
