import json
from pathlib import Path

import psutil
import pytest

from tests.study.run.driving import MEASURE, ablate, read_results, toggle_file

FAULTS = {
    "miscomputes": ("options={'fault': 'wrong'}", "wrong", "out: 96 of 96 elements differ"),
    "refused": ("options={'fault': 'refuse@compile'}", "not-compiled", "=SUM(A1) in ~/kernel.py is <b>"),
    "kills-compiler": ("options={'fault': 'crash@compile'}", "crashed", "while compiling"),
    "crashes": ("options={'fault': 'crash@run'}", "crashed", "Segmentation fault"),
    "poisons": ("options={'fault': 'poison@time'}", "failed", "device-side assert"),
    "hangs": ("options={'fault': 'hang@time'}", "hung", "no answer within 4 s"),
    "stands-still": ("options={'fault': 'zero'}", "failed", "not positive and finite"),
    "too-wide": ("tiles=[128, 64]", "not-compiled", "tile 64 is too large"),
    "picky": ("refuses=lambda c: 'it is too small'", "unsupported", "it is too small"),
}


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    """The toggles exclude each other, so that each fault has one cell."""
    home, names = tmp_path_factory.mktemp("faulty"), ["a", *FAULTS]
    toggles = [f"name={name!r}, excludes={names[:n]}, {FAULTS[name][0]}" for n, name in enumerate(names) if n]
    flags = ("--toggles", "a", "--toggle-file", toggle_file(home, *toggles), "--blocks", 2, "--timeout", 4)
    ended = ablate(*MEASURE, *flags, "--out", home / "run", pids=str(home / "pids"))
    return home, ended, read_results(home / "run")


@pytest.mark.parametrize("name", FAULTS)
def test_a_failed_cell_is_recorded_with_its_reason_and_no_time(faulty, name):
    _, ended, results = faulty
    rows, (_, status, reason) = results.timings.query("cell == @name"), FAULTS[name]
    assert list(rows.status) == [status, status]
    assert all(reason in text for text in rows.reason)
    assert rows.time_us.isna().all()
    assert f"{name} is {status}" in ended.err


def test_the_other_cells_finish_and_the_status_is_1(faulty):
    _, ended, results = faulty
    timed = results.timings.query("status == 'ok' and role == 'cell'")
    assert sorted(zip(timed.cell, timed.time_us, strict=True)) == [("a", 60)] * 2 + [("baseline", 120)] * 2
    assert (ended.code, results.partial) == (1, False)


def test_a_formula_in_a_reason_is_text_in_the_csv(faulty):
    assert ",'=SUM(A1) in" in (faulty[0] / "run/timings.csv").read_text()


def test_a_hung_target_and_what_it_started_are_gone(faulty):
    assert not any(map(psutil.pid_exists, json.loads((faulty[0] / "pids").read_text())))


def test_a_cell_is_not_blamed_for_a_context_that_an_earlier_one_poisoned(tmp_path):
    mine = toggle_file(tmp_path, "name='sly', excludes='a', options={'fault': 'quiet-poison@run'}")
    flags = ("--toggles", "a", "--toggle-file", mine, "--blocks", 1)
    assert ablate(*MEASURE, *flags, "--out", tmp_path / "run").code == 0
    [warning] = read_results(tmp_path / "run").warnings
    assert "illegal memory access" in warning and "may be unsound" in warning


def test_a_failed_variation_leaves_the_run_complete(tmp_path):
    variation = "Variation(name='broken', about='', options={'fault': 'wrong'})"
    mine = toggle_file(tmp_path, f"name='c', arguments={{'B': 2}}, variations=[{variation}]")
    flags = ("--toggles", "a", "--toggle-file", mine, "--blocks", 1)
    ended = ablate(*MEASURE, *flags, "--out", tmp_path / "run")
    assert ended.code == 0
    assert "c (variation:broken) is wrong" in ended.err


def test_a_report_that_fails_does_not_lose_the_run(tmp_path, monkeypatch):
    monkeypatch.setattr("analysis.report.write.write_report", lambda *_, **__: 1 / 0)
    ended = ablate(*MEASURE, "--blocks", 1, "--out", tmp_path)
    assert ended.code == 2
    assert f"ablate report {tmp_path}" in ended.err
    assert not read_results(tmp_path).partial


def test_a_target_that_does_not_open_leaves_no_folder(tmp_path):
    ended = ablate("run", "--target", "cuda", "--chip", "none", "--out", tmp_path / "run")
    assert ended.code == 2
    assert "--chip" in ended.err
    assert not Path(tmp_path, "run").exists()
