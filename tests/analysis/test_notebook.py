import re
from pathlib import Path

import matplotlib as mpl
import pytest
from matplotlib.figure import Figure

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
    manual = (Path(__file__).parents[2] / "docs" / "figures.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1], names)
    assert analysis.factors(names["timings"])["speedup"].prod() == pytest.approx(20)
    assert (tmp_path / "waterfall.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize("name", ["main", "factors", "cells", "waterfall", "lattice", "interactions"])
def test_plot_draws_into_the_users_axes_and_no_other(name):
    figure = Figure(figsize=(9, 3))
    mine, other = figure.subplots(1, 2)
    assert analysis.plot(TIMINGS, name, ax=mine, title="Ours") is figure
    assert mine.collections and mine.get_title() == "Ours"
    assert figure.axes == [mine, other] and not other.collections and not figure.texts
    assert list(figure.get_size_inches()) == [9, 3]


def test_plot_follows_the_users_settings_unless_a_style_is_named():
    with mpl.rc_context({"font.size": 13, "font.family": "serif", "figure.figsize": (8, 5)}):
        theirs, ours = analysis.plot(TIMINGS), analysis.plot(TIMINGS, style="paper")
    label = theirs.axes[0].xaxis.label
    assert (label.get_size(), label.get_family()[0], *theirs.get_size_inches()) == (13, "serif", 8, 5)
    assert (ours.axes[0].xaxis.label.get_size(), ours.get_figwidth()) == (7.5, 3.33)


def test_a_figure_that_the_user_saves_has_no_type_3_font(tmp_path):
    analysis.plot(TIMINGS, lang="zh").savefig(tmp_path / "mine.pdf")
    assert b"/Type3" not in (tmp_path / "mine.pdf").read_bytes()


@pytest.mark.filterwarnings("ignore:These estimates come from an older model")
def test_a_runs_path_gives_what_its_table_gives():
    run = Path(__file__).parents[1] / "fixtures" / "format-1"
    with pytest.warns(UserWarning, match="alone"):
        from_table = analysis.factors(analysis.tidy(run / "timings.csv"))
    assert analysis.factors(str(run))["speedup"].tolist() == pytest.approx(from_table["speedup"].tolist())
    assert analysis.plot(run, "pipes").axes
    with pytest.raises(analysis.AnalysisError, match="nowhere"):
        analysis.factors("a/path/to/nowhere")
    with pytest.raises(analysis.AnalysisError, match="DataFrame or a path"):
        analysis.factors([1, 2])
