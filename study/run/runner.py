"""A run from its settings to a finished folder."""

import contextlib
import dataclasses
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from study.folder import files
from study.folder.claim import empty_out, locked, new_folder, refuse_if_taken
from study.folder.manifest import (
    OK,
    Outcome,
    PlansFile,
    Prepared,
    Settings,
    encode,
    read_block,
    read_manifest,
)
from study.folder.recorder import Recorder, draws_table
from study.process.watched import WatchedTarget
from study.run import resume
from study.run.benchmark import run_block
from study.run.blame import label
from study.run.blocks import Timer, places
from study.run.caveats import find_caveats
from study.run.describe import copy_definitions, first_manifest, with_setup
from study.run.design import Design, UserFiles, check_definitions, check_size, make_design
from study.run.prepare import Kernel, gate_summary, prepare
from study.run.progress import say, stage
from study.targets.protocol import Request, Setup
from variants.errors import AblationError, InputError


@contextlib.contextmanager
def new_run(settings: Settings, user_files: UserFiles, out: Path | None, timeout_s: float) -> Iterator[Path]:
    """Run the grid, and yield its folder while it is still locked."""
    if out is not None:
        refuse_if_taken(out)
    design = make_design(_with_target(settings), user_files)
    check_definitions(design)
    copies = copy_definitions(design, user_files)
    with new_folder(out, str(design.settings.target)) as folder:
        recorder = Recorder(folder.absolute(), first_manifest(design, list(copies)))
        try:
            recorder.update()
            for definition, data in copies.items():
                files.write_bytes(folder, definition.file, data)
            _complete(design, recorder, {}, timeout_s)
        except (AblationError, KeyboardInterrupt) as error:
            stopped = isinstance(error, KeyboardInterrupt | files.CannotWrite)
            if not (stopped or recorder.prepared or any((folder / files.RAW).rglob("*.*"))):
                empty_out(folder)
            _tell_how_to_resume(folder, user_files)
            raise
        yield folder


@contextlib.contextmanager
def resumed_run(given: Settings, user_files: UserFiles, folder: Path, timeout_s: float) -> Iterator[Path]:
    if not (folder / files.MANIFEST).exists():
        raise InputError(
            f"There is no run to resume: {folder / files.MANIFEST} is missing. Leave out --resume."
        )
    with locked(folder):
        recorded = read_manifest(folder)
        resume.check_user_files(folder, recorded, user_files)
        settings = resume.merged_settings(given, recorded.settings)
        if settings.target != recorded.settings.target:
            resume.refuse(
                folder, [f"--target was {recorded.settings.target!r} and is now {settings.target!r}"]
            )
        design = make_design(settings, user_files)
        copies = copy_definitions(design, user_files)
        resume.check_same(folder, recorded, first_manifest(design, list(copies)))
        recorder = Recorder(folder.absolute(), recorded)
        kernels = resume.restore(design, recorder)
        try:
            for definition, data in zip(recorded.definitions, copies.values(), strict=False):
                if not (folder / definition.file).exists():
                    files.write_bytes(folder, definition.file, data)
            _complete(design, recorder, kernels, timeout_s)
        except (KeyboardInterrupt, files.CannotWrite):
            _tell_how_to_resume(folder, user_files)
            raise
        yield folder


def _with_target(settings: Settings) -> Settings:
    if settings.target is not None:
        return settings
    from study.targets.detect import choose_target

    name, why = choose_target()
    say(f"Target {name}: {why}.")
    return dataclasses.replace(settings, target=name)


def _tell_how_to_resume(folder: Path, user_files: UserFiles) -> None:
    if (folder / files.MANIFEST).exists():
        words = ["ablate", "run", "--resume", "--out", str(folder)]
        words += ["--family", str(user_files.family)] if user_files.family else []
        words += [word for path in user_files.toggles for word in ("--toggle-file", str(path))]
        say(f"The run stopped, and its finished blocks are kept. To finish it: {shlex.join(words)}")


