import json
import shutil
import subprocess
from dataclasses import replace
from html.parser import HTMLParser
from math import prod

import pandas as pd
import pytest

from analysis.errors import AnalysisError
from analysis.report import write as report_module
from analysis.report.terminal import print_report
from analysis.report.write import write_report
from analysis.results import Caveat, ToggleInfo
from tests.analysis.synthetic import LONG, estimated, exact, failing, measured, tangled, workloads

pytestmark = pytest.mark.slow
MARKUP = ("<script>x</script>", "=1+$\\frac$_%#&", "[red]a|b*[/]\x1b[2J")


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def no_plotting(monkeypatch):
    monkeypatch.setattr(report_module, "find_spec", lambda name: None)


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """An estimate with markup in every piece of text that users supply."""
    results = estimated(MARKUP, tangled(MARKUP), workload="<i>w</i>")
    text = "<script>y</script>"
    toggles = tuple(ToggleInfo(name, claim=text) for name in MARKUP)
    results = replace(
        results, toggles=toggles, device=text, method=text, provenance={text: text}, warnings=(text,)
    )
    return write_report(results, tmp_path_factory.mktemp("report"))


def test_attribution_json_keeps_its_contract(report):
    document = json.loads((report.folder / "attribution.json").read_text(), parse_constant=pytest.fail)
    (result,) = document["results"]
    assert (document["format"], result["kind"], result["interval"]) == (1, "estimated", "sensitivity")
    assert (result["workload"], result["target"], result["cache"]) == ("<i>w</i>", "ascend-model", "warm")
    assert prod(factor["speedup"] for factor in result["factors"].values()) == pytest.approx(
        result["speedup"]
    )
    assert sum(factor["share"] for factor in result["factors"].values()) == pytest.approx(1)
    assert all(f["low"] <= f["speedup"] <= f["high"] for f in result["factors"].values())
    assert all(c["status"] == "ok" and c["low"] <= c["us"] <= c["high"] for c in result["cells"])
    assert [cell["on"] for cell in result["cells"][:2]] == [[], [MARKUP[0]]]
    written = {path.relative_to(report.folder).as_posix() for path in report.folder.rglob("*.*")}
    assert written == {"attribution.json", *document["files"]}
    assert report.complete


def test_each_figure_comes_in_every_format_with_embedded_fonts(report):
    for name in ("cells", "factors", "waterfall", "lattice", "interactions", "pipes"):
        path = report.folder / "figures" / name
        assert b"/FontFile2" in path.with_suffix(".pdf").read_bytes()
        assert "<script" not in path.with_suffix(".svg").read_text(encoding="utf-8")
        assert path.with_suffix(".png").read_bytes().startswith(b"\x89PNG")
        text = pd.read_csv(path.with_suffix(".csv"), dtype=str).stack().dropna()
        assert not text.str.startswith("=").any()


def test_the_page_opens_with_the_finding_needs_no_network_and_shows_markup_as_text(report):
    page = Page(report.folder / "report.html")
    finding = json.loads(report.json)["finding"]
    opening, *_, setting = finding
    assert (
        page.text.index(setting)
        < page.text.index(opening)
        < page.text.index("Note:")
        < page.text.index("return x_ptr < 1")
    )
    assert page.tags.isdisjoint({"script", "i", "link"})
    assert len(page.links) >= 4
    assert all(link.startswith("data:") for link in page.links)


def test_the_terminal_is_plain_and_shows_markup_as_text(report, capsys):
    print_report(report, details=True)
    shown = capsys.readouterr().out
    assert "[red]a|b*[/]" in shown
    assert "\x1b" not in shown
    for words in (
        "estimated µs",
        "published µs",
        "90% range",
        "Note: <script>",
        "unmeasured share",
    ):
        assert words in shown
    for words in ("confidence", "significant", "CI"):
        assert words not in shown


def test_markdown_keeps_its_columns(report):
    lines = (report.folder / "tables" / "factors.md").read_text(encoding="utf-8").splitlines()[2:]
    assert len({line.replace("\\|", "").count("|") for line in lines}) == 1
    assert lines[2].startswith(r"| \<script\>")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_tables_and_macros_compile(report, tmp_path, no_plotting):
    names = ("x2", "x_2", "X2", "\N{GREEK SMALL LETTER ALPHA}≥½→Ω✓é²Ж🚀", *LONG[:2])
    other = write_report(workloads(names, 2), tmp_path / "other")
    for folder in (report.folder, other.folder):
        inputs = "".join(
            rf"\input{{{path.as_posix()}}}\clearpage" for path in sorted(folder.glob("tables/*.tex"))
        )
        source = (
            rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{inputs}\end{{document}}"
        )
        (tmp_path / "main.tex").write_text(source)
        done = subprocess.run(
            ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "main.tex"],
            cwd=tmp_path,
            capture_output=True,
        )
        assert done.returncode == 0, done.stdout[-800:]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_a_figure_for_a_paper_compiles_with_its_caption(tmp_path):
    write_report(exact(["one_pass", "50%"], lambda on: 100 / 2 ** len(on)), tmp_path, style="paper")
    body = r"\begin{document}\input{figures/main}\input{figures/waterfall}Text.\end{document}"
    (tmp_path / "page.tex").write_text(r"\documentclass[twocolumn]{article}\usepackage{graphicx}" + body)
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "page.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stdout[-800:]
    assert r"\begin{figure*}" in (tmp_path / "figures/main.tex").read_text()


