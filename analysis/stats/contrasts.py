"""Weights over cells. Applied to log times they give log speedups; applied to times, time saved."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import comb

import numpy as np
from scipy import sparse


def steps(pairs: Sequence[tuple[int, int]], size: int) -> sparse.csr_matrix:
    """One row for each move from a cell to another, both given as masks."""
    rows = np.repeat(np.arange(len(pairs)), 2)
    columns = np.array(pairs, dtype=int).ravel()
    return sparse.csr_matrix((np.tile([1.0, -1.0], len(pairs)), (rows, columns)), shape=(len(pairs), size))


@dataclass(frozen=True)
class Cube:
    """The cells reached from the cell `start` by turning on any of `bits`, among `size` masks."""

    start: int
    bits: tuple[int, ...]
    size: int

    @property
    def end(self) -> int:
        return self.start | sum(self.bits)

    @cached_property
    def _on(self) -> np.ndarray:
        """Whether each toggle (rows) is on at each corner (columns)."""
        return (np.arange(2 ** len(self.bits)) >> np.arange(len(self.bits))[:, None]) & 1

    @cached_property
    def corners(self) -> np.ndarray:
        return self.start + np.array(self.bits, dtype=int) @ self._on

    def total(self) -> sparse.csr_matrix:
        return steps([(self.start, self.end)], self.size)

    def shapley(self) -> sparse.csr_matrix:
        """Each toggle's gain, averaged over every order of adding them."""
        count = len(self.bits)
        chance = np.array([1 / (count * comb(count - 1, others)) for others in range(count)])
        others_on = self._on.sum(axis=0) - self._on
        return self._over_all_masks(chance[others_on] * (1 - 2 * self._on))

    def effects(self, terms: Sequence[int]) -> sparse.csr_matrix:
        """Factorial effects, as gains. A term's bits say which of the cube's toggles take part."""
        signs = [np.prod(2 * self._on[self._on[:, term] == 1] - 1, axis=0) for term in terms]
        return self._over_all_masks(
            np.reshape(signs, (len(terms), len(self.corners))) * -2 / len(self.corners)
        )

    def variation(self, log_times: np.ndarray) -> np.ndarray:
        """Each term's share of the variation among the corners, by the Walsh-Hadamard transform."""
        table = log_times[self.corners].reshape((2,) * len(self.bits))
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
