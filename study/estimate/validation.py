"""Estimate every published row of the corpus, and say how far off the model is."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from analysis.results import MODEL_NUMBER
from analysis.stats.contrasts import estimated_ratio
from study.estimate.arguments import make_plan
from study.estimate.errors import (
    DISTINCT,
    GOALS,
    Entry,
    error,
    errors_of_pairs,
    errors_of_rows,
    sizes_of_errors,
)
from study.estimate.excerpt import read_excerpt
from study.estimate.left_out import LeftOut, PairOfCases, SourcedRow, fit, leave_out
from study.estimate.sources import source_of
from study.estimate.spreads import Miss
from study.estimate.standalone import estimate_alone
from study.targets.ascend_model.estimator import AscendModel, Estimate
from study.targets.ascend_model.model.constants import error_spreads, own_spread
from study.targets.protocol import CellFailure, Request, Setup
from variants.plan import Plan

CORPUS = Path(__file__).with_name("corpus")
KERNELS = CORPUS / "kernels.py"
Case = Mapping[str, Any]  # a row of timings.csv


def read_table(name: str) -> list[Case]:
    with (CORPUS / name).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def read_cases() -> list[Case]:
    return read_table("timings.csv")


def plan_of(case: Case) -> Plan:
    arguments = [word.replace("=@", f"=@{CORPUS}/") for word in case["args"].split()]
    return make_plan(read_excerpt(KERNELS, case["kernel"]), case["grid"], arguments, case["options"].split())


def validate(target: AscendModel, cases: Sequence[Case]) -> dict[str, Any]:
    """Each row runs on its own chip and cache policy, with the default draws."""
    targets: dict[Request, AscendModel] = {}
    estimated, refused = {}, []
    for case in cases:
        request = Request(case["chip"], cache=case["cache"], compiler=case["compiler"] or None)
        if request not in targets:
            targets[request] = AscendModel(request)
        try:
            estimated[case["case"]] = case, estimate_alone(targets[request], plan_of(case))
        except CellFailure as failure:
            refused.append({"name": case["case"], "reason": str(failure)})
    return judge(target.setup, estimated) | {"refused": refused}


def judge(setup: Setup, estimated: Mapping[str, tuple[Case, Estimate]]) -> dict[str, Any]:
    """Compares the estimates with the published times. Returns the JSON of `ablate validate`."""
    published, listed = _rows_and_pairs(estimated)
    distinct_pairs = [pair for pair in listed if _speedup(published, pair) >= DISTINCT]
    in_use = fit(published, distinct_pairs, {})
    sources = sorted({row.source for row in published.values()})
    left_out: dict[str, LeftOut] = {}
    refitted = {}
    for source in sources:
        estimates, refitted[source] = leave_out(source, published, distinct_pairs)
        left_out |= estimates
    by_name = {name: _row(*estimated[name], in_use.misses[name], left_out[name]) for name in estimated}
    rows = list(by_name.values())
    # The kernels that the model took something from. Their speedups are calibration, not validation.
    suppliers = {row["kernel"] for row in rows if row["supplied"]}
    every_pair = [
        _pair(by_name[slower], by_name[faster], suppliers)
        | _ranges_of_pair(estimated[slower][1], estimated[faster][1], left_out[slower], left_out[faster])
        for slower, faster in listed
    ]
    pairs = [pair for pair in every_pair if pair["published"] >= DISTINCT]
    level_pairs = [pair for pair in every_pair if pair["published"] < DISTINCT]
    return {
        "format": 1,
        "kind": "estimated",
        "interval": "sensitivity",
        "model": MODEL_NUMBER,
        "cache": setup.cache,
        "compiler": setup.compiler,
        "versions": dict(setup.versions),
        "left_out": _errors_left_out(rows, pairs),
        "left_out_by_source": {
            source: _errors_left_out(_from_source(source, rows), _from_source(source, pairs))
            | {"refitted": refitted[source]}
            for source in sources
        },
        "first_try": _errors_at_first_try(by_name, pairs),
        "speedups": {
            "validation": errors_of_pairs([pair for pair in pairs if not pair["calibration"]]),
            "calibration": errors_of_pairs([pair for pair in pairs if pair["calibration"]]),
            "all": errors_of_pairs(pairs),
            "level": errors_of_pairs(level_pairs),  # pairs whose published times are about equal
        },
        "pairs": pairs,
        "rows": rows,
        "all": errors_of_rows(rows),
        "validation": errors_of_rows([row for row in rows if not row["calibration"]]),
        "other_kernels": errors_of_rows([row for row in rows if row["kernel"] not in suppliers]),
        "calibration": errors_of_rows([row for row in rows if row["calibration"]]),
        "by_mechanism": _errors_by("mechanism", rows),
        "by_source": _errors_by("source", rows),
        "spreads": {
            "used": error_spreads() | {"own": own_spread()},
            "fitted": {**in_use.spreads, "own": in_use.own_spread},
        },
        "goal": GOALS,
    }


def _rows_and_pairs(
    estimated: Mapping[str, tuple[Case, Estimate]],
) -> tuple[dict[str, SourcedRow], list[PairOfCases]]:
    """The rows by name, and the pairs of their names, with the slower first."""
    kernels = {name: case["kernel"] for name, (case, _) in estimated.items()}
    every = [(pair["before"], pair["after"]) for pair in read_table("pairs.csv")]
    listed = [pair for pair in every if set(pair) <= kernels.keys()]
    problems = problem_by_kernel(kernels.values(), ((kernels[one], kernels[other]) for one, other in listed))
    rows = {
        name: SourcedRow(
            estimate.launch,
            float(case["us"]),
            problems[case["kernel"]],
            source_of(case["source"]),
            tuple(case["supplied"].split()),
        )
        for name, (case, estimate) in estimated.items()
    }
    return rows, [pair if _speedup(rows, pair) >= 1 else pair[::-1] for pair in listed]


def _speedup(rows: Mapping[str, SourcedRow], pair: PairOfCases) -> float:
    return rows[pair[0]].published_us / rows[pair[1]].published_us


def problem_by_kernel(kernels: Iterable[str], paired: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Kernels that are paired, directly or through others, form one *problem*, named after one of them."""
    names = {kernel: kernel for kernel in kernels}
    for first, second in paired:
        old, new = names[second], names[first]
        names = {kernel: new if name == old else name for kernel, name in names.items()}
    return names