def test_a_tables_caption_has_at_most_fifty_words_and_no_flag(report):
    for file in (report.folder / "tables").glob("*.md"):
        caption = file.read_text(encoding="utf-8").splitlines()[0]
        assert len(caption.split()) <= 50 and "--" not in caption and "Estimated for" in caption


def test_macros_hold_the_headline_numbers(tmp_path, no_plotting):
    write_report(exact(["pad_16", "汉"], lambda on: 100 / 2 ** len(on)), tmp_path)
    macros = (tmp_path / "tables" / "macros.tex").read_text(encoding="utf-8")
    assert r"\newcommand{\AblateSpeedup}{4.00\ensuremath{\times}}" in macros
    assert r"\newcommand{\AblateSharePadOneSix}{50\%}" in macros
    assert r"\newcommand{\AblateFactorToggleTwo}{2.00" in macros
    assert r"\newcommand{\AblateKind}{imported}" in macros


def test_not_identifiable_is_said_in_every_output(tmp_path, capsys, no_plotting):
    caveats = (Caveat("small", "a", "not identifiable", "Use compiler 3.2."),)
    print_report(write_report(measured("abc", tangled("abc"), caveats=caveats), tmp_path))
    assert "a: not identifiable. Use compiler 3.2." in capsys.readouterr().out
    about_toggles = [path for path in tmp_path.rglob("*.*") if path.stem != "cells"]
    assert len(about_toggles) == 12
    assert all("not identifiable" in path.read_text(encoding="utf-8") for path in about_toggles)


def test_without_a_plotting_library_the_rest_is_written(tmp_path, no_plotting):
    report = write_report(measured("a", tangled("a")), tmp_path)
    assert "seaborn is not installed" in report.notes[0]
    assert {path.name for path in tmp_path.iterdir()} == {
        "attribution.json",
        "report.html",
        "summary.md",
        "tables",
    }


def test_a_run_in_which_every_cell_failed_is_still_reported(tmp_path, capsys):
    report = write_report(failing(measured("ab", tangled("ab")), "a >= 0"), tmp_path)
    print_report(report)
    assert not report.complete
    assert "baseline, a, b and a+b: wrong. 3 elements differ." in capsys.readouterr().out
    assert json.loads(report.json)["results"][0]["speedup"] is None


def test_a_partial_run_is_marked(tmp_path, no_plotting):
    report = write_report(measured("a", tangled("a"), partial=True), tmp_path)
    assert not report.complete
    for name in ("attribution.json", "report.html", "summary.md", "tables/factors.tex", "tables/macros.tex"):
        assert "partial run" in (tmp_path / name).read_text(encoding="utf-8")


def test_several_runs_keep_their_kinds_apart(tmp_path, no_plotting):
    runs = [estimated("ab", tangled("ab")), measured("ab", tangled("ab"), workload="note")]
    document = json.loads(write_report(runs, tmp_path).json)
    assert [result["label"] for result in document["results"]] == ["ascend-model, warm", "cuda, cold"]
    assert [sentence.split()[0] for sentence in document["finding"]] == ["Estimated", "Measured"]
    assert {"tables/across.md", "tables/cells-cuda-cold.md"} <= set(document["files"])


def test_a_users_file_is_never_replaced(tmp_path, no_plotting):
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(AnalysisError, match=r"report\.html exists"):
        write_report(measured("a", tangled("a")), tmp_path, run_folder=False)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("report.html", "mine")]


def test_a_second_report_replaces_the_first_and_nothing_else(tmp_path, no_plotting):
    folder = tmp_path / "out"
    write_report(workloads("a", 2), folder, run_folder=False)
    kept = [folder / "tables" / "mine.tex", tmp_path / "outside.md"]
    for path in kept:
        path.write_text("mine")
    index = json.loads((folder / "attribution.json").read_text())
    (folder / "attribution.json").write_text(
        json.dumps({**index, "files": [*index["files"], "../outside.md"]})
    )
    write_report(workloads("a", 1), folder, run_folder=False)
    assert not (folder / "tables" / "across.md").exists()
    assert [path.read_text() for path in kept] == ["mine", "mine"]


def test_a_folder_that_cannot_be_written_gets_a_message(tmp_path, no_plotting):
    (tmp_path / "file").touch()
    with pytest.raises(AnalysisError, match="Cannot write the report"):
        write_report(measured("a", tangled("a")), tmp_path / "file")


def test_an_unknown_workload_to_draw_is_refused(tmp_path):
    with pytest.raises(AnalysisError, match="all, batch-0 and batch-1"):
        write_report(workloads("a", 2), tmp_path, draw=["batch-7"])
