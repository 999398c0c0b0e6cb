"""Sums up the model's errors for `ablate validate`.

A *row* is one published time, and a *pair* is two rows whose ratio is a published speedup. An error is a
factor of 1 or more, whichever way the estimate is off.
"""

from __future__ import annotations

import itertools
import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np

GOALS = {
    "median_speedup_error": 1.15,
    "median_error": 1.12,
    "worst_error": 2.0,
    "share_within_worst": 0.9,
    "share_ranked": 0.9,
    "least_inside": 0.8,
    "most_inside": 0.95,
}
DISTINCT = 1.1  # the least ratio of two published times that counts as a speedup
Entry = dict[str, Any]  # a part of the result, which is JSON


def error(estimated: float, published: float) -> Entry:
    return {"ratio": estimated / published, "error": max(estimated / published, published / estimated)}


def sizes_of_errors(entries: Sequence[Entry]) -> Entry:
    if not entries:
        return {}
    errors = [each["error"] for each in entries]
    return {
        "median_error": statistics.median(errors),
        "ninth_decile_error": float(np.quantile(errors, 0.9, method="higher")),
        "worst_error": max(errors),
        "lean": statistics.median(each["ratio"] for each in entries),
    }


def errors_of_pairs(pairs: Sequence[Entry]) -> Entry:
    if not pairs:
        return {"pairs": 0}
    worst = max(pairs, key=lambda pair: pair["error"])
    return {
        "pairs": len(pairs),
        **sizes_of_errors(pairs),
        **_inside(pairs, "published"),
        "median_published": statistics.median(pair["published"] for pair in pairs),
        "worst_pair": [worst["slower"], worst["faster"]],
        "understated": sum(pair["ratio"] < 1 for pair in pairs),
        "right_way": sum(pair["estimated"] > 1 for pair in pairs),
    }


def errors_of_rows(rows: Sequence[Entry]) -> Entry:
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
        **sizes_of_errors(rows),
        **_inside(rows, "published_us"),
        "worst_row": max(rows, key=lambda row: row["error"])["name"],
        "within_worst": sum(row["error"] <= GOALS["worst_error"] for row in rows),
        "median_width": statistics.median(row["high"] / row["low"] for row in rows),
        "pairs": len(ranked),
        "ranked_rightly": sum(ranked),
    }


def _inside(entries: Sequence[Entry], published: str) -> Entry:
    return {
        "inside_range": sum(each["low"] <= each[published] <= each["high"] for each in entries),
        "inside_left_out": sum(
            each["left_out_low"] <= each[published] <= each["left_out_high"] for each in entries
        ),
    }
