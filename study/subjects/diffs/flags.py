"""Mistakes in a diff's flags that can be told before anything runs."""

import re

from analysis.folder.manifest import Settings
from analysis.results import RESERVED_NAMES
from study.flags import given_flags
from study.subjects.diffs.division import IDLE
from study.subjects.protocol import UserFiles
from variants.diff.changes import named_changes
from variants.errors import InputError

_INSTALLS = re.compile(r"\bpip\d*\s+install\b|\bsetup\.py\b.*\s(develop|install)\b")


def check_flags(settings: Settings, files: UserFiles) -> None:
    given = given_flags({"diff"}, settings, files)
    if given and not settings.since:
        raise InputError(f"--{given[0]} is for a diff. Add --since REVISION, or leave it out.")
    ladder = next((name for name in given if name in ("step", "commits")), None)
    others = [name for name in given if name in ("commits", "change", "test") and name != ladder]
    if ladder and others:
        raise InputError(
            f"--{ladder} makes a ladder of whole versions, so it takes no --{others[0]}. Leave out one."
        )
    for flag, command in (("build", settings.build), ("test", files.test)):
        if command is not None and not command.strip():
            raise InputError(f"--{flag} is empty. Give it a command, or leave it out.")
        if _INSTALLS.search(command or ""):
            raise InputError(
                f"--{flag} would install a copy that is deleted after the run, and so break your "
                "environment. Build in place, as with --build 'python setup.py build_ext --inplace'."
            )
    if settings.minutes is not None and not 0 < settings.minutes < float("inf"):
        raise InputError(f"--minutes is {settings.minutes:g}; it must be a positive number.")
    named_changes(settings.change or (), {*RESERVED_NAMES, IDLE})
