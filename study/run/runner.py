"""A run from its settings to a finished folder."""

import contextlib
import dataclasses
import functools
import importlib
import shlex
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from analysis.anchors import read_anchors
from analysis.errors import AnalysisError
from analysis.folder import files
from analysis.folder.manifest import Settings
from analysis.folder.read import read_results
from analysis.folder.recorder import Recorder
from analysis.folder.writing import CannotWrite, delete_contents, locked, new_folder, refuse_if_taken
from analysis.results import Results
from study.process.forking import ForkServer
from study.process.parallel import Targets
from study.process.progress import say
from study.run import counting, describe, ends_first, resume
from study.run.design import Design, first_design, with_target
from study.run.flags import file_words, named_files
from study.run.recording import complete, keep_definitions
from study.subjects.protocol import UserFiles
from study.targets.protocol import CannotReplay
from variants.errors import AblationError, InputError

_FOR_THE_REPORT = (  # imported while the target works
    "analysis.report.write",
    "analysis.report.figures.export",
    "matplotlib.backends.backend_pdf",
    "fontTools.subset",
)
Finished = tuple[Path, list[Results]]


@contextlib.contextmanager
def new_run(
    settings: Settings, user_files: UserFiles, out: Path | None, timeout_s: float
) -> Iterator[Finished]:
    """Run the grid, and yield its folder and results while the folder is still locked."""
    if out is not None:
        refuse_if_taken(out)
    settings = counting.drop_if_unreadable(with_target(settings))
    with contextlib.ExitStack() as stack:
        folder = functools.cache(lambda: stack.enter_context(new_folder(out, str(settings.target))))
        with contextlib.closing(ForkServer()) as server:  # a second try reuses its imports and tuning
            try:
                recorder = _record_new(settings, user_files, folder, timeout_s, server)
            except CannotReplay as cause:
                if settings.timing:
                    raise InputError(f"{cause}. Leave out --timing, or give --timing profiler.") from None
                say(f"{cause}. So every cell is timed by the profiler.")
                profiled = dataclasses.replace(settings, timing="profiler")
                recorder = _record_new(profiled, user_files, folder, timeout_s, server)
        yield folder(), read_results(folder(), recorder.manifest, recorder.records)


def _record_new(
    settings: Settings,
    user_files: UserFiles,
    folder: Callable[[], Path],
    timeout_s: float,
    server: ForkServer,
) -> Recorder:
    """Runs a new study into its folder, and returns the recorder that holds its results.

    The first call of `folder` creates the folder. That is put off, so that refused input leaves none.
    """
    with _targets(folder, timeout_s, server) as targets:
        design = first_design(settings, user_files, targets)
        recorder = Recorder(folder().absolute(), describe.first_manifest(design, ()))
        try:
            keep_definitions(design, user_files, recorder)
            _finish(design, user_files, recorder, targets)
        except (AblationError, AnalysisError, KeyboardInterrupt) as error:
            stopped = isinstance(error, KeyboardInterrupt | CannotWrite)
            begun = recorder.records[0].prepared or any((folder() / files.RAW).rglob("*.*"))
            begun = begun or (folder() / files.ENDS / files.TIMINGS).exists()
            if isinstance(error, CannotReplay) or not (stopped or begun):
                delete_contents(folder())
            _after_a_stop(folder(), user_files, settings)
            raise
    return recorder


@contextlib.contextmanager
def resumed_run(given: Settings, user_files: UserFiles, folder: Path, timeout_s: float) -> Iterator[Finished]:
    if not (folder / files.MANIFEST).exists():
        raise InputError(
            f"There is no run to resume: {folder / files.MANIFEST} is missing. Leave out --resume."
        )
    with locked(folder):
        recorded, settings = resume.recorded_run(folder, given, user_files)
        settings = counting.drop_if_unreadable(settings)
        with _targets(lambda: folder, timeout_s) as targets:
            design = first_design(settings, user_files, targets)
            now = describe.first_manifest(design, list(describe.copy_definitions(design, user_files)))
            resume.check_same(folder, recorded, now)
            # The manifest may have been edited, so these fields are taken from the new design instead.
            keys = ["settings", "held_on", "variations", "workload_fields"]
            renewed = {
                key: getattr(now, key) for key in (keys if design.outline.divide else [*keys, "toggles"])
            }
            recorder = Recorder(folder.absolute(), dataclasses.replace(recorded, **renewed))
            try:
                _finish(design, user_files, recorder, targets)
            except (KeyboardInterrupt, CannotWrite):
                _after_a_stop(folder, user_files, settings)
                raise
        yield folder, read_results(folder, recorder.manifest, recorder.records)


def _targets(folder: Callable[[], Path], timeout_s: float, server: ForkServer | None = None) -> Targets:
    targets = Targets(timeout_s, lambda: folder().absolute() / files.RAW, server)
    targets.idle_tasks += [functools.partial(_import_ahead, name) for name in reversed(_FOR_THE_REPORT)]
    return targets


def _import_ahead(module: str) -> None:
    with contextlib.suppress(ImportError):  # the report will say so
        importlib.import_module(module)


def _finish(design: Design, user_files: UserFiles, recorder: Recorder, targets: Targets) -> None:
    """Times all that the run still lacks. For a diff, it first times the ends and finds the changes."""
    if design.outline.divide:
        design = ends_first.divided(design, user_files, recorder, targets)
    # Called only to refuse a bad --anchor before the grid is timed.
    read_anchors(design.settings.anchor or (), design.varied_toggles, design.grid.held_on, design.workloads)
    complete(design, user_files, recorder, targets)
    shutil.rmtree(recorder.folder / files.ENDS, ignore_errors=True)
    if user_files.test:  # the user's tests may take long, so the answer is written first
        ends_first.report_so_far(recorder.folder)
    if design.outline.afterwards:
        design.outline.afterwards(recorder)


def _after_a_stop(folder: Path, user_files: UserFiles, settings: Settings) -> None:
    """Prints the command that resumes the run. For a diff, it also reports the times taken so far."""
    if not (folder / files.MANIFEST).exists():
        return
    words = ["ablate", "run", "--resume", "--out", str(folder)]
    for flag, typed in (("--build", settings.build), ("--test", user_files.test)):
        words += [flag, typed] if typed else []
    words += [word for each in named_files(user_files) for word in file_words(*each)]
    say(f"The run stopped, and its finished blocks are kept. To finish it: {shlex.join(words)}")
    if settings.since:
        with contextlib.suppress(AnalysisError):  # raised if not even the two ends have times
            ends_first.report_so_far(folder)
            say(f"What is known so far is in {folder / 'summary.md'}.")
