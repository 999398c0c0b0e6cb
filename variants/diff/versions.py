"""The old version's Python files, from a git revision or a copy of the folder. Nothing is written."""

import contextlib
import io
import shutil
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
        texts = {}
        for path, old in self.files.items():
            if not path.is_file() or path.read_bytes() != old:
                with contextlib.suppress(SyntaxError, UnicodeError):  # then nothing imported it
                    texts[path] = decode_source(old)
        return texts


def old_version(since: str, imported: Sequence[Path]) -> OldVersion:
    """`imported` are the new version's files, the launcher's first."""
    if since and Path(since).is_dir():
        if not since.startswith(("/", ".")) and _repository(since, [Path.cwd()]):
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


def _from_folder(since: str, imported: Sequence[Path]) -> OldVersion:
    """It is taken for a copy of the folder in which most of the imported files have the same paths."""
    old = Path(since).resolve()

    def shared(root: Path) -> int:
        return sum((old / each.relative_to(root)).is_file() for each in imported if root in each.parents)

    root = max(dict.fromkeys(folder for path in imported for folder in path.parents), key=shared)
    if not shared(root) or root == old:
        raise InputError(
            f"{old} holds no old copy of {imported[0].name}, or of a file that it imports. Name a copy of "
            "the folder that they are in."
        )
    paths = filter(Path.is_file, old.rglob("*.py"))
    return OldVersion(since, root, {root / path.relative_to(old): path.read_bytes() for path in paths})


def _repository(revision: str, folders: Sequence[Path]) -> tuple[Path, str] | None:
    """The top of the first repository that has this revision, and its commit."""
    for folder in folders if not revision.startswith("-") else ():
        if not any((each / ".git").exists() for each in (folder, *folder.parents)):
            continue
        answer = _git(folder, "rev-parse", "--show-toplevel", "--verify", "--quiet", f"{revision}^{{commit}}")
        top, _, commit = answer.decode().partition("\n")
        if commit:
            return Path(top).resolve(), commit.strip()
    return None


def _from_git(top: Path, commit: str) -> dict[Path, bytes]:
    listed = _git(top, "ls-tree", "-r", "-z", commit).decode(errors="replace")
    # Each entry is "MODE TYPE OBJECT<tab>PATH". Modes from 100000 up are plain files.
    entries = (entry.split("\t", 1) for entry in listed.split("\0") if entry.startswith("100"))
    objects = {top / path: about.split()[2] for about, path in entries if path.endswith(".py")}
    stream = io.BytesIO(_git(top, "cat-file", "--batch=%(objectsize)", given="\n".join(objects.values())))
    return {path: stream.read(int(stream.readline()) + 1)[:-1] for path in objects}


def _git(folder: Path, *arguments: str, given: str = "") -> bytes:
    if not shutil.which("git"):
        raise MissingRequirement("git is not installed. Install it, or give --since as ./OLD_FOLDER.")
    answer = subprocess.run(["git", *arguments], cwd=folder, input=given.encode(), capture_output=True)
    if answer.returncode > 1:  # 1 only says that there is no such revision
        raise InputError(f"git cannot read the old version: {answer.stderr.decode(errors='replace').strip()}")
    return answer.stdout
