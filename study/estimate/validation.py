"""Estimate every published row, and say how far off the model is."""

from __future__ import annotations

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from study.estimate.arguments import make_plan
from study.estimate.excerpt import read_excerpt
from study.estimate.standalone import estimate_alone
from study.targets.ascend_model.estimator import AscendModel
from study.targets.ascend_model.model.constants import read_toml
from study.targets.ascend_model.model.explain import number, spread_us
from study.targets.protocol import Request

KERNELS = Path(__file__).parent / "corpus" / "kernels.py"
GOAL_MEDIAN, GOAL_WORST = 1.3, 2.0


@dataclass(frozen=True)
class Row:
    name: str
    chip: str
    source: str
    calibration: bool
    published_us: float
    us: float
    low: float
    high: float
    ratio: float  # estimated over published
    published_pipes_us: Mapping[str, float]
    pipes_us: Mapping[str, float]

    @property
    def error(self) -> float:
        return max(self.ratio, 1 / self.ratio)


def validate(target: AscendModel) -> dict[str, Any]:
    """Each row runs on its own chip, with the default draws and the target's cache policy."""
    targets: dict[str, AscendModel] = {}
    rows = []
    for case in read_toml(KERNELS.with_name("published.toml"))["rows"]:
        if case["chip"] not in targets:
            targets[case["chip"]] = AscendModel(Request(case["chip"], cache=target.setup.cache))
        plan = make_plan(read_excerpt(KERNELS, case["kernel"]), case["grid"], case["arguments"].split())
        timing = estimate_alone(targets[case["chip"]], plan).timing
        low, us, high = spread_us(timing)
        pipes = {fact.name[5:]: fact.value for fact in timing.facts if fact.name.startswith("pipe.")}
        described = {key: case[key] for key in ("name", "chip", "source", "calibration", "published_us")}
        estimated = {
            "us": us,
            "low": low,
            "high": high,
            "ratio": us / case["published_us"],
            "pipes_us": pipes,
        }
        rows.append(Row(**described, **estimated, published_pipes_us=case.get("published_pipes_us", {})))
    return {
        "format": 1,
        "kind": "estimated",
        "interval": "sensitivity",
        "cache": target.setup.cache,
        "versions": dict(target.setup.versions),
        "rows": [asdict(row) | {"error": row.error} for row in rows],
        "validation": _errors([row for row in rows if not row.calibration]),
        "calibration": _errors([row for row in rows if row.calibration]),
        "goal": {"median_error": GOAL_MEDIAN, "worst_error": GOAL_WORST},
    }


def _errors(rows: Sequence[Row]) -> dict[str, Any]:
    worst = max(rows, key=lambda row: row.error)
    return {
        "rows": len(rows),
        "median_error": statistics.median(row.error for row in rows),
        "worst_error": worst.error,
        "worst_row": worst.name,
        "inside_range": sum(row.low <= row.published_us <= row.high for row in rows),
    }


def as_text(result: Mapping[str, Any]) -> str:
    width = max(len(row["name"]) for row in result["rows"])
    layout = f"{{:<{width}}}  {{:<5}}  {{:>12}}  {{:>12}}  {{:>17}}  {{:>5}}"
    header = layout.format("kernel", "chip", "published µs", "estimated µs", "sensitivity range", "ratio")
    lines = []
    for group, title in (
        ("validation", "Validation: no constant comes from these rows"),
        ("calibration", "Calibration: constants come from these rows, so they are no evidence"),
    ):
        lines += [title, header]
        for row in result["rows"]:
            if row["calibration"] == (group == "calibration"):
                times = number(row["published_us"]), number(row["us"])
                spread, chip = (
                    f"{number(row['low'])} to {number(row['high'])}",
                    row["chip"].removeprefix("Ascend"),
                )
                lines.append(layout.format(row["name"], chip, *times, spread, f"{row['ratio']:.2f}"))
        errors = result[group]
        lines.append(
            f"Median error {errors['median_error']:.2f}×, worst {errors['worst_error']:.2f}× "
            f"({errors['worst_row']}).\n"
            f"{errors['inside_range']} of {errors['rows']} published times lie in the range.\n"
        )
    median, worst = (
        "met" if result["validation"][key] <= goal else "missed" for key, goal in result["goal"].items()
    )
    lines += [
        f"Goals: median within {GOAL_MEDIAN:g}× ({median}), none beyond {GOAL_WORST:g}× ({worst}).",
        "The rows were known while the model was written, so they are no blind test of its structure.",
        "No row is from an A3 chip, or rests on scalar stores to global memory or on bursts under 32 bytes.",
    ]
    return "\n".join(lines)
