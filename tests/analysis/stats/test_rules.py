"""Dependent, exclusive, idle, confounded and held toggles, and cells with no time."""

from dataclasses import replace
from math import isnan

import pytest

from analysis.report.captions import caption
from analysis.report.finding import finding
from analysis.results import Caveat, PublishedTime, ToggleInfo
from analysis.stats.attribution import attribute
from analysis.stats.grids import split_grids
from tests.analysis.synthetic import attributed, exact, failing, independent, measured, tangled

FACTORS = independent({"a": 2, "b": 3, "c": 5, "d": 7, "idle": 1})


def speedups(credits):
    return {name: credit.speedup for name, credit in credits.items()}


def test_a_toggle_that_requires_another_is_a_gain_on_top():
    found = attributed(
        exact(["a", "b", ToggleInfo("c", requires=("a",)), ToggleInfo("d", requires=("c",))], FACTORS)
    )
    assert speedups(found.factors) == pytest.approx({"a": 2, "b": 3})
    assert speedups(found.gains) == pytest.approx({"c": 5, "d": 7})
    assert [gain.on_top_of for gain in found.gains.values()] == ["a+b", "a+b+c"]
    assert (found.speedup, found.best, found.lacking) == (pytest.approx(6), "a+b+c+d", ())
    assert "The fastest cell is a+b+c+d, at 4.76 µs: 35.0× as fast as a+b." in finding(found)
    assert "On top of a+b, c gives 5.00× and d gives 7.00×." in finding(found)


def test_a_gain_is_taken_without_the_toggles_that_it_excludes():
    found = attributed(exact(["a", "b", ToggleInfo("c", requires=("a",), excludes=("b",))], FACTORS))
    assert (found.gains["c"].on_top_of, found.gains["c"].speedup) == ("a", pytest.approx(5))


def test_toggles_that_exclude_each_other_get_separate_grids():
    toggles = ["a", "b", ToggleInfo("c", excludes=("b",)), ToggleInfo("d", requires=("c",))]
    time_us = tangled("abcd")
    first, second = map(attribute, split_grids(exact(toggles, time_us)))
    assert (first.toggles, second.toggles) == (("a", "b"), ("a", "c", "d"))
    assert speedups(first.factors) == speedups(attributed(exact("ab", time_us)).factors)
    assert not first.lacking
    assert not second.lacking


def test_a_toggle_with_no_effect_gets_no_share_of_the_noise():
    results = measured(
        ["a", "b", "idle"], FACTORS, noise=0.05, caveats=(Caveat("small", "idle", "no effect", "Same."),)
    )
    found = attributed(results)
    without = attributed(
        replace(results, timings=results.timings.query("idle == 0"), toggles=results.toggles[:2])
    )
    idle = found.factors["idle"]
    assert (idle.speedup, idle.share, idle.verdict) == (1, 0, "no effect")
    assert speedups(found.factors) == {**speedups(without.factors), "idle": 1}
    assert found.best == "a+b"


def test_a_toggle_that_is_not_identifiable_has_no_number_and_stays_on():
    caveats = tuple(
        Caveat("small", "a", verdict, "Use 3.2.") for verdict in ("not identifiable", "no effect")
    )
    found = attributed(measured("abc", FACTORS, noise=0, caveats=caveats))
    assert found.factors["a"].verdict == "not identifiable"
    assert isnan(found.factors["a"].speedup)
    assert (found.start, found.speedup) == ("a", pytest.approx(15))


def test_held_toggles_are_named_and_count_for_published_cells():
    published = tuple(PublishedTime("small", frozenset(on), 9, "card", "note") for on in ("", "ab"))
    found = attributed(
        measured([ToggleInfo("b", requires=("a",))], FACTORS, held_on=("a",), published=published)
    )
    assert list(found.factors) == ["b"]
    assert [cell.on for cell in found.cells] == [("a",), ("a", "b")]
    assert [time.on for time in found.published] == [("a", "b")]
    assert "a held on" in caption(found)


@pytest.mark.parametrize("status", ["wrong", "missing"])
def test_a_cell_without_a_time_is_named_and_never_filled_in(status):
    results = measured("abc", FACTORS, noise=0)
    rows = results.timings
    cell = "a == 1 and b == 0 and c == 1"
    results = (
        failing(results, cell) if status == "wrong" else replace(results, timings=rows.query(f"not ({cell})"))
    )
    found = attributed(results)
    assert [(cell.name, cell.status) for cell in found.lacking] == [("a+c", status)]
    assert all(isnan(factor.speedup) and "a+c" in factor.reason for factor in found.factors.values())
    assert not found.effects
    assert (found.speedup, found.factors["a"].alone.speedup) == pytest.approx((30, 2))
    assert isnan(found.factors["b"].left_out.speedup)
    assert f"no time for a+c ({status})" in " ".join(finding(found.leading))


@pytest.mark.parametrize("role", ["cell", "control"])
def test_a_cell_that_failed_in_one_block_has_no_time(role):
    found = attributed(failing(measured("a", FACTORS), f"a == 1 and block == 7 and role == '{role}'"))
    assert [(cell.name, cell.reason) for cell in found.lacking] == [("a", "3 elements differ.")]


def test_a_failed_dependent_cell_leaves_the_shares_alone():
    found = attributed(
        failing(measured(["a", "b", ToggleInfo("c", requires=("a",))], FACTORS, noise=0), "c == 1")
    )
    assert speedups(found.factors) == pytest.approx({"a": 2, "b": 3})
    assert found.gains["c"].verdict == "unknown"
