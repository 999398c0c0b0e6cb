"""Simulated chips, on which a cell's time is a sum of causes whose true prices the model does not know."""

import re
from dataclasses import replace
from math import prod

import numpy as np
import pandas as pd
import pytest

from analysis.errors import AnalysisError
from analysis.report.briefs import briefs
from analysis.report.finding import finding
from analysis.report.trust import gists
from analysis.results import Caveat, PublishedTime, Results, ToggleInfo
from analysis.stats.attribution import attribute_runs
from analysis.stats.contrasts import Cube
from tests.analysis.synthetic import attributed, estimated, failing, for_compiler, independent

# The µs that each of four causes takes in each cell, by mask: a removes the first, b most of the second.
CAUSES_US = np.array(
    [
        [1200, 400, 20, 1],
        [0, 400, 20, 1],
        [800, 4, 20, 1],
        [0, 4, 20, 1],
        [1700, 450, 1, 1],
        [0, 450, 1, 1],
        [1100, 4, 1, 1],
        [0, 4, 1, 1],
    ]
)
PRICE_SPREAD = 0.4


def times_us(rng, count):
    return np.exp(rng.normal(0, PRICE_SPREAD, (count, 4))) @ CAUSES_US.T


def estimate(published_us, seed=0, draws=1000, compiler="then"):
    drawn_us = times_us(np.random.default_rng(seed), draws)
    draw, mask = (index.ravel() for index in np.indices(drawn_us.shape))
    flags = {name: mask >> place & 1 for place, name in enumerate("abc")}
    rows = pd.DataFrame({**flags, "draw": draw, "time_us": drawn_us.ravel(), "kind": "estimated"})
    published = tuple(
        PublishedTime("", frozenset(on), us, "Card X", "a tutorial", "then")
        for on, us in zip(("", "abc"), published_us, strict=True)
    )
    return Results(rows, tuple(map(ToggleInfo, "abc")), published=published, compiler=compiler)


def factors(found):
    return np.array([[f.speedup, f.low, f.high] for f in found.factors.values()]).T


@pytest.mark.slow
def test_anchoring_comes_nearer_the_truth_and_its_ranges_hold_it():
    errors, inside = [], []
    for true_us in times_us(np.random.default_rng(99), 40):
        found = attributed(estimate(true_us[[0, 7]], draws=200))
        truth = np.exp(Cube(0, (1, 2, 4), 8).shapley() @ np.log(true_us))
        point, low, high = factors(found.anchored)
        errors.append(np.log([factors(found)[0] / truth, point / truth]))
        inside.append((low <= truth) & (truth <= high))
    blind, anchored = np.sqrt(np.mean(np.square(errors), axis=(0, 2)))
    assert anchored < 0.8 * blind
    assert 0.82 <= np.mean(inside) <= 0.97


def test_the_ends_are_the_published_times_and_the_factors_multiply_to_their_ratio():
    anchored = attributed(estimate((1400, 12))).anchored
    assert [(c.us, c.low, c.high) for c in anchored.cells[::7]] == [
        pytest.approx([us] * 3) for us in (1400, 12)
    ]
    assert prod(factors(anchored)[0]) == pytest.approx(1400 / 12) == anchored.speedup
    assert anchored.factors["c"].left_out.speedup == pytest.approx(anchored.cell("a+b").us / 12)


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_two_seeds_agree_within_3_percent(seed):
    first, second = (factors(attributed(estimate((1400, 9), n)).anchored)[0] for n in (0, seed))
    assert first == pytest.approx(second, rel=0.03)


def test_a_cell_follows_the_end_whose_cause_it_shares():
    """One constant scales the cells with a off, so the whole miss of the baseline belongs to a."""
    results = estimated("abc", independent({"a": 4, "b": 5, "c": 2}), published_us=(1500, 25))
    anchored = attributed(for_compiler(results)).anchored
    assert factors(anchored)[0] == pytest.approx([6, 5, 2], rel=0.005)
    assert anchored.firmness.variations["narrow"].factors["c"].speedup == pytest.approx(1.6, rel=0.005)


def test_the_unanchored_numbers_use_no_published_time():
    near, far = (attributed(estimate(us, draws=50)) for us in ((1400, 12), (100, 90)))
    assert (near.speedup, near.factors, near.cells) == (far.speedup, far.factors, far.cells)
    assert near.anchored and not near.cautions and not far.anchored


