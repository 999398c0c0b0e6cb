"""Fits constants to published times again, to remove the influence of the source that supplied them.

The only starting point that we have is the value in use, which came from that source. So each fit is made
twice, from half that cost and from twice that cost. If the two fits give different estimates for a launch,
its estimate still depends on the source.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from study.targets.ascend_model.model.constants import central, constants
from study.targets.ascend_model.model.launch_time import PricedLaunch

# All in logarithms.
_START = math.log(2)  # how far each fit starts from the value in use
_PRIOR_SPREAD = 1.0  # a weak prior, which keeps a constant at its start if no time depends on it
_USUAL_MISS = 0.2  # the scale of the Cauchy loss: a row with a much larger error counts for little
_NUDGE = 0.05  # the step by which slopes are measured
_LONGEST_STEPS = np.geomspace(0.5, 0.01, 12)  # shrinking, since time is not smooth in the constants


@dataclass(frozen=True)
class PublishedLaunch:
    launch: PricedLaunch
    published_us: float
    problem: str  # shared by the forms of one kernel, whose rows together have a weight of 1


def refit(names: Sequence[str], rows: Sequence[PublishedLaunch]) -> tuple[dict[str, float], dict[str, float]]:
    """The values of these constants, fitted twice: starting from half their cost, and from twice it."""
    if not names:
        return {}, {}
    in_use = np.log([constants()[name].value for name in names])
    dearer = np.array([-1 if _saves_time(name) else 1 for name in names])
    most = np.log(
        [constants()[name].high if constants()[name].unit == "factor" else np.inf for name in names]
    )
    starts = np.minimum(in_use + np.outer([-_START, _START], dearer), most)
    sizes = Counter(row.problem for row in rows)
    weights = np.array([1 / sizes[row.problem] for row in rows])
    logs = starts
    for longest in _LONGEST_STEPS if rows else ():
        misses, slopes = _misses_and_slopes(names, logs, rows)
        steps = [_step(misses[fit], slopes[fit], weights, logs[fit] - starts[fit]) for fit in range(2)]
        logs = np.minimum(logs + np.clip(steps, -longest, longest), most)
    cheap, dear = (dict(zip(names, np.exp(each).tolist(), strict=True)) for each in logs)
    return cheap, dear


def _saves_time(name: str) -> bool:
    """Whether a larger value makes a launch faster."""
    return constants()[name].unit in ("GB/s", "exponent") or name == "memory.l2_safe_share"


def _misses_and_slopes(
    names: Sequence[str], logs: np.ndarray, rows: Sequence[PublishedLaunch]
) -> tuple[np.ndarray, np.ndarray]:
    """By fit and row, the log of estimated over published, and how it moves with each constant."""
    # The nudge is downward, since a constant that is a share may already be at the top of its range.
    points = logs[:, None] - _NUDGE * np.vstack([np.zeros(len(names)), np.eye(len(names))])
    values = np.exp(points.reshape(-1, len(names)))
    draws = central(len(values)) | dict(zip(names, values.T, strict=True))
    misses = np.log([row.launch.priced_us(draws) / row.published_us for row in rows])
    misses = misses.reshape(len(rows), len(logs), -1).swapaxes(0, 1)
    return misses[..., 0], (misses[..., :1] - misses[..., 1:]) / _NUDGE


def _step(misses: np.ndarray, slopes: np.ndarray, weights: np.ndarray, moved: np.ndarray) -> np.ndarray:
    """One Gauss-Newton step, with a Cauchy loss so that outliers count for little."""
    weighted = slopes.T * (2 * weights / (_USUAL_MISS**2 + misses**2))
    prior_weight = 1 / _PRIOR_SPREAD**2
    return -np.linalg.solve(
        weighted @ slopes + prior_weight * np.eye(len(moved)), weighted @ misses + prior_weight * moved
    )
