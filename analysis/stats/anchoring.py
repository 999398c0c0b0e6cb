"""An estimate conditioned on published times for its end cells.

Over the draws, the cells' log times vary together wherever they share a cause of time. Each draw is moved by
the Gaussian update that takes its published cells to their published times, so every other cell follows as
far as it shares their causes, and keeps the rest of its spread.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from analysis.results import is_form_of
from analysis.stats.contrasts import FEWEST_DRAWS
from analysis.stats.timed_grid import TimedGrid

# A spread in log time that each published cell has for itself. Without it, ends that the draws move almost
# as one would let a small disagreement between them throw the other cells anywhere.
_OWN_SPREAD = 0.01
# In standard deviations of the draws. Two Gaussian times lie farther out once in 3,000 cases.
_FARTHEST_PLAUSIBLE = 4.0


def anchor(grid: TimedGrid) -> TimedGrid | None:
    """The grid with every draw updated, if both its ends were published for its own compiler."""
    published_us = {
        mask: time.time_us
        for mask, time in grid.published.items()
        if is_form_of(grid.results.compiler, time.compiler)
    }
    cube = grid.cube
    if grid.kind != "estimated" or grid.results.older_model or cube.start == cube.end:
        return None
    if not {cube.start, cube.end} <= published_us.keys():
        return None
    if np.isnan(grid.samples.medians_us[[*published_us, *cube.corners]]).any():
        return None
    timed = grid.rows[(grid.rows["status"] == "ok") & ~grid.rows["mask"].isin(grid.failed)]
    logs = np.log(timed.pivot_table("time_us", "repeat", ["role", "mask"], aggfunc="median")).dropna()
    if len(logs) < FEWEST_DRAWS:
        return None

    anchors = [("cell", mask) for mask in published_us]
    misses = np.log(list(published_us.values())) - logs[anchors].to_numpy()
    covariance = logs.cov()
    among_anchors = covariance.loc[anchors, anchors].to_numpy() + _OWN_SPREAD**2 * np.eye(len(anchors))
    times_us = np.exp(logs + misses @ np.linalg.solve(among_anchors, covariance.loc[anchors].to_numpy()))
    for mask, time_us in published_us.items():
        times_us["cell", mask] = float(time_us)

    miss = misses.mean(axis=0)
    distance = np.sqrt(miss @ np.linalg.solve(among_anchors, miss))
    warnings = []
    if distance > _FARTHEST_PLAUSIBLE:
        warnings.append(
            f"The published times lie {distance:.1f} standard deviations from the unanchored estimate, so "
            "the anchored ranges may be too narrow."
        )
    updated = times_us.melt(value_name="time_us", ignore_index=False).reset_index()
    rows = timed.drop(columns="time_us").merge(updated, on=["repeat", "role", "mask"])
    # Facts, kernels' times and the constants' influence describe the unanchored estimate.
    results = replace(
        grid.results, facts=pd.DataFrame(), draws=pd.DataFrame(), kernels={}, warnings=tuple(warnings)
    )
    failed = grid.rows[grid.rows["status"] != "ok"]
    return replace(grid, results=results, kind="anchored", rows=pd.concat([rows, failed]))