def test_an_anchor_that_is_far_from_the_draws_gets_a_caution():
    assert "standard deviations from the unanchored estimate" in attributed(estimate((600, 20))).cautions[0]


@pytest.mark.parametrize(
    ("times_us", "cause"),
    [
        ((100, 90), r"gives 2\d\d× for the published 1.11×"),
        ((30_000, 0.1), r"gives 2\d\d× for the published 300,000×"),
        ((1.4, 0.012), r"gives 1,\d+ µs for the published 1.4 µs"),
    ],
    ids=["no gain", "far more gain", "another unit"],
)
def test_a_large_miss_gives_no_split_and_says_so(times_us, cause):
    found = attributed(estimate(times_us, draws=50))
    assert found.anchored is None and re.search(f"no anchored split, as the model {cause}", found.cautions[0])


def with_toggle(results, toggle, gain):
    """Its kernels have an error of their own in each draw, as the model gives any other code."""
    rows = results.timings
    error = np.exp(np.random.default_rng(5).normal(0, 0.1, len(rows))) if gain != 1 else 1
    on = rows.assign(d=1, time_us=rows["time_us"] / gain * error)
    allowed = on[on[list(toggle.requires)].all(axis=1)]
    return replace(
        results, timings=pd.concat([rows.assign(d=0), allowed]), toggles=(*results.toggles, toggle)
    )


@pytest.mark.parametrize("requires", [(), ("c",)])
def test_another_toggle_leaves_the_split_alone_and_gains_what_the_model_says(requires):
    results = estimate((1400, 12), draws=300)
    own_error = np.exp(np.random.default_rng(7).normal(0, 0.2, len(results.timings)))
    results = replace(results, timings=results.timings.assign(time_us=results.timings["time_us"] * own_error))
    whole = attributed(with_toggle(results, ToggleInfo("d", requires=requires), 1.25))
    found = whole.leading
    assert factors(found.anchored) == pytest.approx(factors(attributed(results).anchored))
    assert (found.end, found.anchored.end, found.anchored.speedup) == (
        "a+b+c",
        "a+b+c",
        pytest.approx(1400 / 12),
    )
    assert found.anchored.gains["d"].speedup == pytest.approx(1.25, rel=0.02)
    assert found.anchored.cell("a+b+c+d").us == pytest.approx(12 / 1.25, rel=0.02)
    assert ("d" in whole.factors) == (not requires)  # the JSON's own keys keep their meaning


def own(*anchors, toggle=None, gain=1.25, **fields):
    results = replace(estimate((1400, 12), draws=100), published=(), anchors=anchors, **fields)
    return attributed(with_toggle(results, toggle, gain) if toggle else results).leading


def test_the_users_own_times_anchor_as_published_ones_do_and_are_not_called_so():
    found = own("baseline=1.4ms, all=12")
    assert factors(found.anchored) == pytest.approx(
        factors(attributed(estimate((1400, 12), draws=100)).anchored)
    )
    assert [each.kind for each in found.anchors] == ["imported"] * 2 and not found.published
    assert finding(found)[
        0
    ] == "By the measured times, a+b+c is 117× faster." and "published" not in " ".join(finding(found))


def test_a_cell_in_between_may_be_an_anchor_too():
    assert own("baseline=1400,b+a=50,all=12").anchored.factors["c"].left_out.speedup == pytest.approx(50 / 12)


def test_a_lone_anchor_sets_the_scale_and_no_speedup():
    found = own("all=12")
    assert found.anchored.cell("a+b+c").us == pytest.approx(12)
    assert factors(found.anchored)[0] == pytest.approx(factors(found)[0], rel=0.05)
    assert "for the 12 of a+b+c" in " ".join(finding(found))


def test_an_anchor_with_a_toggle_that_requires_another_is_the_end_of_the_split():
    anchored = own("baseline=1400,all=10", toggle=ToggleInfo("d", requires=("c",))).anchored
    assert list(anchored.factors) == list("abcd") and prod(factors(anchored)[0]) == pytest.approx(140)


