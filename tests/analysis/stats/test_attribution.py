from dataclasses import replace
from itertools import permutations
from math import exp, isnan, log, prod

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from analysis.errors import AnalysisError
from analysis.results import Results, ToggleInfo
from analysis.stats.contrasts import t_quantile
from analysis.stats.grids import split_grids
from tests.analysis.synthetic import attributed, cells_of, exact, independent, measured, tangled

# Responses in standard order (A changes fastest), with a tuple for replicates.
# R. Jain, The Art of Computer Systems Performance Analysis: chapter 17, example 18.4, and table 18.4.
JAIN_THREE_FACTORS = (14, 22, 10, 34, 46, 58, 50, 86)
JAIN_REPLICATED = ((15, 18, 12), (45, 48, 51), (25, 28, 19), (75, 75, 81))
JAIN_MULTIPLICATIVE = (
    (85.1, 79.5, 147.9),
    (0.891, 1.047, 1.072),
    (0.955, 0.933, 1.122),
    (0.0148, 0.0126, 0.0118),
)
# Montgomery and Runger, Applied Statistics and Probability for Engineers, section 14-7: plasma etch rates.
MONTGOMERY_ETCH = (550, 669, 604, 650, 633, 642, 601, 635, 1037, 749, 1052, 868, 1075, 860, 1063, 729)
# Each coalition's value and the Shapley values: from SageMath's manual on cooperative games, the glove
# game, and the R package coopProductGame.
COALITION_GAMES = [
    ((0, 6, 12, 12, 42, 42, 42, 42), (2, 5, 35)),
    ((0, 0, 0, 0, 0, 1, 1, 1), (1 / 6, 1 / 6, 2 / 3)),
    ((0, 68, 102, 170, 0, 710, 762, 992), (229, 272, 491)),
]


@st.composite
def games(draw, choices=("ab", "abc", "abcd")):
    """Toggles, and the log speedup of every cell."""
    names = draw(st.sampled_from(choices))
    return names, {frozenset(on): draw(st.floats(-3, 3)) for on, _ in cells_of(names)}


def log_factors(names, value):
    found = attributed(exact(names, lambda on: 100 * exp(-value(frozenset(on)))))
    return {name: log(factor.speedup) for name, factor in found.factors.items()}


@settings(max_examples=15)
@given(games())
def test_factors_average_every_order_and_multiply_to_the_total(game):
    names, value = game
    found = log_factors(names, value.get)
    for name in names:
        before = [frozenset(order[: order.index(name)]) for order in permutations(names)]
        assert found[name] == pytest.approx(
            np.mean([value[on | {name}] - value[on] for on in before]), abs=1e-9
        )
    assert sum(found.values()) == pytest.approx(value[frozenset(names)] - value[frozenset()], abs=1e-9)


@settings(max_examples=15)
@given(games())
def test_toggles_that_act_alike_get_the_same_factor(game):
    names, value = game
    swap = {"a": "b", "b": "a"}
    found = log_factors(names, lambda on: value[on] + value[frozenset(swap.get(n, n) for n in on)])
    assert found["a"] == pytest.approx(found["b"], abs=1e-9)


@settings(max_examples=15)
@given(games(["abc"]), games(["abc"]))
def test_log_factors_add_over_games(first, second):
    one, two = first[1], second[1]
    apart = [log_factors("abc", value.get) for value in (one, two)]
    together = log_factors("abc", lambda on: one[on] + two[on])
    assert together == pytest.approx({name: apart[0][name] + apart[1][name] for name in "abc"}, abs=1e-9)


@settings(max_examples=15)
@given(games(), st.sampled_from([(), ("a",), ("a", "b")]))
def test_a_toggle_that_does_nothing_moves_no_factor(game, requires):
    names, value = game
    with_idle = log_factors([*names, ToggleInfo("idle", requires=requires)], lambda on: value[on - {"idle"}])
    assert with_idle.pop("idle", 0) == pytest.approx(0, abs=1e-9)
    assert with_idle == pytest.approx(log_factors(names, value.get), abs=1e-9)


def test_a_worked_example():
    us = {"": 1000, "a": 500, "b": 250, "ab": 50}
    found = attributed(exact("ab", lambda on: us["".join(on)]))
    a = found.factors["a"]
    assert (found.speedup, a.speedup, found.factors["b"].speedup) == pytest.approx((20, 10**0.5, 40**0.5))
    assert a.share == pytest.approx(log(10**0.5) / log(20))
    assert (a.saved.us, a.saved.share) == pytest.approx((350, 350 / 950))
    assert (a.alone.speedup, a.left_out.speedup, a.order.swing) == pytest.approx((2, 5, 2.5))
    assert (a.order.least_from, a.order.most_from) == ("baseline", "b")
    both = found.effects[2]
    assert (both.toggles, both.speedup) == (("a", "b"), pytest.approx(2.5**0.5))
    squares = np.log([10, 40, 2.5]) ** 2
    assert [effect.variation for effect in found.effects] == pytest.approx(squares / squares.sum())
    assert (found.kind, found.interval, isnan(a.low)) == ("imported", "none", True)


