"""The answer comes first, and says the same in the terminal, the page, the summary and the JSON."""

import json
import re
from dataclasses import replace
from math import prod
from pathlib import Path

import pandas as pd
import pytest

from analysis.errors import AnalysisError
from analysis.readers import read_timings
from analysis.report.terminal import print_report
from analysis.report.write import write_report
from analysis.results import MODEL_NUMBER, Caution, KernelTime, ToggleInfo
from tests.analysis.synthetic import (
    estimated,
    exact,
    for_compiler,
    independent,
    ladder,
    levels,
    measured,
    only,
    tangled,
)

NAMES = ("join", "align", "grid")
TIME_US = independent({"join": 4, "align": 12, "grid": 2})
CLAIM = "Load both halves at once."


@pytest.fixture
def report(tmp_path, monkeypatch, capsys):
    """Writes and prints a report, and gives each output as text."""
    monkeypatch.setattr("analysis.report.write.find_spec", lambda name: None)

    def outputs(results, details=False, **options):
        written = write_report(results, tmp_path, **options)
        notes = tuple(note for note in written.notes if "seaborn" not in note)
        print_report(replace(written, notes=notes), details)
        files = {path.name: path.read_text(encoding="utf-8") for path in tmp_path.rglob("*.*")}
        return {**files, "terminal": capsys.readouterr().out, "complete": written.complete}

    return outputs


def words(text):
    return " ".join(text.split())


def tutorial(compiler="then"):
    results = estimated([ToggleInfo("join", CLAIM), *NAMES[1:]], TIME_US, published_us=(1500, 10.4))
    about = {"kernel": "conv_update", "workload_fields": {"note": {"batch": 32, "dim": 2048}}}
    return for_compiler(results, compiler, reconstructed=compiler == "then", **about)


def sweep(best_at):
    runs = [
        measured("ab", independent({"a": 2, "b": b}), workload=f"batch={n},dim=64")
        for n, b in best_at.items()
    ]
    fields = {f"batch={n},dim=64": {"batch": n, "dim": 64} for n in best_at}
    return replace(runs[0], timings=pd.concat([run.timings for run in runs]), workload_fields=fields)


@pytest.mark.parametrize(
    "make",
    [
        tutorial,
        lambda: tutorial("now"),
        lambda: measured(NAMES, independent({"join": 4, "align": 12, "grid": 0.8})),
        lambda: measured("abcde", tangled("abcde")),
        lambda: exact(["a", *levels("TILE", 1, 2, 4, 8)], tangled(["a", "TILE=2", "TILE=4", "TILE=8"])),
        lambda: sweep({2**n: 0.5 + n / 5 for n in range(9)}),
    ],
)
def test_the_answer_fits_one_screen(report, make):
    *lines, last = report(make())["terminal"].splitlines()
    assert len(lines) < 24
    assert max(map(len, lines)) <= 80
    assert last.startswith("Report: ")


def test_the_first_screen_has_few_numbers_and_none_of_the_methods_words(report):
    shown = report(tutorial())["terminal"].partition("Report:")[0]
    assert len(re.findall(r"\d[\d,.]*", shown)) <= 25
    assert not re.findall("anchored|orders|factor|edit|draws", shown)


@pytest.mark.parametrize(
    ("make", "ranges"),
    [
        (lambda: measured([name * 30 for name in "ab"], tangled([name * 30 for name in "ab"])), 3),
        (lambda: sweep({1: 0.5, 8: 0.9, 32: 1.5}), 3 * 3),
        (lambda: [tutorial(name * 9) for name in ("one", "two", "six")], 3 * 4),
    ],
    ids=["long names", "a sweep", "three compilers"],
)
def test_every_speedup_in_a_table_keeps_its_range_at_80_columns(report, make, ranges):
    tables = report(make())["terminal"].partition("\n\n")[2]
    assert len(re.findall(r"×\?? +\([\d.]+(–| to)", tables)) == ranges


def test_a_sweep_says_where_its_total_is_not_sure(report):
    runs = [measured("a", independent({"a": a}), workload=name) for name, a in (("big", 2), ("tiny", 1.001))]
    shown = report(replace(runs[0], timings=pd.concat([run.timings for run in runs])))["terminal"]
    assert "but that is not sure at tiny." in words(shown)


def test_a_doubt_is_a_caution_if_it_may_change_the_answer_and_else_a_note(report):
    busy, stubbed = "Another process was on the GPU. (3 of 40 timings)", "These were stubbed: vllm."
    out = report(measured("ab", tangled("ab"), warnings=(busy, stubbed), partial=True))
    for name in ("terminal", "summary.md", "report.html"):
        text = words(re.sub(r"</?strong>|\*\*", "", out[name]))
        assert f"Caution: {busy}" in text and "Caution: This run is partial" in text
        assert f"Note: {stubbed}" in text and text.count(busy) == 1 and "arning:" not in text
    assert "The device was not quiet." in out["factors.tex"]


