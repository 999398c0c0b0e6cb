"""A run's rows as grids: one per compiler, workload, target, kind, cache policy and set of toggles."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from analysis.anchors import read_anchors
from analysis.errors import AnalysisError
from analysis.results import MAX_CELLS, MAX_TOGGLES, Results, ToggleInfo, label_column
from analysis.stats.timed_grid import TimedGrid, with_defaults
from analysis.stats.toggle_rules import by_factor, cell_count, mask_offsets, separate_grids

_KEYS = {"workload": "", "target": "", "kind": "imported", "cache": ""}
_DEFAULTS = {**_KEYS, "role": "cell", "status": "ok", "reason": "", "cell": ""}


def split_grids(results: Results) -> list[TimedGrid]:
    names = [toggle.name for toggle in results.toggles]
    _check(results.timings, results.toggles)
    if label_column("compiler", names) in results.timings:
        return [grid for one in _by_compiler(results, names) for grid in split_grids(one)]
    timings = results.timings.reset_index(drop=True)
    on = timings[names].astype(int)
    rows = with_defaults(timings.drop(columns=names), _DEFAULTS)
    rows["time_us"] = pd.to_numeric(rows["time_us"], errors="coerce")
    bad = (rows["status"] == "ok") & ~(np.isfinite(rows["time_us"]) & (rows["time_us"] > 0))
    if bad.any():
        row = int(bad.idxmax())
        raise AnalysisError(
            f"Row {row + 1} of the timings has the time {timings['time_us'][row]}. "
            "Give a positive time, or remove the row."
        )
    if results.anchors:
        results = _with_anchors(results, rows)
    grids = []
    toggle_sets = separate_grids(results.toggles)
    for (workload, target, kind, cache), group in rows.groupby(list(_KEYS), sort=False):
        for toggles in toggle_sets:
            offsets = mask_offsets(toggles)
            inside = list(offsets)
            mine = group[on.loc[group.index].drop(columns=inside).sum(axis=1) == 0]
            mine = mine.assign(mask=on.loc[mine.index, inside].to_numpy() @ list(offsets.values()))
            grids.append(
                TimedGrid(results, workload, target, kind, cache, toggles, mine.assign(repeat=_repeats(mine)))
            )
            _check_names(grids[-1])
    return grids


def _with_anchors(results: Results, rows: pd.DataFrame) -> Results:
    """Adds the times of `--anchor` to the published ones."""
    if "estimated" not in set(rows["kind"]):
        raise AnalysisError(
            "--anchor gives an estimate your own times, and these are no estimates. Leave it out."
        )
    workloads = list(dict.fromkeys([*rows["workload"], *results.workload_fields]))
    own = read_anchors(results.anchors, results.toggles, results.held_on, workloads)
    return replace(results, published=(*results.published, *own))


def _by_compiler(results: Results, toggles: Sequence[str]) -> Iterator[Results]:
    compiler, mark = (label_column(name, toggles) for name in ("compiler", "reconstructed"))
    timings = with_defaults(results.timings, {compiler: results.compiler})
    for name, rows in timings.groupby(compiler, sort=False):
        reconstructed = bool(rows[mark].any()) if mark in rows else results.reconstructed
        yield replace(
            results, timings=rows.drop(columns=compiler), compiler=name, reconstructed=reconstructed
        )


def _check_names(grid: TimedGrid) -> None:
    name, cells = Counter(map(grid.name, grid.masks)).most_common(1)[0]
    if cells > 1:
        raise AnalysisError(f"Two cells would both be called {name!r}. Rename the toggle that causes it.")


def _repeats(rows: pd.DataFrame) -> pd.Series:
    estimated = (rows["kind"] == "estimated").any()
    for column in ("draw", "block") if estimated else ("block",):
        if column in rows and rows[column].notna().any():
            return rows[column]
    return rows.groupby(["role", "mask"]).cumcount() if estimated else pd.Series(np.nan, index=rows.index)


def _check(timings: pd.DataFrame, toggles: Sequence[ToggleInfo]) -> None:
    names = [toggle.name for toggle in toggles]
    if not names:
        raise AnalysisError("No toggle varies, so there is nothing to attribute. Give at least one toggle.")
    if cell_count(toggles) > MAX_CELLS:
        raise AnalysisError(
            f"The grid has {cell_count(toggles):,} cells, past the limit of {MAX_TOGGLES} toggles or "
            f"{MAX_CELLS:,} cells. Hold some toggles on or off, or give fewer levels."
        )
    for column in ("time_us", *names):
        if column not in timings:
            raise AnalysisError(f"The timings have no column {column!r}. They need time_us and each toggle.")
    if timings.empty:
        raise AnalysisError("There are no timings yet. If the run was cut short, finish it with --resume.")
    for name in names:
        if not timings[name].isin([0, 1]).all():
            raise AnalysisError(f"The toggle column {name!r} must hold only 0 and 1.")
    for factor, own in by_factor(toggles).items():
        if (timings[[toggle.name for toggle in own]].sum(axis=1) > 1).any():
            raise AnalysisError(f"A row has two levels of {factor} on. Put 1 in at most one of its columns.")