def _row(case: Case, estimate: Estimate, miss: Miss, left_out: LeftOut) -> Entry:
    facts = estimate.timing.facts
    low, us, high = np.percentile(estimate.timing.samples_us, [5, 50, 95]).tolist()
    left_out_low, left_out_us, left_out_high = np.percentile(left_out.times_us, [5, 50, 95]).tolist()
    return {
        "name": case["case"],
        **{key: case[key] for key in ("kernel", "chip", "cache", "mechanism", "group", "doubt", "miss")},
        "compiler": estimate.setup.compiler,
        "source": source_of(case["source"]),
        "citation": case["source"],
        "supplied": miss.supplied,
        "calibration": bool(miss.supplied),
        "warnings": estimate.timing.warnings,
        "unsure": estimate.timing.unsure,
        "published_us": float(case["us"]),
        "us": us,
        "low": low,
        "high": high,
        **error(us, float(case["us"])),
        "left_out_us": left_out_us,
        "left_out_low": left_out_low,
        "left_out_high": left_out_high,
        "counts": left_out.counts,
        "first_try_us": float(case["first_try_us"]) if case["first_try_us"] else None,
        "published_pipes_us": {pipe: float(us) for pipe, us in re.findall(r"(\w+)=(\S+)", case["pipes_us"])},
        "pipes_us": {fact.name[5:]: fact.value for fact in facts if fact.name.startswith("pipe.")},
        "unwidened": {"distance": miss.distance, "variance": miss.variance},
        "shares": miss.shares,
    }


def _pair(slower: Entry, faster: Entry, suppliers: set[str]) -> Entry:
    """A speedup is the time of the row that was published as slower, over the other's."""
    published, estimated, left_out = (
        slower[key] / faster[key] for key in ("published_us", "us", "left_out_us")
    )
    return {
        "slower": slower["name"],
        "faster": faster["name"],
        "source": slower["source"],
        "calibration": not suppliers.isdisjoint((slower["kernel"], faster["kernel"])),
        "unsure": slower["unsure"] or faster["unsure"],
        "published": published,
        "estimated": estimated,
        **error(estimated, published),
        "left_out": left_out,
        "counts": slower["counts"] and faster["counts"],
    }


def _ranges_of_pair(slower: Estimate, faster: Estimate, first: LeftOut, second: LeftOut) -> Entry:
    """A speedup's range, computed as in a report: with the model in use, and with its source left out."""
    one, other = slower.timing, faster.timing
    _, low, high = estimated_ratio(
        np.array(one.samples_us), np.array(other.samples_us), [one.unsure, other.unsure]
    )
    _, left_out_low, left_out_high = estimated_ratio(
        first.times_us, second.times_us, [first.unsure, second.unsure]
    )
    return {"low": low, "high": high, "left_out_low": left_out_low, "left_out_high": left_out_high}


def _errors_left_out(rows: Sequence[Entry], pairs: Sequence[Entry]) -> Entry:
    """The errors with each row's source left out.

    Rows whose estimates still depend on their source go under `set_aside`, with the errors of the model in
    use.
    """

    def as_left_out(entry: Entry, key: str, left_out: str, published: str) -> Entry:
        figures = {key: entry[left_out], "low": entry["left_out_low"], "high": entry["left_out_high"]}
        return entry | figures | error(entry[left_out], entry[published])

    return {
        "speedups": errors_of_pairs(
            [as_left_out(pair, "estimated", "left_out", "published") for pair in pairs if pair["counts"]]
        ),
        "times": errors_of_rows(
            [as_left_out(row, "us", "left_out_us", "published_us") for row in rows if row["counts"]]
        ),
        "set_aside": errors_of_rows([row for row in rows if not row["counts"]]),
    }


def _errors_at_first_try(rows: Mapping[str, Entry], pairs: Sequence[Entry]) -> Entry:
    """The errors of the first estimate of each row, which was noted before the model was fitted to it."""
    first_us = {name: row["first_try_us"] for name, row in rows.items() if row["first_try_us"]}
    times = [error(us, rows[name]["published_us"]) for name, us in first_us.items()]
    speedups = [
        error(first_us[pair["slower"]] / first_us[pair["faster"]], pair["published"])
        for pair in pairs
        if {pair["slower"], pair["faster"]} <= first_us.keys()
    ]
    return {
        "speedups": {"pairs": len(speedups), **sizes_of_errors(speedups)},
        "times": {"rows": len(times), **sizes_of_errors(times)},
    }


def _from_source(source: str, entries: Sequence[Entry]) -> list[Entry]:
    return [each for each in entries if each["source"] == source]


def _errors_by(key: str, rows: Sequence[Entry]) -> Entry:
    names = sorted({row[key] for row in rows})
    return {name: errors_of_rows([row for row in rows if row[key] == name]) for name in names}
