"""The host's times beside the device's."""

import json
from dataclasses import replace

import pytest

from analysis.report.answer_tables import cells_table, credit_note
from analysis.report.as_json import attribution_json
from analysis.report.changes import changes
from analysis.report.finding import sentences
from analysis.report.sweeps import sweep_sentences
from analysis.report.trust import gists, trust
from analysis.results import Caveat, ToggleInfo
from analysis.stats.attribution import attribute_runs
from tests.analysis.synthetic import estimated, independent, measured

CHANGES = [ToggleInfo(name, diff=f"+{name}\n") for name in ("tile", "memo", "comment")]


def both(toggles, device, host, host_noise=0.02, **fields):
    """Each has the factors of the toggles."""
    run = measured(toggles, independent(device, 100), blocks=4, **fields)
    names = list(device)
    cells = run.timings[names].apply(lambda row: "+".join(n for n in names if row[n]) or "baseline", axis=1)
    rows = run.timings.assign(cell=cells)
    on_host = measured(toggles, independent(host, 400), blocks=4, noise=host_noise, seed=1).timings.time_us
    keys = rows[["workload", "cell", "role", "block"]].itertuples(index=False, name=None)
    [found] = attribute_runs([replace(run, timings=rows, host_us=dict(zip(keys, on_host, strict=True)))])
    return found


def test_where_the_two_differ_the_second_sentence_gives_the_hosts():
    found = both(["graphs"], {"graphs": 1.05}, {"graphs": 6.5})
    first, second, *_ = sentences(found)
    assert first.startswith("graphs is 1.05")
    assert second.startswith("That is the device's time. Called from Python") and "graphs is 6." in second
    assert "With the host's time, the speedups differ" in gists(found)
    assert found.host.speedup == pytest.approx(6.5, rel=0.05)
    assert found.cell("graphs").host_us == pytest.approx(400 / 6.5, rel=0.05)


def test_where_they_agree_the_hosts_times_are_only_in_the_table_and_the_json():
    found = both(["a", "b"], {"a": 2, "b": 1.5}, {"a": 2.1, "b": 1.45})
    assert "Python" not in " ".join(sentences(found)) and "from Python, µs" in cells_table(found).header
    [result] = json.loads(attribution_json([found], []))["results"]
    assert result["host"]["factors"]["a"]["speedup"] == pytest.approx(2.1, rel=0.05)
    assert (
        result["host"]["factors"].keys() == result["factors"].keys() and result["cells"][0]["host_us"] > 300
    )


def test_a_gain_that_the_host_hides_is_said_too():
    said = " ".join(sentences(both(["tile"], {"tile": 3}, {"tile": 1})))
    assert "× faster" in said and "tile is not surely faster or slower" in said
    assert "identical cells" not in said


def test_a_doubt_that_the_range_does_not_show_is_explained():
    found = both(["tile"], {"tile": 3}, {"tile": 1.3})
    found = replace(found, host=replace(found.host, verdict="unresolved"))  # as noisy controls make it
    assert found.host.low > 1
    assert "), since identical cells differ as much: " in " ".join(sentences(found))


def test_a_change_that_only_the_host_needs_is_neither_needless_nor_without_effect():
    idle = tuple(Caveat("small", name, "no effect", "The same code.") for name in ("memo", "comment"))
    found = both(
        CHANGES, {"tile": 2, "memo": 1, "comment": 1}, {"tile": 1, "memo": 17, "comment": 1}, caveats=idle
    )
    said = " ".join(sentences(found))
    assert "memo gives 17" in said and "comment buys no time" in said
    assert "memo has no effect" not in said and "memo and comment" not in said
    assert set(found.cell(found.enough).on) >= {"tile", "memo"}
    assert credit_note(found, "memo", found.factors["memo"]).endswith("× from Python")
    assert "from Python" in changes([found])[1].worth and "no time" not in changes([found])[1].worth


def test_the_patch_keeps_a_change_that_only_the_host_needs():
    found = both(CHANGES, {"tile": 2, "memo": 1, "comment": 1}, {"tile": 1, "memo": 17, "comment": 1})
    assert found.enough == "tile+memo"


def test_a_sweep_gives_the_workload_where_they_are_furthest_apart():
    series = [
        both(["a"], {"a": 2}, {"a": host}, workload=name) for name, host in (("s", 1), ("m", 1.4), ("l", 2))
    ]
    said = sweep_sentences(series)[1]
    assert "a is not surely" in said and " for s: " in said and said.endswith("The two differ for m too.")


def test_a_run_without_the_hosts_times_has_null_for_them():
    found = attribute_runs([measured(["a"], independent({"a": 2}))])
    [result] = json.loads(attribution_json(found, []))["results"]
    assert result["host"] is None and result["cells"][0]["host_us"] is None


@pytest.mark.parametrize("anchored", [False, True])
def test_an_estimate_says_that_it_covers_the_device_alone(anchored):
    found = attribute_runs([estimated(["a", "b"], independent({"a": 9, "b": 9}))], anchored=anchored)
    assert "device" in trust(found)[0] and "alone" in trust(found)[0]
