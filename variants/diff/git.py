"""Reads a revision from git. The checkout, its index and its refs stay as they are."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from variants.diff.saved import LINK, Saved
from variants.errors import InputError, MissingRequirement

_ABSENT, _SUBMODULE = "000000", "160000"  # git's modes


@dataclass(frozen=True)
class Repository:
    top: Path

    @classmethod
    def holding(cls, folder: Path) -> Repository | None:
        top = next((each for each in (folder, *folder.parents) if (each / ".git").exists()), None)
        return cls(top) if top else None

    def full_name(self, revision: str) -> str | None:
        """The revision as this clone knows it: `main` may be there only as `origin/main`."""
        if not revision or revision.startswith("-"):
            return None
        remotes = sorted(self._text("remote").split(), key=lambda name: name != "origin")
        names = (revision, *(f"{remote}/{revision}" for remote in remotes))
        return next((name for name in names if self.commit(name)), None)

    def is_branch(self, revision: str) -> bool:
        reference = self._text("rev-parse", "--symbolic-full-name", revision)
        return revision not in ("HEAD", "@") and reference.startswith(("refs/heads/", "refs/remotes/"))

    def merge_base(self, revision: str) -> str:
        if base := self._text("merge-base", self.commit(revision), "HEAD"):
            return base
        if self._is_shallow():
            raise InputError(
                f"This clone is too shallow to have the commit where HEAD left {revision}. Fetch it with "
                f"`git fetch --unshallow`, or compare with that branch as it is now: --since {revision}^0."
            )
        raise InputError(
            f"HEAD shares no commit with {revision}. To compare all the same: --since {revision}^0."
        )

    def how_to_fetch(self, revision: str) -> str:
        remotes = self._text("remote").split()
        if not remotes or not revision or revision.startswith("-"):
            return ""
        remote = "origin" if "origin" in remotes else remotes[0]
        name = revision.removeprefix(f"{remote}/")
        history = "--unshallow " if self._is_shallow() else ""  # a merge base needs it too
        if history and (back := re.fullmatch(r"HEAD[~^](\d*)", name)):
            return f"git fetch --deepen {back[1] or 1} {remote}"
        if any(sign in name for sign in "~^") or all(digit in "0123456789abcdef" for digit in name):
            return f"git fetch {history}{remote}"
        return f"git fetch {history}{remote} {name}:refs/remotes/{remote}/{name}"

    def old_files(self, commit: str) -> dict[str, Saved | None]:
        """What the commit has at each tracked path where the checkout differs, within submodules too."""
        found: dict[str, Saved | None] = {}
        for old_mode, new_mode, blob, path in self._differences(commit):
            inner = Repository(self.top / path)
            if _SUBMODULE not in (old_mode, new_mode):
                found[path] = None if old_mode == _ABSENT else self._saved(commit, path, blob, old_mode)
            elif old_mode == new_mode and (inner.top / ".git").exists():
                if not inner.commit(blob):
                    raise InputError(
                        f"The old version has the submodule {path} at {blob[:10]}, which this clone lacks. "
                        f"Fetch it: git -C {inner.top} fetch origin {blob}"
                    )
                found |= {f"{path}/{name}": saved for name, saved in inner.old_files(blob).items()}
            elif old_mode == _SUBMODULE != new_mode:
                raise InputError(
                    f"The old version has a submodule {path}, and this one does not. Check the old version "
                    "out into a folder, with its submodules, and give that to --since."
                )
        return found

    def commits_since(self, base: str) -> list[str]:
        """The commits of the checked-out branch itself, oldest first.

        Commits from before the base was merged in are left out: they would seem to undo the base's changes.
        """
        own = self._text("rev-list", "--reverse", "--first-parent", f"{base}..HEAD").split()
        with_base = set(self._text("rev-list", "--ancestry-path", f"{base}..HEAD").split())
        return [commit for commit in own if commit in with_base]

    def title(self, commit: str) -> str:
        return self._text("log", "-1", "--no-show-signature", "--format=%s", commit)

    def paths(self, *options: str) -> set[str]:
        """As `git ls-files` lists them."""
        return set(filter(None, os.fsdecode(self._git("ls-files", "-z", *options)).split("\0")))

    def _differences(self, commit: str) -> Iterator[tuple[str, str, str, str]]:
        with tempfile.TemporaryDirectory(prefix="ablate-index-") as folder:
            # git refreshes the index as it compares, so it gets a copy.
            index, copy = self.top / self._text("rev-parse", "--git-path", "index"), Path(folder, "index")
            if index.exists():
                shutil.copy2(index, copy)
            options = ("--raw", "-z", "--no-abbrev", "--no-renames", "--ignore-submodules=untracked")
            listed = self._git("diff", *options, commit, "--", GIT_INDEX_FILE=str(copy), commit=commit)
        fields = os.fsdecode(listed).split("\0")
        for about, path in zip(fields[::2], fields[1::2], strict=False):
            old_mode, new_mode, blob, *_ = about.removeprefix(":").split()
            yield old_mode, new_mode, blob, path

    def _saved(self, commit: str, path: str, blob: str, mode: str) -> Saved:
        """As a checkout would write it, with git's filters and line ends."""
        how = ("blob",) if mode == LINK else ("--filters", f"--path={path}")
        return Saved(self._git("cat-file", *how, blob, commit=commit), mode)

    def commit(self, revision: str) -> str:
        return self._text("rev-parse", "--verify", "--quiet", f"{revision}^{{commit}}")

    def _is_shallow(self) -> bool:
        return self._text("rev-parse", "--is-shallow-repository") == "true"

    def _text(self, *arguments: str) -> str:
        return os.fsdecode(self._git(*arguments)).strip()

    def _git(self, *arguments: str, commit: str = "", **variables: str) -> bytes:
        """If this reads a commit's files, give `commit`, so that an error can say how to fetch them."""
        if not shutil.which("git"):
            raise MissingRequirement("git is not installed. Install it, or give --since as ./OLD_FOLDER.")
        environment = {**os.environ, "GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0", **variables}
        answer = subprocess.run(
            ["git", *arguments], cwd=self.top, env=environment, stdin=subprocess.DEVNULL, capture_output=True
        )
        if answer.returncode in (0, 1):  # 1 only says that there is no such revision
            return answer.stdout
        said = answer.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        if commit and self._text("config", "--get-regexp", r"remote\..*\.promisor"):
            said += f". This clone lacks its files: `git diff {commit[:10]}` fetches them, given a network"
        raise InputError(f"git cannot read the old version: {said.rstrip('.')}.")