def _complete(
    design: Design, recorder: Recorder, restored: Mapping[str, Sequence[Kernel]], timeout_s: float
) -> None:
    """Do whatever the recorder does not have yet."""
    settings, blocks = design.settings, range(1, (design.settings.blocks or 1) + 1)
    todo = {name: [b for b in blocks if b not in recorder.blocks[name]] for name in design.workloads}
    raw = str(recorder.folder / files.RAW)
    request = Request(settings.chip, settings.device, settings.cache, settings.draws, settings.seed or 0, raw)
    with WatchedTarget(str(settings.target), request, timeout_s) as target:
        _record_setup(design, recorder, target.setup)
        for name in filter(todo.get, design.workloads):
            kernels = restored.get(name) or _prepare(design, recorder, name, target)
            _time(design, recorder, name, target, kernels, todo[name])
    _write_tables(design, recorder)
    recorder.update(finished=True)


def _record_setup(design: Design, recorder: Recorder, setup: Setup) -> None:
    manifest = with_setup(recorder.manifest, design, setup)
    draws = draws_table(setup) if setup.draws else b""
    if recorder.manifest.setup:
        resume.check_same(recorder.folder, recorder.manifest, manifest)
        if draws and files.digest(draws) != recorder.manifest.files.get(files.DRAWS):
            resume.refuse(recorder.folder, [f"the model's constants differ from those in {files.DRAWS}"])
    check_size(design, manifest.settings.draws or 1)
    if draws:
        recorder.write(files.DRAWS, draws)
    recorder.manifest = manifest
    recorder.update()
    held = f", with {', '.join(design.grid.held_on)} held on" if design.grid.held_on else ""
    say(
        f"{len(design.grid.cells)} cells of {', '.join(design.grid.varied)}{held}, {setup.kind} "
        f"{'on' if setup.kind == 'measured' else 'for'} {setup.device}, cache {setup.cache}."
    )


def _prepare(design: Design, recorder: Recorder, name: str, target: WatchedTarget) -> list[Kernel]:
    kernels = prepare(design, name, target)
    records = tuple(kernel.record for kernel in kernels)
    for kernel in kernels:
        if kernel.plan and kernel.record.launch:
            recorder.write(kernel.record.launch.file, kernel.plan.source.encode())
    recorder.write(files.plans_file(name), encode(PlansFile(records), indent=None))
    recorder.prepared[name] = records
    gate = gate_summary(records, target.setup.interpreted)
    recorder.update(gates={**recorder.manifest.gates, name: gate})
    say(f"{name}: the gate ran {gate}")
    _tell_failures(name, records, set())
    return kernels


def _time(
    design: Design,
    recorder: Recorder,
    name: str,
    target: WatchedTarget,
    kernels: Sequence[Kernel],
    blocks: Sequence[int],
) -> None:
    setup = target.setup
    told = {record.reason for record in recorder.prepared[name]}
    title = (
        f"timing {len(blocks)} block{'s' * (len(blocks) > 1)}" if setup.kind == "measured" else "estimating"
    )
    with stage(f"{name}: {title}", len(blocks) * len(places(kernels, setup))) as advance:
        timer = Timer(target, kernels, design, name, recorder.outcomes(name), advance)
        for block in blocks:
            about = {"workload": name, "target": setup.target, "kind": setup.kind, "cache": setup.cache}
            turns = timer.turns(f"{design.settings.seed}/{name}/{block}")
            file = files.block_file(name, block)
            recorder.write(file, run_block(turns, design.grid.varied, {**about, "block": block}))
            recorder.blocks[name][block] = read_block(recorder.folder, file)
            _write_tables(design, recorder)
            _tell_failures(name, recorder.blocks[name][block], told)


def _write_tables(design: Design, recorder: Recorder) -> None:
    setup = recorder.manifest.setup
    assert setup
    caveats = [
        caveat
        for name, kernels in recorder.prepared.items()
        for caveat in find_caveats(design, setup, name, kernels, recorder.outcomes(name))
    ]
    recorder.write_tables(caveats=tuple(caveats))


def _tell_failures(workload: str, records: Sequence[Prepared | Outcome], told: set[str]) -> None:
    failed = [record for record in records if record.status != OK and record.reason not in told]
    for record in failed:
        say(f"{workload}: {label(record.on, record.role)} is {record.status}: {record.reason}")
    told.update(record.reason for record in failed)
