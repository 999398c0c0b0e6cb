"""The runs that releases stored."""

import json
import shutil

import pandas as pd
import pytest

import analysis
from analysis.folder.manifest import FORMAT
from analysis.folder.read import read_run
from analysis.readers import read_timings
from analysis.results import OLDER_MODEL_CAUTION
from tests.analysis.folder.fixtures import BY_FORMAT, FORMAT_1, FORMAT_2, FORMAT_3, FORMAT_4
from tests.study.run.driving import ablate, read_results

MEDIANS = {"baseline": 15.7, "cat": 4.24, "grid": 26.9, "cat+grid": 4.97}


def unpacked(version, tmp_path):
    fixture, run = BY_FORMAT[version], tmp_path / "run"
    if fixture.is_dir():
        shutil.copytree(fixture, run)
    else:
        shutil.unpack_archive(fixture, run)
    return run


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_run_of_each_format_has_the_times_and_facts_that_it_exported(version, tmp_path):
    run = unpacked(version, tmp_path)
    assert json.loads((run / "manifest.json").read_bytes())["format"] == version
    runs = read_run(run)
    assert not any(each.partial or "since the run" in " ".join(each.warnings) for each in runs)
    for table, number in (("timings", "time_us"), ("facts", "value")):
        read, exported = pd.concat(getattr(each, table) for each in runs), pd.read_csv(run / f"{table}.csv")
        assert list(read["cell"]) == list(exported["cell"])
        assert list(read[number]) == pytest.approx(list(exported[number]))


@pytest.mark.parametrize("version", BY_FORMAT)
def test_an_edit_to_an_export_is_named_and_stays(version, tmp_path):
    run = unpacked(version, tmp_path)
    path, before = run / "timings.csv", read_run(run)[0].timings
    edited = path.read_bytes().replace(b",ok,", b",ok,9")
    path.write_bytes(edited)
    said = " ".join(ablate("report", run).out.split())
    assert "timings.csv has been saved again since the run" in said and "give that file alone" in said
    assert path.read_bytes() == edited
    pd.testing.assert_frame_equal(read_run(run)[0].timings, before)
    assert read_timings(path).timings["time_us"][0] == pytest.approx(float(f"9{before['time_us'][0]}"))


@pytest.mark.parametrize("version", [1, 2, 3])
def test_an_estimate_by_an_older_model_says_so(version, tmp_path):
    """Each of these formats came with a model of the same number."""
    run = unpacked(version, tmp_path)
    lone_files = [run / "timings.csv", next(run.glob("benchmarks/*.json"))]
    for path, model in {run: str(version), **dict.fromkeys(lone_files, "3 or earlier")}.items():
        reported = json.loads(ablate("report", path, "--json", "--out", tmp_path / "report").out)
        assert {each["model_version"] for each in reported["results"]} == {model}
        assert all(OLDER_MODEL_CAUTION in each["cautions"] for each in reported["results"])
        with pytest.warns(UserWarning) as warned:
            analysis.factors(path)
        assert OLDER_MODEL_CAUTION in [str(each.message) for each in warned]


def test_since_format_4_a_lone_file_names_its_model(tmp_path):
    run = unpacked(4, tmp_path)
    for path in (run / "timings.csv", next(run.glob("benchmarks/*.json"))):
        assert read_timings(path).model_version == "4"


def test_a_run_of_another_release_is_not_resumed(tmp_path):
    ended = ablate("run", "--resume", "--out", unpacked(2, tmp_path))
    assert ended.code == 2 and "Another release made the run" in ended.err


def test_a_format_1_run_opens_and_reports(tmp_path):
    results = read_results(FORMAT_1)
    assert (results.partial, results.warnings, results.held_on) == (False, (), ("align",))
    assert [toggle.name for toggle in results.toggles] == ["cat", "grid"]
    assert len(results.sources) == 4 and len(results.draws) == 200
    medians = results.timings.query("role == 'cell'").groupby("cell").time_us.median()
    assert dict(medians) == pytest.approx(MEDIANS, rel=5e-3)
    ended = ablate("report", FORMAT_1, "--json", "--out", tmp_path)
    [result] = json.loads(ended.out)["results"]
    assert (ended.code, result["kind"]) == (0, "estimated")
    assert result["speedup"] == pytest.approx(medians["baseline"] / medians["cat+grid"], rel=1e-3)


def test_a_format_1_run_has_its_workloads_fields_and_its_block_stands_alone():
    results = read_results(FORMAT_1)
    assert (
        results.workload_fields["batch=4,dim=256"].items()
        >= {"batch": 4, "bias": False, "dtype": "bfloat16"}.items()
    )
    block = read_timings(next(FORMAT_1.glob("benchmarks/*.json")))
    assert set(block.timings.kind) == {"estimated"}
    assert list(block.timings.time_us) == pytest.approx(list(results.timings.time_us))


def test_a_format_2_run_opens_from_its_zip_file():
    runs = read_run(FORMAT_2)
    assert [(each.compiler, each.reconstructed) for each in runs] == [("tutorial", True), ("released", False)]
    for results in runs:
        assert (results.partial, results.warnings) == (False, ())
        assert (results.held_on, len(results.sources), len(results.draws)) == (("align",), 4, 200)
        assert [(each.name, each.first_level) for each in results.toggles] == [
            ("cat", None),
            ("TILE=256", 128),
        ]


def test_a_format_3_run_of_an_operation_opens_whole():
    results, baseline = read_results(FORMAT_3), ("default", "baseline")
    assert (results.partial, results.warnings, len(results.sources)) == (False, (), 2)
    assert [(each.name, each.rough) for each in results.kernels[baseline]] == [
        ("aten.add", True),
        ("double", False),
    ]
    assert results.tuned[baseline] == {"TILE": 2048}
    assert "wait for the host at fusion.py:22" in results.cautions[0].text
    assert results.cautions[-1].unsure_cells == ("baseline",)


def test_a_format_4_run_of_a_diff_opens_whole():
    results = read_results(FORMAT_4)
    assert [toggle.name for toggle in results.toggles if toggle.diff] == ["source", "tile", "scale"]
    assert results.about_diff.idle.name == "same_work"
    assert any(each.parts for each in results.kernels["default", "baseline"]) and len(results.sources) == 8