def test_an_anchor_with_a_toggle_of_no_effect_anchors_the_same_kernel_without_it():
    idle = (Caveat("", "d", "no effect", "The same code."),)
    anchored = own("baseline=1400,all=12", toggle=ToggleInfo("d"), gain=1, caveats=idle).anchored
    assert anchored.speedup == pytest.approx(1400 / 12) and anchored.is_given(anchored.start, anchored.end)


def test_two_times_for_one_kernel_are_not_split():
    found = own("baseline=1400,a+b+c=12,all=9", toggle=ToggleInfo("d"), gain=1)
    assert not found.anchored and "a+b+c and a+b+c+d have different times" in found.not_anchored


def test_a_toggle_that_changes_no_draw_changes_nothing_once_anchored_either():
    assert (
        own("baseline=1400,all=12", toggle=ToggleInfo("d"), gain=1).anchored.factors["d"].verdict
        == "no change"
    )


def test_a_measurement_that_the_model_misses_leads_the_answer():
    assert finding(own("baseline=40,all=60"))[0].startswith("By the measured times, a+b+c is 1.50× slower.")


def test_a_caption_says_that_the_model_misses_only_if_it_does():
    assert gists(own("baseline=40,all=60")) == ["The model misses the measured times"]
    assert gists(attributed(estimate((1400, 12), draws=10))) == ["No estimate here is anchored"]


def test_a_failed_cell_in_between_costs_only_its_orders():
    anchored = attributed(
        failing(estimate((1400, 12), draws=30), "a == 1 and b == 0 and c == 0")
    ).leading.anchored
    assert anchored.orders.count == 4 and prod(factors(anchored)[0]) == pytest.approx(1400 / 12)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("baseline=1,400,all=12", "no comma for thousands"),
        ("baseline=0", "positive times"),
        ("baseline=nan", "positive times"),
        ("1400,12", "needs CELL=TIME"),
        ("baseline:80,all:20", "needs CELL=TIME"),
        ("a+z=3", "'z', which is no toggle"),
        ("all=3,a+b+c=4", "two times"),
        ("big:all=3", "no workload 'big'"),
    ],
)
def test_a_bad_anchor_is_refused(text, said):
    with pytest.raises(AnalysisError, match=said):
        own(text)


def test_each_workload_of_a_sweep_has_anchors_of_its_own():
    results = estimate((1400, 12), draws=30)
    rows = pd.concat([results.timings.assign(workload=name) for name in ("n=1,m=2", "n=8,m=2")])
    sweep = replace(results, timings=rows, published=())
    first, second = attribute_runs([replace(sweep, anchors=("n=8:baseline=1400,all=12",))])
    assert not first.anchored and second.anchored.speedup == pytest.approx(1400 / 12)
    assert [len(brief.members) for brief in briefs([first, second])] == [1, 1]  # kinds are never pooled
    with pytest.raises(AnalysisError, match="which workload"):
        attribute_runs([replace(sweep, anchors=("all=12",))])
    with pytest.raises(AnalysisError, match="no estimates"):
        attribute_runs(
            [replace(results, timings=results.timings.assign(kind="measured"), anchors=("all=12",))]
        )


@pytest.mark.parametrize(
    "change",
    [
        lambda r: replace(r, compiler="now"),
        lambda r: replace(r, compiler="", published=tuple(replace(t, compiler="") for t in r.published)),
        lambda r: replace(r, timings=r.timings.assign(workload="another")),
        lambda r: replace(r, timings=r.timings.assign(kind="measured")),
        lambda r: replace(r, timings=r.timings.query("draw < 19")),
        lambda r: failing(r, "a == 1 and b == 1 and c == 1"),
    ],
)
def test_nothing_is_anchored_outside_the_published_setting_or_without_an_anchors_estimate(change):
    assert attributed(change(estimate((1400, 12), draws=30))).anchored is None


def test_ends_that_the_draws_move_as_one_do_not_throw_the_other_cells():
    results = estimate((1400, 12), draws=100)
    rows = results.timings
    scale = 1 + rows["draw"] / 100
    fixed_us = CAUSES_US.sum(axis=1)[rows["a"] + 2 * rows["b"] + 4 * rows["c"]]
    found = attributed(replace(results, timings=rows.assign(time_us=fixed_us * scale)))
    moved = [mine.us / blind.us for mine, blind in zip(found.anchored.cells, found.cells, strict=True)]
    assert all(moved[0] <= each <= moved[-1] for each in moved)
