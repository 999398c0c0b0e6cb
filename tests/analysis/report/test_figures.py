"""Every figure, with few and many toggles and awkward names: no text overlaps, is cut or lacks a glyph."""

from dataclasses import replace
from itertools import combinations

import matplotlib as mpl
import pytest
from matplotlib.text import Text

from analysis.report.figures.across import draw_across
from analysis.report.figures.export import GRID_FIGURES, Exporter
from analysis.report.figures.lettering import undrawable, width_inches, wrap
from analysis.report.figures.style import ONE_COLUMN_INCHES, TWO_COLUMNS_INCHES, look_for, styled
from analysis.results import Caveat, ToggleInfo
from analysis.stats.attribution import attribute, labelled
from analysis.stats.timed_grid import split_grids
from tests.analysis.synthetic import (
    CHINESE,
    LONG,
    attributed,
    estimated,
    exact,
    failing,
    independent,
    measured,
    tangled,
    workloads,
)

SHORT = ("join", "pad", "cap", "fuse")
CAVEATS = (Caveat("small", "join", "not identifiable", ""), Caveat("small", "cap", "no effect", ""))
RUNS = {
    "one": lambda: measured(SHORT[:1], tangled(SHORT)),
    "three": lambda: estimated(SHORT[:3], tangled(SHORT, strength=2)),
    "three long": lambda: estimated(LONG[:3], tangled(LONG)),
    "four near 1": lambda: measured(SHORT, tangled(SHORT, strength=0.01, base_us=2.0)),
    "six long": lambda: estimated(LONG, tangled(LONG), draws=20),
    "six Chinese": lambda: measured(CHINESE, tangled(CHINESE, strength=-0.1)),
    "failed": lambda: failing(measured(SHORT[:3], tangled(SHORT)), "join == 1 and pad == 0"),
    "caveats": lambda: measured(
        [*SHORT[:3], ToggleInfo("fuse", requires=("pad",))], tangled(SHORT), caveats=CAVEATS
    ),
    "all equal": lambda: exact("ab", independent({"a": 1, "b": 1})),
}


def check_lettering(figure, fonts):
    """Looks at the text that is really drawn: a figure also holds tick labels that are not."""
    drawn = []
    draw = Text.draw

    def record(text, renderer):
        if text.get_visible() and text.get_text():
            drawn.append((text.get_text(), text.get_window_extent(renderer).padded(-0.5)))
        draw(text, renderer)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Text, "draw", record)
        figure.draw_without_rendering()
    assert figure.get_figwidth() in (ONE_COLUMN_INCHES, TWO_COLUMNS_INCHES)
    assert figure.get_figheight() < 9
    assert not undrawable("".join(text for text, _ in drawn), fonts)
    assert not [text for text, box in drawn if not all(figure.bbox.contains(*p) for p in box.corners())]
    assert not [(a, b) for (a, one), (b, other) in combinations(drawn, 2) if one.overlaps(other)]
    return " ".join(text for text, _ in drawn).replace("\n", " ")


@pytest.mark.parametrize("name", RUNS)
def test_a_grids_figures_can_be_read(name):
    found = attributed(RUNS[name]())
    look = look_for([found], wide=False)
    with styled(look):
        charts = [chart for draw in GRID_FIGURES.values() if (chart := draw(found, look))]
        for chart in charts:
            words = check_lettering(chart.figure, look.fonts)
            assert found.kind.capitalize() in words
            assert set(chart.data["kind"]) == {found.kind}
            assert ("Not identifiable: join" in words) == (name == "caveats")
    assert len(charts) == {"failed": 3}.get(name, 6 if found.kind == "estimated" else 5)


@pytest.mark.parametrize(
    "runs",
    [
        lambda: [workloads(SHORT[:3], 36)],
        lambda: [RUNS["three"](), RUNS["caveats"]()],
        lambda: [workloads(LONG, 2), replace(workloads(CHINESE[:2], 2), device="另一张卡")],
    ],
)
def test_the_figure_across_grids_can_be_read(runs):
    attributions = labelled([attribute(grid) for run in runs() for grid in split_grids(run)])
    look = look_for(attributions, wide=False)
    with styled(look):
        chart = draw_across(attributions, look)
        check_lettering(chart.figure, look.fonts)
    assert set(chart.data["grid"]) == {found.label for found in attributions}


def test_three_toggles_fit_one_column_unless_two_are_asked_for():
    found = attributed(RUNS["three"]())
    for wide, inches in ((False, ONE_COLUMN_INCHES), (True, TWO_COLUMNS_INCHES)):
        look = look_for([found], wide)
        with styled(look):
            assert {draw(found, look).figure.get_figwidth() for draw in GRID_FIGURES.values()} == {inches}


def test_the_users_settings_are_neither_used_nor_changed():
    found = attributed(RUNS["one"]())
    with mpl.rc_context({"text.usetex": True, "font.size": 30}):
        with styled(look_for([found], wide=False)):
            assert not mpl.rcParams["text.usetex"]
        assert mpl.rcParams["font.size"] == 30


def test_a_character_that_no_font_has_is_reported():
    found = attributed(exact(["\N{THAI CHARACTER KO KAI}"], lambda on: 1.0))
    assert "no font for \N{THAI CHARACTER KO KAI}" in Exporter([found], wide=False).notes()[0]


@pytest.mark.parametrize("text", ["from 1,400 µs, to 12", "a_b+c" * 9, "汉字" * 20, "batch=1,dim=2,x=3 ,,+_"])
def test_wrapping_loses_nothing(text):
    lines = wrap(text, 0.8, 7, most_lines=20)
    assert "".join(lines.split()) == "".join(text.split())
    assert width_inches(lines, 7) <= 0.8
