"""How firm the shares are: over the model's constants, its scenarios, and other wordings of a toggle."""

from collections.abc import Mapping
from itertools import combinations
from math import nan

import numpy as np
import pandas as pd

from analysis.results import VariationInfo
from analysis.stats.contrasts import FEWEST_DRAWS, Cube, Samples, around
from analysis.stats.noise import judge
from analysis.stats.records import (
    Firmness,
    Influence,
    Noise,
    Ordering,
    Ratio,
    Shares,
    VariationShares,
)
from analysis.stats.shares import ratios, share_out
from analysis.stats.timed_grid import TimedGrid, failures


def assess_firmness(grid: TimedGrid, cube: Cube, noise: Noise) -> Firmness:
    if not cube.names or not (cube.holes or grid.is_whole(cube)):
        return Firmness()
    roles = set(grid.rows["role"])
    varied = {v: _varied(grid, v) for v in grid.results.variations if f"variation:{v.name}" in roles}
    variations = {info.name: _variation(grid, cube, info, samples) for info, samples in varied.items()}
    # A variation that keeps only part of a toggle is a different optimization, so it cannot test a ranking.
    rewordings = {info.name: samples for info, samples in varied.items() if not info.remainder}
    if grid.samples.design != "draws":
        return Firmness(_orderings(grid, cube, rewordings, noise), variations=variations)
    each = grid.samples.per_repeat(cube.shapley())
    factors = pd.DataFrame(each.T, index=grid.samples.paired_us.index, columns=list(cube.names)).dropna()
    ranked = len(factors) >= FEWEST_DRAWS
    return Firmness(
        _orderings(grid, cube, rewordings, noise) if ranked else (),
        _influences(factors, grid.results.draws) if ranked else (),
        _scenarios(grid, cube),
        variations,
    )


def _orderings(
    grid: TimedGrid, cube: Cube, rewordings: Mapping[str, Samples], noise: Noise
) -> tuple[Ordering, ...]:
    """For each pair of toggles, whether the larger factor is firmly larger.

    The ratio of two factors is itself a contrast, so it is judged like any speedup.
    """
    weights, own = cube.shapley(), grid.samples
    pairs = list(combinations(np.argsort(-own.contrast(weights)[:, 0], kind="stable"), 2))
    if not pairs or own.interval == "none":
        return ()
    leads = weights[[larger for larger, _ in pairs]] - weights[[smaller for _, smaller in pairs]]

    def verdicts(samples: Samples) -> list[str]:
        return [judge(lead, samples, noise) for lead in ratios(samples, leads)]

    reworded = {name: verdicts(samples) for name, samples in rewordings.items()}
    fractions = (
        [nan] * len(pairs) if own.design == "repeats" else (own.per_repeat(leads) > 1e-12).mean(axis=1)
    )
    found = []
    for index, (pair, verdict) in enumerate(zip(pairs, verdicts(own), strict=True)):
        fails_in = tuple(name for name, each in reworded.items() if each[index] not in ("faster", "unknown"))
        larger, smaller = (cube.names[place] for place in pair)
        unsure = tuple(map(grid.name, sorted(grid.unsure.intersection(weights[list(pair)].indices.tolist()))))
        firm = verdict == "faster" and not fails_in and not unsure
        found.append(Ordering(larger, smaller, float(fractions[index]), firm, fails_in, unsure))
    return tuple(found)


def _influences(factors: pd.DataFrame, draws: pd.DataFrame) -> tuple[Influence, ...]:
    """How much of the factors' variance over the draws each of the model's constants explains."""
    variances = factors.var()
    if draws.empty or variances.sum() < 1e-18:
        return ()
    constants = draws.drop_duplicates("draw").set_index("draw").reindex(factors.index).select_dtypes("number")
    ranks = factors.loc[:, variances > 1e-18].rank()
    found = []
    for name, values in constants.loc[:, constants.nunique() > 1].rank().items():
        correlations = ranks.corrwith(values)
        explains = float((correlations**2 * variances).sum() / variances.sum())
        found.append(Influence(str(name), explains, correlations.to_dict()))
    return tuple(sorted(found, key=lambda influence: -influence.explains))


def _scenarios(grid: TimedGrid, cube: Cube) -> dict[str, Shares]:
    found = {}
    for name, facts in grid.facts.groupby("name", sort=False):
        if name.startswith("scenario."):
            rows = pd.DataFrame({"mask": facts["mask"], "repeat": 0, "time_us": facts["value"]})
            samples = Samples(rows[rows["time_us"] > 0], grid.size, "draws")
            found[name.removeprefix("scenario.")] = share_out(cube, samples)
    return found


def _varied(grid: TimedGrid, info: VariationInfo) -> Samples:
    """The grid's samples, with the variation's times in place of those of the cells that it changes."""
    changed = grid.rows[grid.rows["role"] == f"variation:{info.name}"]
    kept = grid.rows[(grid.rows["role"] == "cell") & ~grid.rows["mask"].isin(changed["mask"])]
    return grid.samples_of(pd.concat([kept, changed]))


def _variation(grid: TimedGrid, cube: Cube, info: VariationInfo, samples: Samples) -> VariationShares:
    shares = share_out(cube, samples)
    parts = {}
    if info.remainder and info.toggle in cube.names:
        part = shares.factors[info.toggle]
        parts = {
            info.about: Ratio(part.speedup, part.low, part.high),
            info.remainder: _remainder(grid, cube, samples, info.toggle),
        }
    failed = tuple(
        grid.name(mask) for mask in failures(grid.rows[grid.rows["role"] == f"variation:{info.name}"])
    )
    return VariationShares(**vars(shares), toggle=info.toggle, about=info.about, failed=failed, parts=parts)


def _remainder(grid: TimedGrid, cube: Cube, partial: Samples, toggle: str) -> Ratio:
    """The toggle's whole factor over that of its part, paired by block or draw."""
    weights = cube.shapley()[cube.names.index(toggle)]
    point = grid.samples.contrast(weights)[:, 0] - partial.contrast(weights)[:, 0]
    if grid.samples.design == "repeats":
        return Ratio(float(np.exp(point[0])))
    whole, part = (pd.Series(s.per_repeat(weights)[0], s.paired_us.index) for s in (grid.samples, partial))
    return Ratio(*np.exp(around(point, *partial.spread((whole - part).to_numpy()[None])))[0].tolist())
