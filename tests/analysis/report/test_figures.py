"""Every figure, with few and many toggles and awkward names: no text overlaps, is cut or lacks a glyph."""

import ast
import re
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import matplotlib as mpl
import pytest
from matplotlib.text import Text

from analysis.errors import AnalysisError
from analysis.report import figures
from analysis.report.figures.export import GRID_FIGURES, OVERVIEWS, Exporter
from analysis.report.figures.lattice import draw_lattice
from analysis.report.figures.lettering import undrawable, width_em, wrap
from analysis.report.figures.look import look_for, styled
from analysis.report.figures.style import load_style
from analysis.results import Caution, Caveat, ToggleInfo
from analysis.stats.attribution import attribute_runs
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

pytestmark = pytest.mark.slow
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

TILES = [
    ToggleInfo(f"TILE={n}", excludes=(f"TILE={768 - n}",), factor="TILE", level=n, first_level=128)
    for n in (256, 512)
]
RUNS["levels"] = lambda: measured(["fuse", *TILES], independent({"fuse": 2, "TILE=256": 3, "TILE=512": 1.5}))


def under(compiler, **fields):
    run = estimated(SHORT[:3], tangled(SHORT, len(compiler), strength=2))
    published = tuple(replace(time, compiler="old") for time in run.published)
    return replace(run, compiler=compiler, published=published, **fields)


RUNS["anchored"] = lambda: under("old", reconstructed=True)


def sweep():
    """`cap` loses at batch 1 and 2, and wins from 8."""
    gains = {batch: {"join": 3, "cap": batch / 4} for batch in (1, 2, 8, 32)}
    return [
        measured(
            ["join", "cap"], independent(gain), workload=f"b{n}", workload_fields={f"b{n}": {"batch": n}}
        )
        for n, gain in gains.items()
    ]


def words_of(figure, look):
    """Checks the text that is really drawn: a figure also holds tick labels that are not."""
    drawn = []
    draw = Text.draw

    def record(text, renderer):
        if text.get_visible() and text.get_text():
            box = text.get_window_extent(renderer).padded(-0.12 * text.get_fontsize() * figure.dpi / 72)
            drawn.append((text.get_text(), box))
        draw(text, renderer)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Text, "draw", record)
        figure.draw_without_rendering()
    assert round(figure.get_figwidth(), 2) in (round(look.style.width, 2), round(look.style.wide_width, 2))
    assert figure.get_figheight() < 9.5
    assert not undrawable("".join(text for text, _ in drawn), look.settings["font.family"])
    assert not [text for text, box in drawn if not all(figure.bbox.contains(*p) for p in box.corners())]
    # A note stands in the blank lines under its row's name.
    pairs = combinations([(text, box) for text, box in drawn if not text.endswith("\n")], 2)
    assert not [(a, b) for (a, one), (b, other) in pairs if one.overlaps(other)]
    return " ".join(text for text, _ in drawn).replace("\n", " ")


def drawn(attributions, style="default", lang="en"):
    """Each figure's chart and words."""
    look = look_for(attributions, load_style(style, lang))
    one = len(attributions) == 1
    with styled(look):
        charts = {
            name: draw(attributions[0] if one else attributions, look)
            for name, draw in (GRID_FIGURES if one else OVERVIEWS).items()
        }
        return {name: (chart, words_of(chart.figure, look)) for name, chart in charts.items() if chart}


@pytest.mark.parametrize("name", RUNS)
def test_a_grids_figures_can_be_read(name):
    found = attributed(RUNS[name]())
    charts = drawn([found])
    for figure, (chart, words) in charts.items():
        assert found.kind.capitalize() in words
        assert set(chart.data["kind"]) <= {found.kind, found.answer.kind, "published"}
        assert ("not identifiable" in words) == (name == "caveats")
        assert len(chart.caption.split()) <= 50 and "--" not in chart.caption
        if figure == "main":
            names = {toggle.partition("=")[0] for toggle in found.toggles}
            assert all(each in chart.caption and each in " ".join(chart.data["step"]) for each in names)
    assert {"main", "cells", "factors"} <= set(charts)
    assert ("levels" in charts) == (name == "levels")


def test_one_toggle_gets_no_figure_of_orders_or_interactions():
    grids = attribute_runs([RUNS["one"]()])
    assert [picture.name for picture in Exporter(grids, wide=False).grid(grids[0], "")] == ["main", "cells"]


