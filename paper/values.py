"""Every number that the paper and the manual quote, as the text that they print."""

import re
from typing import Any

from analysis.formats import as_given, count, number, percent, times
from analysis.report.captions import bounds
from analysis.report.finding import finding
from analysis.stats.records import Attribution, Ratio
from paper.recorded import LARGE, Recorded, Run, draws_faster
from paper.tables import all_tables, card_table, peer_times_us

Values = dict[str, Any]


def quoted_values(recorded: Recorded) -> Values:
    runs = recorded.runs
    warm, extended, large = runs["ascend"].note, runs["ascend-extended"], runs["h100"].grids[LARGE]
    one_row, many_rows = runs["ascend-qwen"].grids.values()
    return {
        "warm": _grid(warm) | _firmness(warm) | _parts(warm) | _after_plain_store(runs["ascend"]),
        "cold": _grid(runs["ascend-cold"].note),
        "other_library": _grid(runs["ascend-other-library"].note),
        "one_row": _grid(one_row),
        "many_rows": _grid(many_rows) | _parts(many_rows),
        "extended": _grid(extended.note)
        | {"faster_in": {c.name: percent(draws_faster(extended, c.name)) for c in extended.note.cells}},
        "small": _grid(runs["h100"].note),
        "large": _grid(large),
        "large_over_copy": times(large.cell(large.best).us / peer_times_us(recorded.peers, "copy")[-2]),
        "small_extended": _grid(runs["h100-extended"].note),
        "large_layouts": _grid(runs["h100-layouts"].grids[LARGE]),
        "validation": _validation(recorded.validation["validation"]),
        "peers": _peers(recorded),
        "versions": {**runs["ascend"].results.provenance, **_versions(runs["h100"].results.provenance)},
        "tables": {name: vars(table) for name, table in all_tables(recorded).items()},
        "cards": [
            {"finding": " ".join(finding(card.note)), "table": vars(card_table(card, recorded))}
            for card in recorded.cards.values()
        ],
    }


def _versions(provenance: Any) -> Values:
    return {name: provenance[name] for name in ("torch", "triton", "driver")}


def _ratio(value: Ratio) -> Values:
    return {"x": times(value.speedup), "range": bounds(value)}


def _grid(found: Attribution) -> Values:
    def fact(name: str, value: float) -> str:
        return (percent if found.fact_units[name] == "share" else count)(value)

    controls = [abs(control.worst - 1) for control in found.noise.controls]
    return {
        "device": found.device,
        "repeats": count(found.repeats),
        "total": _ratio(found.total),
        "factor": {name: _ratio(credit) for name, credit in found.credits.items()},
        "share": {name: percent(factor.share) for name, factor in found.factors.items()},
        "least": {name: times(credit.order.least) for name, credit in found.credits.items()},
        "most": {name: times(credit.order.most) for name, credit in found.credits.items()},
        "us": {cell.name: number(cell.us) for cell in found.cells},
        "speedup": {cell.name: _ratio(cell.over_baseline) for cell in found.cells},
        "facts": {cell.name: {name: fact(name, n) for name, n in cell.facts.items()} for cell in found.cells},
        "best": found.best,
        "worst_control": percent(max(controls, default=float("nan")), 1),
    }


def _firmness(found: Attribution) -> Values:
    firmness, (before, after) = found.firmness, found.published
    assert firmness.calibrated
    return {
        "published": {
            "before": as_given(before.us),
            "after": as_given(after.us),
            "total": times(found.published_speedup),
            "gap_before": times(before.ours_over_published),
            "gap_after": times(after.ours_over_published),
        },
        "ordering": {f"{each.larger}>{each.smaller}": percent(each.fraction) for each in firmness.orderings},
        "constant": {
            "name": firmness.constants[0].constant,
            "explains": percent(firmness.constants[0].explains),
        },
        "reworded": {name: _ratio(f) for name, f in firmness.variations["plain-store"].factors.items()},
        "calibrated": {"agreed": firmness.calibrated.agreed, "within": f"{firmness.calibrated.tolerance:g}×"},
    }


def _parts(found: Attribution) -> Values:
    parts = found.firmness.variations["same-tile"].parts
    return {"parts": {re.sub(r"\W", "_", name): _ratio(part) for name, part in parts.items()}}


def _after_plain_store(run: Run) -> Values:
    before = run.results.timings.query("cell == 'cat' and role == 'variation:plain-store'")
    return {"align_after_plain_store": times(before["time_us"].median() / run.note.cell("cat+align").us)}


def _validation(errors: dict[str, Any]) -> Values:
    median, worst = times(errors["median_error"]), times(errors["worst_error"])
    return {"rows": errors["rows"], "inside": errors["inside_range"], "median": median, "worst": worst}


def _peers(recorded: Recorded) -> Values:
    def over(first: str, second: str) -> str:
        pairs = zip(peer_times_us(recorded.peers, first), peer_times_us(recorded.peers, second), strict=True)
        ratios = [a / b for a, b in pairs]
        return f"{times(min(ratios))} to {times(max(ratios))}"

    def compared(ours: str) -> Values:
        return {
            "causal_conv1d": over("causal-conv1d", ours),
            "fla": over("fla-core", ours),
            "plain_copy": over(ours, "copy"),
            "overlapped_copy": over(ours, "copy, overlapped"),
        }

    host = recorded.host_time
    return {
        "ours": compared("ours"),
        "alone": compared("ours, no overlap"),
        "host": {"us": number(host["ours_us"]), "x": times(host["ratio"]), "method": host["method"]},
    }
