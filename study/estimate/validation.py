"""Estimate every published row of the corpus, and say how far off the model is."""

from __future__ import annotations

import csv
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
from study.estimate.spreads import Miss, fit_spreads
from study.estimate.standalone import estimate_alone
from study.targets.ascend_model.estimator import AscendModel, Estimate
from study.targets.ascend_model.model.constants import DEFAULT_DRAWS, MODEL_NUMBER, draw, error_spreads
from study.targets.ascend_model.model.explain import spread_us
from study.targets.protocol import CellFailure, Request
from variants.plan import Plan

CORPUS = Path(__file__).with_name("corpus")
KERNELS = CORPUS / "kernels.py"
GOALS = {
    "median_error": 1.2,
    "worst_error": 2.0,
    "share_within_worst": 0.9,
    "share_ranked": 0.9,
    "least_inside": 0.8,
    "most_inside": 0.95,
}
_DISTINCT = 1.1  # published times that differ less are not ranked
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
    supplied: Sequence[str]  # constants that were taken from this row
    doubt: str
    miss: str  # why the estimate is far off
    warnings: Sequence[str]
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
    estimated, refused = [], []
    for case in cases:
        request = Request(case["chip"], cache=case["cache"], compiler=case["compiler"] or None)
        if request not in targets:
            targets[request] = AscendModel(request)
        try:
            estimated.append((case, estimate_alone(targets[request], plan_of(case))))
        except CellFailure as failure:
            refused.append({"name": case["case"], "reason": str(failure)})
    misses = [_miss(*pair) for pair in estimated]
    without = {
        kernel: draw(DEFAULT_DRAWS, 0, fit_spreads([miss for miss in misses if miss.kernel != kernel]))
        for kernel in {miss.kernel for miss in misses}
    }
    rows = []
    for case, estimate in estimated:
        low, high = np.percentile(estimate.launch.time_us(without[case["kernel"]]), [5, 95]).tolist()
        rows.append(replace(_row(case, estimate), left_out_low=low, left_out_high=high))
    return {
        "format": 1,
        "kind": "estimated",
        "interval": "sensitivity",
        "model": MODEL_NUMBER,
        "cache": target.setup.cache,
        "compiler": target.setup.compiler,
        "versions": dict(target.setup.versions),
        "rows": [
            asdict(row)
            | {"calibration": bool(row.supplied), "ratio": row.us / row.published_us, "error": row.error}
            | {"unwidened": {"distance": miss.distance, "variance": miss.variance}, "shares": miss.shares}
            for row, miss in zip(rows, misses, strict=True)
        ],
        "refused": refused,
        "all": errors_of(rows),
        "validation": errors_of([row for row in rows if not row.supplied]),
        "calibration": errors_of([row for row in rows if row.supplied]),
        "by_mechanism": _by(rows, lambda row: row.mechanism),
        "by_source": _by(rows, lambda row: row.source),
        "spreads": {"used": error_spreads(), "fitted": fit_spreads(misses)},
        "goal": GOALS,
    }


def _miss(case: Case, estimate: Estimate) -> Miss:
    logs = np.log(estimate.launch.time_us(draw(DEFAULT_DRAWS, 0, dict.fromkeys(error_spreads(), 0))))
    distance = math.log(float(case["us"])) - float(np.median(logs))
    shares = estimate.launch.error_shares()
    return Miss(case["kernel"], distance, float(logs.var()), shares, case["supplied"].split())


def _row(case: Case, estimate: Estimate) -> CheckedRow:
    low, us, high = spread_us(estimate.timing)
    facts = estimate.timing.facts
    return CheckedRow(
        **{key: case[key] for key in ("kernel", "chip", "cache", "mechanism", "group", "doubt", "miss")},
        name=case["case"],
        compiler=estimate.setup.compiler,
        source=re.split("@|/issues", case["source"].removeprefix("github.com/"))[0],
        citation=case["source"],
        supplied=case["supplied"].split(),
        warnings=estimate.timing.warnings,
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
        if faster.group == slower.group != "" and slower.published_us >= _DISTINCT * faster.published_us
    ]
    return {
        "rows": len(rows),
        "median_error": statistics.median(row.error for row in rows),
        "worst_error": worst.error,
        "worst_row": worst.name,
        "within_worst": sum(row.error <= GOALS["worst_error"] for row in rows),
        "inside_range": sum(row.low <= row.published_us <= row.high for row in rows),
        "inside_left_out": sum(row.left_out_low <= row.published_us <= row.left_out_high for row in rows),
        "median_width": statistics.median(row.high / row.low for row in rows),
        "pairs": len(pairs),
        "ranked_rightly": sum(faster.us < slower.us for faster, slower in pairs),
    }
