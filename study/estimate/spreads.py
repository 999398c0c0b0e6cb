"""Fits the sizes of the model's random errors, so that its ranges include the published times.

A *spread* is the standard deviation of the logarithm of an error factor.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from study.targets.ascend_model.model.constants import error_spreads, own_spread

# Larger errors are clipped to this. We take such a row to have run different compiled code from ours, which a
# range over prices should not cover.
_FURTHEST = math.log(2)
_LEAST_SPREAD = 0.01


@dataclass(frozen=True)
class Miss:
    """How far a published time or speedup is from its estimate, in logarithms.

    The draws behind `distance` and `variance` leave out the error factors that are being fitted.
    """

    problem: str  # shared by the forms of one kernel, whose rows together have a weight of 1
    distance: float  # published less the median of the draws
    variance: float  # of the draws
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
    """Each row's weight in a fit. The rows of one problem together have a weight of 1.

    A constant that was taken from some problems uses up one degree of freedom, so a weight of 1 is taken from
    those problems, in equal parts.
    """
    rows, suppliers = Counter(miss.problem for miss in misses), defaultdict(set)
    for miss in misses:
        for constant in miss.supplied:
            suppliers[constant].add(miss.problem)
    used_up = np.array([sum(1 / len(suppliers[constant]) for constant in miss.supplied) for miss in misses])
    return np.maximum(1 - used_up, 0) / [rows[miss.problem] for miss in misses]
