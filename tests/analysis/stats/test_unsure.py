"""A weakness that the draws give to all cells alike may, on a card, strike only one of them."""

from dataclasses import replace

import numpy as np
import pytest

from analysis.report.answer_tables import answer_tables
from analysis.report.finding import sentences
from analysis.report.tables import detail_tables
from analysis.results import Caution
from analysis.stats.contrasts import estimated_ratio
from tests.analysis.synthetic import attributed, estimated, independent, tangled

# A tenth of the draws take every cell to a tenth of its time.
STRUCK = np.where(np.arange(200) < 20, 0.1, 1.0)


def sharing_a_weakness(time_us, unsure):
    results = estimated(["a", "b"], time_us)
    rows = results.timings.query("role == 'cell'")
    cell_us = rows["cell"].map(lambda cell: time_us([name for name in "ab" if name in cell.split("+")]))
    rows = rows.assign(time_us=cell_us * STRUCK[rows["draw"]])
    cautions = (Caution("", "The estimate is unsure.", unsure),) if unsure else ()
    return attributed(replace(results, timings=rows, cautions=cautions, published=(), variations=()))


def ends(ratio):
    return pytest.approx((ratio.low, ratio.speedup, ratio.high))


def test_each_unsure_cell_may_lie_anywhere_in_its_own_range():
    time_us = independent({"a": 2, "b": 3})
    assert ends(sharing_a_weakness(time_us, ()).total) == (6, 6, 6)
    found = sharing_a_weakness(time_us, ("baseline", "a", "b", "a+b"))
    assert ends(found.total) == (0.6, 6, 60)
    # The weakness may strike just the cells that have the toggle, or just those that lack it.
    assert ends(found.factors["a"]) == (0.2, 2, 20) and found.factors["a"].verdict == "either way"


def test_only_the_speedups_that_rest_on_an_unsure_cell_widen_and_only_its_way():
    found = sharing_a_weakness(independent({"a": 2, "b": 3}), ("a+b",))
    assert ends(found.total) == (6, 6, 60)
    assert ends(found.factors["a"].alone) == (2, 2, 2)
    assert ends(found.factors["a"]) == (2, 2, 2 * 10**0.5)
    assert np.isnan(found.factors["a"].share_low)


def test_cells_that_are_the_same_launch_move_as_one():
    found = sharing_a_weakness(independent({"a": 2, "b": 1}), ("baseline", "a", "b", "a+b"))
    assert ends(found.factors["b"]) == (1, 1, 1)


def test_two_estimates_outside_a_grid_follow_the_same_rule():
    assert estimated_ratio(8 * STRUCK, 2 * STRUCK, [False, False]) == pytest.approx([4, 4, 4])
    assert estimated_ratio(8 * STRUCK, 2 * STRUCK, [True, False]) == pytest.approx([4, 0.4, 4])


def test_no_speedup_is_printed_without_its_range():
    time_us = tangled(["a", "b"], seed=3, strength=3)

    def bare(found):
        said = [text for text in sentences(found) if "×" in text and "range" not in text]
        for table in (*answer_tables(found), *detail_tables(found)):
            for row in table.rows:
                pairs = zip(row, [*row[1:], ""], strict=True)
                said += [text for text, beside in pairs if text.endswith("×") and " to " not in beside]
        return set(said) - {"1.000×"}

    assert bare(sharing_a_weakness(time_us, ()))
    assert not bare(sharing_a_weakness(time_us, ("baseline", "a", "b", "a+b")))
