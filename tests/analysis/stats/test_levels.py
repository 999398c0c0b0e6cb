"""Factors with levels, and ladders."""

from dataclasses import replace
from math import isnan

import pandas as pd
import pytest

from analysis.errors import AnalysisError
from analysis.report.answer_tables import levels_table
from analysis.report.finding import sentences
from analysis.results import Caveat
from tests.analysis.synthetic import attributed, exact, failing, independent, ladder, levels, measured

TOGGLES = ["FUSE", *levels("TILE", 256, 512, 1024)]
TIME_US = independent({"FUSE": 2, "TILE=512": 3, "TILE=1024": 1.5})


def speedups(found):
    return {name: factor.speedup for name, factor in found.factors.items()}


def test_factors_run_from_the_baseline_to_the_fastest_cell():
    us = {"": 1000, "FUSE": 500, "TILE=512": 250, "FUSE+TILE=512": 50, "TILE=1024": 100, "FUSE+TILE=1024": 90}
    found = attributed(exact(TOGGLES, lambda on: us["+".join(on)]))
    assert (found.end, found.best, found.speedup) == ("FUSE+TILE=512", "FUSE+TILE=512", pytest.approx(20))
    assert speedups(found) == pytest.approx({"FUSE": 10**0.5, "TILE": 40**0.5})
    assert (found.factors["TILE"].level, found.levels) == (512, {"TILE": (256, 512, 1024)})
    assert {cell.name: cell.us for cell in found.cells} == {name or "baseline": us[name] for name in us}
    assert found.cell("TILE=1024").levels == {"FUSE": False, "TILE": 1024}
    assert "The fastest cell, FUSE+TILE=512, is 20.0× faster: 50.0 µs" in sentences(found)[0]
    assert levels_table(found).rows == (
        ("FUSE=False", "1,000", "250", "100"),
        ("FUSE=True", "500", "*50.0", "90.0"),
    )


def test_a_factor_that_the_fastest_cell_leaves_alone_is_exactly_one():
    found = attributed(measured(TOGGLES, independent({"FUSE": 2, "TILE=512": 0.5, "TILE=1024": 0.9})))
    tile = found.factors["TILE"]
    assert (found.end, tile.speedup, tile.level, tile.verdict) == ("FUSE", 1, 256, "kept")


def test_the_baseline_may_be_the_fastest_cell():
    found = attributed(exact(levels("TILE", 256, 512), independent({"TILE=512": 0.5})))
    assert (found.speedup, sentences(found)) == (1, ["baseline takes 1,000 µs, and no cell is faster."])


def test_a_cell_as_fast_within_the_noise_is_named():
    found = attributed(measured(TOGGLES, independent({"FUSE": 2, "TILE=512": 3, "TILE=1024": 3})))
    assert {cell.name for cell in found.cells if cell.near_best} == {"FUSE+TILE=512", "FUSE+TILE=1024"}
    assert sentences(found)[-1].endswith(f" may be as fast as {found.best}.")


def test_a_level_that_failed_does_not_void_the_rest():
    found = attributed(failing(exact(TOGGLES, TIME_US), "`TILE=512` == 1"))
    assert speedups(found) == pytest.approx({"FUSE": 2, "TILE": 1.5})
    assert [cell.name for cell in found.lacking] == ["TILE=512", "FUSE+TILE=512"]


def test_a_gap_on_the_way_to_the_fastest_cell_is_not_filled_in():
    found = attributed(failing(exact(TOGGLES, TIME_US), "`TILE=512` == 1 and FUSE == 0"))
    assert (found.end, found.best, found.best_is_better) == ("FUSE+TILE=1024", "FUSE+TILE=512", True)
    assert "1 of the 2 orders" in sentences(found.leading)[-1]
    assert speedups(found) == pytest.approx({"FUSE": 2, "TILE": 1.5})


def test_without_a_baseline_the_fastest_cell_is_still_named():
    found = attributed(failing(exact(TOGGLES, TIME_US), "`TILE=512` + `TILE=1024` == 0"))
    assert isnan(found.speedup)
    assert "The fastest cell is FUSE+TILE=512, at 167 µs." in sentences(found)


def test_without_any_time_no_factor_gets_a_number():
    found = attributed(failing(exact(TOGGLES, TIME_US), "FUSE >= 0"))
    assert all(map(isnan, speedups(found).values()))
    assert sentences(found) == ["No cell has a time."]


def test_a_factor_with_no_effect_gets_no_level_by_luck():
    caveats = (Caveat("small", "TILE", "no effect", "Same code."),)
    time_us = independent({"FUSE": 2, "TILE=512": 1.01, "TILE=1024": 1})
    found = attributed(measured(TOGGLES, time_us, caveats=caveats))
    assert (found.best, found.end, found.factors["TILE"].verdict) == ("FUSE", "FUSE", "no effect")


def test_the_limit_is_on_cells_and_not_on_levels():
    toggles = levels("TILE", *range(1, 41))
    rows = [
        {**{t.name: int(t.level == n) for t in toggles}, "time_us": 1 + abs(n - 30)} for n in range(1, 41)
    ]
    results = replace(exact("a", len), timings=pd.DataFrame(rows), toggles=tuple(toggles))
    assert attributed(results).best == "TILE=30"
    with pytest.raises(AnalysisError, match="two levels of TILE"):
        attributed(replace(results, timings=results.timings.assign(**{"TILE=2": 1})))


def test_a_ladder_has_steps_and_no_factors():
    found = attributed(ladder(baseline=240, c=120, a=80, b=64))
    assert [step.name for step in found.steps] == ["c", "a", "b"]
    assert [step.speedup for step in found.steps] == pytest.approx([2, 1.5, 1.25])
    assert all(map(isnan, speedups(found).values()))
    assert (found.speedup, found.lacking) == (pytest.approx(3.75), ())
    assert found.next_cells == ("a", "b", "c+b", "a+b")


def test_a_ladders_order_comes_from_its_cells_and_not_from_its_columns():
    results = ladder(baseline=240, c=120, a=80, b=64)
    found = attributed(replace(results, toggles=results.toggles[::-1], timings=results.timings[::-1]))
    assert [step.name for step in found.steps] == ["c", "a", "b"]


def test_a_failed_rung_leaves_the_steps_on_both_sides_unknown():
    found = attributed(failing(ladder(baseline=240, c=120, a=80, b=64), "a == 1 and b == 0"))
    assert [step.verdict for step in found.steps] == ["faster", "unknown", "unknown"]
    assert [cell.name for cell in found.lacking] == ["c+a"]
