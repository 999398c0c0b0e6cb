"""Each toggle's credit: its factor over the orders through a cube of cells, or its gain on top of others."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from math import factorial, nan

import numpy as np
import pandas as pd

from analysis.formats import listed
from analysis.stats.contrasts import Cube
from analysis.stats.dependence import CLEAR_STEP
from analysis.stats.firmness import assess_firmness
from analysis.stats.noise import explain, judge
from analysis.stats.records import Factor, Gain, LadderStep, Noise, Orders, Ratio, Saving, Shares, Swing
from analysis.stats.shares import cancel_out, ratios, share_out
from analysis.stats.timed_grid import TimedGrid
from analysis.stats.toggle_rules import allowed, requirements


def over_orders(grid: TimedGrid, cube: Cube, noise: Noise) -> Orders:
    """Each toggle's factor, averaged over the orders that lead from the cube's start to its end."""
    samples = grid.samples
    shares = share_out(cube, samples, noise.floor)
    further = Ratio() if grid.best is None else grid.speedups((cube.end, grid.best))[0]
    possible = {*cube.corners.tolist()}.intersection(grid.masks)
    return Orders(
        count=cube.count,
        of=factorial(len(cube.offsets)),
        lacking=tuple(grid.name(mask) for mask in grid.masks if mask in cube.holes and mask in possible),
        requiring=tuple(name for name in grid.on(cube.end) if name not in grid.independent),
        start=grid.name(cube.start),
        end=grid.name(cube.end),
        speedup=shares.speedup,
        low=shares.low,
        high=shares.high,
        verdict=judge(shares, samples, noise),
        shares_withheld=shares.shares_withheld,
        factors=_factors(grid, cube, shares, noise),
        best_over_end=further,
        best_is_better=judge(further, samples, noise) == "faster",
        firmness=assess_firmness(grid, cube, noise),
    )


def ladder_steps(grid: TimedGrid, noise: Noise) -> tuple[LadderStep, ...]:
    """The speedup of each step of a ladder over the step before. Empty if the grid is no ladder."""
    if not grid.rungs:
        return ()
    rises = np.diff(grid.rungs).tolist()
    cube = Cube(0, tuple(rises), grid.size, holes=frozenset(range(grid.size)).difference(grid.rungs))
    return tuple(
        LadderStep(
            **vars(gain),
            name="+".join(grid.on(rise)),
            cell=grid.name(rung),
            verdict=judge(gain, grid.samples, noise),
        )
        for rise, rung, gain in zip(rises, grid.rungs[1:], ratios(grid.samples, cube.shapley()), strict=True)
    )


def gain_on_top(grid: TimedGrid, name: str, noise: Noise) -> Gain:
    """A toggle's speedup when it is added last.

    It is added to what it requires, and to those of the end cell's toggles that can be on with it.
    """
    needs = requirements(name, grid.toggles)
    beside = [other for other in grid.on(grid.cube.end) if allowed({name, other, *needs}, grid.toggles)]
    cube = Cube(grid.mask({*needs, *beside}), (grid.offsets[name],), grid.size)
    requires, base = tuple(other for other in grid.offsets if other in needs), grid.name(cube.start)
    if caveat := grid.caveats.get(name):
        speedup = 1.0 if caveat.verdict == "no effect" else nan
        return Gain(speedup, nan, nan, caveat.verdict, caveat.reason, requires, base)
    (gain,) = ratios(grid.samples, cube.shapley())
    verdict = judge(gain, grid.samples, noise)
    reason = _why_unknown(grid, cube) or explain(verdict, gain, grid.samples, noise)
    return Gain(
        gain.speedup, gain.low, gain.high, verdict, reason, requires, base, _swing(grid, name, grid.masks)
    )


def _why_unknown(grid: TimedGrid, cube: Cube) -> str:
    lacking = [grid.name(mask) for mask in cube.corners.tolist() if mask in grid.untimed]
    return f"There is no time for {listed(lacking, 4)}." if lacking else ""


def _swing(grid: TimedGrid, toggle: str, masks: Iterable[int]) -> Swing:
    """The toggle's least and greatest speedup, over the timed cells in `masks` that it can be added to."""
    (factor,) = grid.moved(grid.offsets[toggle])
    off = np.array([mask for mask in masks if factor not in grid.moved(mask)], dtype=int)
    medians_us = grid.samples.medians_us
    speedups = pd.Series(medians_us[off] / medians_us[off + grid.offsets[toggle]], index=off).dropna()
    if speedups.empty:
        return Swing()
    least, most = float(speedups.min()), float(speedups.max())
    return Swing(least, grid.name(speedups.idxmin()), most, grid.name(speedups.idxmax()), most / least)


def _factors(grid: TimedGrid, cube: Cube, shares: Shares, noise: Noise) -> dict[str, Factor]:
    samples = grid.samples
    saved_us = samples.contrast(cube.shapley(), log=False)
    shared = not shares.shares_withheld
    whole_us = saved_us[:, 0].sum() if shared and not cancel_out(saved_us[:, 0]) else nan
    factors = {}
    for name, own in grid.factors.items():
        level = grid.levels_at(cube.end)[name] if name in grid.levels and samples.count else None
        if name not in cube.names:
            if toggles := [toggle.name for toggle in own if toggle.name in grid.independent]:
                factors[name] = replace(_unmoved_factor(grid, toggles, shared), level=level)
            continue
        toggle = grid.moved(cube.end)[name]
        offset, share = grid.offsets[toggle], shares.factors[name]
        alone, left_out = grid.speedups((cube.start, cube.start + offset), (cube.end - offset, cube.end))
        us, low, high = saved_us[cube.names.index(name)].tolist()
        verdict = judge(share, samples, noise)
        reason = _why_unknown(grid, cube) if verdict == "unknown" else explain(verdict, share, samples, noise)
        if verdict not in ("faster", "unknown") and _needed(grid, toggle, verdict, noise):
            verdict, reason = "depends", "It is no gain on average, but the fastest cell needs it."
        factors[name] = Factor(
            **vars(share),
            verdict=verdict,
            reason=reason,
            saved=Saving(us, low, high, float(us / whole_us)),
            alone=alone,
            left_out=left_out,
            order=_swing(grid, toggle, [mask for mask in cube.corners.tolist() if mask not in grid.untimed]),
            level=level,
        )
    return factors


def _needed(grid: TimedGrid, toggle: str, verdict: str, noise: Noise) -> bool:
    """Whether the fastest cell is slower without the toggle, or has no time."""
    if grid.best is None or toggle not in grid.on(grid.best):
        return False
    without = grid.best - grid.offsets[toggle]
    if without in grid.untimed:
        return verdict == "slower"
    (cost,) = grid.speedups((without, grid.best))
    matters = verdict == "slower" or cost.speedup >= CLEAR_STEP
    return matters and judge(cost, grid.samples, noise) == "faster"


def _unmoved_factor(grid: TimedGrid, toggles: Sequence[str], shared: bool) -> Factor:
    """The result for a toggle or parameter that is the same in the start and end cells."""
    share = 0.0 if shared else nan
    if not grid.caveats.keys() >= set(toggles):
        return Factor() if grid.cube.start in grid.untimed else Factor(1.0, share=share, verdict="kept")
    caveat = grid.caveats[toggles[0]]
    if caveat.verdict == "no effect":
        return Factor(1.0, share=share, verdict=caveat.verdict, reason=caveat.reason)
    return Factor(verdict=caveat.verdict, reason=caveat.reason)
