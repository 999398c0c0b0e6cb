"""Estimate every published row of the corpus, and say how far off the model is."""

from __future__ import annotations

import csv
import functools
import itertools
import math
import re
import statistics
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from study.estimate.arguments import make_plan
from study.estimate.excerpt import read_excerpt
from study.estimate.spreads import Miss, fit_own_spread, fit_spreads
from study.estimate.standalone import estimate_alone
from study.targets.ascend_model.estimator import AscendModel, Estimate
from study.targets.ascend_model.model.constants import (
    DEFAULT_DRAWS,
    MODEL_NUMBER,
    draw,
    error_spreads,
    own_spread,
    without_weaknesses,
)
from study.targets.protocol import CellFailure, Request, Setup
from variants.plan import Plan

CORPUS = Path(__file__).with_name("corpus")
KERNELS = CORPUS / "kernels.py"
GOALS = {
    "median_speedup_error": 1.15,
    "median_error": 1.12,
    "worst_error": 2.0,
    "share_within_worst": 0.9,
    "share_ranked": 0.9,
    "least_inside": 0.8,
    "most_inside": 0.95,
}
DISTINCT = 1.1  # published times that differ less are not compared
Case = Mapping[str, Any]  # a row of timings.csv
Entry = dict[str, Any]  # a part of the result, which is JSON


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
    kernels = {name: case["kernel"] for name, (case, _) in estimated.items()}
    published_us = {name: float(case["us"]) for name, (case, _) in estimated.items()}
    listed = [
        tuple(pair.values()) for pair in read_table("pairs.csv") if set(pair.values()) <= kernels.keys()
    ]
    problems = relatives(kernels.values(), ((kernels[one], kernels[other]) for one, other in listed))
    ordered = [sorted(pair, key=published_us.__getitem__) for pair in listed]
    named = [(slow, fast) for fast, slow in ordered if published_us[slow] >= DISTINCT * published_us[fast]]
    problem_of = {name: problems[kernel] for name, kernel in kernels.items()}
    misses = {name: _miss(*estimated[name], problem_of[name]) for name in estimated}
    pair_misses = [_pair_miss(estimated[one], estimated[other], problem_of[one]) for one, other in named]

    @functools.cache
    def fitted_without(problem: str) -> tuple[dict[str, float], float]:
        of_times, of_pairs = (
            [m for m in each if m.kernel != problem] for each in (misses.values(), pair_misses)
        )
        return fit_spreads(of_times), fit_own_spread(of_pairs)

    rows, times_us = {}, {}
    for name, (case, estimate) in estimated.items():
        spreads, own = fitted_without(problem_of[name])
        left_out = estimate.launch.time_us(draw(DEFAULT_DRAWS, 0, spreads), own)
        times_us[name] = np.stack([estimate.timing.samples_us, left_out])
        rows[name] = _row(case, estimate, misses[name]) | _ranges(times_us[name])
    suppliers = {row["kernel"] for row in rows.values() if row["supplied"]}
    pairs = [
        _pair(rows[slower], rows[faster], suppliers) | _ranges(times_us[slower] / times_us[faster])
        for slower, faster in named
    ]
    spreads, own = fitted_without("")
    return {
        "format": 1,
        "kind": "estimated",
        "interval": "sensitivity",
        "model": MODEL_NUMBER,
        "cache": setup.cache,
        "compiler": setup.compiler,
        "versions": dict(setup.versions),
        "speedups": {
            "validation": _errors_of_pairs([pair for pair in pairs if not pair["calibration"]]),
            "calibration": _errors_of_pairs([pair for pair in pairs if pair["calibration"]]),
            "all": _errors_of_pairs(pairs),
        },
        "pairs": pairs,
        "rows": list(rows.values()),
        "all": _errors_of_rows(list(rows.values())),
        "validation": _errors_of_rows([row for row in rows.values() if not row["calibration"]]),
        "other_kernels": _errors_of_rows([row for row in rows.values() if row["kernel"] not in suppliers]),
        "calibration": _errors_of_rows([row for row in rows.values() if row["calibration"]]),
        "by_mechanism": _by("mechanism", list(rows.values())),
        "by_source": _by("source", list(rows.values())),
        "spreads": {"used": error_spreads() | {"own": own_spread()}, "fitted": spreads | {"own": own}},
        "goal": GOALS,
    }


def relatives(kernels: Iterable[str], paired: Iterable[tuple[str, str]]) -> dict[str, str]:
    """One name for all the kernels that are forms of one problem. They are left out of a fit together."""
    names = {kernel: kernel for kernel in kernels}
    for first, second in paired:
        old, new = names[second], names[first]
        names = {kernel: new if name == old else name for kernel, name in names.items()}
    return names


