import re
from dataclasses import replace
from math import isnan

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from analysis.report.answer_tables import factors_table
from analysis.report.finding import sentences
from analysis.report.notes import notes
from analysis.stats.contrasts import Cube, Samples
from tests.analysis.synthetic import attributed, exact, independent, measured


@pytest.mark.parametrize(("design", "block_noise"), [("blocks", 0), ("blocks", 0.2), ("repeats", 0)])
def test_confidence_intervals_cover_the_truth(design, block_noise):
    """Ten blocks of three toggles. The simulated grids stand side by side in one table, for speed."""
    rng = np.random.default_rng(0)
    grids, blocks = 400, 10
    truth = rng.normal(3, 1, (grids, 8))
    noise = rng.normal(0, 1, (blocks, grids, 8)) * rng.uniform(0.01, 0.04, (grids, 8))
    times_us = np.exp(truth + noise + rng.normal(0, block_noise, (blocks, grids, 1))).reshape(blocks, -1)
    repeat, mask = np.indices(times_us.shape)
    rows = pd.DataFrame({"repeat": repeat.ravel(), "mask": mask.ravel(), "time_us": times_us.ravel()})
    samples = Samples(rows, grids * 8, design)
    cube = Cube(0, (1, 2, 4), 8)
    for one_grid in (cube.shapley(), cube.total(), cube.effects([3, 5, 6, 7]), sparse.identity(8)):
        weights = sparse.block_diag([one_grid] * grids, format="csr")
        _, low, high = samples.contrast(weights).T
        true = weights @ truth.ravel()
        assert 0.92 <= np.mean((low <= true) & (true <= high)) <= 0.98


def test_an_effect_inside_the_noise_of_the_controls_is_unresolved():
    results = measured("ab", independent({"a": 2, "b": 1.02}), noise=0.001)
    assert attributed(results).factors["b"].verdict == "faster"
    rows = results.timings
    off_by_3_percent = rows.assign(time_us=rows["time_us"] * np.where(rows["role"] == "control", 1.03, 1))
    found = attributed(replace(results, timings=off_by_3_percent))
    assert [factor.verdict for factor in found.factors.values()] == ["faster", "unresolved"]
    assert found.noise.floor == pytest.approx(1.03, abs=0.002)
    assert "noise of the controls" in found.factors["b"].reason
    assert "differ by 3.0%" in found.warnings[0]


def test_the_suggested_number_of_blocks_resolves_the_effect():
    time_us = independent({"a": 2, "b": 1.02})
    factor = attributed(measured("ab", time_us, noise=0.03)).factors["b"]
    blocks = int(re.search(r"--blocks (\d+)", factor.reason)[1])
    assert attributed(measured("ab", time_us, noise=0.03, blocks=blocks)).factors["b"].verdict == "faster"


@pytest.mark.parametrize(
    ("factors", "why"),
    [
        ({"a": 2, "b": 0.505}, "too near 1"),
        ({"a": 1, "b": 1}, "too near 1"),
        ({"a": 2, "b": 0.6}, "partly cancel"),
    ],
)
def test_no_shares_where_they_would_be_absurd(factors, why):
    found = attributed(measured("ab", independent(factors)))
    assert all(isnan(factor.share) and isnan(factor.saved.share) for factor in found.factors.values())
    assert any(why in note for note in notes(found))
    assert "share" not in factors_table(found).header


def test_a_small_loss_keeps_its_share_and_is_called_a_loss():
    found = attributed(measured("ab", independent({"a": 10, "b": 0.9}), noise=0))
    assert [row[3] for row in factors_table(found).rows] == ["105%", "−5%", ""]
    assert sentences(found)[1] == "b slows it down."
    assert sentences(found)[-1].startswith("The fastest cell is a, at 100 µs: 1.11×")


def test_a_total_below_one_is_called_a_slowdown():
    assert "× slower" in sentences(attributed(measured("a", independent({"a": 0.5}))))[0]


def test_a_single_block_has_no_intervals_and_says_so():
    found = attributed(measured("ab", independent({"a": 2, "b": 1}), blocks=1, noise=0.004))
    assert found.interval == "none"
    assert isnan(found.factors["a"].low)
    assert [factor.verdict for factor in found.factors.values()] == ["faster", "unresolved"]
    assert "single block" in found.warnings[0]


def test_drift_is_flagged_and_cancels_within_blocks():
    time_us = independent({"a": 2, "b": 1.05})
    assert not attributed(measured("ab", time_us)).warnings
    found = attributed(measured("ab", time_us, drift=0.02))
    assert found.noise.drift == pytest.approx(np.exp(0.18), rel=0.01)
    assert "drifted: times rose" in found.warnings[0]
    assert 1.04 < found.factors["b"].low < found.factors["b"].high < 1.06


def test_a_half_finished_block_is_used_where_it_can_be():
    results = measured("ab", independent({"a": 2, "b": 3}), blocks=4)
    found = attributed(replace(results, timings=results.timings.query("block < 3 or a == 0"), partial=True))
    assert found.factors["a"].low < 2 < found.factors["a"].high
    assert "partial" in found.warnings[0]


def test_cells_are_compared_only_in_blocks_that_hold_them_all():
    """The device halves its speed in block 6, and the baseline is missing from the first four."""
    results = measured("a", independent({"a": 1}))
    rows = results.timings.query("a == 1 or block > 3")
    slowed = rows.assign(time_us=rows["time_us"] * np.where(rows["block"] > 5, 2, 1))
    found = attributed(replace(results, timings=slowed))
    assert (found.speedup, found.repeats) == (pytest.approx(1, abs=0.01), 6)
    assert found.warnings[0].startswith("Only 6 of 10 blocks hold every cell")


def test_cells_that_share_no_block_are_unpaired_and_that_is_said():
    results = measured("a", independent({"a": 2}))
    found = attributed(replace(results, timings=results.timings.query("(a == 1) == (block > 4)")))
    assert (found.design, found.warnings[0][:25]) == ("repeats", "No block holds every cell")


@pytest.mark.parametrize(
    ("factor", "verdict"), [(0.9999, "no change"), (1.0004, "no change"), (0.999, "slower")]
)
def test_a_ratio_that_prints_as_one_is_no_change(factor, verdict):
    found = attributed(exact("a", independent({"a": factor})))
    assert (found.verdict, found.factors["a"].verdict) == (verdict, verdict)


def test_row_numbers_as_blocks_pair_nothing():
    results = measured("ab", independent({"a": 2, "b": 3}))
    found = attributed(replace(results, timings=results.timings.assign(block=range(60))))
    assert (found.design, found.interval) == ("repeats", "confidence")


def test_noise_alone_has_no_shares_of_variation():
    found = attributed(measured("ab", independent({"a": 1, "b": 1})))
    assert all(isnan(effect.variation) for effect in found.effects)
    assert isnan(found.interaction_variation)
