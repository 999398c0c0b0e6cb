"""The requests that a cell's process answers. Tensors pass between processes through files."""

from __future__ import annotations

import functools
import os
import resource
from pathlib import Path
from typing import Any

import torch

from study.gate.baseline import RecordedBaseline, load, save
from study.gate.observation import Observation
from study.gate.values import REFERENCE, InputValues
from study.process.pool import Footprint
from study.subjects.cell_run import CellRun, RightResults
from study.subjects.messages import (
    CellFolders,
    CellReport,
    LaterCalls,
    ProcessUsage,
    RightResultFiles,
    VersionTrace,
)
from study.subjects.users_functions import Launcher
from study.targets.protocol import Target
from variants.diff.redirect import Redirection, Tree
from variants.launcher.bytecode import caching_in
from variants.launcher.files_used import FilesUsed, loaded_libraries, traced_rows
from variants.launcher.libraries import Imported, noting_imports
from variants.launcher.options import Call, Choices, LauncherOptions
from variants.origin import is_users


class Worker(CellRun):
    def __init__(self, target: Target, options: LauncherOptions, call: Call, place: CellFolders) -> None:
        os.environ.update(place.variables())
        self._redirection = Redirection(place.tree) if place.tree else None
        if place.tree:
            options = place.tree.options_within(options)
            place.tree.enter()
        withheld = _withheld(place.tree) if place.tree else ()
        super().__init__(Launcher(target, options, place.choices, withheld), call)
        self.launcher.surroundings.enter_context(caching_in(place.bytecode))
        self._files = FilesUsed()
        self._target: Any = target

    def choices(self) -> Choices:
        with self._executor.first_use():
            return self.launcher.choices()

    def imports(self) -> list[Imported]:
        """Imports the launcher, and lists the libraries that this loads. It must be the first request."""
        with self._executor.first_use(), noting_imports() as noted:
            self.launcher.function  # noqa: B018
        return noted

    def trace(self) -> VersionTrace:
        """Like `call`, but also notes which lines and files the cell uses."""
        self.choices()  # imports the launcher first, so that lines run on import are not traced
        with traced_rows() as rows, torch.autograd.set_multithreading_enabled(False):
            report = self.call()
        installed = frozenset(path for path in self.launcher.code.imported() if not is_users(str(path)))
        return VersionTrace(report, self.used(), rows, installed, loaded_libraries())

    def count(self, label: str) -> None:
        """Runs the work once under the target's hardware counters."""
        self.call()
        with self._timed() as operation:
            self._target.count_operation(operation, label)

    def gate(self, right: RightResultFiles, is_baseline: bool) -> CellReport:
        return self.check(self._from_files(right, is_baseline))

    def trust_earlier_gate(self, right: RightResultFiles, later: LaterCalls | None) -> None:
        self.trust_earlier_check(self._from_files(right, False), later)

    def record(self, part: str, values: InputValues, folder: Path) -> None:
        """Saves one part of this baseline's results, or the reference's results, for other cells' gates."""
        found = self.reference(values) if part == REFERENCE else getattr(self.as_baseline(values), part)
        save(found, folder / values.file_name(part))

    def _from_files(self, right: RightResultFiles, is_baseline: bool) -> RightResults:
        def reference(values: InputValues) -> Observation:
            assert right.reference
            return load(right.reference, REFERENCE, values)

        baseline = self.as_baseline if is_baseline else functools.partial(RecordedBaseline, right.baseline)
        return RightResults(
            baseline, right.source, reference if right.reference else None, right.drawn, right.later
        )

    def used(self) -> ProcessUsage:
        """The memory and files that the process has used.

        Raises if a diff's cell read a changed file from the checkout, even if the user's code caught that
        error.
        """
        if self._redirection:
            self._redirection.check()
        usages = (resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
        host_bytes = sum(1024 * usage.ru_maxrss for usage in usages)  # with the largest compiler that it ran
        tensor_bytes = self.watched.report.tensor_bytes if hasattr(self, "watched") else 0
        modules = frozenset(path for path in self.launcher.code.imported() if is_users(str(path)))
        footprint = Footprint(host_bytes, self._executor.device_bytes(tensor_bytes))
        return ProcessUsage(footprint, modules, modules | self._files.opened())


def _withheld(tree: Tree) -> set[str]:
    """The diff's files and folders that this version lacks."""
    paths = {each for path in map(Path, tree.changed) for each in (path, *path.parents)}
    return {path.as_posix() for path in paths if not (tree.folder / path).exists()}