def test_times_that_are_only_unpaired_do_not_make_the_device_noisy(report):
    results = measured("a", independent({"a": 2}), blocks=4)
    rows = results.timings.query("role == 'cell' and (block < 2) == (a == 1)")
    out = report(replace(results, timings=rows))
    assert "No block holds every cell" in words(out["terminal"]) and "not quiet" not in out["factors.tex"]


def test_alternatives_are_read_once_and_neither_is_called_the_fastest(report):
    shown = words(report(read_timings(Path(__file__).parents[1] / "readers/tables/rivals.md"))["terminal"])
    assert shown.count("never on together") == shown.count("Caution:") == 1 and "fastest" not in shown


def test_the_anchored_attribution_leads_with_the_unanchored_miss_beside_it(report):
    out = report(tutorial())
    for name in ("terminal", "summary.md", "report.html", "attribution.json"):
        text = words(" ".join(json.loads(out[name])["finding"]) if name.endswith("json") else out[name])
        assert text.index("published 144×") < text.index("moved to agree with the published times")
        assert "On its own the model gives 120×, which is 1.2 times too low" in text
        assert "blind" not in text.lower()
        assert "then compiler (reconstructed)" in text
    details = report(tutorial(), details=True)["terminal"]
    assert all(f"\n{cell} " in details for cell in ("baseline", "join+grid", "join+align+grid"))
    assert "removing costs" in details
    assert "no fair test" in out["summary.md"]
    assert r"\newcommand{\AblateAnchoredSpeedup}{144" in out["macros.tex"]


def test_the_json_stays_unanchored_and_gains_the_anchored_result(report):
    (result,) = json.loads(report(tutorial())["attribution.json"])["results"]
    (other,) = json.loads(report(tutorial("now"))["attribution.json"])["results"]
    anchored = result["anchored"]
    assert (result["compiler"], other["compiler"], other["anchored"]) == ("then", "now", None)
    assert (result["speedup"], result["factors"]) == (other["speedup"], other["factors"])
    assert anchored["factors"]["join"].keys() == result["factors"]["join"].keys()
    assert prod(f["speedup"] for f in anchored["factors"].values()) == pytest.approx(1500 / 10.4)


def test_an_estimate_for_another_compiler_has_no_miss(report):
    shown = report(tutorial("now"))["terminal"]
    assert "÷ published" not in shown
    assert "--compiler then" in shown


def test_the_page_names_the_kernel_its_shape_and_its_toggles_and_says_the_setting_once(report):
    page = report(tutorial())["report.html"].partition("<body>")[2]
    places = [page.index(text) for text in ("conv_update", "batch=32, dim=2048", "moved to agree", CLAIM)]
    assert places == sorted(places)
    assert page.count("Estimated for Test NPU") == 1


def test_a_table_whose_rows_are_all_the_same_is_left_out(report):
    assert "Credit by order" in report(exact("ab", independent({"a": 2, "b": 3})))["report.html"]
    assert "Credit by order" not in report(exact("ab", independent({"a": 2, "b": 2})))["report.html"]


def test_the_rest_is_behind_details(report):
    assert "programs" not in report(tutorial())["terminal"]
    assert "pipe" in report(tutorial(), details=True)["terminal"]


def test_compilers_stand_in_one_table_and_in_every_caption(report):
    out = report([tutorial("now"), tutorial()])
    header = "| factor | then, anchored | unanchored | now compiler |"
    assert header in out["compilers.md"]
    assert header in out["summary.md"]
    assert "a card needs now compiler" in out["summary.md"]
    assert "factor then, anchored now" in words(out["terminal"])
    assert all("now compiler" in text for name, text in out.items() if name.endswith("-now.tex"))


def test_a_table_of_several_compilers_is_never_pooled(report):
    results = exact("a", independent({"a": 2}))
    rows = [results.timings.assign(compiler=name, time_us=[100, us]) for name, us in (("x", 50), ("y", 25))]
    found = json.loads(report(replace(results, timings=pd.concat(rows)))["attribution.json"])["results"]
    assert {each["compiler"]: each["speedup"] for each in found} == pytest.approx({"x": 2, "y": 4})


@pytest.mark.parametrize(("model", "marked"), [(MODEL_NUMBER - 1, True), (MODEL_NUMBER, False)])
def test_only_an_older_models_run_is_marked(report, model, marked):
    out = report(replace(estimated("ab", tangled("ab")), model_version=str(model)))
    for name in ("terminal", "summary.md", "report.html", "cells.tex"):
        assert ("older model" in out[name]) == marked


def test_a_sweep_says_where_the_fastest_cell_changes(report):
    shown = words(report(sweep({1: 0.5, 8: 0.9, 32: 1.5, 64: 2, 128: 2}))["terminal"])
    assert "The fastest cell is a at batch=1 and batch=8, then a+b at batch=32 to batch=128." in shown