def test_points_come_from_cell_medians():
    results = measured("abc", tangled("abc"), noise=0.2)
    found = attributed(results)
    medians = results.timings.query("role == 'cell'").groupby(list("abc"))["time_us"].median()
    assert found.cell("a+c").us == medians[1, 0, 1]
    assert found.speedup == pytest.approx(medians[0, 0, 0] / medians[1, 1, 1])
    assert prod(factor.speedup for factor in found.factors.values()) == pytest.approx(found.speedup)


def textbook(responses, to_us):
    names = "ABCD"[: len(responses).bit_length() - 1]
    rows = [
        {**{name: run >> place & 1 for place, name in enumerate(names)}, "time_us": to_us(y)}
        for run, replicates in enumerate(responses)
        for y in np.atleast_1d(replicates)
    ]
    return attributed(Results(pd.DataFrame(rows), tuple(map(ToggleInfo, names))))


def coefficients(found):
    return {"".join(effect.toggles): -100 * log(effect.speedup) / 2 for effect in found.effects}


@pytest.mark.parametrize(("values", "answer"), COALITION_GAMES)
def test_published_shapley_values(values, answer):
    found = textbook(values, lambda value: 1e6 * np.exp(-value / 100))
    assert [100 * log(factor.speedup) for factor in found.factors.values()] == pytest.approx(answer)
    found = textbook(values, lambda value: 1000 - value)
    assert [factor.saved.us for factor in found.factors.values()] == pytest.approx(answer)


def test_jains_effects_and_variation():
    found = textbook(JAIN_THREE_FACTORS, lambda y: np.exp(y / 100))
    assert coefficients(found) == pytest.approx(
        {"A": 10, "B": 5, "C": 20, "AB": 5, "AC": 2, "BC": 3, "ABC": 1}
    )
    variation = {"".join(effect.toggles): round(100 * effect.variation) for effect in found.effects}
    assert variation == {"A": 18, "B": 4, "C": 71, "AB": 4, "AC": 1, "BC": 2, "ABC": 0}


def test_montgomerys_effects():
    found = coefficients(textbook(MONTGOMERY_ETCH, lambda y: np.exp(y / 100)))
    answers = {
        "A": -101.625,
        "B": -1.625,
        "C": 7.375,
        "D": 306.125,
        "AD": -153.625,
        "BC": -43.875,
        "ABCD": -40.125,
    }
    assert {term: 2 * found[term] for term in answers} == pytest.approx(answers)


def test_jains_intervals():
    """Jain pools the variances (8 degrees of freedom) and we do not (6.97). The errors are the same."""
    found = textbook(JAIN_REPLICATED, lambda y: np.exp(y / 100))
    for effect, answer in zip(found.effects, (21.5, 9.5, 5), strict=True):
        low, high = -50 * log(effect.high), -50 * log(effect.low)
        assert (low + high) / 2 == pytest.approx(answer)
        assert (high - low) / 2 / t_quantile(6.97) * t_quantile(8, 0.9) == pytest.approx(1.92, abs=0.005)


def test_jains_multiplicative_times_have_no_interaction_in_log_time():
    found = textbook(JAIN_MULTIPLICATIVE, lambda y: y)
    centres = [-np.log10(effect.low * effect.high) / 4 for effect in found.effects]
    assert centres == pytest.approx([-0.97, -0.97, 0.03], abs=0.005)
    assert found.interaction_variation < 0.005


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.assign(time_us=[1, 2, 0, 4]), "Row 3 .* positive"),
        (lambda t: t.assign(time_us=[1, np.inf, 3, 4]), "Row 2 .* positive"),
        (lambda t: t.assign(a=[0, 0, 2, 2]), "'a' must hold only 0 and 1"),
        (lambda t: t.drop(columns="time_us"), "no column 'time_us'"),
        (lambda t: t[:0], "no timings yet"),
    ],
)
def test_bad_timings_are_refused(change, message):
    results = exact("ab", independent({"a": 2, "b": 3}))
    with pytest.raises(AnalysisError, match=message):
        split_grids(replace(results, timings=change(results.timings)))


def test_too_many_toggles_are_refused_with_the_limit():
    with pytest.raises(AnalysisError, match="limit of 12"):
        split_grids(Results(pd.DataFrame(), tuple(ToggleInfo(f"t{n}") for n in range(13))))


def test_kinds_and_cache_policies_are_never_pooled():
    results = measured("a", independent({"a": 2}))
    rows = results.timings
    mixed = pd.concat([rows, rows.assign(cache="warm"), rows.assign(kind="imported")])
    grids = split_grids(replace(results, timings=mixed))
    assert [(g.kind, g.cache, len(g.rows)) for g in grids] == [
        ("measured", "cold", 40),
        ("measured", "warm", 40),
        ("imported", "cold", 40),
    ]


@pytest.mark.parametrize("toggles", [["a", "baseline"], ["a", "b", "a+b"]])
def test_toggles_that_give_two_cells_one_name_are_refused(toggles):
    with pytest.raises(AnalysisError, match="Rename the toggle"):
        split_grids(exact(toggles, lambda on: 1.0))
