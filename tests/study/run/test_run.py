import json
import shlex
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from analysis.readers import read_timings
from tests.study.run.driving import (
    ESTIMATE,
    MEASURE,
    ROOT,
    TINY,
    ablate,
    contents,
    read_results,
    start,
    toggle_file,
)

TIMES_US = {"baseline": 120, "a": 60, "b": 40, "a+b": 20}


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    folder = tmp_path_factory.mktemp("measured") / "run"
    workloads = ("--workload", "small", "--workload", "rows=3")
    ended = ablate(*MEASURE, *workloads, "--blocks", 4, "--out", folder, warnings=["The device was busy."])
    assert ended.code == 0, ended.err
    return folder, ended, read_results(folder)


def test_a_row_is_the_median_of_a_cell_in_a_block(measured):
    timings = measured[2].timings
    cells = timings[timings.role == "cell"]
    assert len(cells) == 2 * 4 * 4
    assert list(cells.time_us) == [TIMES_US[cell] for cell in cells.cell]
    assert set(zip(timings.target, timings.kind, timings.cache, strict=True)) == {
        ("fake", "measured", "cold")
    }


def test_blocks_are_shuffled_and_time_both_ends_twice(measured):
    blocks = [block for _, block in measured[2].timings.groupby(["workload", "block"])]
    assert all(sorted(block[block.role == "control"].cell) == ["a+b", "baseline"] for block in blocks)
    assert len({tuple(block.cell + block.role) for block in blocks}) == 8


def test_each_block_is_a_json_file_of_pytest_benchmark(measured):
    document = json.loads((measured[0] / "benchmarks/small.block-003.json").read_text())
    [cell] = [
        each for each in document["benchmarks"] if each["params"] == {"a": True, "b": False, "role": "cell"}
    ]
    about = {"workload": "small", "target": "fake", "kind": "measured", "cache": "cold", "block": 3}
    assert cell["extra_info"] == about
    assert cell["stats"]["data"] == [60e-6, 75e-6, 30e-6]
    assert (cell["stats"]["median"], cell["stats"]["rounds"]) == (60e-6, 3)


def test_only_a_variation_that_changes_the_kernel_is_timed(measured):
    results = measured[2]
    others = results.timings[results.timings.role.str.startswith("variation")]
    found = set(zip(others.cell, others.role, others.time_us, strict=True))
    assert found == {("b", "variation:other", 30), ("a+b", "variation:other", 15)}
    assert [variation.name for variation in results.variations] == ["other"]


def test_facts_have_the_first_tile_that_fits_and_their_kind(measured):
    facts = measured[2].facts.query(
        "workload == 'small' and cell == 'a' and role == 'cell' and name != 'rounding'"
    )
    assert set(zip(facts.name, facts.value, facts.kind, strict=True)) == {
        ("tile", 32, "compiled"),
        ("programs", 3, "compiled"),
        ("registers", 8, "compiled"),
        ("pipe.vector", 30, "measured"),
        ("peak_bytes", 3 * 96 * 4, "compiled"),
        ("error", 0, "compiled"),
    }


def test_published_times_stand_only_beside_their_own_workload(measured):
    published = {(time.workload, time.on, time.time_us) for time in measured[2].published}
    assert published == {("small", frozenset(), 100), ("small", frozenset("ab"), 10)}


def test_the_report_calls_the_kernel_by_its_familys_title(measured):
    assert measured[2].kernel == "tiny_update" and measured[1].out.startswith("tiny_update")


def test_a_warning_of_the_target_reaches_the_report(measured):
    folder, ended, results = measured
    assert "The device was busy. (64 of 64 timings)" in results.warnings
    assert ended.out.count("Caution: The device was busy.") == 1
    assert "The device was busy." in (folder / "report.html").read_text(encoding="utf-8")


def test_no_file_names_the_host_or_a_path(measured):
    for name, data in contents(measured[0]).items():
        for private in (f'"{socket.gethostname()}"', str(measured[0].parent), str(TINY.parent)):
            assert private.encode() not in data, name


def test_the_recorded_command_repeats_the_run_from_its_own_copies(measured, tmp_path, monkeypatch):
    folder, _, results = measured
    monkeypatch.chdir(folder)
    assert ablate(*shlex.split(results.provenance["command"])[1:], "--out", tmp_path).code == 0
    assert contents(tmp_path, "timings.csv") == contents(folder, "timings.csv")
    assert contents(tmp_path / "kernels") == contents(folder / "kernels")


def test_an_estimate_has_draws_and_no_controls(tmp_path):
    assert ablate(*ESTIMATE, "--out", tmp_path, device="Another chip").code == 0
    results = read_results(tmp_path)
    cell = results.timings.query("cell == 'a' and role == 'cell'").merge(results.draws, on="draw")
    assert list(cell.draw) == list(range(1, 21))
    assert list(cell.time_us) == pytest.approx(list(60 * cell.clock), rel=1e-6)
    assert "control" not in set(results.timings.role)
    assert set(results.timings.kind) == {"estimated"}
    assert results.published == ()


