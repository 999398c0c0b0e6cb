from dataclasses import replace

import pytest

from analysis.errors import AnalysisError
from analysis.report.comparison_text import print_comparisons, summary
from analysis.results import Caveat
from analysis.stats.comparison import compare_runs
from tests.analysis.synthetic import estimated, failing, independent, ladder, levels, measured, workloads

TIME_US = independent({"a": 2, "b": 3, "c": 1.1})


def compared(first, second):
    (comparison,), _ = compare_runs(first, second)
    return comparison


def verdicts(changes):
    return {change.name: change.verdict for change in changes}


@pytest.mark.parametrize("noise", [0.002, 0.05])
@pytest.mark.parametrize("seed", range(5))
def test_a_repeat_reads_as_unchanged(noise, seed):
    comparison = compared(*(measured("abc", TIME_US, noise=noise, seed=2 * seed + n) for n in (0, 1)))
    assert set(verdicts((*comparison.cells, *comparison.factors)).values()) == {"unchanged"}
    assert summary(comparison).startswith("Unchanged")


def test_an_estimate_with_other_draws_reads_as_unchanged():
    comparison = compared(estimated("ab", TIME_US, draws=200), estimated("ab", TIME_US, draws=300))
    assert summary(comparison).startswith("Unchanged")


def test_an_estimate_with_the_same_draws_shows_a_small_change():
    comparison = compared(estimated("ab", TIME_US), estimated("ab", independent({"a": 2.02, "b": 3})))
    assert verdicts(comparison.factors) == {"a": "changed", "b": "unchanged", "(total)": "changed"}


def test_a_change_is_found_in_its_cells_and_its_factor():
    comparison = compared(measured("ab", TIME_US), measured("ab", independent({"a": 2.2, "b": 3}), seed=1))
    assert verdicts(comparison.cells) == {
        "baseline": "unchanged",
        "a": "changed",
        "b": "unchanged",
        "a+b": "changed",
    }
    assert verdicts(comparison.factors) == {"a": "changed", "b": "unchanged", "(total)": "changed"}
    assert comparison.factors[0].ratio == pytest.approx(1.1, abs=0.01)


def test_single_blocks_cannot_tell():
    comparison = compared(*(measured("a", independent({"a": f}), blocks=1) for f in (2, 3)))
    assert verdicts(comparison.cells)["a"] == "cannot tell"


def test_an_estimates_error_is_shown_cell_by_cell_in_either_order(capsys):
    estimate = estimated("ab", TIME_US)
    card = measured("ab", lambda on: TIME_US(on) * (4 if on == ["a", "b"] else 1), noise=0, workload="note")
    for runs in ((estimate, card), (card, estimate)):
        comparison = compared(*runs)
        assert comparison.cells[3].ratio == pytest.approx(0.25, rel=0.02)
        assert comparison.worst_error == pytest.approx(4, rel=0.02)
        assert [cell.verdict for cell in comparison.cells] == ["inside its range"] * 3 + ["outside its range"]
    print_comparisons([comparison], [])
    shown = capsys.readouterr().out
    assert "estimated ÷ measured" in shown
    assert "at worst (a+b)" in shown


def test_another_makers_device_says_nothing_of_an_estimates_error(capsys):
    comparison = compared(estimated("ab", TIME_US), replace(measured("ab", TIME_US), device="Other GPU"))
    print_comparisons([comparison], [])
    assert set(verdicts(comparison.cells).values()) == {"other hardware"}
    assert "off by" not in capsys.readouterr().out


def test_another_version_or_setting_is_named():
    first, second = (
        replace(estimated("ab", TIME_US), provenance={"started": when, "library": build})
        for when, build in (("Monday", "one"), ("Tuesday", "two"))
    )
    assert compare_runs(first, second)[1] == ["The runs differ in library (one against two)."]


@pytest.mark.parametrize(
    ("field", "warning"),
    [
        ("compiler", "The compilers differ: one against two."),
        ("timing", "The timing methods differ: one against two."),
    ],
)
def test_another_compiler_or_timing_method_is_named(field, warning):
    first, second = (measured("ab", TIME_US, **{field: value}) for value in ("one", "two"))
    assert compared(first, second).warnings == (warning,)


