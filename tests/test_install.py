"""What `make` and pip would install."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from packaging.requirements import Requirement

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
BOTH = "--compiler tutorial --compiler released"


def make(folder, *arguments, gpus="", cpu_build_status=0):
    """The commands that `make study` starts, with stand-ins that only note their arguments."""
    scripts = {
        "nvidia-smi": f"echo '{gpus}'",
        "python3": "mkdir -p .venv/bin; cp pip ablate .venv/bin",
        "pip": f'echo pip "$@" >>log; case "$*" in *--index-url*) exit {cpu_build_status};; esac',
        "ablate": 'echo ablate "$@" >>log',
    }
    for name, body in scripts.items():
        (folder / name).write_text(f"#!/bin/sh\n{body}\n")
        (folder / name).chmod(0o755)
    (folder / "pyproject.toml").touch()
    command = ["make", "-f", ROOT / "Makefile", "study", *arguments]
    subprocess.run(command, cwd=folder, env={"PATH": f"{folder}:/usr/bin:/bin"}, check=True)
    return (folder / "log").read_text().splitlines()


@pytest.mark.parametrize("status", [0, 1])
def test_without_a_gpu_the_cpu_build_is_tried_once_and_may_fail(tmp_path, status):
    first, second, run = make(tmp_path, cpu_build_status=status)
    assert "whl/cpu" in first and "--retries 0" in first
    assert "--editable" in second and "whl/cpu" not in second
    assert run == f"ablate run {BOTH}"


def test_with_a_gpu_pip_chooses(tmp_path):
    assert "whl/cpu" not in "".join(make(tmp_path, gpus="GPU 0: H100"))


@pytest.mark.parametrize("choice", ["ARGS=--target cuda", "ARGS=--compiler released", "ABLATE_TOOLCHAIN=/x"])
def test_the_users_choice_replaces_the_two_compilers(tmp_path, choice):
    assert BOTH not in make(tmp_path, choice)[-1]


def test_pytest_benchmark_is_new_enough_for_pytest_and_no_newer_than_was_tried():
    [needed] = [each for each in map(Requirement, PROJECT["dependencies"]) if each.name == "pytest-benchmark"]
    assert list(needed.specifier.filter(["5.2.3", "5.3.0", "5.3.1", "5.4", "6"])) == ["5.3.1"]


@pytest.mark.parametrize("chosen", [["study"], ["--pyargs", "study.test_grid"]])
def test_our_plugin_leaves_a_project_with_its_own_study_alone(tmp_path, chosen):
    [plugin] = PROJECT["entry-points"]["pytest11"].values()
    shutil.copytree(ROOT / "study" / plugin, tmp_path / plugin)
    (tmp_path / "study").mkdir()
    (tmp_path / "study/__init__.py").write_text("import early\nassert early.collecting")
    (tmp_path / "early.py").write_text(
        "collecting = False\ndef pytest_sessionstart():\n  globals().update(collecting=True)"
    )
    (tmp_path / "study/test_grid.py").write_text(
        "import sys\ndef test(pytestconfig):\n"
        "    assert not {'variants', 'analysis', 'study.conftest'} & set(sys.modules)\n"
        "    assert 'ablate_target' not in pytestconfig.option\n"
    )
    command = [sys.executable, "-m", "pytest", "-p", plugin, "-p", "early", *chosen]
    done = subprocess.run(
        command, cwd=tmp_path, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}, capture_output=True, text=True
    )
    assert "1 passed" in done.stdout, done.stdout + done.stderr
