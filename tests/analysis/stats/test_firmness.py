from dataclasses import replace
from math import isnan, prod

import numpy as np
import pytest

from analysis.report.notes import notes
from analysis.report.ranking import firm_order, leader, tiers
from tests.analysis.synthetic import attributed, estimated, failing, independent, measured

TIME_US = independent({"a": 4, "b": 4.5, "c": 1.5})
PUBLISHED_US = (1100, 37)


@pytest.fixture(scope="module")
def results():
    return estimated("abc", TIME_US, published_us=PUBLISHED_US)


@pytest.fixture(scope="module")
def found(results):
    return attributed(results)


def test_a_sensitivity_range_is_the_middle_90_percent_of_draws(results, found):
    low, high = np.percentile(4 * results.draws["store_ns"], [5, 95])
    assert (found.factors["a"].low, found.factors["a"].high) == pytest.approx((low, high), rel=1e-4)
    assert found.interval == "sensitivity"


def test_a_sensitivity_range_does_not_shrink_with_more_draws(found):
    many = attributed(estimated("abc", TIME_US, draws=2000))
    assert many.high / many.low == pytest.approx(found.high / found.low, rel=0.1)


def test_an_estimate_whose_range_holds_one_could_go_either_way():
    assert attributed(estimated("ab", independent({"a": 1, "b": 2}))).factors["a"].verdict == "either way"


def test_orderings(results, found):
    orderings = {(o.larger, o.smaller): (o.fraction, o.firm) for o in found.firmness.orderings}
    close = np.mean(4 * results.draws["store_ns"] > 4.5)
    assert orderings == {("a", "b"): (close, False), ("a", "c"): (1, True), ("b", "c"): (1, True)}


def test_only_what_is_firm_of_an_order_is_claimed(found):
    assert leader(found) == ""
    assert tiers(found) == [["a", "b"], ["c"]]
    assert firm_order(found) == "Whether a or b buys more is within the model's error."


@pytest.mark.parametrize(("remainder", "firm"), [("", False), ("a wider tile", True)])
def test_an_order_must_hold_in_every_rewording_but_not_in_a_part_of_a_toggle(remainder, firm):
    results = estimated("abc", independent({"a": 20, "b": 2, "c": 2.2}))  # the variation takes c to 1.76
    found = attributed(replace(results, variations=(replace(results.variations[0], remainder=remainder),)))
    ordering = found.firmness.orderings[-1]
    assert (ordering.larger, ordering.smaller, ordering.fraction, ordering.firm) == ("c", "b", 1, firm)
    assert leader(found) == "a"
    assert firm_order(found) == (
        "The order a > c > b is firm." if firm else "Whether c or b buys more depends on how c is written."
    )


def test_measured_factors_are_ranked_only_beyond_the_noise():
    close, apart = (attributed(measured("ab", independent({"a": a, "b": 2}), noise=0.02)) for a in (2.01, 3))
    assert (leader(close), leader(apart)) == ("", "a")
    assert firm_order(close).endswith("is within the noise.")


def test_the_constant_that_matters_most_is_not_the_one_that_scales_every_cell(found):
    first, second = found.firmness.constants
    assert (first.constant, first.explains) == ("store_ns", pytest.approx(1))
    assert second.explains < 0.05


def test_each_scenario_is_attributed(found):
    factors = {name: shares.factors["a"].speedup for name, shares in found.firmness.scenarios.items()}
    assert factors == pytest.approx({"cheap store": 2, "dear store": 8})


def test_a_variation_stands_in_for_its_cells_and_splits_its_toggle(found):
    variation = found.firmness.variations["narrow"]
    parts = {name: part.speedup for name, part in variation.parts.items()}
    assert parts == pytest.approx({"fewer programs": 1.2, "a wider tile": 1.25})
    assert prod(parts.values()) == pytest.approx(found.factors["c"].speedup)
    assert variation.factors["b"].speedup == pytest.approx(4.5)


def test_a_failed_variation_is_named_and_its_cell_is_not_filled_in(results):
    found = attributed(failing(results, "role != 'cell' and a == 1 and b == 0"))
    assert isnan(found.firmness.variations["narrow"].factors["a"].speedup)
    assert "The variation narrow has no time for a+c." in notes(found)
    assert not found.lacking


def test_published_times_move_no_factor(found):
    far = attributed(estimated("abc", TIME_US, published_us=(50_000, 1)))
    assert [f.speedup for f in far.factors.values()] == [f.speedup for f in found.factors.values()]
