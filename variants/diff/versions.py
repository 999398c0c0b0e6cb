"""The old version's Python files, from a git revision or a copy of the folder. Nothing is written."""

import io
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import decode_source
from pathlib import Path

from variants.errors import InputError, MissingRequirement


@dataclass(frozen=True)
class OldVersion:
    name: str  # a folder, or a commit, which unlike a branch will mean the same tomorrow
    root: Path  # the folder that holds the new version
    files: dict[Path, bytes]  # by the paths that they would have there

    def edited(self) -> dict[Path, str]:
        """The old text of each file that is not the same now."""
        files = self.files.items()
        return {
            path: as_text(path, old) for path, old in files if not path.is_file() or path.read_bytes() != old
        }


def old_version(since: str, imported: Sequence[Path]) -> OldVersion:
    """`imported` are the new version's files, the launcher's first."""
    if since and Path(since).is_dir():
        if _repository(since, [Path.cwd()]):
            raise InputError(f"{since} is both a folder and a git revision. Write ./{since} or {since}^0.")
        return _from_folder(since, imported)
    found = _repository(since, list(dict.fromkeys(path.parent for path in imported)))
    if not found:
        raise InputError(
            f"--since {since} is not a folder, nor a revision of a git repository that holds "
            f"{imported[0].name} or what it imports. Name a branch, a tag, a commit or an old copy."
        )
    top, commit = found
    return OldVersion(commit, top, _from_git(top, commit))


def as_text(path: Path, data: bytes | None = None) -> str:
    try:
        return decode_source(path.read_bytes() if data is None else data)
    except (SyntaxError, UnicodeError) as error:
        raise InputError(f"{path} is not Python source text ({error}). Save it as UTF-8.") from None


def _from_folder(since: str, imported: Sequence[Path]) -> OldVersion:
    """It is taken for a copy of the folder in which most of the imported files have the same paths."""
    old = Path(since).resolve()

    def shared(root: Path) -> int:
        return sum(
            path.is_relative_to(root) and (old / path.relative_to(root)).is_file() for path in imported
        )

    root = max(dict.fromkeys(folder for path in imported for folder in path.parents), key=shared)
    if not shared(root):
        raise InputError(
            f"{old} holds neither {imported[0].name} nor a file that it imports. Name the old copy of the "
            "folder that they are in."
        )
    if root == old:
        raise InputError(f"The launcher imports its files from {old} itself. Name the old copy with --since.")
    paths = (
        path
        for path in old.rglob("*.py")
        if path.is_file() and "site-packages" not in path.parts[len(old.parts) :]
    )
    return OldVersion(since, root, {root / path.relative_to(old): path.read_bytes() for path in paths})


def _repository(revision: str, folders: Sequence[Path]) -> tuple[Path, str] | None:
    """The top of the first repository that has this revision, and its commit."""
    for folder in folders:
        if not any((each / ".git").exists() for each in (folder, *folder.parents)) or revision.startswith(
            "-"
        ):
            continue
        answer = _git(folder, "rev-parse", "--show-toplevel", "--verify", "--quiet", f"{revision}^{{commit}}")
        if answer.returncode > 1:
            raise _git_failure(answer)
        if answer.returncode == 0:
            top, commit = answer.stdout.decode().splitlines()
            return Path(top).resolve(), commit
    return None


def _from_git(top: Path, commit: str) -> dict[Path, bytes]:
    listed = _git(top, "ls-tree", "-r", "-z", commit).stdout.decode(errors="replace")
    # Each entry is "MODE TYPE OBJECT<tab>PATH". Modes from 100000 up are plain files.
    entries = (entry.split("\t", 1) for entry in listed.split("\0") if entry.startswith("100"))
    objects = {top / path: about.split()[2] for about, path in entries if path.endswith(".py")}
    answer = _git(
        top, "cat-file", "--batch=%(objectsize)", given="".join(f"{each}\n" for each in objects.values())
    )
    if answer.returncode:
        raise _git_failure(answer)
    stream = io.BytesIO(answer.stdout)
    return {path: stream.read(int(stream.readline()) + 1)[:-1] for path in objects}


def _git(folder: Path, *arguments: str, given: str = "") -> subprocess.CompletedProcess[bytes]:
    try:
        return subprocess.run(["git", *arguments], cwd=folder, input=given.encode(), capture_output=True)
    except FileNotFoundError:
        raise MissingRequirement(
            "git is not installed. Install it, or give --since as ./OLD_FOLDER."
        ) from None


def _git_failure(answer: subprocess.CompletedProcess[bytes]) -> InputError:
    return InputError(f"git cannot read the old version: {answer.stderr.decode(errors='replace').strip()}")
