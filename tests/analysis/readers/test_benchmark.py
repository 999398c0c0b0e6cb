"""pytest-benchmark's JSON."""

import json
import subprocess
import sys

import pytest

from analysis.readers import read_timings
from tests.analysis.readers.samples import read, refusal, times_of

SUITE = """
import pytest

@pytest.mark.parametrize("pad", [False, True])
@pytest.mark.parametrize("fuse", [False, True])
def test_kernel(benchmark, fuse, pad):
    benchmark.pedantic(sum, args=(range(100),), rounds=3)
"""


def entry(params, median_us, test="test_kernel", timer="perf_counter", **extra):
    return {
        "name": f"{test}[{median_us}]",
        "fullname": f"bench.py::{test}[{median_us}]",
        "params": params,
        "extra_info": extra,
        "options": {"timer": timer},
        "stats": {"median": median_us / 1e6, "data": [1.0, "shortened"]},
    }


def document(*entries):
    return json.dumps({"benchmarks": entries, "machine_info": {"node": "private-host"}})


def test_what_the_real_plugin_writes_with_and_without_raw_data(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)  # or the plugin would time nothing
    (tmp_path / "test_suite.py").write_text(SUITE)
    command = [sys.executable, "-m", "pytest", "--benchmark-json=raw.json", "--benchmark-save=summary"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    recorded = json.loads((tmp_path / "raw.json").read_text())["benchmarks"]
    expected = {
        "+".join(name for name, on in one["params"].items() if on) or "baseline": sorted(
            one["stats"]["data"]
        )[1]
        * 1e6
        for one in recorded
    }
    for path in (tmp_path / "raw.json", next(tmp_path.rglob("*_summary.json"))):
        results = read_timings(path)
        assert times_of(results) == pytest.approx(expected)
        assert "block" not in results.timings
        assert "measures the host" in results.warnings[-1]


def test_other_parameters_and_other_tests_separate_workloads(tmp_path):
    entries = [
        entry({"fuse": fuse, "n": n}, n + fuse, test)
        for test in ("test_a", "test_b")
        for n in (8, 64)
        for fuse in (False, True)
    ]
    results = read(tmp_path, document(*entries, entry(None, 3, "test_setup")))
    assert results.timings.groupby("workload")["time_us"].agg(list).to_dict() == {
        f"{test},n={n}": [n, n + 1] for test in ("test_a", "test_b") for n in (8, 64)
    }
    assert "test_setup" in results.warnings[-1]
    assert "private-host" not in repr(results)


def test_repeats_of_a_test_are_one_time(tmp_path):
    entries = [entry({"fuse": fuse, "repeat": n}, 10 - 5 * fuse + 2 * n) for fuse in (0, 1) for n in (0, 1)]
    assert times_of(read(tmp_path, document(*entries))) == {"baseline": 11, "fuse": 6}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (document(), "no benchmarks"),
        (document(entry({"n": 8}, 3)), "only the parameters 'n'"),
        (document(entry({"a": True}, 3), entry({"b": True}, 3)), "not one grid"),
        (document(entry({"a": True}, 3), entry({"a": False}, 0)), "'test_kernel[0]' has the median '0.0'"),
        (document(entry({"a": True}, 3), entry({"a": None}, 2)), "'None' is neither on nor off"),
        (document({"name": "x"}), "missing required field `stats`"),
        (document(entry({"a": True}, 3))[:-40], "cut short at line 1"),
        ('{"format": 1}', "pass the run folder"),
        ("[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: value[:30],
)
def test_files_that_are_no_grid_are_refused(tmp_path, content, cause):
    assert cause in refusal(tmp_path, content)


def test_version_3_wrote_null_for_a_test_without_parameters(tmp_path):
    old = {**entry(None, 3), "group": None, "param": None}
    assert "no parameters" in refusal(tmp_path, json.dumps({"benchmarks": [old], "version": "3.2.2"}))


def test_options_choose_the_toggles_among_the_parameters(tmp_path):
    entries = [entry({"fuse": a, "causal": b}, 8 - 4 * a + b) for b in (False, True) for a in (False, True)]
    for options in ({"toggles": ["fuse"]}, {"by": ["causal"]}):
        timings = read(tmp_path, document(*entries), **options).timings
        assert timings.groupby("workload")["time_us"].agg(list).to_dict() == {
            "causal=False": [8, 4],
            "causal=True": [9, 5],
        }
