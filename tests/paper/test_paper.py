"""The README, the manual and the paper against the recorded runs."""

import re
import shutil
from pathlib import Path

import pytest

from analysis.report.finding import leader
from paper.build import draw_figures, typeset
from paper.cards import add_card
from paper.quoting import filled_pages
from paper.recorded import LARGE, RUNS, draws_faster, read_recorded
from paper.tables import peer_times_us
from paper.values import quoted_values
from variants.conv1d.fastest import preferred_cells
from variants.errors import InputError
from variants.planning import Machine

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def recorded():
    return read_recorded()


@pytest.fixture(scope="module")
def values(recorded):
    return quoted_values(recorded)


def pages_of(pdf):
    return len(re.findall(rb"/Type\s*/Page\b", pdf))


def test_no_quoted_figure_has_drifted(values):
    pages = filled_pages(ROOT, values)
    assert values["warm"]["total"]["x"] in pages[ROOT / "README.md"]
    for page, text in pages.items():
        assert page.read_text(encoding="utf-8") == text, f"{page.name} has drifted: run `make paper`"


def test_a_changed_figure_would_show(values, tmp_path):
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    (tmp_path / "README.md").write_text(readme.replace(values["warm"]["total"]["x"], "99×"), encoding="utf-8")
    assert filled_pages(tmp_path, values) == {tmp_path / "README.md": readme}


def test_the_paper_has_four_to_six_pages(recorded, values):
    assert 4 <= pages_of(typeset(values, draw_figures(recorded))) <= 6


def test_every_recorded_run_is_whole_and_sound(recorded):
    for name, run in recorded.runs.items():
        if name not in recorded.cards:
            assert not any(found.lacking or found.warnings for found in run.grids.values()), name


def test_the_words_about_ascend_fit_the_numbers(recorded):
    warm, extended = recorded.runs["ascend"].note, recorded.runs["ascend-extended"]
    reworded = warm.firmness.variations["plain-store"].factors
    orderings = {(each.larger, each.smaller): each for each in warm.firmness.orderings}
    assert leader(warm) == "align" and reworded["cat"].speedup > reworded["align"].speedup
    assert orderings["align", "grid"].fraction == orderings["cat", "grid"].fraction
    assert not orderings["align", "cat"].firm and warm.factors["grid"].verdict == "either way"
    assert warm.firmness.variations["same-tile"].parts["fewer programs"].high < 1
    assert warm.firmness.constants[0].constant == "scalar.gm_store"
    assert recorded.runs["ascend-other-library"].note.cells[0].facts["scalar_global_stores"] == 0
    assert extended.note.factors["double_buffer"].verdict == "slower"
    assert draws_faster(extended, "token_major+weights_t") >= 0.95
    errors = recorded.validation["validation"]
    assert errors["median_error"] > 1.3 and errors["worst_error"] <= 2


@pytest.mark.parametrize(("workload", "batch"), [("qwen3-next-tp1-b1", 1), ("qwen3-next-tp1-b256", 256)])
def test_the_operators_choice_on_ascend_is_the_best_recorded_cell(recorded, workload, batch):
    first, *_ = preferred_cells(Machine("ascend", 48), batch, dependent_launch=False)
    assert "+".join(first) == recorded.runs["ascend-qwen"].grids[workload].best


def test_the_words_about_the_h100_fit_the_numbers(recorded):
    grids = [found for name in ("h100", "h100-qwen") for found in recorded.runs[name].grids.values()]
    assert {found.factors["grid"].verdict for found in grids} == {"slower"}
    assert recorded.runs["h100"].note.verdict == "slower"
    assert recorded.runs["h100-layouts"].grids[LARGE].factors["token_major"].order.most < 1.01
    alone, fla = (peer_times_us(recorded.peers, name) for name in ("ours, no overlap", "fla-core"))
    assert [a > b for a, b in zip(alone, fla, strict=True)] == [True, True, False, False, False, False]


@pytest.fixture
def pretend_card(tmp_path):
    """A measured run under the npu target's name, with a raw profile."""
    folder = shutil.copytree(RUNS / "h100", tmp_path / "my card")
    for name, old, new in (
        ("manifest.json", '"target": "cuda"', '"target": "npu"'),
        ("timings.csv", ",cuda,", ",npu,"),
    ):
        (folder / name).write_text(
            (folder / name).read_text(encoding="utf-8").replace(old, new), encoding="utf-8"
        )
    (folder / "raw").mkdir()
    (folder / "raw" / "host.txt").touch()
    return folder


def test_a_cards_run_joins_the_paper_and_the_manual(pretend_card, tmp_path):
    runs = shutil.copytree(RUNS, tmp_path / "runs", ignore=shutil.ignore_patterns("card-*"))
    assert not (add_card(pretend_card, runs) / "raw").exists()
    recorded = read_recorded(runs)
    values = quoted_values(recorded)
    (card,) = values["cards"]
    assert card["table"]["rows"][0][:2] == ("baseline", values["small"]["us"]["baseline"])
    assert card["finding"] in filled_pages(ROOT, values)[ROOT / "docs" / "results.md"]
    assert pages_of(typeset(values, draw_figures(recorded))) >= 4
    with pytest.raises(InputError, match="never overwritten"):
        add_card(pretend_card, runs)


@pytest.mark.parametrize("name", ["h100", "ascend"])
def test_only_a_cards_run_is_added_as_one(name, tmp_path):
    with pytest.raises(InputError, match="--target npu"):
        add_card(RUNS / name, tmp_path)
    assert not list(tmp_path.iterdir())
