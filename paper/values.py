"""Every number that the paper and the manual quote, as the text that they print."""

import re
from collections.abc import Iterable
from typing import Any

from analysis.formats import as_given, count, number, percent, times
from analysis.report.finding import finding
from analysis.report.phrases import speedup, time_and_bounds, with_range
from analysis.report.setting import describe_compiler
from analysis.stats.records import Attribution, Cause, CellResult, Ratio
from paper.recorded import (
    FASTEST,
    LARGE,
    OVERLAPPED,
    Document,
    Recorded,
    draws_as_low_as_published,
    overlap_times_us,
    paired_speedup,
    race_leads,
    race_times_us,
)
from paper.tables import all_tables, card_table, cell_us

Values = dict[str, Any]


def quoted_values(recorded: Recorded) -> Values:
    runs = recorded.runs
    tutorial, released, newest = recorded.compilers
    before, after = tutorial.published
    fastest, batches = runs["ascend-fastest"], runs["ascend-batches"].grids
    rivals = _times_by_workload(runs["ascend-rivals"].grids)
    gpu = runs["h100"].results[0].provenance
    return {
        "published": {
            "before": as_given(before.us),
            "after": as_given(after.us),
            "total": times(tutorial.published_speedup),
        },
        "anchored": _grid(tutorial.answer),
        "unanchored": _grid(tutorial),
        "draws_as_low_as_published": count(draws_as_low_as_published(runs["ascend"])),
        "only_flat_load": _one_edit(recorded.one_edit("flat-load")),
        "only_subtraction": _one_edit(recorded.one_edit("subtraction")),
        "released": _grid(released),
        "newest": _grid(newest),
        "queueing": {"then": _fewer_programs_last(tutorial.answer), "now": _fewer_programs_last(released)},
        "one_row": _grid(batches[0]),
        "many_rows": _grid(batches[-1]),
        "fastest": {
            "us": _ranged_us(fastest.grid().cell(FASTEST)),
            "over_rewrite": with_range(paired_speedup(fastest, "grid", FASTEST)),
            "over_grid": _extent(us["grid"] / us["strips"] for us in rivals),
            "behind_best": percent(max(us["strips"] / min(us.values()) for us in rivals) - 1),
            **_ascend_race(recorded.ascend_peers),
        },
        "small": _grid(runs["h100"].grid()),
        "large": _grid(runs["h100"].grid(LARGE)),
        "overlap": _overlap(recorded.overlap),
        "operation": _grid(runs["h100-split-k"].grids[0]),
        "diff": _grid(runs["h200-diff"].grids[0]),
        "cross_entropy": _grid(runs["h100-cross-entropy"].grids[0]),
        "validation": _validation(recorded.validation),
        "peers": _gpu_race(recorded),
        "versions": {name: gpu[name] for name in ("torch", "triton", "driver")},
        "tables": {name: vars(table) for name, table in all_tables(recorded).items()},
        "cards": [
            {"finding": " ".join(finding(card.grid())), "table": vars(card_table(card, recorded))}
            for card in recorded.cards.values()
        ],
    }


def _ratio(value: Ratio) -> Values:
    return {"x": speedup(value), "ranged": with_range(value)}


def _ranged_us(cell: CellResult) -> str:
    return "{} µs ({})".format(*time_and_bounds(cell))


def _one_edit(found: Attribution) -> Values:
    return {**_grid(found.answer), "unanchored": _grid(found)}


def _extent(ratios: Iterable[float]) -> str:
    ordered = sorted(ratios)
    return f"{ordered[0]:.2f}× to {ordered[-1]:.2f}×"


def _why(cause: Cause) -> Values:
    return {
        "fact": cause.fact,
        "operation": cause.operation,
        "off": number(cause.off, 2),
        "on": number(cause.on, 2),
        "cell": cause.off_cell,
    }


