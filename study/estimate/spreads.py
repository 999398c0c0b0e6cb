"""How far each cause of time must be spread for the ranges to hold published times."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize


@dataclass(frozen=True)
class Miss:
    """One published time against draws of the constants alone, in logarithms."""

    kernel: str
    distance: float  # from the median
    variance: float
    shares: Mapping[str, float]  # of the estimate, by cause


def fit_spreads(misses: Sequence[Miss]) -> dict[str, float]:
    """The likeliest spreads, each kernel counting once. A cause that few kernels show stays near the rest."""
    causes, rows = list(misses[0].shares), Counter(miss.kernel for miss in misses)
    weights = np.array([1 / rows[miss.kernel] for miss in misses])
    squares = np.array([[miss.shares[cause] ** 2 for cause in causes] for miss in misses])
    distances, own = np.array([(miss.distance, miss.variance) for miss in misses]).T

    def unlikeliness(logs: np.ndarray) -> float:
        variances = own + squares @ np.exp(2 * logs)
        return (
            weights @ (np.log(variances) + distances**2 / variances) + ((logs - logs.mean()) ** 2).sum()
        ) / 2

    spreads = np.exp(minimize(unlikeliness, np.full(len(causes), -1.5)).x)
    return dict(zip(causes, spreads.round(2).tolist(), strict=True))
