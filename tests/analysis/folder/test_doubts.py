"""What many cells or timings warn of is said once."""

import pytest

from analysis.folder.doubts import cells_cautions, cells_warnings, timings_warnings, with_lines_of_the_ends
from analysis.folder.schema import CELL, Outcome, Prepared, cell_name
from analysis.report.trust import gists
from analysis.results import Caution
from study.targets.ascend_model.model.weaknesses import Weakness
from tests.analysis.synthetic import attributed, exact, independent

CELLS = [(), ("a",), ("b",), ("a", "b")]


def prepared(*warned):
    return [Prepared(on, CELL, warnings=(f"{cell_name(on)}: reads on.",) * (on in warned)) for on in CELLS]


@pytest.mark.parametrize(
    ("workloads", "said"),
    [
        ({"w": prepared(*CELLS), "v": prepared(*CELLS)}, "Every cell: reads on."),
        ({"w": prepared(("a",), ("a", "b"))}, "a and a+b: reads on."),
        ({"w": prepared(*CELLS), "v": prepared()}, "Every cell: reads on. (workload w)"),
    ],
)
def test_a_warning_names_all_its_cells_at_once(workloads, said):
    assert list(cells_warnings(workloads)) == [said]


def test_warnings_that_differ_only_in_their_numbers_are_one_unless_one_cell_has_both():
    def reading(on, *places):
        return Prepared(on, CELL, warnings=tuple(f"{cell_name(on)}: line {each}." for each in places))

    cells = [reading((), "9 reads x1"), reading(("a",), "10 reads x1", "12 reads x1", "9 reads x2")]
    assert list(cells_warnings({"w": cells})) == [
        "Every cell: line 9 reads x1. The numbers are those of baseline.",
        "a: line 12 reads x1.",
        "a: line 9 reads x2.",
    ]


def test_a_warning_of_timings_is_counted_over_the_run():
    busy, quiet = Outcome((), CELL, warnings=("Busy.",)), Outcome((), CELL)
    assert list(timings_warnings({"w": [busy, quiet], "v": [busy]})) == ["Busy. (2 of 3 timings)"]
    assert list(timings_warnings({"w": [busy], "v": [quiet]})) == ["Busy. (1 of 2 timings, in workload w)"]


@pytest.mark.parametrize("weakness", [each for each in Weakness if "{where}" in each.value])
def test_cautions_that_differ_only_in_their_lines_are_one_and_have_a_gist(weakness):
    lines = {(): [9, 14], ("a",): [10]}
    outcomes = [
        Outcome(on, CELL, cautions=(weakness.caution(own),), unsure=True) for on, own in lines.items()
    ]
    [caution] = cells_cautions(("", each) for each in outcomes)
    assert caution == Caution("", weakness.caution([9, 10, 14]), ("baseline", "a"))
    found = attributed(exact("a", independent({"a": 2}), cautions=(caution,)))
    assert gists(found) == ["The model is unsure of these kernels", "There are no confidence intervals"]


def test_a_diffs_cautions_name_the_new_versions_lines_or_say_that_they_are_old():
    wait, slow, odd = "A wait at k.py:{}, k.py:{} is left out.", "Slow (line {}).", "Odd (lines {}, k.py:3)."
    cautions = {
        (): (wait.format(3, 4), slow.format(7)),
        ("a",): (wait.format(13, 14), slow.format(17), odd.format(20)),
        ("a", "b"): (wait.format(5, 6),),
    }
    entries = [("", Outcome(on, CELL, cautions=own, unsure=True)) for on, own in cautions.items()]
    assert cells_cautions(with_lines_of_the_ends(entries, ["a", "b"])) == [
        Caution("", "A wait at k.py:5, k.py:6 is left out.", ("baseline", "a", "a+b")),
        Caution("", "Slow (the old line 7).", ("baseline", "a")),
        Caution("", "Odd.", ("a",)),
    ]