def _grid(found: Attribution) -> Values:
    def fact(name: str, value: float) -> str:
        return (percent if found.fact_units[name] == "share" else count)(value)

    variations = found.firmness.variations.values()
    return {
        "compiler": describe_compiler(found),
        "repeats": count(found.repeats),
        "total": _ratio(found.total),
        "factor": {name: _ratio(credit) for name, credit in found.credits.items()},
        "why": {name: _why(causes[0]) for name, causes in (found.causes or {}).items() if causes},
        "alone": {name: speedup(factor.alone) for name, factor in found.factors.items()},
        "removing": {name: speedup(factor.left_out) for name, factor in found.factors.items()},
        "kernels": {cell.name: {k.name: number(k.us, 2) for k in cell.kernels} for cell in found.cells},
        "us": {cell.name: number(cell.us) for cell in found.cells},
        "ends": {"start": cell_us(found.cell(found.start)), "end": cell_us(found.cell(found.end))},
        "end_us": _ranged_us(found.cell(found.end)),
        "speedup": {cell.name: _ratio(cell.over_baseline) for cell in found.cells},
        "facts": {cell.name: {name: fact(name, n) for name, n in cell.facts.items()} for cell in found.cells},
        "ordering": {f"{o.larger}>{o.smaller}": percent(o.fraction) for o in found.firmness.orderings},
        "reworded": {n: _ratio(f) for v in variations if not v.parts for n, f in v.factors.items()},
        "parts": {re.sub(r"\W", "_", n): _ratio(part) for v in variations for n, part in v.parts.items()},
    }


def _validation(validation: Document) -> Values:
    def errors(found: Document, counted: str) -> Values:
        sizes = ("median_error", "ninth_decile_error", "worst_error")
        figures = {"count": found[counted], **{name: f"{number(found[name])}×" for name in sizes}}
        if "inside_range" in found:
            figures["inside"] = percent(found["inside_range"] / found[counted])
        return figures

    left_out, by_source = validation["left_out"], validation["left_out_by_source"].values()
    medians = [found["times"]["median_error"] for found in by_source if found["times"]["rows"]]
    return {
        "speedups": errors(left_out["speedups"], "pairs"),
        "times": errors(left_out["times"], "rows"),
        "set_aside": left_out["set_aside"]["rows"],
        "by_source": _extent(medians),
        "first_speedups": errors(validation["first_try"]["speedups"], "pairs"),
        "first_times": errors(validation["first_try"]["times"], "rows"),
        "all_speedups": errors(validation["speedups"]["all"], "pairs"),
        "all": errors(validation["all"], "rows"),
        "kernels": len({row["kernel"] for row in validation["rows"]}),
        "sources": len(by_source),
    }


def _fewer_programs_last(found: Attribution) -> str:
    """What `grid` buys on top of the other two toggles if it keeps the narrow tile."""
    narrow = found.firmness.variations["same-tile"].speedup
    return f"{number(narrow / found.cell('cat+align').over_baseline.speedup, 2)}×"


def _times_by_workload(grids: list[Attribution]) -> list[dict[str, float]]:
    """Each workload's times by cell. Toggles that exclude each other split a workload's grid."""
    times_us: dict[str, dict[str, float]] = {}
    for found in grids:
        times_us.setdefault(found.workload, {}).update({cell.name: cell.us for cell in found.cells})
    return list(times_us.values())


def _ascend_race(race: Document) -> Values:
    ahead = sorted(race_leads(race, "vllm-ascend").values(), key=lambda lead: lead.speedup)
    ranges = {(row["workload"], row["name"]): row for row in race["rows"] if row["layout"] == "token-major"}
    workloads = {workload for workload, _ in ranges}
    return {
        "shapes": len(ahead),
        "least_lead": with_range(ahead[0]),
        "most_lead": with_range(ahead[-1]),
        "overlapping": sum(
            ranges[w, "ours"]["high_us"] >= ranges[w, "vllm-ascend"]["low_us"] for w in workloads
        ),
    }


def _overlap(record: Document) -> Values:
    us = overlap_times_us(record)

    def slowdowns(timing: str) -> list[float]:
        return [us[timing, OVERLAPPED][size] / plain for size, plain in us[timing, "none"].items()]

    return {
        "slower": _extent([*slowdowns("in-context"), *slowdowns("after-product")]),
        "faster": _extent(1 / slowdown for slowdown in slowdowns("back-to-back")),
        "vllm": {
            timing.replace("-", "_"): _extent(
                us[timing, "vllm"][size] / ours for size, ours in us[timing, "none"].items()
            )
            for timing in record["methods"]
        },
    }


def _gpu_race(recorded: Recorded) -> Values:
    """In context, at the sizes that have slot indices."""
    found = {key: us for key, us in race_times_us(recorded.sizes).items() if "indices" not in key[0]}
    large = [us for (workload, _), us in found.items() if re.match("batch=(256|1024),", workload)]
    host = recorded.host_time
    return {
        "copy_from_256": _extent(us["ours"] / us["copy"] for us in large),
        "vllm": _extent(
            us["vllm"] / us["ours"] for (_, layout), us in found.items() if layout == "token-major"
        ),
        "host": {"us": number(host["ours_us"]), "x": times(host["ratio"]), "method": host["method"]},
    }