def test_a_title_calls_no_toggle_a_steady_gain_if_it_slows_some_cell():
    def time_us(on):
        return 1000 / 3 ** len({"a", "b"} & set(on)) * (1 if "c" not in on else 0.25 if len(on) == 3 else 1.3)

    chart, _ = drawn([attributed(measured("abc", time_us))])["factors"]
    assert re.fullmatch(r"Faster in every cell: a [\d.]+×, b [\d.]+×", chart.title)


def test_no_title_picks_a_winner_or_a_gain_from_noise():
    runs = [measured("a", independent({"a": 1.001}), workload=name, seed=1) for name in ("one", "two")]
    assert drawn([attributed(runs[0])])["cells"][0].title.startswith("No cell clearly beats")
    assert drawn(attribute_runs(runs))["across"][0].title.endswith("but not all of that is sure")


def test_a_caption_of_twelve_toggles_has_them_all_and_the_gist_of_a_caution():
    names = [f"toggle_{letter}" for letter in "abcdefghijkl"]
    caution = Caution("", "The gate cannot check out. Give --reference.")
    found = attributed(exact(names, tangled(names, strength=0.1), kernel="norm", cautions=(caution,)))
    look = look_for([found], load_style("paper", "en"))
    with styled(look):
        caption = GRID_FIGURES["main"](found, look).caption
    assert all(name in caption for name in names) and "Results were only weakly checked." in caption
    assert len(caption.split()) <= 50


@pytest.mark.parametrize("name", ["anchored", "six long"])
def test_a_slide_is_sixteen_by_nine(name):
    for chart, _ in drawn([attributed(RUNS[name]())], "slide").values():
        assert chart.figure.get_figwidth() / chart.figure.get_figheight() == pytest.approx(16 / 9)


def test_without_a_title_an_estimate_still_says_so():
    for chart, words in drawn([attributed(RUNS["anchored"]())], "paper").values():
        assert re.search("estimated|anchored", words) and "Test NPU" not in words
        assert "Test NPU" in chart.caption and "old compiler (reconstructed)" in chart.caption


@pytest.mark.parametrize(
    "runs",
    [
        lambda: [workloads(SHORT[:3], 36)],
        lambda: [RUNS["three"](), RUNS["caveats"]()],
        lambda: [workloads(LONG, 2), replace(workloads(CHINESE[:2], 2), device="另一张卡")],
    ],
)
def test_the_figure_across_grids_can_be_read(runs):
    attributions = attribute_runs(runs())
    chart, _ = drawn(attributions)["across"]
    assert set(chart.data["grid"]) == {found.label for found in attributions}


def test_the_main_figure_goes_from_one_published_time_to_the_other_and_shows_the_other_compiler():
    charts = drawn(attribute_runs([under("new"), RUNS["anchored"]()]))
    chart, words = charts["main"]
    assert all(text in words for text in ("1,100 µs", "14 µs", "unanchored estimate", "new compiler"))
    steps = chart.data.query("kind == 'anchored' and verdict != ''")
    assert steps["speedup"].prod() == pytest.approx(1100 / 14)
    assert steps[["from_us", "to_us"]].isna().all(axis=None)
    assert set(charts["compilers"][0].data["compiler"]) == {"old", "new"}


def test_scaling_says_where_the_best_cell_changes():
    chart, _ = drawn(attribute_runs(sweep()))["scaling"]
    assert chart.title == "join has the lowest time up to batch 2, and join+cap from 8"


def test_in_chinese_only_names_and_units_stay_latin():
    names = {
        *SHORT,
        "old",
        "new",
        "Test",
        "NPU",
        "GPU",
        "GB",
        "note",
        "s",
        "batch",
        "b",
        "ascend",
        "model",
        "cuda",
    }
    for runs in ([RUNS["anchored"]()], [RUNS["anchored"](), under("new")], sweep()):
        for chart, words in drawn(attribute_runs(runs), lang="zh").values():
            assert set(re.findall("[A-Za-z]+", words + chart.caption)) <= names


def test_every_phrase_has_its_chinese():
    phrases = {
        call.args[0].value
        for path in Path(figures.__file__).parents[1].rglob("*.py")
        for call in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(call, ast.Call) and ast.unparse(call.func).endswith("say")
        if isinstance(call.args[0], ast.Constant)
    }
    chinese = load_style(lang="zh").translations
    assert len(phrases) > 50 and not phrases - set(chinese)
    assert all(set(re.findall("{.*?}", a)) == set(re.findall("{.*?}", b)) for a, b in chinese.items())


