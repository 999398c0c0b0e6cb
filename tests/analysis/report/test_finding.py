"""The finding says what an expert would say first."""

import re
from dataclasses import replace

import pandas as pd
import pytest

from analysis.formats import ranged
from analysis.report.answer_tables import cells_table, factors_table, steps_table
from analysis.report.finding import sentences
from analysis.report.notes import small_print
from analysis.report.operations import end_kernels_table
from analysis.report.sweeps import sweep_sentences
from analysis.results import AboutDiff, Caution, KernelTime, ToggleInfo
from tests.analysis.synthetic import attributed, estimated, exact, failing, independent, measured, only

# A matrix product on an H100, in µs: t is a big tile, w eight warps and p a pipeline.
PRODUCT_US = {
    "": 589.9,
    "w": 771.8,
    "p": 516.6,
    "pw": 526.1,
    "t": 1724.6,
    "tw": 401.1,
    "tp": 1340.4,
    "tpw": 190.1,
}


def timed(times_us, toggles=None, **fields):
    return exact(toggles or max(times_us, key=len), lambda on: times_us["".join(on)], **fields)


def said(results):
    return sentences(attributed(results).leading)


def facts(rows):
    return pd.DataFrame(rows, columns=["cell", "name", "value", "unit"])


def changes(names):
    return [ToggleInfo(name, diff=f"-old\n+{name}\n") for name in names]


def test_toggles_that_pay_only_together_come_first_and_are_never_called_slower():
    found = attributed(timed(PRODUCT_US))
    assert sentences(found)[0] == (
        "t and w pay only together: each alone is slower, but together they give 1.47×, "
        "and 2.72× on top of the rest."
    )
    assert found.factors["t"].speedup < 1
    assert found.factors["t"].verdict == "depends"
    assert not re.search("slower|%", str(factors_table(found).rows))


def test_a_fact_that_changes_with_a_dependence_is_named():
    kernels = {
        ("", cell): (KernelTime("k", 1, us, facts={"registers": 255, "spills": spills}),)
        for cell, us, spills in (("t", PRODUCT_US["t"], 212), ("t+w", PRODUCT_US["tw"], 0))
    }
    opening = said(timed(PRODUCT_US, kernels=kernels))[0]
    assert opening.endswith("The cause may be spills: 212 in t, against 0 in t+w.")


@pytest.mark.parametrize(
    ("times_us", "opening"),
    [
        ({"": 100, "a": 100, "b": 100, "ab": 50}, "a and b pay only together: none helps alone"),
        ({"": 100, "a": 125, "b": 50, "ab": 25}, "a pays with b, but not alone: it is 1.25× slower alone"),
        ({"": 100, "a": 80, "b": 40, "ab": 60}, "a pays alone, but not with b: it is 1.25× faster alone"),
        ({"": 100, "a": 50, "b": 80, "ab": 40}, "a buys most of the 2.50× speedup."),
        ({"": 100, "a": 50, "b": 125, "ab": 62.5}, "a buys all of the 1.60× speedup."),
        ({"": 100, "a": 66, "b": 70, "ab": 46}, "a+b is 2.17× faster"),
        ({"": 100, "a": 110, "b": 125, "ab": 134}, "a+b is 1.34× slower: 134 µs against 100 µs."),
    ],
)
def test_the_opening_sentence(times_us, opening):
    assert said(timed(times_us))[0].startswith(opening)


def test_a_narrow_lead_is_not_most_of_the_speedup():
    results = measured("abc", independent({"a": 1.5, "b": 1.46, "c": 1}), noise=0.001)
    assert said(results)[0].startswith("a and b buy all of the 2.19× speedup")


def test_noise_is_no_dependence():
    found = attributed(measured("abcd", independent(dict.fromkeys("abcd", 1)), noise=0.1, blocks=5))
    assert not found.dependences


