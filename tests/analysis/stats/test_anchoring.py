"""Simulated chips, on which a cell's time is a sum of causes whose true prices the model does not know."""

from dataclasses import replace
from math import prod

import numpy as np
import pandas as pd
import pytest

from analysis.results import PublishedTime, Results, ToggleInfo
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
    assert not near.warnings
    assert "standard deviations from the unanchored estimate" in far.warnings[0]


@pytest.mark.parametrize(
    "change",
    [
        lambda r: replace(r, compiler="now"),
        lambda r: replace(r, compiler="", published=tuple(replace(t, compiler="") for t in r.published)),
        lambda r: replace(r, older_model=True),
        lambda r: replace(r, published=r.published[:1]),
        lambda r: replace(r, timings=r.timings.assign(workload="another")),
        lambda r: replace(r, timings=r.timings.assign(kind="measured")),
        lambda r: replace(r, timings=r.timings.query("draw < 19")),
        lambda r: failing(r, "a == 1 and b == 0 and c == 0"),
    ],
)
def test_nothing_is_anchored_outside_the_published_setting_or_without_every_cell(change):
    assert attributed(change(estimate((1400, 12), draws=30))).anchored is None


def test_ends_that_the_draws_move_as_one_do_not_throw_the_other_cells():
    results = estimate((1400, 12), draws=100)
    rows = results.timings
    scale = 1 + rows["draw"] / 100
    fixed_us = CAUSES_US.sum(axis=1)[rows["a"] + 2 * rows["b"] + 4 * rows["c"]]
    found = attributed(replace(results, timings=rows.assign(time_us=fixed_us * scale)))
    moved = [mine.us / blind.us for mine, blind in zip(found.anchored.cells, found.cells, strict=True)]
    assert all(moved[0] <= each <= moved[-1] for each in moved)
