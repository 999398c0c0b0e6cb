"""The guides' own code and commands, run as a reader would."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.study.run.driving import ablate

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "docs" / "examples" / "rms_norm.py"


def blocks(page, language):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", text)


@pytest.fixture(scope="module")
def followed(tmp_path_factory):
    """The folder of someone who has saved the guide's files and run all of its commands."""
    pytest.importorskip("llvmlite", reason="the guide's runs need the ascend-model target")
    folder = tmp_path_factory.mktemp("guide")
    [toggle] = blocks("toggles.md", "python")
    (folder / "spread.py").write_text(toggle)
    shutil.copy(EXAMPLE, folder)
    for command in "".join(blocks("toggles.md", "sh")).splitlines():
        _, *arguments = shlex.split(command)
        environment = {**os.environ, "PYTHONPATH": str(ROOT)}
        done = subprocess.run(
            [sys.executable, "-m", "study", *arguments],
            cwd=folder,
            env=environment,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, f"{command}\n{done.stderr}"
    return folder


def times_us(run):
    [result] = json.loads((run / "attribution.json").read_text())["results"]
    assert {cell["status"] for cell in result["cells"]} == {"ok"}
    return {"+".join(cell["on"]): cell["us"] for cell in result["cells"]}


def test_the_guides_toggle_fills_the_idle_cores(followed):
    run = followed / "runs" / "spread"
    times = times_us(run)
    assert set(times) == {"cat+align", "cat+align+grid", "cat+align+grid+spread"}
    assert times["cat+align+grid+spread"] < times["cat+align+grid"]
    assert [path.read_text() for path in run.rglob("*spread.py") if "Toggle(" in path.read_text()] == [
        (followed / "spread.py").read_text()
    ]


def test_the_guides_family_is_gated_timed_and_attributed(followed):
    times = times_us(followed / "runs" / "rms-norm")
    assert set(times) == {"", "one_pass", "persistent", "one_pass+persistent"}
    assert times["one_pass"] < times[""]


def test_the_guide_quotes_the_family_as_it_is():
    [excerpt] = blocks("toggles.md", "jinja")
    assert excerpt in EXAMPLE.read_text()


def test_the_operators_example_runs():
    example, *_ = blocks("calling.md", "python")
    variables = {}
    exec(example, variables)
    assert variables["out"].shape == (2, 256)


def test_the_models_example_is_estimated(tmp_path, monkeypatch):
    [kernel] = blocks("model.md", "python")
    [command] = [block for block in blocks("model.md", "sh") if "add.py" in block]
    (tmp_path / "add.py").write_text(kernel)
    monkeypatch.chdir(tmp_path)
    assert ablate(*shlex.split(command)[1:]).out.startswith("Estimated ")
