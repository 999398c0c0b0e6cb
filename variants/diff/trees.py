"""A snapshot of the checkout, and a real folder for each version of it that is run."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import os
import shutil
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path

from variants.diff.redirect import Tree
from variants.diff.saved import Saved
from variants.diff.versions import Versions, files_in, is_environment
from variants.errors import MissingRequirement
from variants.origin import OUR_HOME, OUR_PACKAGES

# Untracked files past these limits are taken for data. They are linked to, and not copied.
MOST_FILES_IN_A_FOLDER, MOST_COPIED_BYTES = 2_000, 1 << 30
_COMPILED = {".c", ".cc", ".cpp", ".cxx", ".cu", ".cuh", ".h", ".hh", ".hpp", ".hxx", ".inl", ".inc", ".ptx"}
_COMPILED |= {".cce", ".asc", ".pyx", ".pxd", ".rs", ".cmake"}
_BUILD_RECIPES = ("CMakeLists.txt", "Makefile", "meson.build")
_BUILD_FOLDER_SIGNS = ("CMakeCache.txt", "build.ninja")  # such a folder has the checkout's paths in it
_EDITED_IN_PLACE = (".ninja_log", ".ninja_deps")


def is_compiled_source(path: Path | str) -> bool:
    return Path(path).suffix in _COMPILED or Path(path).name in _BUILD_RECIPES


class Trees:
    """Trees share the snapshot's files by hard links. With a `build` command, each has copies."""

    def __init__(self, versions: Versions, folder: Path, build: str | None) -> None:
        self.checkout, self.build, self._versions, self._folder = versions.checkout, build, versions, folder
        self.scratch = folder.parent
        self._snapshot = folder / "snapshot"
        self._left_out = [*versions.left_out, self.scratch, *(OUR_HOME / name for name in OUR_PACKAGES)]
        self._tracked_folders = {folder for path in versions.tracked for folder in Path(path).parents}
        self._defined: dict[str, Mapping[str, Saved | None]] = {}
        self._made: dict[str, Tree] = {}
        self._locks: dict[str, threading.Lock] = {}
        self.changed = set(versions.old)
        self.paths: list[str] = []
        with _enough_room():
            self._take_snapshot()

    def saved(self, path: str) -> Saved | None:
        """The file as the new version has it."""
        return Saved.read(self._snapshot / path)

    def define(self, files: Mapping[str, Saved | None]) -> str:
        """The name of the version that has these files in place of the new version's."""
        listed = sorted((path, saved and saved.digest) for path, saved in files.items())
        name = hashlib.sha256(repr(listed).encode()).hexdigest()[:12]
        self._defined[name] = files
        return name

    def tree(self, name: str) -> Tree:
        """The folder of a defined version. It is made when it is first needed."""
        with self._locks.setdefault(name, threading.Lock()), _enough_room():
            if name not in self._made:
                folder = self._folder / name / self.checkout.name  # the checkout may itself be a package
                self._fill(folder, self._defined[name])
                self._made[name] = Tree(folder, self.checkout, frozenset(self.changed), tuple(self._left_out))
            return self._made[name]

    def relative(self, path: Path) -> str:
        """The path from the top of the tree that holds it. Empty if it is in no tree."""
        return "/".join(path.relative_to(self._folder).parts[2:]) if path.is_relative_to(self._folder) else ""

    def was_read(self, name: str, path: str) -> bool:
        """Whether any program, such as a compiler, read this changed file. Some file systems never say so."""
        file = self.tree(name).folder / path
        return file.exists() and file.lstat().st_atime_ns > 0

    def is_as_found(self, path: Path) -> bool:
        """Whether a file in a tree is the checkout's own, and was not made there."""
        relative = self.relative(path)
        original = self._snapshot / relative
        if not relative or relative in self.changed or not (original.is_file() and path.is_file()):
            return False
        return path.stat().st_mtime_ns == original.stat().st_mtime_ns

    def _take_snapshot(self) -> None:
        self._snapshot.mkdir(parents=True)
        found = list(files_in(self.checkout, self._is_not_copied))
        sizes = {path: (self.checkout / path).lstat().st_size for path in found if self._is_file(path)}
        untracked = sorted(sizes.keys() - self._versions.tracked, key=sizes.__getitem__)
        totals = itertools.accumulate(sizes[path] for path in untracked)
        data = {path for path, total in zip(untracked, totals, strict=True) if total > MOST_COPIED_BYTES}
        for path in sizes:
            source, copy = self.checkout / path, self._snapshot / path
            copy.parent.mkdir(parents=True, exist_ok=True)
            if path in data:
                self._link_to_checkout(source)
                continue
            if source.is_symlink():
                copy.symlink_to(self._moved_link(source))
            else:
                shutil.copy2(source, copy)
            self.paths.append(path)

    def _is_file(self, path: str) -> bool:
        file = self.checkout / path
        readable = file.is_file() and os.access(file, os.R_OK)
        return file.is_symlink() or (readable and file.name not in _EDITED_IN_PLACE)

    def _is_not_copied(self, folder: Path) -> bool:
        if folder.relative_to(self.checkout) in self._tracked_folders:
            return False
        if is_environment(folder):
            self._left_out.append(folder)
        if folder in self._left_out:
            return True
        if self.build and any((folder / name).exists() for name in _BUILD_FOLDER_SIGNS):
            return True
        if next(itertools.islice(files_in(folder), MOST_FILES_IN_A_FOLDER, None), None):
            self._link_to_checkout(folder)
            return True
        return False

    def _link_to_checkout(self, source: Path) -> None:
        if not self.build:  # which might write through the link
            path = source.relative_to(self.checkout)
            (self._snapshot / path).parent.mkdir(parents=True, exist_ok=True)
            (self._snapshot / path).symlink_to(source)
            self.paths.append(path.as_posix())

    def _moved_link(self, link: Path) -> str:
        """The target for a link's copy. A link into the checkout now points into the tree."""
        target = Path(os.path.normpath(link.parent / link.readlink()))
        inside = target.is_relative_to(self.checkout) and not any(map(target.is_relative_to, self._left_out))
        return os.path.relpath(target, link.parent) if inside else str(target)

    def _fill(self, folder: Path, files: Mapping[str, Saved | None]) -> None:
        present = [path for path in dict.fromkeys((*self.paths, *files)) if files.get(path, True)]
        for parent in {Path(), *(Path(path).parent for path in present)}:
            (folder / parent).mkdir(parents=True, exist_ok=True)
        for path in present:
            source, file = self._snapshot / path, folder / path
            if saved := files.get(path):
                saved.write(file)
            elif path in self.changed:  # newer than anything that was built from it
                shutil.copy(source, file, follow_symlinks=False)
            elif self.build:
                shutil.copy2(source, file, follow_symlinks=False)
            else:
                os.link(source, file, follow_symlinks=False)
            if path in self.changed:  # for `was_read`
                os.utime(file, ns=(0, file.lstat().st_mtime_ns), follow_symlinks=False)


@contextlib.contextmanager
def _enough_room() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise MissingRequirement(
            f"The checkout cannot be copied to the temporary folder ({error}). Free some space there, or set "
            "TMPDIR to another."
        ) from None
