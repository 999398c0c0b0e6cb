"""In a cell's process: makes its tree stand in for the user's checkout."""

from __future__ import annotations

import dataclasses
import os
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from pathlib import Path
from typing import Any

from variants.errors import AblationError
from variants.launcher.files_used import opens_to_write
from variants.launcher.options import LauncherOptions
from variants.origin import users_lines


class LeftItsTree(AblationError):
    """A cell used the checkout itself, so it would get the new version in place of its own."""


@dataclass(frozen=True)
class Tree:
    """A folder with one version of the checkout."""

    folder: Path
    checkout: Path
    changed: frozenset[str]  # the paths at which the versions differ
    left_out: tuple[Path, ...]  # folders in the checkout that are no part of it, such as a .venv

    def holds(self, path: Path) -> bool:
        """Whether a resolved path is in the checkout, and so has a place here."""
        return path.is_relative_to(self.checkout) and not any(map(path.is_relative_to, self.left_out))

    def place_of(self, path: str) -> str:
        real = Path(path).resolve()
        return str(self.folder / real.relative_to(self.checkout)) if self.holds(real) else path

    def options_within(self, options: LauncherOptions) -> LauncherOptions:
        def within(function: str) -> str:
            file, colon, name = function.rpartition(":")
            return f"{Path(self.place_of(file)).absolute()}:{name}" if colon else function

        reference, check = (each and within(each) for each in (options.reference, options.check))
        return dataclasses.replace(
            options, launcher=within(options.launcher), reference=reference, check=check
        )

    def enter(self) -> None:
        """The current folder and the import paths that lay in the checkout now lie here."""
        sys.path[:] = map(self.place_of, sys.path)
        if paths := os.environ.get("PYTHONPATH"):
            os.environ["PYTHONPATH"] = os.pathsep.join(map(self.place_of, paths.split(os.pathsep)))
        here = Path(self.place_of(str(Path.cwd())))
        here.mkdir(parents=True, exist_ok=True)
        os.chdir(here)
        os.environ["PWD"] = str(here)


class Redirection:
    """Leads every import of the checkout to the tree, and refuses other ways to its changed files."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._refused: LeftItsTree | None = None
        self._names = {Path(path).name for path in tree.changed}
        sys.meta_path.insert(0, self)
        sys.addaudithook(self._guard)

    def check(self) -> None:
        if self._refused:
            raise self._refused

    def find_spec(self, name: str, folders: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        """An editable install may have a finder of its own, which knows the checkout's paths."""
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        finders = (each for each in later if hasattr(each, "find_spec"))
        spec = next(filter(None, (each.find_spec(name, folders, target) for each in finders)), None)
        if spec is None:
            return None
        within = spec.submodule_search_locations
        moved = within and [self._tree.place_of(folder) for folder in within]
        if spec.has_location and (origin := self._tree.place_of(str(spec.origin))) != spec.origin:
            if not Path(origin).exists():
                raise ModuleNotFoundError(f"No module named {name!r}", name=name)
            return spec_from_file_location(name, origin, submodule_search_locations=moved)
        if within and moved != list(within):  # a namespace package
            spec.submodule_search_locations = moved
        return spec

    def _guard(self, event: str, details: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(details[0], int):
            file = os.fsdecode(details[0])
            if opens_to_write(details):
                self._before_writing(Path(file))
            else:
                self._before_reading(file)
        elif event == "ctypes.dlopen" and details[0]:
            self._before_reading(os.fsdecode(details[0]))
        elif event == "subprocess.Popen":  # a compiler, say
            for argument in details[1]:
                for word in os.fsdecode(argument).split():
                    self._before_reading(word.strip("\"'"))

    def _before_reading(self, file: str) -> None:
        if file.rpartition("/")[2] not in self._names:
            return
        path, tree = Path(file).resolve(), self._tree
        if tree.holds(path) and path.relative_to(tree.checkout).as_posix() in tree.changed:
            self._refuse(
                f"reads {path} in your checkout, so every cell would get its new version. Find it from "
                "`__file__`, which is in the cell's own copy of the checkout"
            )

    def _before_writing(self, file: Path) -> None:
        """Trees share their unchanged files, so one that is written first becomes this tree's own."""
        path = file.resolve()
        if file.absolute().is_relative_to(self._tree.folder) and self._tree.holds(path):
            self._refuse(
                f"would write {path} in your checkout, which was too large to copy. Write somewhere else"
            )
        if path.is_relative_to(self._tree.folder) and path.is_file() and path.stat().st_nlink > 1:
            Path(shutil.copy2(path, f"{path}.{os.getpid()}")).replace(path)

    def _refuse(self, what: str) -> None:
        line = "".join(f"{Path(each.file).name}:{each.line}: " for each in users_lines(1))
        self._refused = self._refused or LeftItsTree(f"{line}a cell {what}.")
        raise self._refused