def test_cells_are_paired_by_their_levels_whichever_is_the_first():
    first = measured(levels("TILE", 256, 512), independent({"TILE=512": 2}), noise=0)
    second = measured(levels("TILE", 512, 256), lambda on: 1000 if on else 500, noise=0)
    comparison = compared(first, second)
    assert {cell.name: cell.ratio for cell in comparison.cells} == pytest.approx(
        {"baseline": 1, "TILE=512": 1}
    )
    assert "The baselines differ in TILE (256 against 512)." in comparison.warnings[0]
    other = measured(levels("TILE", 1024, 512), independent({"TILE=512": 2}), noise=0)
    assert [cell.name for cell in compared(first, other).cells] == ["TILE=512"]
    assert verdicts(compared(first, other).factors)["(total)"] == "not comparable"


def test_workloads_of_one_name_and_two_sizes_are_told_apart():
    first, second = (
        replace(measured("ab", TIME_US, workload="default"), workload_fields={"default": {"rows": rows}})
        for rows in (8, 16)
    )
    assert "differ in rows (8 against 16)" in compared(first, second).warnings[0]


def test_results_are_paired_by_compiler():
    then, now = (replace(estimated("ab", TIME_US), compiler=name) for name in ("then", "now"))
    (comparison,), warnings = compare_runs([then, now], [now])
    assert [side.compiler for side in comparison.sides] == ["now", "now"]
    assert warnings == ["Only the first run has then."]


def test_runs_that_hold_other_toggles_on_are_told_apart():
    with pytest.raises(AnalysisError, match=r"varies c with a and b held on, .* c with nothing held on"):
        compare_runs(measured("c", TIME_US, held_on=("a", "b")), measured("c", TIME_US))


def test_ladders_are_compared_step_by_step():
    comparison = compared(ladder(baseline=100, a=50, b=25), ladder(baseline=100, a=50, b=10))
    assert {c.name: c.ratio for c in comparison.factors} == pytest.approx(
        {"+ a": 1, "+ b": 2.5, "(total)": 2.5}
    )


def test_what_differs_is_warned_of():
    first = estimated("ab", TIME_US)
    wider = first.facts.assign(value=first.facts["value"].mask(first.facts["name"] == "tile", 256))
    second = replace(measured("ab", TIME_US, workload="note"), facts=wider)
    warnings = " ".join(compared(first, second).warnings)
    for words in (
        "kinds differ",
        "devices differ",
        "policies differ: warm against cold",
        "(128 against 256)",
    ):
        assert words in warnings


def test_factors_of_different_grids_are_not_compared():
    comparison = compared(measured("ab", TIME_US), measured("abc", TIME_US))
    assert set(verdicts(comparison.cells).values()) == {"unchanged"}
    assert set(verdicts(comparison.factors).values()) == {"not comparable"}


def test_what_has_no_number_says_why():
    sound = measured("ab", TIME_US)
    stuck = replace(sound, caveats=(Caveat("small", "a", "not identifiable", "Use 3.2."),))
    assert verdicts(compared(sound, stuck).factors)["a"] == "not identifiable"
    broken = compared(sound, failing(sound, "a == 1 and b == 0"))
    assert (verdicts(broken.cells)["a"], broken.complete) == ("wrong", False)


def test_workloads_are_paired_by_name():
    comparisons, warnings = compare_runs(workloads("ab", 3), workloads("ab", 2))
    assert [comparison.label for comparison in comparisons] == ["batch-0", "batch-1"]
    assert warnings == ["Only the first run has batch-2."]


def test_runs_with_nothing_in_common_are_refused():
    with pytest.raises(AnalysisError, match="share no workload"):
        compare_runs(workloads("ab", 2), measured("ab", TIME_US))
    with pytest.raises(AnalysisError, match="same --toggles"):
        compare_runs(measured("a", TIME_US), measured("b", TIME_US))


def test_estimates_of_two_models_say_so():
    run = estimated("abc", TIME_US)
    old, new = (replace(run, model_version=number) for number in "23")
    (warning,) = compare_runs(old, new)[1]
    assert warning.startswith("The models differ: version 2 against 3.")
    assert compare_runs(new, new)[1] == []
