"""Every number that the paper and the manual quote, as the text that they print."""

import re
from collections.abc import Iterable
from typing import Any

from analysis.formats import as_given, between, count, number, percent, times
from analysis.report.captions import bounds
from analysis.report.finding import finding
from analysis.stats.records import Attribution, Ratio
from paper.recorded import LARGE, Document, Recorded, race_times_us
from paper.tables import all_tables, card_table, leads

Values = dict[str, Any]
FASTEST = "by_column+strips+trans_2d"


def quoted_values(recorded: Recorded) -> Values:
    runs = recorded.runs
    tutorial, released, august = recorded.compilers
    before, after = tutorial.published
    fastest, batches = runs["ascend-fastest"].grid(), runs["ascend-batches"].grids
    gpu = runs["h100"].results[0].provenance
    return {
        "published": {
            "before": as_given(before.us),
            "after": as_given(after.us),
            "total": times(tutorial.published_speedup),
            "miss_before": times(before.ours_over_published),
            "miss_after": times(1 / after.ours_over_published),
            "slowdown": times(released.cell(released.end).us / after.us),
        },
        "anchored": _grid(tutorial.answer),
        "blind": _grid(tutorial),
        "released": _grid(released),
        "august": _grid(august),
        "queueing": {"then": _fewer_programs_last(tutorial.answer), "now": _fewer_programs_last(released)},
        "one_row": _grid(batches[0]),
        "many_rows": _grid(batches[-1]),
        "fastest": {
            "us": number(fastest.cell(FASTEST).us),
            "over_rewrite": times(fastest.cell("grid").us / fastest.cell(FASTEST).us),
            "behind_best": percent(_most_behind(runs["ascend-rivals"].grids, "strips") - 1, 1),
            **_ascend_race(recorded.ascend_peers),
        },
        "small": _grid(runs["h100"].grid()),
        "large": _grid(runs["h100"].grid(LARGE)),
        "overlap": {t.replace("-", "_"): _all_on(runs[f"h100-overlap-{t}"].grid()) for t in recorded.peers},
        "story": _grid(runs["h100-cross-entropy"].grids[0]),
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
    return {"x": times(value.speedup), "range": bounds(value)}


def _extent(ratios: Iterable[float]) -> str:
    ordered = sorted(ratios)
    return f"{ordered[0]:.2f}× to {ordered[-1]:.2f}×"


def _grid(found: Attribution) -> Values:
    def fact(name: str, value: float) -> str:
        return (percent if found.fact_units[name] == "share" else count)(value)

    variations = found.firmness.variations.values()
    return {
        "device": found.device,
        "repeats": count(found.repeats),
        "total": _ratio(found.total),
        "factor": {name: _ratio(credit) for name, credit in found.credits.items()},
        "share": {name: percent(factor.share) for name, factor in found.factors.items()},
        "alone": {name: times(factor.alone.speedup) for name, factor in found.factors.items()},
        "removing": {name: times(factor.left_out.speedup) for name, factor in found.factors.items()},
        "us": {cell.name: number(cell.us) for cell in found.cells},
        "ends": {"start": number(found.cell(found.start).us), "end": number(found.cell(found.end).us)},
        "end_range": between(found.cell(found.end).low, found.cell(found.end).high),
        "speedup": {cell.name: _ratio(cell.over_baseline) for cell in found.cells},
        "facts": {cell.name: {name: fact(name, n) for name, n in cell.facts.items()} for cell in found.cells},
        "best": found.best,
        "ordering": {f"{o.larger}>{o.smaller}": percent(o.fraction) for o in found.firmness.orderings},
        "reworded": {n: _ratio(f) for v in variations if not v.parts for n, f in v.factors.items()},
        "parts": {re.sub(r"\W", "_", n): _ratio(part) for v in variations for n, part in v.parts.items()},
    }


def _validation(validation: Document) -> Values:
    def errors(found: Document) -> Values:
        return {
            "rows": found["rows"],
            "median": times(found["median_error"]),
            "worst": times(found["worst_error"]),
            "within": percent(found["within_worst"] / found["rows"]),
            "inside": percent(found["inside_left_out"] / found["rows"]),
            "ranked": percent(found["ranked_rightly"] / found["pairs"]),
        }

    kernels = len({row["kernel"] for row in validation["rows"]})
    return {
        "all": errors(validation["all"]),
        "unfitted": errors(validation["validation"]),
        "kernels": kernels,
    }


def _fewer_programs_last(found: Attribution) -> str:
    """What `grid` buys on top of the other two toggles if it keeps the narrow tile."""
    return times(
        found.firmness.variations["same-tile"].speedup / found.cell("cat+align").over_baseline.speedup
    )


def _all_on(found: Attribution) -> str:
    return times(max(found.cells, key=lambda cell: len(cell.on)).over_baseline.speedup)


def _most_behind(grids: list[Attribution], name: str) -> float:
    """The most that any cell beats this one by. Toggles that exclude each other split a workload's grid."""
    times_us: dict[str, dict[str, float]] = {}
    for found in grids:
        times_us.setdefault(found.workload, {}).update({cell.name: cell.us for cell in found.cells})
    return max(cells[name] / min(cells.values()) for cells in times_us.values())


def _ascend_race(race: Document) -> Values:
    shapes = race_times_us(race, "token-major").values()
    ahead = [us for us in shapes if us["vllm-ascend"] >= 2 * us["ours"]]
    rest = [us for us in shapes if us not in ahead]
    return {
        "shapes": len(shapes),
        "lead": _extent(us["vllm-ascend"] / us["ours"] for us in shapes),
        "twice": len(ahead),
        "rest_over_copy": _extent(us["ours"] / us["copy"] for us in rest),
    }


def _gpu_race(recorded: Recorded) -> Values:
    def compared(timing: str) -> Values:
        found = {**race_times_us(recorded.sizes[timing]), **race_times_us(recorded.peers[timing])}
        found = {key: us for key, us in found.items() if "indices" not in key[0]}

        def from_batch(least: int) -> list[dict[str, float]]:
            return [
                us
                for (w, _), us in found.items()
                if (b := re.match(r"batch=(\d+)", w)) and int(b[1]) >= least
            ]

        return {
            "cases": len(found),
            "behind": sum(leads(us) < 1 for us in found.values()),
            "best": _extent(map(leads, found.values())),
            "best_from_64": _extent(map(leads, from_batch(64))),
            "copy_from_256": _extent(us["ours"] / us["copy"] for us in from_batch(256)),
            "vllm": _extent(
                us["vllm"] / us["ours"] for (_, layout), us in found.items() if layout == "token-major"
            ),
        }

    host = recorded.host_time
    return {
        **{timing.replace("-", "_"): compared(timing) for timing in recorded.peers},
        "host": {"us": number(host["ours_us"]), "x": times(host["ratio"]), "method": host["method"]},
    }
