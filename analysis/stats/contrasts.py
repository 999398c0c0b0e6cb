"""Contrasts, which are weighted sums of the cells' times, and their intervals.

Applied to log times the weights give log speedups; applied to times, time saved. A cell goes by its *mask*, a
number that says which toggles are on (see `TimedGrid`).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd
from scipy import sparse, special

from analysis.stats.unsure import furthest_moves

CONFIDENCE = 0.95
SENSITIVITY_PERCENTILES = (5, 95)
FEWEST_DRAWS = 20  # to rank or to anchor by

Pairing = Literal["draws", "blocks", "repeats"]
IntervalKind = Literal["sensitivity", "confidence", "none"]


def steps(pairs: Sequence[tuple[int, int]], size: int) -> sparse.csr_matrix:
    """The weights for the gain of each move from one cell to another, with a row for each pair of masks."""
    rows = np.repeat(np.arange(len(pairs)), 2)
    columns = np.array(pairs, dtype=int).ravel()
    return sparse.csr_matrix((np.tile([1.0, -1.0], len(pairs)), (rows, columns)), shape=(len(pairs), size))


@dataclass(frozen=True)
class Cube:
    """The cells, or *corners*, that turning on any subset of some toggles reaches from the cell `start`.

    Each toggle adds its offset to the mask, and the grid has `size` masks. An *order* turns the toggles on
    one at a time, and may not pass through one of the `holes`, which are cells without a time.
    """

    start: int
    offsets: tuple[int, ...]
    size: int
    names: tuple[str, ...] = ()  # the factor that each offset moves
    holes: frozenset[int] = frozenset()

    @property
    def end(self) -> int:
        return self.start + sum(self.offsets)

    @cached_property
    def _on(self) -> np.ndarray:
        """Whether each toggle (rows) is on at each corner (columns)."""
        return (np.arange(2 ** len(self.offsets)) >> np.arange(len(self.offsets))[:, None]) & 1

    @cached_property
    def corners(self) -> np.ndarray:
        return self.start + np.array(self.offsets, dtype=int) @ self._on

    def total(self) -> sparse.csr_matrix:
        return steps([(self.start, self.end)], self.size)

    @cached_property
    def _flipped(self) -> np.ndarray:
        """The corner that differs from each corner (columns) in one toggle (rows)."""
        return np.arange(len(self.corners)) ^ (1 << np.arange(len(self.offsets)))[:, None]

    def _paths(self, first: int, behind: np.ndarray) -> np.ndarray:
        """How many ways lead from the corner `first` to each corner.

        `behind` is 1 where flipping a toggle (rows) at a corner (columns) leads back towards `first`.
        """
        passable = ~np.isin(self.corners, list(self.holes))
        layer = passable * (np.arange(len(self.corners)) == first)
        paths = layer.astype(np.int64)
        for _ in self.offsets:
            layer = passable * (layer[self._flipped] * behind).sum(axis=0)
            paths += layer
        return paths

    @cached_property
    def count(self) -> int:
        """How many orders of adding lead from the start to the end."""
        return int(self._paths(0, self._on)[-1])

    def shapley(self) -> sparse.csr_matrix:
        """The weights for each toggle's gain, averaged over the orders. At least one order must exist.

        A step is weighted by the number of orders that take it: the ways to its first cell, times the ways on
        from its second.
        """
        to, onward = self._paths(0, self._on), self._paths(len(self.corners) - 1, 1 - self._on)
        orders = np.where(self._on, -to[self._flipped] * onward, to * onward[self._flipped])
        return self._over_all_masks(orders / self.count)

    def effects(self, terms: Sequence[int]) -> sparse.csr_matrix:
        """Factorial effects, as gains. A term's bits say which of the cube's toggles take part."""
        signs = [np.prod(2 * self._on[self._on[:, term] == 1] - 1, axis=0) for term in terms]
        return self._over_all_masks(
            np.reshape(signs, (len(terms), len(self.corners))) * -2 / len(self.corners)
        )

    def variation(self, log_times: np.ndarray) -> np.ndarray:
        """Each term's share of the variation among the corners, by the Walsh-Hadamard transform."""
        table = log_times[self.corners].reshape((2,) * len(self.offsets))
        for axis in range(table.ndim):
            off, on = np.moveaxis(table, axis, 0)
            table = np.stack([on + off, on - off], axis=axis)
        squares = (table.ravel() / table.size) ** 2
        squares[0] = 0
        return squares / squares.sum() if squares.sum() > 1e-24 else squares * 0

    def _over_all_masks(self, weights: np.ndarray) -> sparse.csr_matrix:
        wide = np.zeros((len(weights), self.size))
        wide[:, self.corners] = weights
        return sparse.csr_matrix(wide)


