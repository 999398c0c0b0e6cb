"""Nothing that a source said may reach the estimates by which it is judged."""

from dataclasses import replace

import numpy as np
import pytest

from study.estimate.left_out import SourcedRow, leave_out
from study.estimate.sources import source_of, supplied_by
from study.estimate.validation import read_cases
from study.targets.ascend_model.model.constants import constants, data, weaknesses
from tests.study.targets.ascend_model.model.launches import estimate

DISPATCH, STORE = "launch.dispatch", "dma.short_store_burst"


def test_a_source_is_a_repository_however_it_is_cited():
    citations = ("a/b@12ab:docs/x.md", "github.com/a/b/issues/7", "a/b PR 3; x/y.py", "a/b, pull request 3")
    assert set(map(source_of, citations)) == {"a/b"}


def test_a_source_supplied_what_cites_it_and_what_its_rows_name():
    found = supplied_by("vllm-project/vllm-ascend", ["dma.store_latency", "start_order"])
    assert set(found.constants) == {"launch.more_arguments", "launch.cold_code", "dma.store_latency"}
    assert set(found.weaknesses) == {"weakness.wide_integers", "weakness.narrow_rows"}


def test_every_weakness_and_every_source_that_supplied_a_row_is_traced_to_the_corpus():
    sources = {source_of(case["source"]) for case in read_cases()}
    assert {name for source in sources for name in supplied_by(source, ()).weaknesses} == set(weaknesses())
    suppliers = {source_of(case["source"]) for case in read_cases() if case["supplied"]}
    assert suppliers <= set(map(source_of, data()["sources"].values()))


def tiny_programs(count, source, ns_each, supplied=()):
    """A launch that is nearly all dispatch, as a chip would time it that took this long for each program."""
    launch = estimate("copy", count, size=count * 128, shift=0, pitch=128, TILE=128).launch
    published_us = launch.with_constants({DISPATCH: ns_each}).central_us
    return SourcedRow(launch, published_us, f"{source} {count}", source, supplied)


def others(ns_each):
    return {f"other {count}": tiny_programs(count, "some/other", ns_each) for count in (512, 1024, 2048)}


@pytest.mark.slow
def test_a_supplied_constant_comes_from_the_other_sources():
    own = tiny_programs(4096, "the/source", constants()[DISPATCH].value, (DISPATCH,))
    estimates, refitted = leave_out("the/source", others(50) | {"own": own}, [])
    assert refitted == pytest.approx({DISPATCH: 50}, rel=0.02)
    assert estimates["own"].counts
    assert np.median(estimates["own"].times_us) == pytest.approx(4096 * 0.050, rel=0.03)


@pytest.mark.slow
def test_a_sources_own_times_change_neither_its_estimates_nor_their_ranges():
    own = {f"own {n}": tiny_programs(n, "the/source", 37, (DISPATCH,)) for n in (300, 4096)}
    wild = own | {"own 4096": replace(own["own 4096"], published_us=1000)}
    pairs = [("own 4096", "own 300"), ("other 1024", "other 512")]
    first, second = (leave_out("the/source", others(40) | rows, pairs)[0] for rows in (own, wild))
    assert all((first[name].times_us == second[name].times_us).all() for name in own)
    # The same time does widen another source's range.
    calm, widened = (leave_out("some/other", others(40) | rows, pairs)[0] for rows in (own, wild))
    assert np.log(widened["other 512"].times_us).std() > 1.5 * np.log(calm["other 512"].times_us).std()


@pytest.mark.slow
def test_the_spreads_in_use_do_not_reach_a_source_left_out(monkeypatch):
    rows, pairs = others(45) | {"own": tiny_programs(300, "the/source", 37)}, [("other 1024", "other 512")]
    first = leave_out("the/source", rows, pairs)[0]["own"].times_us
    monkeypatch.setitem(data()["own_error"], "spread", 0.9)
    monkeypatch.setitem(data()["errors"]["dispatch"], "spread", 0.9)
    assert (leave_out("the/source", rows, pairs)[0]["own"].times_us == first).all()


@pytest.mark.slow
def test_a_row_does_not_count_if_only_its_own_source_can_price_it():
    alone = {"own": tiny_programs(4096, "the/source", 37, (DISPATCH,))}
    assert not leave_out("the/source", alone, [])[0]["own"].counts
    rows = {
        "rests on none of it": tiny_programs(4096, "the/source", 37, (STORE,)),
        "gave a mechanism": tiny_programs(300, "the/source", 37, ("start_order",)),
    }
    estimates, _ = leave_out("the/source", others(37) | rows, [])
    assert [each.counts for each in estimates.values()] == [True, False]
