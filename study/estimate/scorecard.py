"""The validation as text: the errors with each source left out, then the evidence."""

from __future__ import annotations

import textwrap
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from analysis.formats import number, plural
from analysis.report.printing import table_text
from study.targets.ascend_model.model.constants import constants

_Json = Mapping[str, Any]
_WIDTH = 100
_SPREAD_TOLERANCE = 0.011  # spreads are rounded to two decimals, and may differ by one in the last
_SIZES = ("median_error", "ninth_decile_error", "worst_error", "lean")
_METHOD = (
    "An error is the larger of the estimated and the published figure over the smaller. The lean is the "
    "median of estimated over published. A speedup is between two forms of one problem at one size, whose "
    "published times differ by a tenth; the other pairs are level. To leave a source out, the constants that "
    "it supplied and the ranges' spreads are fitted anew to the other sources, and the weaknesses that it "
    "showed are forgotten. A row that still rests on its source is set aside, and marked †. The model's "
    "mechanisms were chosen with most rows in view, so only the first try is a blind test: those estimates "
    "were noted as their rows were added, by the model of that day. "
    "A ? marks an estimate that says it is unsure."
)


def as_text(result: _Json) -> str:
    left_out, first_try = result["left_out"], result["first_try"]
    parts = [
        _wrapped(" ".join(_opening_sentences(result))),
        _errors(
            "estimated against published",
            {
                "speedups, source left out": left_out["speedups"],
                "times, source left out": left_out["times"],
                "speedups, at the first try": first_try["speedups"],
                "times, at the first try": first_try["times"],
                "speedups, with the model in use": result["speedups"]["all"],
                "level pairs, with the model in use": result["speedups"]["level"],
                "times, with the model in use": result["all"],
                "of those, the times set aside †": left_out["set_aside"],
            },
        ),
        _wrapped(_METHOD),
        _sources(result),
        table_text(["goal, with each source left out", "result", "verdict"], _goals(result), words=[2]),
        _pairs(result["pairs"]),
        _errors("times by mechanism, in use", result["by_mechanism"]),
        _refitted(result["left_out_by_source"]),
        _spreads(result["spreads"]),
        _rows(result["rows"]),
        *_remarks(result),
    ]
    return "\n\n".join(filter(None, parts))


def _opening_sentences(result: _Json) -> Iterator[str]:
    yield (
        f"These are estimates, against {result['all']['rows']} times that others measured on Ascend cards, "
        f"from {plural(len(result['by_source']), 'source')}."
    )
    speedups, times = result["left_out"]["speedups"], result["left_out"]["times"]
    yield f"With each whole source left out in turn, {_off_by(speedups['pairs'], 'speedup', speedups)}."
    yield f"Likewise, {_off_by(times['rows'], 'time', times)}."


def _off_by(count: int, noun: str, found: _Json) -> str:
    if not count:
        return f"no {noun} can be estimated"
    return (
        f"the median error of {plural(count, noun)} is {found['median_error']:.2f}×, and one in ten is off "
        f"by {found['ninth_decile_error']:.2f}× or more"
    )


def _goals(result: _Json) -> Iterator[list[str]]:
    times, pairs, goal = result["left_out"]["times"], result["left_out"]["speedups"], result["goal"]
    for name, found, limit in (
        ("speedups", pairs, goal["median_speedup_error"]),
        ("times", times, goal["median_error"]),
    ):
        if median := found.get("median_error"):
            yield _verdict(f"median error of {name} within {limit:g}×", f"{median:.2f}×", median <= limit)
    least, most = goal["least_inside"], goal["most_inside"]
    for name, part, count, low, high in (
        ("speedups inside their range", pairs.get("inside_range"), pairs["pairs"], least, most),
        ("times inside their range", times.get("inside_range"), times["rows"], least, most),
        ("pairs ranked rightly", pairs.get("right_way"), pairs["pairs"], goal["share_ranked"], 1),
        ("times within 2×", times.get("within_worst"), times["rows"], goal["share_within_worst"], 1),
    ):
        if count:
            asked = f"{low:.0%}" if high == 1 else f"{low:.0%} to {high:.0%}"
            yield _verdict(f"{asked} of {name}", f"{part / count:.0%}", low <= part / count <= high)
    yield _verdict("no row refused", f"{len(result['refused'])}", not result["refused"])


def _verdict(asked: str, found: str, met: bool) -> list[str]:
    return [asked, found, "met" if met else "missed"]


def _errors(title: str, sets: _Json) -> str:
    rows = [
        [name, f"{count}", *(_ratio(found, key) for key in _SIZES), f"{found.get('inside_range', '')}"]
        for name, found in sets.items()
        if (count := found["rows"] if "rows" in found else found["pairs"])
    ]
    return table_text([title, "count", "median", "1 in 10", "worst", "lean", "in range"], rows)


def _ratio(found: _Json, key: str) -> str:
    return f"{found[key]:.2f}×" if key in found else ""


def _sources(result: _Json) -> str:
    rows = [
        [
            source,
            f"{found['times']['rows']} of {result['by_source'][source]['rows']}",
            _ratio(found["times"], "median_error"),
            _ratio(found["times"], "lean"),
            f"{found['speedups']['pairs']}",
            _ratio(found["speedups"], "median_error"),
        ]
        for source, found in result["left_out_by_source"].items()
    ]
    return table_text(["source left out", "times", "median", "lean", "speedups", "median"], rows)


def _refitted(by_source: _Json) -> str:
    """The table of each constant's value in use, and its value with a source left out."""
    rows = [
        [source, name, number(constants()[name].value), number(value)]
        for source, found in by_source.items()
        for name, value in found["refitted"].items()
    ]
    return table_text(["source left out", "constant", "in use", "refitted"], rows, words=[1])


def _marked(name: str, entry: _Json) -> str:
    return name + ("" if entry["counts"] else " †") + (" ?" if entry["unsure"] else "")


def _pairs(pairs: Sequence[_Json]) -> str:
    listed = [
        [
            _marked(pair["slower"], pair),
            pair["faster"],
            f"{pair['published']:.2f}×",
            f"{pair['left_out']:.2f}×" if pair["counts"] else "",
            f"{pair['estimated']:.2f}×",
            f"{pair['low']:.2f} to {pair['high']:.2f}",
        ]
        for pair in sorted(pairs, key=lambda pair: not pair["counts"])
    ]
    return table_text(["slower", "faster", "published", "left out", "in use", "range"], listed, words=[1])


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
            number(row["left_out_us"]) if row["counts"] else "",
            number(row["us"]),
            f"{number(row['low'])} to {number(row['high'])}",
            f"{row['ratio']:.2f}",
        ]
        for row in rows
    ]
    header = ["row", "chip", "published µs", "estimated, left out", "in use", "range", "ratio"]
    return table_text(header, listed, words=[1])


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
