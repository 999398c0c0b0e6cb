"""Starts the processes of a launcher's cells, and keeps track of the user's files that they use."""

from __future__ import annotations

import contextlib
import subprocess
import tempfile
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from analysis.folder.files import short_digest
from study.process.forking import ForkServer
from study.process.pool import CellProcess, Pool
from study.process.watched import HostedObject, WatchedTarget
from study.subjects.messages import CellFolders, ProcessUsage
from study.targets.known import find_target
from study.targets.protocol import CellFailure, NotCompiled
from variants.diff.redirect import Tree
from variants.diff.trees import Trees, is_compiled_source
from variants.errors import AblationError
from variants.launcher.options import Call, Choices, LauncherOptions

_WORKER = "study.subjects.worker"
_LONGEST_BUILD_S = 3600.0
_Result = TypeVar("_Result")


class ChangedMeanwhile(AblationError):
    pass


class SourceSnapshot:
    """The user's source files as they were first read, to notice one that is edited during the run."""

    def __init__(self) -> None:
        self.modules: dict[Path, bytes] = {}
        self._files: dict[Path, tuple[int, bytes]] = {}

    def check(self, path: Path, is_module: bool) -> None:
        with contextlib.suppress(FileNotFoundError):  # a temporary file may be gone by now
            changed_at = path.stat().st_mtime_ns
            if path not in self._files:
                self._files[path] = changed_at, path.read_bytes()
            first_changed_at, first = self._files[path]
            if changed_at != first_changed_at and path.read_bytes() != first:
                raise ChangedMeanwhile(
                    f"{path} changed during the run, so its cells would not be of one version. Leave it "
                    "alone until the run ends. If the launcher writes it, give each cell a file of its own."
                )
            if is_module:
                self.modules[path] = first


class CellProcesses:
    """Runs jobs in cells' processes on one target. `choices` is set once the launcher has been imported."""

    choices: Choices

    def __init__(
        self, target: WatchedTarget, options: LauncherOptions, files: SourceSnapshot, trees: Trees | None
    ) -> None:
        self.options, self._files, self.trees = options, files, trees
        known = find_target(target.name)
        target.server.load(known.module, known.executor, _WORKER)
        room = target.apply(_room_bytes) if known.kind == "measured" else None
        self.pool = Pool(target, room, one_at_a_time=room == 0)
        self._scratch = target.server.scratch
        self._folder = Path(tempfile.mkdtemp(dir=self._scratch))
        self.kept_choices = self._scratch / f"choices-{short_digest(target.setup.compiler)}"
        self.kept_choices.mkdir(exist_ok=True)
        self._locks: dict[Hashable, threading.Lock] = {}
        self._done: set[Hashable] = set()
        self._noted: weakref.WeakSet[CellProcess] = weakref.WeakSet()

    def run(
        self, call: Call, job: Callable[[CellProcess], _Result], server: ForkServer | None = None
    ) -> _Result:
        """Does the job in a new process of this cell, and ends that. `server` replaces the target's own."""

        def whole(process: CellProcess) -> _Result:
            with self.opened(process, call):
                return job(process)

        return self.pool.run(whole, server)

    @contextlib.contextmanager
    def opened(self, process: CellProcess, call: Call) -> Iterator[None]:
        """Sets up a new process for this cell: builds its tree if need be, and starts a `Worker` in it."""
        place = self.place(call)
        with self.naming_the_checkout(call):
            try:
                if self.trees and place.tree and (command := self.trees.build):
                    limit_s = max(_LONGEST_BUILD_S, self.pool.target.timeout_s)
                    self.once(
                        place.tree.folder, lambda: process.run(_build, command, place.tree, timeout_s=limit_s)
                    )
                process.open(HostedObject(f"{_WORKER}:Worker", (self.options, call, place)))
                yield
                if process not in self._noted:
                    self.note(process)
            except CellFailure:
                for lock in place.caches.glob("extensions/*/lock"):  # torch would hang on a stale lock
                    lock.unlink(missing_ok=True)
                raise

    @contextlib.contextmanager
    def naming_the_checkout(self, call: Call) -> Iterator[None]:
        """Inside the block, errors name files in the user's checkout, not their copies in a diff's tree."""
        try:
            yield
        except AblationError as error:
            if self.trees and call.version:
                tree = self.trees.tree(call.version)
                error.args = (str(error).replace(str(tree.folder), str(tree.checkout)),)
            raise

    def once(self, key: Hashable, action: Callable[[], object]) -> None:
        """Runs the action once for this key. Other threads with that key wait until it has succeeded."""
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._done:
                action()
                self._done.add(key)

    def restore_autotuner_choices(self, choices: Mapping[str, str]) -> None:
        """Restores a resumed run's autotuner choices. Each name becomes a file, so it must be a digest."""
        for name, choice in choices.items():
            if name.isalnum():
                (self.kept_choices / name).write_text(choice, "utf-8")

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._folder))

    def scratch_path(self, *key: object) -> Path:
        return self._folder / short_digest(key)

    def place(self, call: Call) -> CellFolders:
        """The cell's folders. Its caches serve every workload, since workloads never run side by side."""
        workloads = self.choices.workloads.values() if call.levels else ()
        sizes = {name for workload in workloads for name in workload.given}
        own = [(name, level) for name, level in call.levels if name not in sizes and level is not False]
        tree = self.trees.tree(call.version) if self.trees and call.version else None
        caches = self.scratch_path("caches", call.version, own)
        return CellFolders(caches, self.kept_choices, self._scratch / "bytecode", tree)

    def note(self, process: CellProcess) -> None:
        """Records the memory and files that the process has used. By default, `opened` does so last."""
        used: ProcessUsage = process.ask("used")
        self._noted.add(process)
        self.pool.note(used.footprint)
        for path in used.opened:
            if self.trees and (relative := self.trees.relative(path)):
                if path in used.modules and (saved := self.trees.saved(relative)):
                    self._files.modules[self.trees.checkout / relative] = saved.data
            elif not path.is_relative_to(self._scratch) and (
                path.suffix == ".py" or is_compiled_source(path)
            ):
                self._files.check(path, path in used.modules)


def _build(command: str, tree: Tree) -> None:
    tree.enter()
    done = subprocess.run(
        command,
        shell=True,
        cwd=tree.folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    )
    if done.returncode:
        lines = done.stdout.strip().splitlines() or [""]
        cause = next((line for line in lines if "error:" in line.lower()), lines[-1])
        raise NotCompiled(f"--build ended with status {done.returncode}: {cause}")


def _room_bytes(card: Any) -> int:
    return card.room_bytes()
