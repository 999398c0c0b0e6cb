"""The README, the manual and the paper against the recorded runs."""

import math
import re
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest

from analysis.folder.read import read_run
from analysis.results import MODEL_NUMBER
from paper.build import typeset
from paper.gpu_tables import GPU_PEERS
from paper.pictures import paper_pictures
from paper.quoting import filled_pages
from paper.recorded import (
    CARD_PREFIX,
    FASTEST,
    RUNS,
    Recorded,
    add_card,
    overlap_times_us,
    paired_speedup,
    race_leads,
    race_times_us,
    read_recorded,
    read_recorded_zip,
)
from paper.values import quoted_values
from variants.errors import InputError

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def recorded():
    return read_recorded()


@pytest.fixture(scope="module")
def values(recorded):
    return quoted_values(recorded)


@pytest.fixture(scope="module")
def pictures(recorded):
    return paper_pictures(recorded)


def pages_of(pdf):
    return len(re.findall(rb"/Type\s*/Page\b", pdf))


def test_no_quoted_figure_has_drifted(values):
    pages = filled_pages(ROOT, values)
    assert values["anchored"]["factor"]["cat"]["x"] in pages[ROOT / "README.md"]
    for page, text in pages.items():
        assert page.read_text(encoding="utf-8") == text, f"{page.name} has drifted: run `make paper`"


def test_a_changed_figure_would_show(values, tmp_path):
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    (tmp_path / "README.md").write_text(
        readme.replace(values["released"]["total"]["x"], "99×"), encoding="utf-8"
    )
    assert filled_pages(tmp_path, values)[tmp_path / "README.md"] == readme


def test_the_paper_has_four_to_six_pages_and_no_type_3_font(values, pictures):
    pdf = typeset(values, pictures)
    assert 4 <= pages_of(pdf) <= 6 and b"/Type3" not in pdf


def test_every_recorded_run_is_whole_and_of_todays_model(recorded):
    for name, run in recorded.runs.items():
        if name not in recorded.cards:
            assert not any(found.lacking or found.partial for found in run.grids), name
            models = {found.model_version for found in run.grids if found.kind == "estimated"}
            assert models <= {str(MODEL_NUMBER)}, name
    assert recorded.validation["model"] == MODEL_NUMBER


def test_the_words_about_the_split_fit_the_numbers(recorded):
    both, flat, subtraction = recorded.compilers[0], *map(recorded.one_edit, ("flat-load", "subtraction"))
    cold = recorded.runs["ascend-cold"].grid(compiler="tutorial")
    reworded = both.anchored.firmness.variations["plain-store"]
    assert subtraction.not_anchored
    for found in (*(each.anchored for each in (both, flat, cold)), reworded):
        cat, align, grid = (factor.speedup for factor in found.factors.values())
        assert min(cat, align) > 2.5 * grid
    leaders = [max(a.anchored.factors, key=lambda n: a.anchored.factors[n].speedup) for a in (both, flat)]
    assert leaders == ["cat", "align"]
    misses = [abs(math.log(each.speedup / both.published_speedup)) for each in (both, flat)]
    assert misses[1] < misses[0]
    for name in leaders:
        answer = both.anchored.factors[name]
        assert not answer.low <= flat.anchored.factors[name].speedup <= answer.high
    assert subtraction.cell(subtraction.end).low > 2 * both.published[1].us
    assert both.anchored.factors["grid"].alone.speedup < 1 < both.anchored.factors["grid"].left_out.speedup


def test_the_words_about_the_models_error_fit_the_numbers(recorded):
    validation = recorded.validation
    assert validation["first_try"]["times"]["median_error"] > validation["left_out"]["times"]["median_error"]
    worst = sorted((pair for pair in validation["pairs"] if pair["counts"]), key=lambda pair: pair["error"])[
        -3:
    ]
    assert {pair["faster"] for pair in worst} == {"page_lookup_2", "page_lookup_256", "compare_floats"}


def test_the_words_about_the_compilers_fit_the_numbers(recorded):
    then, released, newest = recorded.compilers
    assert then.cells[0].us > released.cells[0].us > newest.cells[0].us
    assert released.cell(released.end).low > 2 * then.published[1].us
    assert released.cell("cat").facts["one_element_calls"] == 0
    assert newest.cells[0].facts["one_element_calls"] == 0
    for found, helps in ((then.anchored, True), (released, False)):
        narrow = found.firmness.variations["same-tile"].speedup
        assert (narrow > found.cell("cat+align").over_baseline.speedup) == helps