def test_files_keep_text_as_text_and_have_no_type_3_font():
    found = attributed(exact(CHINESE[:1], lambda on: 2.0 - len(on)))
    files = Exporter([found], wide=False, style=load_style("paper", "zh")).grid(found, "")[0].files
    assert b"/Type3" not in files["pdf"] and b"/FontFile2" in files["pdf"]
    assert re.search(f"<text[^>]*>{CHINESE[0]}", files["svg"].decode())
    assert files["txt"].decode().startswith("从 2.00 µs")


def test_a_style_file_sets_size_font_colours_and_words(tmp_path):
    (tmp_path / "ours.toml").write_text(
        'base = "paper"\nwidth = 5\nfont = "DejaVu Serif"\nfont_size = 9\n[colours]\njoin = "#123456"\n'
        '[words]\nmeasured = "timed"\nspeedup = "gain $x$ [us]"\n',
        encoding="utf-8-sig",
    )
    found = attributed(RUNS["one"]())
    picture = Exporter([found], wide=False, style=load_style(tmp_path / "ours.toml")).grid(found, "")[0]
    svg = picture.files["svg"].decode()
    assert picture.width_inches == 5
    assert all(text in svg for text in ("DejaVu Serif", "9px", "#123456", "timed gain $x$ [us]"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("widht = 3", "`widht` is no setting"),
        ('width = "3in"', "`width` must be a number"),
        ("font_size = 20", "6.7 in wide"),
        ("width = ", "no valid TOML"),
        ('font = "Nonesuch"', "not installed"),
        ('colours = {join = "bluish"}', "'bluish' is unknown"),
        ('words = {"factor of {name}" = "plus {nom}"}', "blank"),
    ],
)
def test_a_bad_style_names_its_cause(tmp_path, text, cause):
    (tmp_path / "ours.toml").write_text(text)
    with pytest.raises(AnalysisError, match=cause):
        look_for([], load_style(tmp_path / "ours.toml"))


def test_three_toggles_fit_one_column_unless_two_are_asked_for():
    found = attributed(RUNS["three"]())
    for wide, inches in ((False, 3.33), (True, 7)):
        look = look_for([found], load_style(), wide=wide)
        with styled(look):
            assert GRID_FIGURES["factors"](found, look).figure.get_figwidth() == inches


def test_a_report_neither_uses_nor_changes_the_users_settings():
    with mpl.rc_context({"text.usetex": True, "font.size": 30}):
        with styled(look_for([], load_style())):
            assert not mpl.rcParams["text.usetex"]
        assert mpl.rcParams["font.size"] == 30


def test_a_character_that_no_font_has_is_reported():
    found = attributed(exact(["\N{THAI CHARACTER KO KAI}"], lambda on: 1.0))
    assert "no font for \N{THAI CHARACTER KO KAI}" in Exporter([found], wide=False).notes()[0]


@pytest.mark.parametrize("text", ["from 1,400 µs, to 12", "a_b+c" * 9, "汉字" * 20, "batch=1,dim=2,x=3 ,,+_"])
def test_wrapping_loses_nothing(text):
    lines = wrap(text, 8, most_lines=20)
    assert "".join(lines.split()) == "".join(text.split())
    assert width_em(lines) <= 8


def test_the_page_crops_a_figures_heading_and_nothing_else():
    found = attributed(RUNS["one"]())
    titled, bare = (
        Exporter([found], wide=False, style=replace(load_style(), titles=titles)).grid(found, "")[0]
        for titles in (True, False)
    )
    heights = [
        float(re.search(rb'height="([0-9.]+)pt"', svg)[1]) for svg in (titled.inline_svg, bare.files["svg"])
    ]
    assert heights[0] == pytest.approx(heights[1])


@pytest.mark.parametrize("toggles", [SHORT[:2], (*SHORT, "pin")], ids=["graph", "matrix"])
def test_the_lattice_gives_no_speedup_that_rests_on_an_unsure_cell(toggles):
    def speedups_shown(unsure):
        results = estimated(toggles, independent(dict.fromkeys(toggles, 1.37)), draws=20)
        found = attributed(replace(results, published=(), cautions=(Caution("", "Unsure.", unsure),)))
        look = look_for([found], load_style("default"))
        with styled(look):
            texts = [text.get_text() for text in draw_lattice(found, look).figure.findobj(Text)]
        return sum(text in ("1.37", "1.37×") for text in texts)

    # The last cell has an edge for each toggle, and the first toggle's is not exactly 1.37.
    assert speedups_shown(()) - speedups_shown(("+".join(toggles),)) == len(toggles) - 1