def test_a_slowdown_gets_no_shares():
    found = attributed(exact("ab", independent({"a": 1.02, "b": 0.5})))
    assert found.shares_withheld == "the total is a slowdown"
    assert "share" not in factors_table(found).header


def test_a_table_of_everything_but_one_gives_what_removing_each_costs():
    results = only(exact("abc", independent({"a": 2, "b": 1.25, "c": 4})), ["", "ab", "ac", "bc", "abc"])
    total, costs, why = said(results)
    assert "10.0× faster" in total
    assert costs == "Removing c costs 4.00×, a 2.00× and b 1.25×."
    assert "0 of the 6 orders" in why


def test_without_a_baseline_what_removing_each_costs_comes_first():
    results = only(exact("abc", independent({"a": 2, "b": 1.25, "c": 4})), ["ab", "ac", "bc", "abc"])
    assert said(results)[0] == "Removing c costs 4.00×, a 2.00× and b 1.25×."


def test_one_slower_toggle_is_said_once():
    assert said(timed({"": 100, "a": 160})) == ["a is 1.60× slower: 160 µs against 100 µs."]


def test_a_ladders_slower_total_is_marked():
    found = attributed(replace(only(timed({"": 9, "a": 10, "b": 9, "ab": 12}), ["", "a", "ab"]), ladder=True))
    assert steps_table(found).rows[-1] == ("(total)", "0.750×", "slower")


def test_a_sweep_counts_the_workloads_that_have_no_total():
    whole = timed({"": 100, "a": 50})
    series = [attributed(whole), attributed(whole), attributed(only(whole, [""]))]
    assert sweep_sentences(series)[0] == "Over 2 of the 3 workloads, a is 2.00× faster than baseline."


def test_the_orders_are_counted_and_the_rest_explained():
    results = failing(
        exact("abc", independent({"a": 2, "b": 3, "c": 5})), "a == 1 and b + c == 0", "unsupported"
    )
    assert (
        "4 of the 6 orders of adding the toggles, as there is no time for a (unsupported)."
        in said(results)[-1]
    )


@pytest.mark.parametrize(
    ("times_us", "words"),
    [
        (
            {"": 100, "a": 50, "b": 100, "ab": 50},
            "b buys no time on this workload.",
        ),
        (
            {"": 100, "a": 51, "b": 50, "ab": 50},
            "a buys no time on this workload.",
        ),
        (
            {"": 100, "a": 120, "b": 100, "ab": 120},
            "a slows it down. This diff buys no time on this workload",
        ),
        ({"": 100, "a": 50}, "The new version is 2.00× faster"),
    ],
)
def test_a_diffs_finding(times_us, words):
    assert words in " ".join(said(timed(times_us, changes(max(times_us, key=len)))))


def test_a_change_that_another_needs_or_whose_time_is_in_doubt_is_not_called_needless():
    results = timed({"": 100, "a": 100, "b": 50, "ab": 50}, changes("ab"))
    doubted = replace(results, cautions=(Caution("", "Cards disagree.", ("b",)),))
    for each in (only(results, ["", "a", "ab"]), doubted):
        assert "no time on" not in " ".join(said(each))


@pytest.mark.parametrize(("beside", "is_said"), [(1.02, True), (2, False)])
def test_a_rewrite_that_buys_nearly_all_is_said_first_with_the_way_to_split_it(beside, is_said):
    results = exact(changes("ab"), independent({"a": 3, "b": beside}))
    first = said(replace(results, about_diff=AboutDiff(lumps=("a",))))[0]
    assert ("one rewrite, a," in first and "--step" in first and "--commits" in first) == is_said


def test_a_new_version_that_is_wrong_is_said_first():
    results = failing(exact(changes("ab"), independent({"a": 2, "b": 3})), "a + b == 2")
    assert said(results)[0] == "The new version itself has no time: its status is wrong."


def test_one_toggle_gets_no_share():
    assert "share" not in factors_table(attributed(exact(changes("a"), independent({"a": 2})))).header


