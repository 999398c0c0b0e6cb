"""The validation as text: speedups first, then the evidence."""

from __future__ import annotations

import textwrap
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from analysis.formats import number
from analysis.report.printing import table_text

_Json = Mapping[str, Any]
_WIDTH = 100
_SPREAD_TOLERANCE = 0.011  # they are given to two decimals


def as_text(result: _Json) -> str:
    whole, speedups = result["all"], result["speedups"]
    parts = [
        _wrapped(
            f"{_lead(speedups['validation'])} These are estimates, against {whole['rows']} times that others "
            "measured on Ascend cards."
        ),
        _speedups(
            {
                "kernels that supplied no constant": speedups["validation"],
                "kernels that supplied one †": speedups["calibration"],
                "all pairs": speedups["all"],
            }
        ),
        _errors(
            "times",
            {
                "kernels that supplied no constant": result["other_kernels"],
                "rows that supplied no constant": result["validation"],
                "rows that supplied one †": result["calibration"],
                "all rows": whole,
            },
        ),
        table_text(["goal", "result", "verdict"], _goals(result), words=[2]),
        _wrapped(
            "An error is the larger of the estimated and the published figure over the smaller. The lean is "
            "the median of estimated over published. A pair is two forms of one problem at one size, whose "
            "published times differ by a tenth. A range is counted with its kernels left out of the fit that "
            "widens it. What is marked † supplied a constant or a mechanism, so it is weak evidence, and ? "
            "marks an estimate that says it is unsure. All rows were in view while the model was written: "
            "none is a blind test."
        ),
        _pairs(result["pairs"]),
        _errors("by mechanism", result["by_mechanism"]),
        _errors("by source", result["by_source"]),
        _spreads(result["spreads"]),
        _rows(result["rows"]),
        *_remarks(result),
    ]
    return "\n\n".join(filter(None, parts))


def _lead(found: _Json) -> str:
    if not found["pairs"]:
        return "There is no pair of kernels that supplied no constant."
    return (
        f"Speedups are off by a median of {found['median_error']:.2f}×, and by {found['worst_error']:.2f}× "
        f"at worst, in {found['pairs']} pairs of kernels that supplied no constant."
    )


def _goals(result: _Json) -> Iterator[list[str]]:
    whole, speedups, goal = result["all"], result["speedups"], result["goal"]
    for name, found, limit in (
        ("speedups, kernels that supplied no constant", speedups["validation"], goal["median_speedup_error"]),
        ("times, kernels that supplied no constant", result["other_kernels"], goal["median_error"]),
        ("times, all rows", whole, goal["median_error"]),
    ):
        if median := found.get("median_error"):
            yield _verdict(f"median error within {limit:g}×: {name}", f"{median:.2f}×", median <= limit)
    least, most, pairs = goal["least_inside"], goal["most_inside"], speedups["all"]
    for name, part, count, low, high in (
        ("speedups inside their range", pairs.get("inside_left_out"), pairs["pairs"], least, most),
        ("rows inside their range", whole["inside_left_out"], whole["rows"], least, most),
        ("pairs ranked rightly", pairs.get("right_way"), pairs["pairs"], goal["share_ranked"], 1),
        ("rows within 2×", whole["within_worst"], whole["rows"], goal["share_within_worst"], 1),
    ):
        if count:
            asked = f"{low:.0%}" if high == 1 else f"{low:.0%} to {high:.0%}"
            yield _verdict(f"{asked} of {name}", f"{part / count:.0%}", low <= part / count <= high)
    yield _verdict("no row refused", f"{len(result['refused'])}", not result["refused"])


def _verdict(asked: str, found: str, met: bool) -> list[str]:
    return [asked, found, "met" if met else "missed"]


def _speedups(sets: _Json) -> str:
    rows = [
        [name, f"{found['pairs']}", *_ratios(found), f"{found['understated']}", f"{found['inside_left_out']}"]
        for name, found in sets.items()
        if found["pairs"]
    ]
    return table_text(["speedups", "pairs", "median", "worst", "lean", "understated", "in range"], rows)


def _ratios(found: _Json) -> list[str]:
    return [f"{found[key]:.2f}×" for key in ("median_error", "worst_error", "lean")]


def _marked(name: str, entry: _Json) -> str:
    return " ".join([name, *(mark for key, mark in (("calibration", "†"), ("unsure", "?")) if entry[key])])


def _pairs(pairs: Sequence[_Json]) -> str:
    listed = [
        [
            _marked(pair["slower"], pair),
            pair["faster"],
            f"{pair['published']:.2f}×",
            f"{pair['estimated']:.2f}×",
            f"{pair['low']:.2f} to {pair['high']:.2f}",
        ]
        for pair in sorted(pairs, key=lambda pair: pair["calibration"])
    ]
    return table_text(["slower", "faster", "published", "estimated", "range"], listed, words=[1])


def _errors(title: str, sets: _Json) -> str:
    rows = [
        [name, f"{found['rows']}", *_ratios(found), f"{found['within_worst']}", f"{found['inside_left_out']}"]
        for name, found in sets.items()
        if found["rows"]
    ]
    return table_text([title, "rows", "median", "worst", "lean", "in 2×", "in range"], rows)


def _spreads(spreads: _Json) -> str:
    used, fitted = spreads["used"], spreads["fitted"]
    rows = [[cause.replace("_", " "), f"{fitted[cause]:.2f}", f"{used[cause]:.2f}"] for cause in used]
    text = table_text(["standard deviation of the log error", "fitted", "in use"], rows)
    if any(abs(used[cause] - fitted[cause]) > _SPREAD_TOLERANCE for cause in used):
        text += "\nThese differ: the spreads in constants.toml do not come from this fit."
    return text


def _rows(rows: Sequence[_Json]) -> str:
    listed = [
        [
            _marked(row["name"], row),
            row["chip"].removeprefix("Ascend"),
            number(row["published_us"]),
            number(row["us"]),
            f"{number(row['low'])} to {number(row['high'])}",
            f"{row['ratio']:.2f}",
        ]
        for row in rows
    ]
    return table_text(["row", "chip", "published µs", "estimated µs", "range", "ratio"], listed, words=[1])


def _remarks(result: _Json) -> Iterator[str]:
    kernels = defaultdict(set)
    for row in result["rows"]:
        kernels[row["miss"]].add(row["kernel"])
    for miss, names in kernels.items():
        if miss:
            yield _wrapped(f"{', '.join(sorted(names))}: {miss}")
    for row in result["refused"]:
        yield _wrapped(f"{row['name']} was refused: {row['reason']}")


def _wrapped(text: str) -> str:
    return textwrap.fill(text, _WIDTH)
