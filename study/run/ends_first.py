"""Times a diff's old and new version first, as a run of their own, so that the total is known early."""

import dataclasses
import shutil
from pathlib import Path

from analysis.folder import files
from analysis.folder.read import read_run
from analysis.folder.recorder import Recorder
from analysis.folder.upgrade import read_manifest
from analysis.formats import printable
from study.process.parallel import Targets
from study.process.progress import say
from study.run import describe, resume
from study.run.design import Design
from study.run.recording import complete
from study.subjects.protocol import UserFiles


def divided(ends: Design, user_files: UserFiles, recorder: Recorder, targets: Targets) -> Design:
    """Times a diff's end cells if need be, finds its changes, and returns the design with all its cells.

    The changes become the toggles in the recorder's manifest.
    """
    before = recorder.manifest
    if not before.setup:
        _time(ends, user_files, recorder.folder / files.ENDS, targets)
        _say_totals(recorder.folder)
        report_so_far(recorder.folder)
    design = ends.divided(recorder.folder)
    toggles = design.outline.toggles
    if before.setup and [each.diff for each in toggles] != [each.diff for each in before.toggles]:
        resume.refuse(
            recorder.folder, [f"its diff now splits in another way, as if {files.TRIALS} had changed"]
        )
    recorder.manifest = dataclasses.replace(before, toggles=toggles, about_diff=design.outline.about_diff)
    return design


def report_so_far(folder: Path) -> None:
    from analysis.report.write import write_report

    write_report(read_run(folder), folder, figures=False)


def _time(ends: Design, user_files: UserFiles, folder: Path, targets: Targets) -> None:
    if (folder / files.MANIFEST).exists() and read_manifest(folder).finished:
        return
    shutil.rmtree(folder, ignore_errors=True)
    # An anchor may name a change that has not been found yet.
    outline = dataclasses.replace(ends.outline, settings=dataclasses.replace(ends.settings, anchor=None))
    design = Design(ends.subject, outline)
    complete(design, user_files, Recorder(folder, describe.first_manifest(design, ())), targets)


def _say_totals(folder: Path) -> None:
    from analysis.report.finding import total_sentences
    from analysis.stats.attribution import attribute_runs

    grids = attribute_runs(read_run(folder), anchored=False)
    for found in grids:
        say(printable(" ".join([*([f"{found.label}:"] if grids[1:] else []), *total_sentences(found)])))
