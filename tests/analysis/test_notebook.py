import re
from pathlib import Path

import pytest

import analysis
from tests.analysis.synthetic import independent, measured, workloads

TIMINGS = measured("ab", independent({"a": 2, "b": 5}), blocks=2, noise=0).timings


def test_toggles_are_found_by_their_values():
    assert analysis.factors(TIMINGS).set_index("toggle")["speedup"].to_dict() == pytest.approx(
        {"a": 2, "b": 5}
    )
    assert analysis.cells(TIMINGS)["time_us"].tolist() == [1000, 500, 200, 100]
    assert analysis.effects(TIMINGS)["term"].tolist() == ["a", "b", "a × b"]


def test_a_toggles_rules_can_be_given():
    toggles = ["a", analysis.ToggleInfo("b", requires=("a",))]
    assert analysis.factors(TIMINGS.query("a >= b"), toggles)["on_top_of"].tolist() == ["", "a"]


def test_a_tidied_file_keeps_its_kind_and_its_warnings(tmp_path):
    (tmp_path / "mine.csv").write_text(
        "cell;run;time (ms)\nbaseline;1;1,5\na;1;0,5\nbaseline;2;1,5\na;2;0,5\n"
    )
    with pytest.warns(UserWarning, match="run"):
        factors = analysis.factors(analysis.tidy(tmp_path / "mine.csv"))
    assert factors[["kind", "toggle", "speedup"]].values.tolist() == [["imported", "a", pytest.approx(3)]]


def test_plot_says_what_it_needs():
    with pytest.raises(analysis.AnalysisError, match="no figure 'pie'"):
        analysis.plot(TIMINGS, "pie")
    with pytest.raises(analysis.AnalysisError, match="several grids: batch-0 and batch-1"):
        analysis.plot(workloads("a", 2).timings)


def test_the_manuals_example_runs(tmp_path, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs" / "reports.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1], names)
    assert analysis.factors(names["timings"])["speedup"].prod() == pytest.approx(20)
    assert (tmp_path / "waterfall.pdf").read_bytes().startswith(b"%PDF")
