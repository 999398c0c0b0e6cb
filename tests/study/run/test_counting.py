"""`--counters`, with a fake ncu and a fake card."""

import json
import sys
from pathlib import Path

import pytest

from study.targets.cuda import counters
from tests.study.run import fake_ncu
from tests.study.run.driving import ablate

BENCH = """
import os, torch

def bench(device, a=False, b=False):
    assert not (b and os.environ.get("COUNTED") and os.environ.get("FAILS")), "not under a profiler"
    x = torch.randn(100_000)
    return lambda: x.repeat(2 if a else 8)[:100_000]
"""
OF_PEAK = "dram__throughput.avg.pct_of_peak_sustained_elapsed"


@pytest.fixture
def ncu(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("bench.py").write_text(BENCH)
    Path("bin").mkdir()
    Path("bin/ncu").write_text(f'#!/bin/sh\nexec "{sys.executable}" "{fake_ncu.__file__}" "$@"\n')
    Path("bin/ncu").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "nowhere"))
    return Path("bin/ncu")


def run(*flags):
    words = ("run", "bench.py:bench", "--target", "fake-card", "--blocks", 2, "--out", "run", *flags)
    return ablate(*words, kernel="copy"), json.loads(Path("run/attribution.json").read_text())["results"][0]


@pytest.mark.slow
def test_each_cell_gets_its_own_counters_and_they_give_the_reason(ncu):
    ended, found = run("--counters")
    moved = {cell["name"]: cell["kernels"][0]["facts"]["dram_bytes"] for cell in found["cells"]}
    assert moved == {"baseline": 6.4e6, "a": 1.6e6, "b": 6.4e6, "a+b": 1.6e6}
    assert (
        "bytes to and from memory in `copy` fall from 6.40 MB to 1.60 MB"
        in Path("run/summary.md").read_text()
    )
    assert found["causes"]["b"] == [] and ended.code == 0


@pytest.mark.slow
def test_a_cell_that_fails_under_ncu_keeps_its_time(ncu, monkeypatch):
    monkeypatch.setenv("FAILS", "1")
    ended, found = run("--counters")
    assert ended.code == 0 and all(cell["us"] for cell in found["cells"])
    assert any(each.startswith("b and a+b: no counters were read") for each in found["warnings"])


@pytest.mark.slow
def test_without_ncu_one_line_says_so_first_and_the_run_goes_on(ncu):
    ncu.unlink()
    ended, found = run("--counters")
    assert ended.err.startswith("The run goes on without --counters: ncu was not found.")
    assert ended.code == 0 and found["causes"]["a"] == [] and "no reason found" in ended.out


@pytest.mark.parametrize(
    ("says", "obstacle"),
    [
        ("", ""),
        ("ERR_NVGPUCTRPERM - The user does not have permission", "this user may not read the GPU's counters"),
        (
            "Failed to initialize the profiler: LibraryNotLoaded.",
            "ncu cannot read this GPU's counters (Failed to",
        ),
    ],
)
def test_an_obstacle_is_named(ncu, monkeypatch, says, obstacle):
    monkeypatch.setenv("NCU_SAYS", says)
    found = counters.obstacle(0)
    assert found.startswith(obstacle) and bool(found) == bool(obstacle)


def test_only_cuda_takes_the_flag():
    ended = ablate("run", "--target", "ascend-model", "--counters")
    assert ended.code == 2 and "--counters is for cuda" in ended.err


def test_counts_add_up_over_launches_and_shares_are_weighted_by_time(tmp_path):
    def launch(label, ns, busy, used, fp64):
        values = {
            "gpu__time_duration.sum": ns,
            OF_PEAK: busy,
            "dram__bytes.sum": 1_000_000,
            "smsp__sass_data_bytes_mem_global.sum": used,
            "smsp__sass_sectors_mem_global.sum": 100,
            "smsp__inst_executed_pipe_fp64.sum": fp64,
        }
        return label, "_Z4normPfi", values

    launches = [
        launch(counters.label(12), 3000, 80, 400, 5),
        launch(counters.label(12), 1000, 40, 1200, "n/a"),
    ]
    fake_ncu.write_log(tmp_path / "log", [*launches, launch("the user's own", 9, 9, 9, 9)])
    facts = {"dram_bytes": 2e6, "busy.dram": 0.7, "requested_bytes": 1600, "coalescing": 0.25}
    assert counters.read(tmp_path / "log") == {12: {"norm": facts}}
