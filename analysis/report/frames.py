"""Attributions as DataFrames: each figure's data, and what a notebook gets."""

from collections.abc import Iterable, Mapping, Sequence
from math import factorial

import pandas as pd

from analysis.report.ranking import ranked
from analysis.report.tables import pipe_names
from analysis.stats.records import Attribution, CellResult, Factor, Gain


def frame(found: Attribution, rows: Iterable[Mapping[str, object]]) -> pd.DataFrame:
    """Every row says what kind of number it holds."""
    about = {key: getattr(found, key) for key in ("workload", "target", "kind", "cache", "interval")}
    about |= {key: value for key in ("compiler", "timing", "model_version") if (value := getattr(found, key))}
    return pd.DataFrame([{**about, **row} for row in rows])


def cells_frame(found: Attribution) -> pd.DataFrame:
    published_us = {time.cell: time.us for time in found.published}
    imported_us = {time.cell: time.us for time in found.anchors if time.kind == "imported"}
    rows = (
        {
            "cell": cell.name,
            **{f"level of {factor}": cell.levels[factor] for factor in found.levels},
            "status": cell.status,
            "time_us": cell.us,
            "low_us": cell.low,
            "high_us": cell.high,
            "speedup": cell.over_baseline.speedup,
            "published_us": published_us.get(cell.name, float("nan")),
            **({"imported_us": imported_us.get(cell.name, float("nan"))} if imported_us else {}),
        }
        for cell in found.cells
    )
    return frame(found, rows)


def factors_frame(found: Attribution) -> pd.DataFrame:
    every = 1 if found.is_ladder else factorial(len(ranked(found)))

    def row(name: str, credit: Factor | Gain) -> dict[str, object]:
        factor = credit if isinstance(credit, Factor) else Factor()
        return {
            "toggle": name,
            "speedup": credit.speedup,
            "low": credit.low,
            "high": credit.high,
            "share": factor.share,
            "verdict": credit.verdict,
            "on_top_of": credit.on_top_of if isinstance(credit, Gain) else "",
            "saved_us": factor.saved.us,
            "alone": factor.alone.speedup,
            "left_out": factor.left_out.speedup,
            "least": credit.order.least,
            "most": credit.order.most,
            "orders": found.orders.count if found.orders.leads or not found.orders.count else every,
        }

    return frame(found, (row(*item) for item in found.credits.items()))


def effects_frame(found: Attribution) -> pd.DataFrame:
    fields = ("speedup", "low", "high", "variation", "verdict")
    rows = (
        {"term": " × ".join(e.toggles), **{name: getattr(e, name) for name in fields}} for e in found.effects
    )
    return frame(found, rows)


def cell_edges(found: Attribution) -> list[tuple[CellResult, str, CellResult]]:
    """Every pair of cells that one toggle sets apart: from, toggle, to."""
    cells = {frozenset(cell.on): cell for cell in found.cells}
    return [
        (cell, name, cells[on | {name}])
        for on, cell in cells.items()
        for name in found.toggles
        if name not in on and on | {name} in cells
    ]


def edges_frame(found: Attribution) -> pd.DataFrame:
    verdicts = {name: credit.verdict for name, credit in found.credits.items()}
    rows = (
        {
            "from": start.name,
            "toggle": name,
            "to": end.name,
            "speedup": start.us / end.us,
            "toggle_verdict": verdicts[name],
        }
        for start, name, end in cell_edges(found)
    )
    return frame(found, rows)


def pipes_frame(found: Attribution) -> pd.DataFrame:
    rows = (
        {"cell": cell.name, "pipe": pipe, "busy_us": cell.facts[fact], "cell_us": cell.us}
        for cell in found.cells
        for fact, pipe in pipe_names(found).items()
        if fact in cell.facts
    )
    return frame(found, rows)


def across_frame(attributions: Sequence[Attribution]) -> pd.DataFrame:
    def with_total(found: Attribution) -> pd.DataFrame:
        total = frame(found, [{"toggle": "(total)", **vars(found.total), "verdict": found.verdict}])
        return pd.concat([factors_frame(found), total]).assign(grid=found.label)

    return pd.concat(map(with_total, attributions), ignore_index=True)
