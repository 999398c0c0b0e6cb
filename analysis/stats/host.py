"""The same grid by the host's times: those of calls as Python makes them, with its work and its waits."""

from collections.abc import Collection
from dataclasses import replace
from math import log

import numpy as np

from analysis.stats.records import Attribution, Ratio, Split
from analysis.stats.timed_grid import TimedGrid

# The host's times are noisier than the device's, and taken with a warm cache.
_CLEAR_GAP = 1.15
_SURE_GAIN, _POSSIBLE_GAIN = 1.03, 1.1


def host_grid(grid: TimedGrid) -> TimedGrid | None:
    """The grid with the host's times in place of the device's, or None if any of those is missing."""
    rows, known = grid.rows, grid.results.host_us
    if not known or "block" not in rows:
        return None
    keys = rows[["workload", "cell", "role", "block"]].itertuples(index=False, name=None)
    times_us = np.array([known.get(key, np.nan) for key in keys])
    if np.isnan(times_us[rows["status"] == "ok"]).any():
        return None
    # A toggle that leaves the device's work as it is may still change the host's.
    every = [each.toggle for each in grid.results.caveats]
    return allow_effects(replace(grid, rows=rows.assign(time_us=times_us)), every)


def allow_effects(grid: TimedGrid, toggles: Collection[str]) -> TimedGrid:
    """The grid without the verdict "no effect" on these toggles, which may change the host's time."""
    caveats = grid.results.caveats
    kept = tuple(each for each in caveats if each.verdict != "no effect" or each.toggle not in toggles)
    return grid if kept == caveats else replace(grid, results=replace(grid.results, caveats=kept))


def may_gain(step: Ratio) -> bool:
    """Whether a speedup in the host's time is large enough, or sure enough, that it may be real."""
    return step.speedup > _POSSIBLE_GAIN or (step.speedup > _SURE_GAIN and step.low > 1)


def differs(on_host: Ratio, on_device: Ratio) -> bool:
    """Whether the device's speedup is outside the host's interval, and clearly unlike its speedup."""
    apart = not (on_host.low <= on_device.speedup <= on_host.high)
    return apart and abs(log(on_host.speedup / on_device.speedup)) > log(_CLEAR_GAP)


def gains_on_host(found: Attribution) -> list[str]:
    """The toggles that may gain on the host. The report must not say that they buy no time."""
    return gaining(found.host) if found.host else []


def gaining(host: Split) -> list[str]:
    """The toggles that may gain on the host, by their factor or by the cost of leaving them out."""
    return [name for name, factor in host.factors.items() if may_gain(factor) or may_gain(factor.left_out)]


def gains_only_on_host(found: Attribution) -> list[str]:
    sure = [
        name for name in gains_on_host(found) if found.host and found.host.factors[name].verdict == "faster"
    ]
    return [name for name in sure if name in found.credits and found.credits[name].verdict != "faster"]
