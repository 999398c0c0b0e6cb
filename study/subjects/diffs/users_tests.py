"""Runs the command of --test on one version of the checkout."""

import contextlib
import dataclasses
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Iterator
from pathlib import Path

from study.process.progress import say
from variants.diff.redirect import Tree
from variants.diff.trees import Trees

_LONGEST_S = 3600
_REASON_WIDTH = 200


def failure_of_tests(trees: Trees, command: str, name: str) -> str:
    """How the user's tests fail on this tree, if at all. They get a copy, since they may write in it."""
    say("Running your tests.")
    with tempfile.TemporaryDirectory(dir=trees.scratch) as scratch:
        source = trees.tree(name)
        tree = dataclasses.replace(source, folder=Path(scratch, source.folder.name))
        shutil.copytree(source.folder, tree.folder, symlinks=True)
        for folder in tree.left_out:  # such as the .venv that has pytest
            if folder.is_relative_to(tree.checkout) and folder != tree.checkout and folder.exists():
                place = tree.folder / folder.relative_to(tree.checkout)
                place.parent.mkdir(parents=True, exist_ok=True)
                place.symlink_to(folder)
        here = Path(tree.place_of(str(Path.cwd()))) if tree.holds(Path.cwd()) else tree.folder
        here.mkdir(parents=True, exist_ok=True)
        inside = re.sub(rf"{re.escape(str(tree.checkout))}(?![\w.-])", lambda _: str(tree.folder), command)
        return _failure(inside, here, os.pathsep.join(dict.fromkeys(_import_paths(tree))))


def _import_paths(tree: Tree) -> Iterator[str]:
    """The tree comes first, or an editable install would lead the tests to the checkout."""
    yield from (tree.place_of(path) for path in sys.path if path and tree.holds(Path(path).resolve()))
    for path in sorted(tree.changed):
        if packages := [each for each in Path(path).parents if (tree.folder / each / "__init__.py").exists()]:
            yield str((tree.folder / packages[-1]).parent)
    yield str(tree.folder)
    yield from map(tree.place_of, filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)))


def _failure(command: str, folder: Path, import_paths: str) -> str:
    with subprocess.Popen(
        command,
        shell=True,
        cwd=folder,
        env={**os.environ, "PYTHONPATH": import_paths, "PWD": str(folder)},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        start_new_session=True,
    ) as tests:
        try:
            output, _ = tests.communicate(timeout=_LONGEST_S)
        except subprocess.TimeoutExpired:
            return "no end after an hour"
        finally:
            with contextlib.suppress(ProcessLookupError):  # the shell's children too
                os.killpg(tests.pid, signal.SIGKILL)
    last = textwrap.shorten(output.strip().rpartition("\n")[2], _REASON_WIDTH)
    return f"status {tests.returncode}" + (f", after {last!r}" if last else "") if tests.returncode else ""
