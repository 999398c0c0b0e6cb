"""Factors over the orders that have times, against listing every order."""

from dataclasses import replace
from itertools import pairwise, permutations
from math import factorial, log, prod

import numpy as np
import pytest

from analysis.results import Caution, Caveat, ToggleInfo
from analysis.stats.comparison import compare_runs
from tests.analysis.synthetic import (
    attributed,
    cells_of,
    exact,
    failing,
    independent,
    ladder,
    levels,
    measured,
    only,
    tangled,
)


def random_grid(seed, count):
    """Toggles, of which some require an earlier one, and the cells that have a time: always the ends."""
    rng = np.random.default_rng(seed)
    names = "abcdef"[:count]
    toggles = [
        ToggleInfo(n, requires=tuple(o for o in names[:i] if rng.random() < 0.15))
        for i, n in enumerate(names)
    ]
    cells = ["".join(on) for on, _ in cells_of(toggles)]
    return toggles, [cell for cell in cells if cell in ("", names) or rng.random() < 0.7]


def by_listing(names, timed, time_us):
    """How many orders there are, and each toggle's factor over them."""
    logs = {name: [] for name in names}
    for order in permutations(names):
        cells = ["".join(sorted(order[:count])) for count in range(len(names) + 1)]
        if set(cells) <= set(timed):
            for name, (before, after) in zip(order, pairwise(cells), strict=True):
                logs[name].append(log(time_us(before) / time_us(after)))
    return len(logs[names[0]]), {name: np.exp(np.mean(own)) for name, own in logs.items() if own}


def speedups(found):
    return {name: factor.speedup for name, factor in found.factors.items()}


@pytest.mark.parametrize("seed", range(12))
def test_orders_agree_with_listing_them(seed):
    toggles, timed = random_grid(seed, 3 + seed % 3)
    names = [toggle.name for toggle in toggles]
    time_us = tangled(names, seed)
    orders = attributed(only(exact(toggles, time_us), timed)).orders
    count, factors = by_listing(names, timed, time_us)
    if count:
        assert (orders.count, orders.of) == (count, factorial(len(names)))
        assert speedups(orders) == pytest.approx(factors)
    else:
        assert not orders.count or orders.end != "+".join(names)


@pytest.mark.slow
def test_intervals_cover_the_truth_around_holes():
    covered = []
    for seed in range(80):
        toggles, timed = random_grid(seed, 4)
        time_us = tangled("abcd", seed)
        if truth := by_listing("abcd", timed, time_us)[1]:
            found = attributed(only(measured(toggles, time_us, noise=0.03, seed=seed), timed)).orders
            covered += [factor.low <= truth[name] <= factor.high for name, factor in found.factors.items()]
    assert len(covered) > 200
    assert 0.91 <= np.mean(covered) <= 0.99


def test_a_full_grid_a_ladder_and_a_gain_on_top_are_cases_of_it():
    full = attributed(exact("abc", tangled("abc")))
    assert (full.orders.count, full.orders.factors, full.orders.leads) == (6, full.factors, False)
    steps = attributed(ladder(baseline=240, c=120, a=80, b=64))
    assert (steps.orders.count, steps.orders.of) == (1, 6)
    assert speedups(steps.orders) == pytest.approx({step.name: step.speedup for step in steps.steps})
    on_top = attributed(exact(["a", ToggleInfo("b", requires=("a",))], tangled("ab")))
    assert (on_top.orders.count, on_top.orders.requiring, on_top.end) == (1, ("b",), "a")
    assert on_top.orders.factors["b"].speedup == pytest.approx(on_top.gains["b"].speedup)


def test_orders_lead_where_a_hole_leaves_the_factors_unknown():
    found = attributed(failing(measured("abc", tangled("abc")), "a == 1 and b == 0 and c == 1"))
    assert (found.orders.count, found.orders.lacking) == (4, ("a+c",))
    assert {factor.verdict for factor in found.factors.values()} == {"unknown"}
    assert prod(speedups(found.leading).values()) == pytest.approx(found.speedup)
    assert len(found.leading.firmness.orderings) == 3


def test_orders_go_round_a_level_that_does_not_fit_alone():
    toggles = ["FUSE", *levels("TILE", 256, 512, 1024)]
    results = exact(toggles, independent({"FUSE": 2, "TILE=512": 3, "TILE=1024": 1.5}))
    found = attributed(failing(results, "`TILE=512` == 1 and FUSE == 0")).leading
    assert (found.end, speedups(found)) == ("FUSE+TILE=512", pytest.approx({"FUSE": 2, "TILE": 3}))


def test_a_change_with_no_effect_that_others_need_stays_in_the_orders():
    caveats = (Caveat("", "a", "no effect", "Same code."),)
    found = attributed(only(exact("ab", independent({"a": 1, "b": 3}), caveats=caveats), ["", "a", "ab"]))
    assert (found.best, speedups(found.leading)) == ("a+b", pytest.approx({"a": 1, "b": 3}))


@pytest.mark.parametrize(("status", "complete"), [("unsupported", True), ("wrong", False), ("hung", False)])
def test_only_a_cell_left_out_on_purpose_is_no_fault(status, complete):
    results = failing(measured("ab", tangled("ab")), "a == 1 and b == 0", status)
    assert (attributed(results).complete, results.has_faults) == (complete, not complete)


def test_only_a_diff_or_a_table_of_everything_but_one_may_lack_rows():
    changes = [ToggleInfo(name, diff=f"+{name}") for name in "ab"]
    assert attributed(only(exact(changes, tangled("ab")), ["", "a", "ab"])).complete
    assert attributed(only(exact("abc", tangled("abc")), ["", "ab", "ac", "bc", "abc"])).complete
    assert not attributed(only(exact("ab", tangled("ab")), ["", "a", "ab"])).complete


def test_no_order_is_firm_that_rests_on_an_unsure_cell():
    results = measured("ab", independent({"a": 2, "b": 5}))
    assert attributed(results).firmness.orderings[0].firm
    (ordering,) = attributed(replace(results, cautions=(Caution("small", "No.", ("a",)),))).firmness.orderings
    assert (ordering.firm, ordering.unsure_cells) == (False, ("a",))


def test_factors_over_different_orders_are_not_compared():
    results = measured("abc", tangled("abc"))
    (comparison,), _ = compare_runs(results, failing(results, "a == 1 and b == 0 and c == 0", "unsupported"))
    assert [change.verdict for change in comparison.factors] == [*["not comparable"] * 3, "unchanged"]
    assert comparison.complete
