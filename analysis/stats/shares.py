"""Shapley factors of one table of times, and their shares where shares make sense."""

from collections.abc import Sequence
from math import isfinite, log, nan

import numpy as np
from scipy import sparse

from analysis.stats.contrasts import Cube, Samples, around
from analysis.stats.records import Ratio, Share, Shares

SMALLEST_TOTAL_TO_SHARE = 1.05
# Gains and losses may add up, in size, to this many times their net. Shares then lie in -25% to 125%.
MOST_CANCELLING = 1.5


def ratios(samples: Samples, weights: sparse.csr_matrix) -> list[Ratio]:
    return [Ratio(*row) for row in np.exp(samples.contrast(weights)).tolist()]


def cancel_out(parts: Sequence[float] | np.ndarray) -> bool:
    return not np.abs(parts).sum() < MOST_CANCELLING * abs(np.sum(parts))


def _why_no_shares(total: Ratio, factors: Sequence[Ratio], noise_floor: float) -> str:
    if not factors:
        return "no toggle has a factor"
    if not all(isfinite(factor.speedup) for factor in factors):
        return "a cell has no time"
    if abs(log(total.speedup)) < log(np.fmax(SMALLEST_TOTAL_TO_SHARE, noise_floor)):
        return "the total is too near 1 to divide"
    if total.low <= 1 <= total.high:
        return "the total may be no gain at all"
    if total.speedup < 1:
        return "the total is a slowdown"
    if cancel_out([log(factor.speedup) for factor in factors]):
        return "gains and losses partly cancel"
    return ""


def share_out(cube: Cube, samples: Samples, noise_floor: float = nan) -> Shares:
    weights = cube.shapley()
    (total,) = ratios(samples, cube.total())
    factors = ratios(samples, weights)
    shares = np.full((len(factors), 3), np.nan)
    withheld = _why_no_shares(total, factors, noise_floor)
    if not withheld:
        shares[:, 0] = np.log([factor.speedup for factor in factors]) / log(total.speedup)
        # The draws move unsure cells together, so they would give the shares too narrow a range.
        if samples.design != "repeats" and not samples.unsure:
            each = samples.per_repeat(weights)
            totals = each.sum(axis=0)
            low, high = samples.spread(each / np.where(totals == 0, np.nan, totals))
            if (high - low < MOST_CANCELLING).all():  # wider ones come from totals near 1 and say nothing
                shares = around(shares[:, 0], low, high)
    by_toggle = {
        name: Share(factor.speedup, factor.low, factor.high, *share)
        for name, factor, share in zip(cube.names, factors, shares.tolist(), strict=True)
    }
    return Shares(total.speedup, total.low, total.high, by_toggle, withheld)