def test_the_words_about_our_ascend_kernel_fit_the_numbers(recorded):
    run = recorded.runs["ascend-fastest"]
    assert paired_speedup(run, FASTEST, run.grid().best).low <= 1
    transposing = paired_speedup(run, "grid+by_column", "grid+by_column+trans_2d")
    assert transposing.speedup > 0.8 * paired_speedup(run, "grid", FASTEST).speedup
    rows = {
        (r["workload"], r["name"]): r for r in recorded.ascend_peers["rows"] if r["layout"] == "token-major"
    }
    least = min(lead.speedup for lead in race_leads(recorded.ascend_peers, "vllm-ascend").values())
    assert least < recorded.validation["speedups"]["all"]["worst_error"]
    for size, overlapping in (("tp4-b1", True), ("tp1-b256", False)):
        ours, theirs = (rows[f"qwen3-next-{size}", name] for name in ("ours", "vllm-ascend"))
        assert (ours["high_us"] >= theirs["low_us"]) == overlapping


def test_the_words_about_the_h100_fit_the_numbers(recorded):
    grids = [found for name in ("h100", "h100-qwen") for found in recorded.runs[name].grids]
    assert {found.factors["grid"].verdict for found in grids} == {"slower"}
    race = race_times_us(recorded.sizes)
    assert {name for us in race.values() for name in GPU_PEERS if us.get(name, math.inf) < us["ours"]} == {
        "fla-core"
    }


def test_two_of_the_diffs_four_changes_buy_nothing(recorded):
    [found] = recorded.runs["h200-diff"].grids
    idle = {name for name, factor in found.factors.items() if abs(factor.speedup - 1) < 0.01}
    assert (len(found.factors), idle) == (4, {"source", "cache_modifier"}) and "H200" in found.device


def test_no_overlap_is_fastest_in_context_and_slowest_back_to_back(recorded):
    us = overlap_times_us(recorded.overlap)
    for timing, pick in (("in-context", min), ("after-product", min), ("back-to-back", max)):
        ours = {name: sizes for (own, name), sizes in us.items() if own == timing and name != "vllm"}
        assert {pick(ours, key=lambda name: ours[name][size]) for size in ours["none"]} == {"none"}


def test_the_races_are_read_with_todays_default_as_ours(recorded):
    us = overlap_times_us(recorded.overlap)
    for timing, race in recorded.peers.items():
        ours_us = race_times_us(race)["note", "token-major"]["ours"]
        assert ours_us == pytest.approx(us[timing, "none"][32, 2048, 1], rel=0.03)


@pytest.fixture
def pretend_card(tmp_path, monkeypatch):
    """A measured run under the npu target's name, with a raw profile."""
    folder = tmp_path / "my card"
    zipfile.ZipFile(RUNS / "h100.zip").extractall(folder)
    (folder / "raw").mkdir()
    (folder / "raw" / "host.txt").touch()

    def as_a_cards(path):
        return [replace(run, timings=run.timings.assign(target="npu")) for run in read_run(path)]

    monkeypatch.setattr("paper.recorded.read_run", as_a_cards)
    return folder


def test_a_cards_run_joins_the_paper_and_the_manual(pretend_card, tmp_path, recorded, pictures):
    home = add_card(pretend_card, tmp_path)
    assert not [name for name in zipfile.ZipFile(home).namelist() if name.startswith("raw")]
    runs = {**recorded.runs, f"{CARD_PREFIX}mine": read_recorded_zip(home)}
    values = quoted_values(Recorded(**{**vars(recorded), "runs": runs}))
    card = values["cards"][-1]
    assert card["table"]["rows"][0][:2] == ("baseline", values["small"]["us"]["baseline"])
    assert card["finding"] in filled_pages(ROOT, values)[ROOT / "docs" / "results.md"]
    assert pages_of(typeset(values, pictures)) >= 4
    with pytest.raises(InputError, match="never overwritten"):
        add_card(pretend_card, tmp_path)


@pytest.mark.parametrize("name", ["h100.zip", "ascend.zip"])
def test_only_a_cards_run_is_added_as_one(name, tmp_path):
    with pytest.raises(InputError, match="--target npu"):
        add_card(RUNS / name, tmp_path)
    assert not list(tmp_path.iterdir())
