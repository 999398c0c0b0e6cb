"""The validation as text: the goals first, then the evidence."""

from __future__ import annotations

import textwrap
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from study.targets.ascend_model.model.explain import number

_Json = Mapping[str, Any]
_WIDTH = 100
_SPREAD_TOLERANCE = 0.011  # they are given to two decimals


def as_text(result: _Json) -> str:
    whole = result["all"]
    sets = {
        "all rows": whole,
        "rows that supplied no constant": result["validation"],
        "rows that supplied one †": result["calibration"],
    }
    parts = [
        f"Estimates against {whole['rows']} times that others measured on Ascend cards; "
        f"compiler: {result['compiler']}.",
        _table(["goal", "result", ""], list(_goals(result)), left=3),
        _errors("", sets),
        _wrapped(
            "An error is the larger of the two times over the smaller. A range is counted with "
            "the row's kernel left out of the fit that widens it. Pairs are configurations of one problem "
            "whose published times differ by a tenth. Rows marked † supplied a constant, so they are weak "
            "evidence. All were known while the model was written: none is a blind test of its structure."
        ),
        _errors("by mechanism", result["by_mechanism"]),
        _errors("by source", result["by_source"]),
        _spreads(result["spreads"]),
        _rows(result["rows"]),
        *_remarks(result),
    ]
    return "\n\n".join(parts)


def _goals(result: _Json) -> Iterator[list[str]]:
    whole, goal = result["all"], result["goal"]
    within, inside = whole["within_worst"] / whole["rows"], whole["inside_left_out"] / whole["rows"]
    ranked, refused = whole["ranked_rightly"] / max(whole["pairs"], 1), len(result["refused"])
    median, least, most = whole["median_error"], goal["least_inside"], goal["most_inside"]
    for asked, found, met in (
        (f"median error within {goal['median_error']:g}×", f"{median:.2f}×", median <= goal["median_error"]),
        (
            f"{goal['share_within_worst']:.0%} of rows within {goal['worst_error']:g}×",
            f"{within:.0%}",
            within >= goal["share_within_worst"],
        ),
        ("no row refused", f"{refused}", not refused),
        (
            f"{goal['share_ranked']:.0%} of pairs ranked rightly",
            f"{ranked:.0%}",
            ranked >= goal["share_ranked"],
        ),
        (f"{least:.0%} to {most:.0%} of rows inside their range", f"{inside:.0%}", least <= inside <= most),
    ):
        yield [asked, found, "met" if met else "missed"]


def _errors(title: str, sets: _Json) -> str:
    rows = [
        [
            name,
            f"{found['rows']}",
            f"{found['median_error']:.2f}×",
            f"{found['worst_error']:.2f}×",
            f"{found['within_worst']}",
            f"{found['inside_left_out']}",
            f"{found['ranked_rightly']}/{found['pairs']}" if found["pairs"] else "",
        ]
        for name, found in sets.items()
        if found["rows"]
    ]
    return _table([title, "rows", "median", "worst", "in 2×", "in range", "ranked"], rows)


def _spreads(spreads: _Json) -> str:
    used, fitted = spreads["used"], spreads["fitted"]
    rows = [[cause.replace("_", " "), f"{fitted[cause]:.2f}", f"{used[cause]:.2f}"] for cause in used]
    text = _table(["standard deviation of the log error", "fitted", "in use"], rows)
    stale = any(abs(used[cause] - fitted[cause]) > _SPREAD_TOLERANCE for cause in used)
    return text + "\nThese differ: the spreads in constants.toml do not come from this fit." * stale


def _rows(rows: Sequence[_Json]) -> str:
    listed = [
        [
            row["name"] + " †" * row["calibration"],
            row["chip"].removeprefix("Ascend"),
            number(row["published_us"]),
            number(row["us"]),
            f"{number(row['low'])} to {number(row['high'])}",
            f"{row['ratio']:.2f}",
        ]
        for row in rows
    ]
    return _table(["row", "chip", "published µs", "estimated µs", "range", "ratio"], listed, left=2)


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


def _table(header: Sequence[str], rows: Sequence[Sequence[str]], left: int = 1) -> str:
    """The first `left` columns are flush left."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    formats = [f"{{:{'<' if index < left else '>'}{width}}}" for index, width in enumerate(widths)]
    return "\n".join("  ".join(formats).format(*row).rstrip() for row in (header, *rows))
