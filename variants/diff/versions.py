"""Finds the checkout that holds the new version, and what the old version has instead."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from variants.diff.git import Repository
from variants.diff.saved import Saved
from variants.errors import InputError

_NO_PART = (".git", "__pycache__")
_ENVIRONMENT_SIGNS = ("pyvenv.cfg", "conda-meta")


@dataclass(frozen=True)
class Versions:
    """Paths are from the top of the checkout. In a folder, what the old copy lacks counts as untracked."""

    name: str  # a folder, or a commit, which unlike a branch will mean the same tomorrow
    described: str
    checkout: Path
    old: dict[str, Saved | None]  # at each tracked path where the versions differ; None if it was added
    tracked: frozenset[str]
    is_untracked: Callable[[str], bool]  # neither tracked nor ignored
    left_out: tuple[Path, ...] = ()
    notes: tuple[str, ...] = ()  # for the report


def find_versions(since: str, launcher: Path, imported: Callable[[], Sequence[Path]]) -> Versions:
    """`imported` runs the launcher to list its modules. It is needed if that lies outside their checkout."""
    if since and Path(since).is_dir():
        here = Repository.holding(Path.cwd())
        if not since.startswith(("/", ".")) and here and here.full_name(since):
            raise InputError(f"{since} is both a folder and a git revision. Write ./{since} or {since}^0.")
        return _from_folder(since, launcher, imported)
    repositories = []
    for repository in _repositories(launcher, imported):
        if revision := repository.full_name(since):
            return _from_git(repository, revision)
        repositories.append(repository)
    fetch = next(filter(None, (each.how_to_fetch(since) for each in repositories)), "")
    if fetch:
        raise InputError(f"This clone has no {since}, and no folder has that name. To fetch it: {fetch}")
    raise InputError(
        f"--since {since} is not a folder, nor a revision of a git repository that holds {launcher.name} or "
        "what it imports. Name a branch, a tag, a commit or an old copy."
    )


def is_environment(folder: Path) -> bool:
    return any((folder / name).exists() for name in _ENVIRONMENT_SIGNS)


def files_in(top: Path, skip: Callable[[Path], bool] = is_environment) -> Iterator[str]:
    """With links, and without the folders to skip."""
    for folder, folders, files in os.walk(top):
        links = [name for name in folders if Path(folder, name).is_symlink()]
        folders[:] = [
            name for name in folders if name not in (*_NO_PART, *links) and not skip(Path(folder, name))
        ]
        for name in (*files, *links):
            if name not in _NO_PART:
                yield Path(folder, name).relative_to(top).as_posix()


def _repositories(launcher: Path, imported: Callable[[], Sequence[Path]]) -> Iterator[Repository]:
    yield from filter(None, [Repository.holding(launcher.parent)])
    yield from filter(None, dict.fromkeys(Repository.holding(path.parent) for path in imported()))


def _from_git(repository: Repository, revision: str) -> Versions:
    commit, described, notes = repository.commit(revision), revision, []
    if repository.is_branch(revision):
        tip, commit = commit, repository.merge_base(revision)
        described = f"{commit[:10]}, the merge base with {revision}"
        if tip != commit:
            notes.append(f"The old version is {described}. That branch's later commits are left out.")
    tracked = frozenset(repository.paths("--recurse-submodules"))
    untracked = repository.paths("--others", "--exclude-standard")
    old = repository.old_files(commit)
    return Versions(
        commit, described, repository.top, old, tracked, untracked.__contains__, notes=tuple(notes)
    )


def _from_folder(since: str, launcher: Path, imported: Callable[[], Sequence[Path]]) -> Versions:
    """It is taken for a copy of the folder that has most of its files at the same paths."""
    folder = Path(since).resolve()
    paths = frozenset(files_in(folder))

    def shared(root: Path) -> int:
        return 0 if root == folder else sum(os.path.lexists(root / path) for path in paths)

    checkout = max(launcher.parents, key=shared)
    if 2 * shared(checkout) <= len(paths):
        checkout = max(
            dict.fromkeys(each for path in (launcher, *imported()) for each in path.parents), key=shared
        )
    if not shared(checkout):
        raise InputError(
            f"{folder} holds no old copy of {launcher.name}, or of a file that it imports. Name a copy of "
            "the folder that they are in."
        )
    old: dict[str, Saved | None] = {}
    for path in paths:
        if (saved := Saved.read(folder / path)) != Saved.read(checkout / path):
            old[path] = saved
    left_out = (folder,) if folder.is_relative_to(checkout) else ()
    return Versions(since, since, checkout, old, paths, lambda path: path not in paths, left_out)