def test_workloads_with_and_without_a_hole_keep_each_factor_under_its_own_name(report):
    toggles, time_us = ["a", ToggleInfo("c", requires=("a",)), "b"], independent({"a": 2, "b": 3, "c": 5})
    results = exact(toggles, time_us)
    rows = [results.timings.assign(workload="whole"), only(results, ["", "a", "ac", "acb"]).timings]
    table = report(replace(results, timings=pd.concat(rows).fillna({"workload": "holed"})))["sweep.md"]
    assert "| total | a | b | c (on top) | c |" in table
    assert "| 6.00× | 2.00× | 3.00× | 5.00× |  |" in table
    assert "| 30.0× | 2.00× | 3.00× |  | 5.00× |" in table


def test_noise_is_no_change_of_the_fastest_cell(report):
    shown = words(report(sweep({1: 0.997, 8: 1.003}))["terminal"])
    assert "is the fastest cell throughout, or within the noise of it" in shown


def test_a_ladder_gets_its_steps_and_the_cells_to_time_next(report):
    out = report(ladder(baseline=240, a=120, b=80))
    assert out["complete"]
    for name in ("terminal", "summary.md", "report.html"):
        assert "is a, at 2.00×. The steps hold for this order only, 1 of 2." in words(out[name])
        assert "also time b." in words(out[name])
        assert "unknown" not in out[name]


def test_labels_reach_sentences_and_tables_and_leave_the_json_alone(report):
    out = report(
        tutorial(), labels={"join": "Joined loads", "baseline": "original", "faster": "quick"}, details=True
    )
    for name in ("terminal", "summary.md", "cells.tex", "report.html"):
        assert "Joined loads+align" in out[name]
        assert "original" in out[name]
    assert "join" not in out["summary.md"]
    assert "return x_ptr &lt; 1  # join+align" in out["report.html"]
    assert "Joined loads" not in out["attribution.json"]


def test_a_caution_is_part_of_the_answer_in_every_output(report):
    cautions = (Caution("small", "Line 3 is not timed."), Caution("other", "Not this."))
    out = report(measured("ab", tangled("ab"), cautions=cautions))
    assert "Line 3 is not timed." in json.loads(out["attribution.json"])["finding"]
    for name in ("terminal", "summary.md", "report.html", "factors.tex"):
        assert "Line 3 is not timed." in out[name]
        assert "Not this" not in out[name]


def test_the_json_gains_orders_kernels_and_tuned_and_its_factors_keep_their_meaning(report):
    extras = {"kernels": {("", "a"): (KernelTime("k", 2, 5.0),)}, "tuned": {("", "a"): {"BLOCK": 64}}}
    results = exact("ab", independent({"a": 2, "b": 3}), **extras)
    out = report(only(results, ["", "a", "ab"]), details=True)
    (found,) = json.loads(out["attribution.json"])["results"]
    assert (found["orders"]["count"], found["orders"]["of"], found["factors"]["b"]["speedup"]) == (1, 2, None)
    assert found["orders"]["factors"]["b"].keys() == found["factors"]["b"].keys()
    [kernel] = found["cells"][1]["kernels"]
    assert {"name": "k", "calls": 2, "us": 5.0, "rough": False}.items() <= kernel.items()
    assert found["cells"][1]["tuned"] == {"BLOCK": 64}
    assert r"\AblateOrdersFactorB}{3.00" in out["macros.tex"]
    assert "BLOCK=64" in out["terminal"]
    assert json.loads(report(only(results, ["", "ab"]))["attribution.json"])["results"][0]["orders"] is None


def test_a_changes_lines_stand_beside_its_factor_and_stay_text(report):
    diff = "-x = 1+a+2\n+````\n+</details><script>\x1b[2J\n"
    changes = [ToggleInfo("a", diff=diff), ToggleInfo("b", diff="+y = 2\n")]
    out = report(exact(changes, independent({"a": 2, "b": 3})), labels={"a": "wide"})
    fenced = "`````diff\n-x = 1+a+2\n+````\n+</details><script> [2J\n`````"
    assert out["summary.md"].partition("**wide**")[2].partition("\n")[2].startswith(fenced)
    assert "+&lt;/details&gt;&lt;script&gt;" in out["report.html"].partition("wide: imported 2.00×")[2]
    assert "100%" not in out["summary.md"]


def test_a_label_renames_a_factor_with_levels(report):
    shown = report(exact(levels("T", 1, 2), independent({"T=2": 2})), labels={"T": "tile"})["terminal"]
    assert "tile=2" in shown
    assert "T=" not in shown


def test_a_label_that_matches_no_name_is_pointed_out(report):
    page = report(tutorial(), labels={"jion": "Joined", "grid": "Cores"})["report.html"]
    assert page.count("No toggle, cell or workload is called") == page.count("jion") == 1


def test_labels_that_would_merge_two_toggles_are_refused(report):
    with pytest.raises(AnalysisError, match="would be called 'grid'"):
        report(tutorial(), labels={"join": "grid"})


@pytest.mark.parametrize(("toggles", "shown"), [("a", False), ("ab", True)])
def test_the_page_speaks_of_interactions_only_between_several_toggles(report, toggles, shown):
    page = report(estimated(toggles, tangled("ab")))["report.html"]
    assert ("Main effects and interactions" in page) == shown