@dataclass(frozen=True, eq=False)
class Samples:
    """The cells' repeated times. `rows` has `mask`, `repeat` and `time_us`.

    With draws or blocks, times that share a `repeat` are paired. Plain repeats are independent.
    """

    rows: pd.DataFrame
    size: int
    design: Pairing
    lognormal: bool = False  # if so, the geometric mean estimates the median, with less sampling error
    unsure: frozenset[int] = frozenset()  # cells whose estimates rest on a known weakness

    @cached_property
    def medians_us(self) -> np.ndarray:
        """By mask, with NaN for a cell that has no time."""
        times = self.rows.groupby("mask")["time_us"]
        medians = times.median()
        if self.lognormal:
            medians *= times.agg(lambda us: np.exp(np.log(us / us.median()).mean()))
        return medians.reindex(range(self.size)).to_numpy(float)

    @cached_property
    def paired_us(self) -> pd.DataFrame:
        """One row per block or draw, one column per mask."""
        times = self.rows.groupby(["repeat", "mask"])["time_us"].median()
        return times.unstack().reindex(columns=range(self.size))

    @cached_property
    def count(self) -> int:
        """Blocks or draws; for plain repeats, the fewest that a timed cell has."""
        if self.rows.empty:
            return 0
        if self.design == "repeats":
            return int(self.rows.groupby("mask").size().min())
        return int(self.rows["repeat"].nunique())

    @property
    def interval(self) -> IntervalKind:
        if self.count < 2:
            return "none"
        return "sensitivity" if self.design == "draws" else "confidence"

    def per_repeat(self, weights: sparse.csr_matrix) -> np.ndarray:
        """Each log contrast (rows) in each block or draw (columns)."""
        return weights @ np.log(self.paired_us.to_numpy(float)).T

    def contrast(self, weights: sparse.csr_matrix, *, log: bool = True) -> np.ndarray:
        """Rows of (point, low, high), one per row of weights. NaN where a cell that it needs has no time."""
        scale = np.log if log else np.asarray
        point = weights @ scale(self.medians_us)
        if self.interval == "none":
            return around(point, point * np.nan, point * np.nan)
        if self.design == "repeats":
            return around(point, *_welch_interval(weights, scale(self.rows["time_us"]), self))
        each = scale(self.paired_us.to_numpy(float)).T
        low, high = self.spread(weights @ each)
        unsure = [mask for mask in sorted(self.unsure) if self.medians_us[mask] > 0]
        if unsure and self.design == "draws":
            middle, lowest, highest = around(scale(self.medians_us[unsure]), *self.spread(each[unsure])).T
            down, up = furthest_moves(weights[:, unsure], each[unsure], middle - lowest, highest - middle)
            low, high = np.minimum(low, point - down), np.maximum(high, point + up)
        return around(point, low, high)

    def spread(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Low and high for each row of per-block or per-draw values."""
        if self.design != "draws":
            return mean_interval(values)
        low, high = np.full((2, len(values)), np.nan)
        counts = np.isfinite(values).sum(axis=1)
        enough = counts > 1
        if enough.any():
            whole = (counts[enough] == values.shape[1]).all()
            percentile = np.percentile if whole else np.nanpercentile  # the second is far slower
            low[enough], high[enough] = percentile(values[enough], SENSITIVITY_PERCENTILES, axis=1)
        return low, high


def estimated_ratio(slower_us: np.ndarray, faster_us: np.ndarray, unsure: Sequence[bool]) -> list[float]:
    """The point, low and high of one estimate over another, from their draws and whether each is unsure."""
    rows = pd.concat(
        pd.DataFrame({"mask": mask, "repeat": range(len(times_us)), "time_us": times_us})
        for mask, times_us in enumerate((slower_us, faster_us))
    )
    samples = Samples(rows, 2, "draws", unsure=frozenset(np.flatnonzero(unsure).tolist()))
    return np.exp(samples.contrast(steps([(0, 1)], 2)))[0].tolist()


def around(point: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Rows of (point, low, high), with each interval widened to hold its point.

    A point can lie outside, since points come from medians and confidence intervals from means.
    """
    return np.column_stack([point, np.minimum(low, point), np.maximum(high, point)])


def t_quantile(degrees: np.ndarray | float, confidence: float = CONFIDENCE) -> np.ndarray:
    return special.stdtrit(degrees, (1 + confidence) / 2)


def mean_interval(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Student's interval for each row's mean, leaving out NaN."""
    counts = np.isfinite(values).sum(axis=1).astype(float)
    counts[counts < 2] = np.nan
    mean = np.nansum(values, axis=1) / counts
    variance = np.nansum((values - mean[:, None]) ** 2, axis=1) / (counts - 1)
    half = t_quantile(counts - 1) * np.sqrt(variance / counts)
    return mean - half, mean + half


def _welch_interval(
    weights: sparse.csr_matrix, values: np.ndarray, samples: Samples
) -> tuple[np.ndarray, np.ndarray]:
    by_cell = pd.Series(np.asarray(values)).groupby(samples.rows["mask"].to_numpy())
    mean, variance, counts = (
        by_cell.agg(["mean", "var", "size"]).reindex(range(samples.size)).to_numpy(float).T
    )
    squares = weights.power(2)
    total = squares @ (variance / counts)
    spread = squares.power(2) @ ((variance / counts) ** 2 / (counts - 1))
    degrees = np.divide(total**2, spread, out=np.ones_like(total), where=spread > 0)
    half = t_quantile(degrees) * np.sqrt(total)
    return weights @ mean - half, weights @ mean + half
