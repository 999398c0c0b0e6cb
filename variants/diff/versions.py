"""Finds the checkout that holds the new version, and what the old version has instead."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from variants.diff.git import Repository
from variants.diff.saved import Saved
from variants.errors import InputError

_NEVER_COPIED = (".git", "__pycache__")
_ENVIRONMENT_SIGNS = ("pyvenv.cfg", "conda-meta")
MAX_STEPS = 100


@dataclass(frozen=True)
class Between:
    """A version between the old and the new."""

    name: str  # a commit, or what the user typed
    title: str
    files: dict[str, Saved | None]  # as `Versions.old`


@dataclass(frozen=True)
class Versions:
    """The checkout, which is the new version, and how the old version differs from it.

    Paths are from the top of the checkout. If the old version is a folder, what it lacks counts as untracked.
    """

    name: str  # a folder, or a commit, which unlike a branch will mean the same tomorrow
    described: str
    checkout: Path
    old: dict[str, Saved | None]  # at each tracked path where the versions differ; None if it was added
    tracked: frozenset[str]
    is_untracked: Callable[[str], bool]  # neither tracked nor ignored
    left_out: tuple[Path, ...] = ()
    notes: tuple[str, ...] = ()  # for the report


def find_versions(since: str, launcher: Path, imported: Callable[[], Sequence[Path]]) -> Versions:
    """`imported` lists the launcher's modules, which lead to the checkout if the launcher lies outside."""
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
    """The paths of the files and links under `top`, except in the folders to skip."""
    for folder, folders, files in os.walk(top):
        links = [name for name in folders if Path(folder, name).is_symlink()]
        folders[:] = [
            name for name in folders if name not in (*_NEVER_COPIED, *links) and not skip(Path(folder, name))
        ]
        for name in (*files, *links):
            if name not in _NEVER_COPIED:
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
    """The checkout is taken to be the folder that has most of the old copy's files, at the same paths."""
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
    old, left_out = _differing(folder, checkout), (folder,) if folder.is_relative_to(checkout) else ()
    return Versions(since, since, checkout, old, paths, lambda path: path not in paths, left_out)


def _differing(folder: Path, checkout: Path) -> dict[str, Saved | None]:
    files = {path: Saved.read(folder / path) for path in files_in(folder)}
    return {path: saved for path, saved in files.items() if saved != Saved.read(checkout / path)}


def find_steps(versions: Versions, steps: Sequence[str]) -> list[Between]:
    """Each is a revision of the checkout's repository, or a copy of the checkout."""
    repository, found = Repository.holding(versions.checkout), []
    for step in steps:
        if step and (folder := Path(step).resolve()).is_dir():
            if not any(os.path.lexists(versions.checkout / path) for path in files_in(folder)):
                raise InputError(f"--step {step} has no file of {versions.checkout}. Name a copy of that.")
            found.append(Between(folder.name, "", _differing(folder, versions.checkout)))
        elif repository and repository.top == versions.checkout and (name := repository.full_name(step)):
            commit = repository.commit(name)
            found.append(Between(step, repository.title(commit), repository.old_files(commit)))
        else:
            raise InputError(
                f"--step {step} is not a folder, nor a revision of a git repository at {versions.checkout}. "
                "Name a branch, a tag, a commit or a copy."
            )
    return found


def find_commits(versions: Versions) -> list[Between]:
    repository = Repository.holding(versions.checkout)
    if not repository or Path(versions.name).is_dir():
        raise InputError("--commits needs a git revision for --since. With folders, give each as a --step.")
    commits = repository.commits_since(versions.name)
    if not commits or len(commits) > MAX_STEPS:
        raise InputError(
            f"--commits takes 1 to {MAX_STEPS} commits, and HEAD has {len(commits):,} since "
            f"{versions.described}. Give another --since, or name versions with --step."
        )
    return [Between(each[:7], repository.title(each), repository.old_files(each)) for each in commits]
