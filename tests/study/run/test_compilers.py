"""One run with several compilers. The fake `tutorial` is ten times slower than any other."""

import json
import shlex
import shutil

import pandas as pd
import pytest

from analysis.folder.read import read_run
from analysis.readers import read_timings
from tests.study.run.driving import ESTIMATE, MEASURE, RESUME, ablate, contents, toggle_file

BOTH = ("--compiler", "tutorial", "--compiler", "released")
SECOND_BLOCK = "compilers/released/benchmarks/small.block-001.json"


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compilers") / "run"
    ended = ablate(*ESTIMATE, *BOTH, "--out", folder)
    assert ended.code == 0, ended.err
    return folder


@pytest.fixture
def run(whole, tmp_path):
    return shutil.copytree(whole, tmp_path / "run")


def summary(text):
    return [
        (each["compiler"], each["kind"], round(each["speedup"], 3)) for each in json.loads(text)["results"]
    ]


def test_each_compiler_has_its_own_result(whole):
    slow, fast = read_run(whole)
    assert [(each.compiler, each.reconstructed) for each in (slow, fast)] == [
        ("tutorial", True),
        ("released", False),
    ]
    assert list(slow.timings.time_us) == pytest.approx(list(10 * fast.timings.time_us), rel=1e-6)
    for results in (slow, fast):
        assert (len(results.sources), len(results.draws), results.warnings) == (4, 20, ())
    vector_us = [
        each.facts.query("name == 'pipe.vector' and cell == 'baseline'").value.item() for each in (slow, fast)
    ]
    assert vector_us == [600, 60]


@pytest.mark.parametrize("name", ["", "timings.csv"])
def test_compilers_are_never_pooled(whole, name, tmp_path):
    expected = [("tutorial", "estimated", 6), ("released", "estimated", 6)]
    assert summary((whole / "attribution.json").read_text()) == expected
    assert summary(ablate("report", whole / name, "--json", "--out", tmp_path).out) == expected


def test_the_compiler_stands_in_every_file(whole):
    manifest = json.loads((whole / "manifest.json").read_text())
    assert shlex.join(BOTH) in manifest["command"]
    assert [part["setup"]["compiler"] for part in (manifest, *manifest["other_compilers"])] == list(
        BOTH[1::2]
    )
    for table in ("timings.csv", "facts.csv"):
        assert list(pd.read_csv(whole / table).compiler.unique()) == list(BOTH[1::2])
    assert read_timings(whole / SECOND_BLOCK).compiler == "released"
    assert read_timings(whole / "benchmarks/small.block-001.json").reconstructed


def test_a_run_that_stopped_in_its_second_compiler_resumes(whole, run):
    (run / SECOND_BLOCK).unlink()
    assert ablate(*RESUME, run).code == 0
    assert contents(run, "*.csv") == contents(whole, "*.csv")
    assert contents(run / "benchmarks") == contents(whole / "benchmarks")


@pytest.mark.parametrize(
    ("flags", "script", "message"),
    [
        ((), {"build": "1.1"}, "fake-compile was '1.0' and is now '1.1'"),
        (("--compiler", "tutorial"), {}, "--compiler was 'tutorial,released' and is now 'tutorial'"),
        ((*BOTH[2:], *BOTH[:2]), {}, "compiler was 'tutorial' and is now 'released'"),
    ],
)
def test_resuming_notices_another_build(whole, run, flags, script, message):
    ended = ablate(*RESUME, run, *flags, **script)
    assert ended.code == 2 and message in ended.err
    assert contents(run) == contents(whole)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((*ESTIMATE, *BOTH, "--compiler", "absent"), "no compiler 'absent'"),
        ((*MEASURE, *BOTH), "--compiler is for estimates"),
        ((*ESTIMATE, "--timing", "in-context"), "Leave out --timing"),
    ],
)
def test_a_choice_that_cannot_be_honoured_stops_the_run_before_any_work(tmp_path, arguments, message):
    ended = ablate(*arguments, "--out", tmp_path / "run")
    assert ended.code == 2 and message in ended.err
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("name", ["compiler", "compiler_note", "reconstructed", "held_on"])
def test_a_toggle_may_have_a_labels_name(tmp_path, name):
    mine = toggle_file(tmp_path, f"name='{name}', arguments={{'B': 5}}")
    flags = ("--toggles", "a", "--on", "idle", "--toggle-file", mine, "--out", tmp_path / "run")
    ended = ablate(*ESTIMATE, *BOTH, *flags)
    assert ended.code == 0, ended.err
    for file in ("", "timings.csv"):
        reported = ablate("report", tmp_path / "run" / file, "--json", "--out", tmp_path / "report")
        results = json.loads(reported.out)["results"]
        assert summary(reported.out) == [("tutorial", "estimated", 10), ("released", "estimated", 10)]
        assert [(each["reconstructed"], each["held_on"]) for each in results] == [
            (True, ["idle"]),
            (False, ["idle"]),
        ]
        assert all(round(each["factors"][name]["speedup"], 3) == 5 for each in results)


def test_a_toggle_that_is_on_in_every_row_is_not_taken_for_a_label(tmp_path):
    mine = toggle_file(tmp_path, "name='compiler', arguments={'B': 5}")
    assert ablate(*ESTIMATE, "--toggles", "a", "--toggle-file", mine, "--out", tmp_path / "run").code == 0
    table = pd.read_csv(tmp_path / "run" / "timings.csv")
    table[table["compiler"] == 1].to_csv(tmp_path / "part.csv", index=False)
    results = read_timings(tmp_path / "part.csv")
    assert (results.compiler, results.held_on) == (table["compiler of the run"][0], ("compiler",))