def test_toggle_files_vary_beside_named_and_held_toggles(tmp_path):
    mine = toggle_file(tmp_path, "name='融合', arguments={'A': 5}", "name='left-out'")
    flags = ("--toggles", "idle", "--on", "b", "--off", "left-out", "--toggle-file", mine, "--tile", 16)
    assert ablate(*MEASURE, *flags, "--blocks", 2, "--out", tmp_path / "run").code == 0
    results = read_results(tmp_path / "run")
    times = dict(zip(results.timings.cell, results.timings.time_us, strict=True))
    assert times == {"baseline": 40, "idle": 40, "融合": 8, "idle+融合": 8}
    assert results.held_on == ("b",)
    assert [(caveat.toggle, caveat.verdict) for caveat in results.caveats] == [("idle", "no effect")]
    assert set(results.facts.query("name == 'tile'").value) == {16}
    assert "cell b+融合" in results.sources["small", "融合"]
    assert (tmp_path / "run/definitions/mine.py").read_bytes() == mine.read_bytes()


@pytest.mark.parametrize("seen", ["forced", "forced_at_launch"])
def test_a_toggle_that_the_compiler_applies_is_not_identifiable(tmp_path, seen):
    ended = ablate(*MEASURE, "--blocks", 1, "--out", tmp_path, **{seen: {"block-mapping": "Use 3.2.0."}})
    [caveat] = read_results(tmp_path).caveats
    assert (caveat.toggle, caveat.verdict, caveat.reason) == ("a", "not identifiable", "Use 3.2.0.")
    assert "not identifiable" in ended.out


def test_two_runs_at_once_in_a_folder_full_of_the_users_own_files(tmp_path):
    home = tmp_path / "我的 项目 [1]"
    (home / "analysis").mkdir(parents=True)
    for name in ("analysis/__init__.py", "study.py", "conftest.py", "pytest.py", "my_plugin.py"):
        (home / name).write_text("raise SystemExit('this file of the user was run')")
    (home / "pytest.ini").write_text("[pytest]\naddopts = -n 2 --benchmark-disable")
    env = {"PYTEST_ADDOPTS": "--benchmark-skip", "PYTEST_PLUGINS": "my_plugin", "PYTEST_XDIST_WORKER": "gw0"}
    before = set(home.iterdir())
    runs = [start(*MEASURE, "--blocks", 2, cwd=home, env={**env, "TMPDIR": str(home)}) for _ in range(2)]
    for run in runs:
        out, err = run.communicate()
        assert run.returncode == 0, err
        assert "6.00×" in out and "chatter" not in out and "\x1b" not in out + err
    assert set(home.iterdir()) - before == {home / "runs"}
    assert [read_results(folder).partial for folder in Path(home, "runs").iterdir()] == [False, False]


def test_a_runs_own_report_is_what_its_folder_gives_later(tmp_path):
    assert ablate(*MEASURE, "--blocks", 2, "--out", tmp_path).code == 0
    fresh = (tmp_path / "attribution.json").read_text(encoding="utf-8")
    assert ablate("report", tmp_path, "--json").out == fresh


def test_a_level_that_does_not_fit_is_recorded_and_the_others_count(tmp_path):
    flags = ("--toggles", "a", "--on", "b", "--tile", "8,16,64", "--workload", "rows=4,12", "--blocks", 2)
    ablate(*MEASURE, *flags, "--out", tmp_path)
    folder, alone = read_results(tmp_path), read_timings(tmp_path / "timings.csv")
    cells = folder.timings.query("role == 'cell' and a == 1").groupby("cell").first()
    assert dict(cells.status) == {"a": "ok", "a+TILE=16": "ok", "a+TILE=64": "not-compiled"}
    assert dict(cells.time_us.dropna()) == {"a": 40, "a+TILE=16": 20}
    assert "--tile 8,16,64" in folder.provenance["command"]
    assert [fields["rows"] for fields in folder.workload_fields.values()] == [4, 12]
    assert (alone.toggles[1:], alone.held_on) == (folder.toggles[1:], ("b",))
    assert (alone.toggles[1].factor, alone.toggles[1].level, alone.toggles[1].first_level) == ("TILE", 16, 8)


@pytest.mark.parametrize("arguments", [("show", "all"), ("toggles",), ("--help",)])
def test_output_that_cannot_be_written_is_an_error_without_a_traceback(arguments):
    with Path("/dev/full").open("w") as full:
        command = [sys.executable, "-m", "study", *arguments]
        done = subprocess.run(command, cwd=ROOT, stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 2
    assert done.stderr.splitlines()[-1].startswith("error: Cannot write the output: No space left")
    assert "Traceback" not in done.stderr


def test_an_edited_definition_is_named(measured, tmp_path):
    folder = shutil.copytree(measured[0], tmp_path / "run")
    (folder / "definitions/tiny.py").write_text("# something else")
    assert "changed since the run, and left out: definitions/tiny.py." in read_results(folder).warnings[-1]