def _miss(case: Case, estimate: Estimate, problem: str) -> Miss:
    """Known weaknesses are left out, so that their rows stand for those that are not yet known."""
    draws = without_weaknesses(draw(DEFAULT_DRAWS, 0, dict.fromkeys(error_spreads(), 0)))
    logs = np.log(estimate.launch.time_us(draws))
    distance = math.log(float(case["us"])) - float(np.median(logs))
    shares = estimate.launch.error_shares()
    return Miss(problem, distance, float(logs.var()), shares, case["supplied"].split())


def _pair_miss(first: tuple[Case, Estimate], second: tuple[Case, Estimate], problem: str) -> Miss:
    draws = draw(DEFAULT_DRAWS, 0)
    logs = np.log(first[1].launch.time_us(draws, 0) / second[1].launch.time_us(draws, 0))
    distance = math.log(float(first[0]["us"]) / float(second[0]["us"])) - float(np.median(logs))
    return Miss(problem, distance, float(logs.var()), {})


def _row(case: Case, estimate: Estimate, miss: Miss) -> Entry:
    facts, us = estimate.timing.facts, float(np.median(estimate.timing.samples_us))
    return {
        "name": case["case"],
        **{key: case[key] for key in ("kernel", "chip", "cache", "mechanism", "group", "doubt", "miss")},
        "compiler": estimate.setup.compiler,
        "source": re.split("@|/issues| PR ", case["source"].removeprefix("github.com/"))[0],
        "citation": case["source"],
        "supplied": miss.supplied,
        "calibration": bool(miss.supplied),
        "warnings": estimate.timing.warnings,
        "unsure": estimate.timing.unsure,
        "published_us": float(case["us"]),
        "us": us,
        **_error(us, float(case["us"])),
        "published_pipes_us": {pipe: float(us) for pipe, us in re.findall(r"(\w+)=(\S+)", case["pipes_us"])},
        "pipes_us": {fact.name[5:]: fact.value for fact in facts if fact.name.startswith("pipe.")},
        "unwidened": {"distance": miss.distance, "variance": miss.variance},
        "shares": miss.shares,
    }


def _pair(slower: Entry, faster: Entry, suppliers: set[str]) -> Entry:
    """A speedup is the time of the row that was published as slower, over the other's."""
    published, estimated = (slower[key] / faster[key] for key in ("published_us", "us"))
    return {
        "slower": slower["name"],
        "faster": faster["name"],
        "calibration": not suppliers.isdisjoint((slower["kernel"], faster["kernel"])),
        "unsure": slower["unsure"] or faster["unsure"],
        "published": published,
        "estimated": estimated,
        **_error(estimated, published),
    }


def _error(estimated: float, published: float) -> Entry:
    return {"ratio": estimated / published, "error": max(estimated / published, published / estimated)}


def _ranges(draws: np.ndarray) -> Entry:
    """From two rows of draws: those in use, and those whose spreads were fitted without this problem."""
    ends = np.percentile(draws, [5, 95], axis=1).T.ravel().tolist()
    return dict(zip(("low", "high", "left_out_low", "left_out_high"), ends, strict=True))


def _by(key: str, rows: Sequence[Entry]) -> Entry:
    names = sorted({row[key] for row in rows})
    return {name: _errors_of_rows([row for row in rows if row[key] == name]) for name in names}


def _errors(entries: Sequence[Entry], published: str) -> Entry:
    return {
        "median_error": statistics.median(each["error"] for each in entries),
        "worst_error": max(each["error"] for each in entries),
        "lean": statistics.median(each["ratio"] for each in entries),
        "inside_range": sum(each["low"] <= each[published] <= each["high"] for each in entries),
        "inside_left_out": sum(
            each["left_out_low"] <= each[published] <= each["left_out_high"] for each in entries
        ),
    }


def _errors_of_pairs(pairs: Sequence[Entry]) -> Entry:
    if not pairs:
        return {"pairs": 0}
    worst = max(pairs, key=lambda pair: pair["error"])
    return {
        "pairs": len(pairs),
        **_errors(pairs, "published"),
        "worst_pair": [worst["slower"], worst["faster"]],
        "understated": sum(pair["ratio"] < 1 for pair in pairs),
        "right_way": sum(pair["estimated"] > 1 for pair in pairs),
    }


def _errors_of_rows(rows: Sequence[Entry]) -> Entry:
    if not rows:
        return {"rows": 0}
    ranked = [
        faster["us"] < slower["us"]
        for faster, slower in itertools.permutations(rows, 2)
        if faster["group"] == slower["group"] != ""
        and slower["published_us"] >= DISTINCT * faster["published_us"]
    ]
    return {
        "rows": len(rows),
        **_errors(rows, "published_us"),
        "worst_row": max(rows, key=lambda row: row["error"])["name"],
        "within_worst": sum(row["error"] <= GOALS["worst_error"] for row in rows),
        "median_width": statistics.median(row["high"] / row["low"] for row in rows),
        "pairs": len(ranked),
        "ranked_rightly": sum(ranked),
    }
