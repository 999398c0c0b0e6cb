"""Moves an estimate to agree with its anchors: cells whose times were measured, by the user or by others.

Over the draws, the cells' log times vary together wherever they share a cause of time. Each draw is moved by
the Gaussian update that takes its anchors to their measured times, so every other cell follows as far as it
shares their causes, and keeps the rest of its spread.

A cell with a toggle that no anchor has is not updated in that way, or the toggle would get credit for part of
the model's error on an anchor. It keeps the model's ratio to the same cell without that toggle.
"""

from dataclasses import replace
from itertools import combinations
from math import log

import numpy as np
import pandas as pd

from analysis.formats import as_given, micros, ranged, times
from analysis.results import WithGist
from analysis.stats.contrasts import FEWEST_DRAWS
from analysis.stats.timed_grid import TimedGrid

# Independent noise in each anchor's log time. Without it, anchors that move almost together over the draws
# have a nearly singular covariance, and a small disagreement between them would move other cells wildly.
_ANCHOR_NOISE = 0.01
# In standard deviations of the draws. Two Gaussian times lie farther out once in 3,000 cases.
_FARTHEST_PLAUSIBLE = 4.0
# If the model misses by more, it is not anchored: the split would reflect the update, and not the kernels.
_MOST_MISS_OF_A_TIME = 4.0
_MOST_MISS_OF_THE_GAIN = 0.5  # of the larger of the two speedups, in log time
_HARMLESS_MISS = 1.1  # as a ratio


def between_anchors(grid: TimedGrid) -> TimedGrid:
    """If the split starts at an anchor, makes it end at the anchor that has most toggles on."""
    start = grid.cube.start
    further = [mask for mask in grid.anchors if set(grid.on(mask)) > set(grid.on(start))]
    if start not in _anchors_us(grid) or not further:
        return grid
    return replace(grid, goal=max(further, key=lambda mask: len(grid.on(mask))))


def why_not_anchored(grid: TimedGrid) -> WithGist | None:
    """None if the grid's anchors can be used."""
    impossible, missed = "No estimate here is anchored", "The model misses the measured times"
    if untimed := [mask for mask in grid.anchors if mask in grid.untimed]:
        return WithGist(f"{grid.name(untimed[0])} has no estimate", impossible)
    if len(_log_times(grid)) < FEWEST_DRAWS:
        return WithGist(f"that takes at least {FEWEST_DRAWS} draws", impossible)
    estimates_us = grid.samples.medians_us
    given_us = {mask: time.time_us for mask, time in grid.anchors.items()}
    word = "published" if grid.anchors_are_published else "measured"
    first, last = min(given_us), max(given_us, key=lambda mask: len(grid.on(mask)))
    [estimate] = grid.speedups((first, last))
    ours, theirs = log(estimate.speedup), log(given_us[first] / given_us[last])
    if abs(ours - theirs) > max(log(_HARMLESS_MISS), _MOST_MISS_OF_THE_GAIN * max(abs(ours), abs(theirs))):
        shown = ranged(estimate.speedup, estimate.low, estimate.high, of_ratio=True)[0]
        return WithGist(f"the model gives {shown}× for the {word} {times(np.exp(theirs))}", missed)
    for one, other in combinations(given_us, 2):
        if other in _same_kernel_cells(grid, one) and abs(log(given_us[one] / given_us[other])) > log(
            _HARMLESS_MISS
        ):
            both = f"{grid.name(one)} and {grid.name(other)}"
            return WithGist(f"{both} have different times, but are the same to the model", missed)
    for mask, time_us in given_us.items():
        if abs(log(estimates_us[mask] / time_us)) > log(_MOST_MISS_OF_A_TIME):
            shown = micros(estimates_us[mask])
            return WithGist(f"the model gives {shown} for the {word} {as_given(time_us)} µs", missed)
    return None


def anchor(grid: TimedGrid) -> TimedGrid:
    """The grid with every draw updated."""
    logs, given_us = _log_times(grid), {mask: time.time_us for mask, time in grid.anchors.items()}
    anchors = [("cell", mask) for mask in given_us]
    misses = np.log(list(given_us.values())) - logs[anchors].to_numpy()
    covariance = logs.cov()
    among_anchors = covariance.loc[anchors, anchors].to_numpy() + _ANCHOR_NOISE**2 * np.eye(len(anchors))
    times_us = np.exp(logs + misses @ np.linalg.solve(among_anchors, covariance.loc[anchors].to_numpy()))
    fixed = {("cell", mask): float(time_us) for mask, time_us in _anchors_us(grid).items()}
    for column, time_us in fixed.items():
        times_us[column] = time_us
    for role, mask in logs.columns.drop(list(fixed)):
        base = _built_on(grid, mask)
        if base != mask and ("cell", base) in logs.columns:
            times_us[role, mask] = times_us["cell", base] * np.exp(logs[role, mask] - logs["cell", base])

    miss = misses.mean(axis=0)
    distance = np.sqrt(miss @ np.linalg.solve(among_anchors, miss))
    warnings = []
    if distance > _FARTHEST_PLAUSIBLE:
        text = (
            f"The {'published' if grid.anchors_are_published else 'measured'} times lie {distance:.1f} "
            "standard deviations from the unanchored estimate, so the anchored ranges may be too narrow."
        )
        warnings.append(WithGist(text, "The ranges may be too narrow"))
    updated = times_us.melt(value_name="time_us", ignore_index=False).reset_index()
    rows = _timed(grid).drop(columns="time_us").merge(updated, on=["repeat", "role", "mask"])
    # Facts, kernels' times and the constants' influence describe the unanchored estimate.
    results = replace(
        grid.results, facts=pd.DataFrame(), draws=pd.DataFrame(), kernels={}, warnings=tuple(warnings)
    )
    failed = grid.rows[grid.rows["status"] != "ok"]
    return replace(grid, results=results, kind="anchored", rows=pd.concat([rows, failed]))


def _built_on(grid: TimedGrid, mask: int) -> int:
    """The cell without the toggles that no anchor has. With a single anchor, every cell builds on it."""
    if len(grid.anchors) == 1:
        return next(iter(grid.anchors))
    measured = {factor for anchor in grid.anchors for factor in grid.moved(anchor)}
    return grid.mask(toggle for factor, toggle in grid.moved(mask).items() if factor in measured)


def _anchors_us(grid: TimedGrid) -> dict[int, float]:
    """The anchors' times by cell. A cell that is the same kernel as an anchor gets that anchor's time."""
    given_us = {mask: time.time_us for mask, time in grid.anchors.items()}
    return {
        twin: time_us for mask, time_us in given_us.items() for twin in _same_kernel_cells(grid, mask)
    } | given_us


def _same_kernel_cells(grid: TimedGrid, mask: int) -> list[int]:
    """The cells with the same estimate in every draw, or that differ only by toggles with no effect."""
    idle = {name for name, caveat in grid.caveats.items() if caveat.verdict == "no effect"}
    draws_us = grid.samples.paired_us
    same = draws_us.eq(draws_us[mask], axis="index").all()
    timed = (other for other in grid.masks if other not in grid.untimed)
    return [other for other in timed if same[other] or set(grid.on(other)) ^ set(grid.on(mask)) <= idle]


def _timed(grid: TimedGrid) -> pd.DataFrame:
    return grid.rows[(grid.rows["status"] == "ok") & ~grid.rows["mask"].isin(grid.failed)]


def _log_times(grid: TimedGrid) -> pd.DataFrame:
    return np.log(_timed(grid).pivot_table("time_us", "repeat", ["role", "mask"], aggfunc="median")).dropna()
