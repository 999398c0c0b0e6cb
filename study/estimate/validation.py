"""Estimate every published row of the corpus, and say how far off the model is."""

from __future__ import annotations

import csv
import functools
import itertools
import math
import re
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from study.estimate.arguments import make_plan
from study.estimate.excerpt import read_excerpt
from study.estimate.speedups import DISTINCT, CheckedPair, errors_of_pairs, read_pairs, relatives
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
from study.targets.ascend_model.model.explain import spread_us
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
Case = Mapping[str, Any]  # a row of timings.csv


@dataclass(frozen=True)
class CheckedRow:
    name: str
    kernel: str
    chip: str
    cache: str
    compiler: str
    mechanism: str
    group: str  # configurations of one problem
    source: str
    citation: str
    supplied: Sequence[str]  # constants and mechanisms that were taken from this row
    doubt: str
    miss: str  # why the estimate is far off
    warnings: Sequence[str]
    unsure: bool
    published_us: float
    us: float
    low: float
    high: float
    published_pipes_us: Mapping[str, float]
    pipes_us: Mapping[str, float]
    # The range when the errors' spreads are fitted without this row's kernel.
    left_out_low: float = 0
    left_out_high: float = math.inf

    @property
    def error(self) -> float:
        return max(self.us / self.published_us, self.published_us / self.us)


def read_cases() -> list[Case]:
    with (CORPUS / "timings.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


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
    listed = [pair for pair in read_pairs(CORPUS) if set(pair) <= kernels.keys()]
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

    checked = {}
    for name, (case, estimate) in estimated.items():
        spreads, own = fitted_without(problem_of[name])
        left_out = estimate.launch.time_us(draw(DEFAULT_DRAWS, 0, spreads), own)
        low, high = np.percentile(left_out, [5, 95]).tolist()
        row = replace(_row(case, estimate), left_out_low=low, left_out_high=high)
        checked[name] = row, np.stack([estimate.timing.samples_us, left_out])
    rows = [row for row, _ in checked.values()]
    suppliers = {row.kernel for row in rows if row.supplied}
    pairs = [_pair([checked[name] for name in pair], suppliers) for pair in named]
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
            "validation": errors_of_pairs([pair for pair in pairs if not pair.calibration]),
            "calibration": errors_of_pairs([pair for pair in pairs if pair.calibration]),
            "all": errors_of_pairs(pairs),
        },
        "pairs": [asdict(pair) | {"error": pair.error} for pair in pairs],
        "rows": [
            asdict(row)
            | {"calibration": bool(row.supplied), "ratio": row.us / row.published_us, "error": row.error}
            | {"unwidened": {"distance": miss.distance, "variance": miss.variance}, "shares": miss.shares}
            for row, miss in zip(rows, misses.values(), strict=True)
        ],
        "all": errors_of(rows),
        "validation": errors_of([row for row in rows if not row.supplied]),
        "other_kernels": errors_of([row for row in rows if row.kernel not in suppliers]),
        "calibration": errors_of([row for row in rows if row.supplied]),
        "by_mechanism": _by(rows, lambda row: row.mechanism),
        "by_source": _by(rows, lambda row: row.source),
        "spreads": {"used": error_spreads() | {"own": own_spread()}, "fitted": spreads | {"own": own}},
        "goal": GOALS,
    }


def _pair(both: Sequence[tuple[CheckedRow, np.ndarray]], suppliers: set[str]) -> CheckedPair:
    """Each row comes with its times in every draw: as they are, and with its kernel left out."""
    (slower, slower_us), (faster, faster_us) = both
    ranges = np.percentile(slower_us / faster_us, [5, 95], axis=1).T.ravel().tolist()
    marks = not suppliers.isdisjoint((slower.kernel, faster.kernel)), slower.unsure or faster.unsure
    speedups = slower.published_us / faster.published_us, slower.us / faster.us
    return CheckedPair(slower.name, faster.name, *marks, *speedups, *ranges)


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


def _row(case: Case, estimate: Estimate) -> CheckedRow:
    low, us, high = spread_us(estimate.timing)
    facts = estimate.timing.facts
    return CheckedRow(
        **{key: case[key] for key in ("kernel", "chip", "cache", "mechanism", "group", "doubt", "miss")},
        name=case["case"],
        compiler=estimate.setup.compiler,
        source=re.split("@|/issues| PR ", case["source"].removeprefix("github.com/"))[0],
        citation=case["source"],
        supplied=case["supplied"].split(),
        warnings=estimate.timing.warnings,
        unsure=estimate.timing.unsure,
        published_us=float(case["us"]),
        us=us,
        low=low,
        high=high,
        published_pipes_us={pipe: float(time) for pipe, time in re.findall(r"(\w+)=(\S+)", case["pipes_us"])},
        pipes_us={fact.name[5:]: fact.value for fact in facts if fact.name.startswith("pipe.")},
    )


def _by(rows: Sequence[CheckedRow], key: Callable[[CheckedRow], str]) -> dict[str, Any]:
    return {name: errors_of(list(found)) for name, found in itertools.groupby(sorted(rows, key=key), key)}


def errors_of(rows: Sequence[CheckedRow]) -> dict[str, Any]:
    if not rows:
        return {"rows": 0}
    worst = max(rows, key=lambda row: row.error)
    pairs = [
        (faster, slower)
        for faster, slower in itertools.permutations(rows, 2)
        if faster.group == slower.group != "" and slower.published_us >= DISTINCT * faster.published_us
    ]
    return {
        "rows": len(rows),
        "median_error": statistics.median(row.error for row in rows),
        "lean": statistics.median(row.us / row.published_us for row in rows),
        "worst_error": worst.error,
        "worst_row": worst.name,
        "within_worst": sum(row.error <= GOALS["worst_error"] for row in rows),
        "inside_range": sum(row.low <= row.published_us <= row.high for row in rows),
        "inside_left_out": sum(row.left_out_low <= row.published_us <= row.left_out_high for row in rows),
        "median_width": statistics.median(row.high / row.low for row in rows),
        "pairs": len(pairs),
        "ranked_rightly": sum(faster.us < slower.us for faster, slower in pairs),
    }
