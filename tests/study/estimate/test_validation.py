import json
import math
import random

import pytest

from study.estimate.scorecard import as_text
from study.estimate.sources import source_of
from study.estimate.spreads import Miss, fit_own_spread, fit_spreads
from study.estimate.validation import plan_of, problem_by_kernel, read_cases, read_table, validate
from study.targets.ascend_model.model.constants import constants
from tests.study.targets.ascend_model.model.launches import model

CASES = {case["case"]: case for case in read_cases()}


def test_every_row_describes_a_launch_and_names_real_constants():
    assert len(CASES) == len(read_cases())
    for case in CASES.values():
        assert set(case["supplied"].split()) <= {*constants(), "start_order"}, case["case"]
    for case in {case["kernel"]: case for case in CASES.values()}.values():
        assert plan_of(case).kernel == case["kernel"]


@pytest.mark.slow
def test_rows_are_counted_ranked_and_refused_as_their_times_say():
    few, some, many = (CASES[f"akg_prod_003_16x{width}"] for width in (128, 64, 32))
    cases = [
        few,
        some | {"us": "2.2"},  # within a tenth of `few`
        many | {"us": "0.5", "supplied": ""},  # far off, and out of order with both
        CASES["akg_amax_small_16x16"],
        few | {"case": "huge", "grid": "70000"},
    ]
    result = json.loads(json.dumps(validate(model(), cases)))
    whole = result["all"]
    assert (whole["rows"], whole["within_worst"], whole["worst_row"]) == (4, 3, many["case"])
    assert (whole["pairs"], whole["ranked_rightly"]) == (2, 0)
    assert (result["validation"]["rows"], result["calibration"]["rows"]) == (2, 2)
    assert list(result["by_source"]) == ["mindspore-ai/akg"]
    assert [row["name"] for row in result["refused"]] == ["huge"]
    far = result["rows"][2]
    text = " ".join(as_text(result).split())
    assert "huge was refused" in text and "no row refused 1 missed" in text
    assert result["speedups"]["level"]["worst_pair"] == [some["case"], few["case"]]
    # Only `many` differs from `few` by a tenth, and the estimate has the two the wrong way round.
    [pair] = result["pairs"]
    assert (pair["slower"], pair["faster"], pair["calibration"]) == (few["case"], many["case"], True)
    assert pair["published"] == pytest.approx(4.3)
    assert pair["estimated"] == pytest.approx(result["rows"][0]["us"] / far["us"])
    speedups = result["speedups"]
    assert [speedups["all"][key] for key in ("understated", "right_way", "inside_left_out")] == [1, 0, 0]
    assert speedups["validation"] == {"pairs": 0} and result["other_kernels"]["rows"] == 1


@pytest.mark.slow
def test_the_range_of_a_speedup_between_weak_kernels_holds_the_published_one():
    """vllm-ascend's pull request 13048. The old kernel ran as estimated, and the new one 10 times faster."""
    [pair] = validate(model(), [CASES["page_lookup_2_wide"], CASES["page_lookup_2"]])["pairs"]
    assert pair["published"] == pytest.approx(57.3, abs=0.1)
    assert pair["low"] < pair["published"] < pair["high"]
    # The weakness was learnt from this very source, so without the source it is unknown.
    assert pair["left_out_high"] < pair["published"]


@pytest.mark.slow
def test_the_first_try_is_judged_by_the_noted_estimates_alone():
    noted = {"akg_prod_003_16x32": "8.42", "akg_prod_003_16x128": "2.15", "akg_prod_003_16x64": ""}
    found = validate(model(), [CASES[name] | {"first_try_us": us} for name, us in noted.items()])["first_try"]
    assert (found["times"]["rows"], found["speedups"]["pairs"]) == (2, 1)
    assert found["times"]["worst_error"] == found["speedups"]["lean"] == pytest.approx(2)


def test_a_pair_is_two_forms_of_one_problem():
    for pair in read_table("pairs.csv"):
        first, second = (CASES[name] for name in pair.values())
        assert first is not second
        assert all(first[key] == second[key] != "" for key in ("group", "chip", "cache")), pair
        assert source_of(first["source"]) == source_of(second["source"]), pair


def test_forms_of_one_problem_count_as_one():
    names = problem_by_kernel("abcde", [("a", "b"), ("c", "d"), ("b", "d")])
    assert len({names[kernel] for kernel in "abcd"}) == 1 and names["e"] != names["a"]


def test_the_fit_finds_a_launchs_own_spread_from_speedups():
    stream = random.Random(0)
    misses = [Miss(str(n), stream.gauss(0, math.hypot(0.1, 0.15, 0.15)), 0.1**2, {}) for n in range(600)]
    assert fit_own_spread(misses) == pytest.approx(0.15, abs=0.011)


def test_the_fit_finds_each_causes_own_spread():
    truth, stream = {"sure": 0.1, "unsure": 0.5}, random.Random(0)
    misses = []
    for kernel in range(600):
        share = stream.choice([0, 0.5, 1])
        shares = {"sure": share, "unsure": 1 - share}
        distance = stream.gauss(0, math.hypot(0.05, *(shares[cause] * truth[cause] for cause in truth)))
        misses.append(Miss(str(kernel), distance, 0.05**2, shares))
    assert fit_spreads(misses) == pytest.approx(truth, rel=0.2)


def test_rows_that_alone_supplied_a_constant_do_not_narrow_its_cause():
    def spread(supplied):
        fitted = [Miss(f"fitted {n}", 0, 1e-4, {"a": 1, "b": 0}, supplied(n)) for n in range(9)]
        return fit_spreads([*fitted, Miss("other", 0.3, 1e-4, {"a": 0, "b": 1})])["a"]

    assert spread(lambda n: [f"constant {n}"]) == pytest.approx(0.3, abs=0.01)
    assert spread(lambda _: ["one constant"]) < 0.05
