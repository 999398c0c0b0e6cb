"""What an average over orders hides: toggles that help or hurt depending on others, and those not needed."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import log

import numpy as np
from scipy import sparse

from analysis.formats import grouped
from analysis.stats.causes import best_lead
from analysis.stats.host import may_gain
from analysis.stats.noise import judge
from analysis.stats.records import CellResult, Dependence, Explanation, Noise, Ratio
from analysis.stats.shares import ratios
from analysis.stats.timed_grid import TimedGrid

CLEAR_STEP = 1.05
_CLEAR_REVERSAL = 1.15  # between a toggle's step alone and its step at the fastest cell
# A step buys nothing if its speedup is at most the first of these, and its interval ends by the second.
_NO_GAIN, _NO_GAIN_AT_MOST = 1.02, 1.1


def dependences(grid: TimedGrid, noise: Noise, cells: Sequence[CellResult]) -> tuple[Dependence, ...]:
    """The toggles that do one thing alone and another at the fastest cell, the strongest case first."""
    by_name = {cell.name: cell for cell in cells}
    found = [each for name in grid.offsets if (each := _dependence(grid, name, noise, by_name))]
    found.sort(key=lambda each: -abs(log(each.with_partners.speedup / each.alone.speedup)))
    merged = []
    for names, own in grouped(found, lambda each: frozenset(each.toggles)).items():
        if sum(each.kind == "helped" for each in own) < len(names):
            merged += own
            continue
        least_bad = max((each.alone for each in own), key=lambda alone: alone.speedup)
        fact = next(filter(None, (each.fact for each in own)), None)
        toggles = grid.on(grid.mask(names))
        factor = _joint_factor(grid, toggles)
        merged.append(
            replace(own[0], kind="together", toggles=toggles, alone=least_bad, fact=fact, factor=factor)
        )
    return tuple(sorted(merged, key=lambda each: each.kind != "together"))


def smallest_enough(grid: TimedGrid, on_host: TimedGrid | None) -> int | None:
    """The cell with fewest toggles that is as fast as the fastest cell, and as the end cell.

    If the host's times are known, the end cell must not beat it there either.
    """
    best, end, times_us = grid.best, grid.timed_cube.end, grid.samples.medians_us
    if best is None or not times_us[end] > 0:
        return best
    close = [mask for mask in grid.masks if times_us[mask] <= _NO_GAIN * times_us[best]]
    for mask in sorted(close, key=lambda mask: (len(grid.on(mask)), times_us[mask])):
        gains = grid.speedups((mask, best), (mask, end))
        if on_host and may_gain(*on_host.speedups((mask, end))):
            continue
        if grid.unsure.isdisjoint({mask, end}) and all(map(buys_nothing, gains)):
            return mask
    return end


def buys_nothing(step: Ratio) -> bool:
    return step.speedup <= _NO_GAIN and not step.high > _NO_GAIN_AT_MOST


def _dependence(
    grid: TimedGrid, name: str, noise: Noise, by_name: Mapping[str, CellResult]
) -> Dependence | None:
    start, offset = grid.cube.start, grid.offsets[name]
    if grid.best is None or name in grid.caveats or not {*grid.on(start)} <= {*grid.on(grid.best)}:
        return None
    others = [other for other in grid.on(grid.best - start) if other != name]
    if not others or not grid.moved(offset).keys().isdisjoint(grid.moved(grid.mask(others))):
        return None  # the fastest cell has another level of the same factor

    def clearly(verdict: str, step: Ratio) -> bool:
        return judge(step, grid.samples, noise) == verdict and abs(log(step.speedup)) >= log(CLEAR_STEP)

    around = grid.towards(others)
    alone, last = grid.speedups((start, start + offset), (around.end, around.end + offset))
    if clearly("faster", last) and buys_nothing(alone):
        verdict = "faster"
    elif clearly("slower", last) and clearly("faster", alone):
        verdict = "slower"
    else:
        return None
    if abs(log(last.speedup / alone.speedup)) < log(_CLEAR_REVERSAL):
        return None
    cells = around.corners.tolist()
    each = dict(zip(cells, grid.speedups(*((cell, cell + offset) for cell in cells)), strict=True))
    partners = min(
        (cell for cell, step in each.items() if clearly(verdict, step)),
        key=lambda cell: (len(grid.on(cell)), -abs(log(each[cell].speedup))),
    )
    single, joined, whole = start + offset, partners + offset, around.end + offset
    if not grid.unsure.isdisjoint({start, single, partners, joined}):
        return None
    joint, on_top = grid.speedups((start, joined), (whole - (joined - start), whole))
    slow, quick = (single, joined) if verdict == "faster" else (joined, single)
    return Dependence(
        "helped" if verdict == "faster" else "hurt",
        (name, *grid.on(partners - start)),
        alone,
        each[partners],
        joint,
        on_top if whole != joined else Ratio(),
        fact=_explanation(by_name[grid.name(slow)], by_name[grid.name(quick)]),
    )


def _joint_factor(grid: TimedGrid, toggles: Sequence[str]) -> Ratio:
    """The product of these toggles' factors, with its interval."""
    cube = grid.timed_cube if grid.shows_timed_orders else grid.cube
    chosen = np.isin(cube.offsets, [grid.offsets[name] for name in toggles])
    if chosen.sum() < len(toggles) or not cube.count:
        return Ratio()
    return ratios(grid.samples, sparse.csr_matrix(chosen.astype(float)) @ cube.shapley())[0]


def _explanation(slow: CellResult, quick: CellResult) -> Explanation | None:
    lead = best_lead(slow, quick)
    return Explanation(lead.fact, slow.name, lead.slow, quick.name, lead.fast) if lead else None
