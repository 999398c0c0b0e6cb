"""`pytest study/test_grid.py`, as a user starts it."""

import json
import os
import subprocess
import sys

import pytest

from analysis.readers import read_timings
from tests.study.run.driving import ROOT, TINY, ablate, toggle_file

PLUGIN = "study.kernel_ablation_plugin"
CLONE = (str(ROOT / "study/test_grid.py"),)
# What the package's entry point loads. A test cannot count on the package being installed.
INSTALLED = ("-p", PLUGIN, "--pyargs", "study.test_grid")
MEASURED = ("--target", "fake", "--family", TINY)
ESTIMATED = ("--target", "fake-model", "--family", TINY, "--draws", 20)


def run_pytest(home, *arguments, way=CLONE, **script):
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    env |= {"PYTHONPATH": str(ROOT), "FAKE": json.dumps(script), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    plugins = ("-p", "pytest_benchmark.plugin", "-p", "tests.study.run.fakes", "-p", "no:cacheprovider")
    command = [sys.executable, "-m", "pytest", *plugins, *way, "--benchmark-only", *map(str, arguments)]
    done = subprocess.run(command, cwd=home, env=env, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def attribution(path):
    ended = ablate("report", path, "--json", "--out", path.with_suffix(""))
    [result] = json.loads(ended.out)["results"]
    return ended.code, result


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    home = tmp_path_factory.mktemp("saved")
    code, out = run_pytest(home, *ESTIMATED, "--benchmark-autosave", "--benchmark-json", "grid.json")
    assert code == 0, out
    return home, out


def test_one_test_a_cell_with_the_cell_as_its_parameters(saved):
    document = json.loads((saved[0] / "grid.json").read_text())
    cells = {each["name"]: each["params"] for each in document["benchmarks"]}
    assert len(cells) == 4 and "4 passed" in saved[1]
    assert cells["test_cell[small-a]"] == {"a": True, "b": False, "role": "cell"}
    assert "node" not in document["machine_info"]


def test_the_table_says_that_times_are_estimates(saved):
    assert "benchmark 'small: Estimated for Fake 1 (fake-model), released compiler" in saved[1]
    assert "not a measurement" in saved[1]


@pytest.mark.parametrize("pattern", ["grid.json", ".benchmarks/*/*.json"])
def test_a_saved_estimate_is_reported_as_one_with_its_draws(saved, pattern):
    [path] = saved[0].glob(pattern)
    code, result = attribution(path)
    assert (code, result["kind"], result["compiler"]) == (0, "estimated", "released")
    assert result["speedup"] == pytest.approx(6, rel=1e-5)
    assert list(read_timings(path).timings.query("cell == 'a'").draw) == list(range(1, 21))


def test_a_slower_grid_fails_the_comparison_also_from_an_installed_package(saved):
    compare = (*ESTIMATED, "--benchmark-compare", "--benchmark-compare-fail", "median:5%")
    code, out = run_pytest(saved[0], *compare, way=INSTALLED)
    assert code == 0 and "Warning" not in out, out
    code, out = run_pytest(saved[0], *compare, "--cache", "warm", way=INSTALLED, slowdown=1.1)
    assert code != 0 and "Performance has regressed" in out
    assert "not of the same setting" in out


def test_a_wrong_cell_fails_its_test_and_is_not_lost_from_the_json(tmp_path):
    mine = toggle_file(tmp_path, "name='grid', options={'fault': 'wrong'}")
    flags = ("--toggles", "a", "--on", "b", "--toggle-file", mine, "--benchmark-json", "grid.json")
    code, out = run_pytest(tmp_path, *MEASURED, *flags, "-k", "baseline or not grid or not a+grid")
    assert code == 1 and "1 failed, 2 passed, 1 deselected" in out and "elements differ" in out
    assert "was not used" not in out
    results = read_timings(tmp_path / "grid.json")
    rows = results.timings[["cell", "kind", "status"]].to_numpy().tolist()
    assert rows == [["baseline", "measured", "ok"], ["a", "measured", "ok"], ["grid", "measured", "wrong"]]
    assert list(results.timings.time_us.dropna()) == [40, 20] and results.held_on == ("b",)


def test_levels_are_parameters_and_a_toggle_may_be_named_like_the_file(tmp_path):
    mine = toggle_file(tmp_path, "name='grid', arguments={'A': 5}")
    flags = ("--toggles", "grid", "--toggle-file", mine, "--tile", "16,8", "--benchmark-json", "grid.json")
    code, out = run_pytest(tmp_path, *MEASURED, *flags, "-k", "grid")
    assert code == 0 and "2 passed, 2 deselected" in out
    tests = json.loads((tmp_path / "grid.json").read_text())["benchmarks"]
    assert [(each["params"]["grid"], each["params"]["TILE"]) for each in tests] == [(True, 16), (True, 8)]
    timings = read_timings(tmp_path / "grid.json").timings
    assert dict(zip(timings.cell, timings.time_us, strict=True)) == {"baseline": 24, "TILE=8": 48}
    assert read_timings(tmp_path / "grid.json").held_on == ("grid",)


@pytest.mark.parametrize(("level", "held_on"), [(16, []), (8, ["TILE=8"])])
def test_the_cells_of_one_level_are_a_grid_of_their_own(tmp_path, level, held_on):
    flags = ("--toggles", "a", "--tile", "16,8", "--benchmark-json", "grid.json")
    code, out = run_pytest(tmp_path, *MEASURED, *flags, "-k", f"TILE:{level}")
    assert code == 0 and "2 passed, 2 deselected" in out
    code, result = attribution(tmp_path / "grid.json")
    assert (code, result["held_on"], result["speedup"]) == (0, held_on, pytest.approx(2))


@pytest.mark.parametrize(
    ("flags", "message"), [(("--toggles", "c"), "no toggle 'c'"), (("--compiler", "absent"), "no compiler")]
)
def test_bad_input_ends_the_session_without_a_traceback(tmp_path, flags, message):
    code, out = run_pytest(tmp_path, *ESTIMATED, *flags)
    assert code == 2 and message in out and "Error" not in out, out


def test_other_projects_do_not_see_our_options(tmp_path):
    code, out = run_pytest(tmp_path, "--target", "fake", way=("-p", PLUGIN))
    assert code == pytest.ExitCode.USAGE_ERROR and "unrecognized arguments: --target" in out
