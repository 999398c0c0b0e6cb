"""Running `ablate` on the tiny family and the fake targets, in this process or in its own."""

import contextlib
import io
import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

from analysis.folder.read import read_run
from study.cli import main
from study.targets.known import TARGETS
from tests.study.run.fakes import KNOWN

ROOT = Path(__file__).parents[3]
TINY = Path(__file__).with_name("tiny.py")
MEASURE = ("run", "--target", "fake", "--family", TINY)
ESTIMATE = ("run", "--target", "fake-model", "--family", TINY, "--draws", "20")
RESUME = ("run", "--resume", "--family", TINY, "--out")


@dataclass(frozen=True)
class Ended:
    code: int
    out: str
    err: str


@contextlib.contextmanager
def fake_targets(**script):
    with pytest.MonkeyPatch.context() as patch:
        for name, known in KNOWN.items():
            patch.setitem(TARGETS, name, known)
        patch.setenv("FAKE", json.dumps(script))
        yield patch


def ablate(*arguments, **script):
    out, err = io.StringIO(), io.StringIO()
    with fake_targets(**script) as patch, contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        patch.setattr(sys, "argv", ["ablate", *map(str, arguments)])
        patch.setitem(sys.modules, "seaborn", None)  # figures take seconds, and are tested with the analysis
        with pytest.raises(SystemExit) as stop:
            main()
    return Ended(stop.value.code, out.getvalue(), err.getvalue())


def read_results(path):
    [results] = read_run(path)
    return results


def start(*arguments, cwd=ROOT, env=None, **script):
    """As the installed command runs: with the package on the path, and not the current folder."""
    code = f"import sys; sys.path[0] = {str(ROOT)!r}; from tests.study.run.fakes import main; main()"
    return subprocess.Popen(
        [sys.executable, "-c", code, *map(str, arguments)],
        cwd=cwd,
        env={**os.environ, "FAKE": json.dumps(script), **(env or {})},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        start_new_session=True,
        # A shell's background job inherits a SIGINT that is ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def wait_for(condition, limit_s=120):
    deadline = time.monotonic() + limit_s
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def toggle_file(folder, *toggles, name="mine.py"):
    """Each toggle is the text between the brackets of `Toggle(...)`."""
    lines = [f"T{index} = Toggle(claim='a test', {toggle})" for index, toggle in enumerate(toggles)]
    path = folder / name
    path.write_text("\n".join(["from variants import Toggle, Variation", *lines, ""]), encoding="utf-8")
    return path


def contents(folder, pattern="*"):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob(pattern) if p.is_file()}
