"""Whatever the rules, caveats and gaps, a report is made and what it says holds together."""

import json
import re
from dataclasses import replace
from math import prod

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from analysis.report.comparison_text import summary
from analysis.report.terminal import print_report
from analysis.report.write import write_report
from analysis.results import Caveat, ToggleInfo
from analysis.stats.comparison import compare_runs
from tests.analysis.synthetic import estimated, failing, for_compiler, levels, measured, tangled


@st.composite
def runs(draw):
    names = "abcd"[: draw(st.integers(1, 4))]
    toggles = []
    for index, name in enumerate(names):
        rules = {
            other: draw(st.sampled_from([None, None, "requires", "excludes"])) for other in names[:index]
        }
        lists = {kind: tuple(n for n in rules if rules[n] == kind) for kind in ("requires", "excludes")}
        toggles.append(ToggleInfo(name, **lists))
    toggles += levels("T", 1, 2, 4) if len(names) < 3 and draw(st.booleans()) else []
    time_us = tangled([toggle.name for toggle in toggles], strength=draw(st.sampled_from([1, 0, -0.1])))
    repeats = draw(st.sampled_from([25, 1, 2]))
    if draw(st.booleans()):
        results = measured(toggles, time_us, blocks=repeats, workload="note")
    else:
        results = for_compiler(estimated(toggles, time_us, draws=repeats))
        results = replace(results, published=results.published * (len(toggles) == len(names)))
    for name, state in draw(st.lists(st.tuples(st.sampled_from(names), st.integers(0, 1)), max_size=1)):
        results = failing(results, f"{name} == {state} and a == {state}")
    caveats = draw(
        st.dictionaries(st.sampled_from(names), st.sampled_from(["no effect", "not identifiable"]))
    )
    return replace(results, caveats=tuple(Caveat("note", *item, "Why.") for item in caveats.items()))


@pytest.mark.slow
@settings(max_examples=25)
@given(runs())
def test_the_report_holds_together(tmp_path_factory, results):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("analysis.report.write.find_spec", lambda name: None)  # figures take seconds
        report = write_report(results, tmp_path_factory.mktemp("report"))
    print_report(report, details=True)
    assert not re.search(r"\b(nan|inf|None)\b", (report.folder / "report.html").read_text(encoding="utf-8"))
    document = json.loads(report.json)
    assert 1 <= len(document["finding"]) <= 9
    for result in document["results"]:
        factors = [f for f in result["factors"].values() if f["verdict"] != "not identifiable"]
        if result["speedup"] and all(factor["speedup"] for factor in factors):
            assert prod(factor["speedup"] for factor in factors) == pytest.approx(result["speedup"])
        assert all(-0.25 <= factor["share"] <= 1.25 for factor in factors if factor["share"] is not None)
    comparisons, _ = compare_runs(results, results)
    assert not any(summary(comparison).startswith("Changed") for comparison in comparisons)
