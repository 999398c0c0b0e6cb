"""How far each cause of time must be spread for the ranges to hold published times."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from study.targets.ascend_model.model.constants import error_spreads, own_spread

# A row that is further off ran other code than ours, which no range on prices should cover.
_FURTHEST = math.log(2)
_LEAST_SPREAD = 0.01


@dataclass(frozen=True)
class Miss:
    """How far a published time or speedup is from draws that lack the errors to be fitted. In logarithms."""

    kernel: str  # all the forms of one problem count as one
    distance: float  # from the median
    variance: float
    shares: Mapping[str, float]  # of the estimate, by cause
    supplied: Sequence[str] = ()  # constants that were taken from the row


def fit_spreads(misses: Sequence[Miss]) -> dict[str, float]:
    """The likeliest standard deviation of each cause's log error.

    Each cause also gets one made-up kernel that misses as the average kernel does, so a cause that the corpus
    hardly shows is not taken to be exact.
    """
    if not misses:
        return error_spreads()
    causes, weights = list(misses[0].shares), _weights(misses)
    shares = np.array([[miss.shares[cause] for cause in causes] for miss in misses])
    squares = np.array([min(abs(miss.distance), _FURTHEST) ** 2 for miss in misses])
    own = np.array([miss.variance for miss in misses])
    average = max(np.average(squares, weights=weights if weights.any() else None), _LEAST_SPREAD**2)

    def deviance(logs: np.ndarray) -> float:
        variances = own + shares**2 @ np.exp(2 * logs)
        made_up = 2 * logs + average * np.exp(-2 * logs)
        return weights @ (np.log(variances) + squares / variances) + made_up.sum()

    spreads = np.exp(minimize(deviance, np.full(len(causes), math.log(average) / 2)).x)
    return dict(zip(causes, spreads.round(2).tolist(), strict=True))


def fit_own_spread(misses: Sequence[Miss]) -> float:
    """The likeliest standard deviation of a launch's own log error, from misses of speedups."""
    if not misses:
        return own_spread()
    weights = _weights(misses)
    squares = np.array([min(abs(miss.distance), _FURTHEST) ** 2 for miss in misses])
    spreads = np.arange(_LEAST_SPREAD, 1, 0.01)
    variances = np.array([miss.variance for miss in misses]) + 2 * spreads[:, None] ** 2
    return round(float(spreads[np.argmin((np.log(variances) + squares / variances) @ weights)]), 2)


def _weights(misses: Sequence[Miss]) -> np.ndarray:
    """A kernel's rows weigh 1 together. A constant costs the kernels that supplied it a weight of 1."""
    rows, suppliers = Counter(miss.kernel for miss in misses), defaultdict(set)
    for miss in misses:
        for constant in miss.supplied:
            suppliers[constant].add(miss.kernel)
    used_up = np.array([sum(1 / len(suppliers[constant]) for constant in miss.supplied) for miss in misses])
    return np.maximum(1 - used_up, 0) / [rows[miss.kernel] for miss in misses]