def test_speed_stands_beside_a_copys_unless_the_cell_cannot_be_moving_its_tensors():
    def beside(copy_us):
        rows = [("a", "tensor_bytes", 1e8, "bytes"), ("a", "copy_time", copy_us, "us")]
        found = attributed(timed({"": 100, "a": 50}, facts=facts(rows)))
        return small_print(found)[0], cells_table(found).header

    assert (
        beside(40)[0]
        == "The fastest cell moves 2,000 GB/s and a copy 2,500, counting each input and result once."
    )
    assert "may touch only part" in beside(400)[0]
    assert ("GB/s" in beside(40)[1], "GB/s" in beside(400)[1]) == (True, False)


def test_a_long_kernel_name_keeps_the_end_that_tells_it_from_its_old_self():
    name = "copy_and_expand_" * 3 + "kernel"
    kernels = {
        ("", "baseline"): (KernelTime(f"{name}_single_grid", 1, 90), KernelTime("add", 1, 10)),
        ("", "a"): (KernelTime(name, 1, 50),),
    }
    old, new, _ = end_kernels_table(attributed(timed({"": 100, "a": 50}, kernels=kernels))).rows
    assert old[0] == "copy_and_expand_copy...d_kernel_single_grid" and new[0].endswith("expand_kernel")


def test_the_ends_are_split_by_kernel_with_rough_estimates_labelled():
    kernels = {
        ("", "baseline"): (KernelTime("add", 1, 25, rough=True), KernelTime("norm", 2, 75)),
        ("", "a"): (KernelTime("norm", 1, 50),),
    }
    found = attributed(timed({"": 100, "a": 50}, kernels=kernels))
    assert end_kernels_table(found).rows == (
        ("norm", "75.0 (2 calls)", "50.0", "25.0", "1.50×"),
        ("add", "25.0 (rough)", "", "25.0", ""),
    )
    assert small_print(found) == ["Rough estimates, made from bytes alone, are 25% of baseline."]


@pytest.mark.parametrize(
    ("values", "texts"),
    [
        ((12.6, 8.42, 18.1), ("13", "8", "18")),
        ((270.1, 158, 563), ("270", "160", "560")),
        ((8.62, 4.66, 22.8), ("8.6", "4.7", "23")),
        ((1.26, 1.04, 1.6), ("1.3", "1.04", "1.6")),
        ((12.6, 0.31, 40), ("13", "0.3", "40")),
        ((2.003, 1.996, 2.004), ("2.00", "1.996", "2.004")),
    ],
)
def test_digits_follow_the_range(values, texts):
    assert ranged(*values, of_ratio=True) == texts


CHAIN = [ToggleInfo(name, requires=tuple("abc"[:place]), diff=f"+{name}") for place, name in enumerate("abc")]
CHAIN_US = {"": 120, "a": 60, "ab": 40, "abc": 10}


def test_a_ladder_of_commits_has_the_total_of_all_its_steps():
    found = attributed(timed(CHAIN_US, CHAIN, ladder=True, about_diff=AboutDiff(is_ladder=True))).leading
    assert sentences(found)[0] == "The new version is 12.0× faster: 10.0 µs against 120 µs."
    assert [round(step.speedup, 6) for step in found.steps] == [2, 1.5, 4]


def test_a_total_that_stops_short_is_never_called_the_new_versions():
    found = said(failing(timed(CHAIN_US, CHAIN), "b == 1 and c == 0"))
    assert found[0] == "The new version's speedup is 12.0×: 10.0 µs against 120 µs."
    assert not any("The new version is" in each for each in found)


def test_of_many_unclear_toggles_the_largest_are_named():
    factors = {**dict.fromkeys("abcde", 1.01), "f": 9}
    found = attributed(estimated("abcdef", independent(factors), draws=40))
    vague = {name: replace(each, verdict="either way") for name, each in found.factors.items()}
    assert re.search(
        r"\bf, \w, \w, \w and 2 more could go", " ".join(sentences(replace(found, factors=vague)))
    )
