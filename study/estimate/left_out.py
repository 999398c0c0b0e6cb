"""Leave-one-source-out validation: estimates a source's times with a model that took no number from it.

A *source* is the repository that published a time, and a *row* is one such time. docs/model.md has the
method.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from study.estimate.refit import PublishedLaunch, refit
from study.estimate.sources import supplied_by
from study.estimate.spreads import Miss, fit_own_spread, fit_spreads
from study.targets.ascend_model.model.constants import (
    DEFAULT_DRAWS,
    Draws,
    constants,
    draw,
    error_spreads,
    without_weaknesses,
)
from study.targets.ascend_model.model.launch_time import PricedLaunch

_MOST_DISAGREEMENT = 1.1  # a row is set aside if its times under the two refits differ by more
PairOfCases = tuple[str, str]


@dataclass(frozen=True)
class SourcedRow(PublishedLaunch):
    source: str
    supplied: tuple[str, ...]  # the constants and mechanisms that the model took from this row


@dataclass(frozen=True)
class LeftOut:
    times_us: np.ndarray  # by draw
    unsure: bool
    counts: bool  # False if the row is set aside, because its estimate still depends on its own source


@dataclass(frozen=True)
class FittedSpreads:
    """The spreads of the model's errors, as fitted to some rows."""

    misses: Mapping[str, Miss]
    spreads: Mapping[str, float]
    own_spread: float


def fit(
    rows: Mapping[str, SourcedRow], pairs: Sequence[PairOfCases], values: Mapping[str, float]
) -> FittedSpreads:
    """Fits the spreads to these rows. The constants named in `values` are fixed at those values."""
    launches = {name: row.launch.with_constants(values) for name, row in rows.items()}
    # Known weaknesses are turned off, so that the errors of their rows stand in for unknown weaknesses.
    without_errors = without_weaknesses(_draws(values, dict.fromkeys(error_spreads(), 0)))
    misses = {name: _miss(row, launches[name], without_errors) for name, row in rows.items()}
    # The causes' spreads and a launch's own spread each depend on the other. The values in constants.toml
    # were fitted to every source, so they cannot be the starting point. Instead we fit the causes with an own
    # spread of 0, then the own spread, then the causes again.
    with_cause_errors = _draws(values, fit_spreads(list(misses.values())))
    pairs = [pair for pair in pairs if set(pair) <= rows.keys()]
    times_us = {
        name: launches[name].time_us(with_cause_errors, 0)
        for name in {name for pair in pairs for name in pair}
    }
    own = fit_own_spread(
        [_pair_miss(rows[one], rows[other], times_us[one] / times_us[other]) for one, other in pairs]
    )
    misses = {name: replace(miss, variance=miss.variance + own**2) for name, miss in misses.items()}
    return FittedSpreads(misses, fit_spreads(list(misses.values())), own)


def leave_out(
    source: str, rows: Mapping[str, SourcedRow], pairs: Sequence[PairOfCases]
) -> tuple[dict[str, LeftOut], Mapping[str, float]]:
    """Estimates the source's rows after fitting the constants that it supplied to the other sources.

    Returns the estimates, and those constants' new values.
    """
    own = {name: row for name, row in rows.items() if row.source == source}
    others = {name: row for name, row in rows.items() if row.source != source}
    supplied = supplied_by(source, (name for row in own.values() for name in row.supplied))
    cheap, dear = refit(supplied.constants, list(others.values()))
    refitted = {name: math.sqrt(cheap[name] * dear[name]) for name in supplied.constants}
    values = refitted | dict.fromkeys(supplied.weaknesses, 1.0)
    fitted = fit(others, pairs, values)
    draws = _draws(values, fitted.spreads)
    estimates = {}
    for name, row in own.items():
        launch = row.launch.with_constants(values)
        unsure = any(weakness.draw not in supplied.weaknesses for weakness in launch.weaknesses)
        estimates[name] = LeftOut(
            launch.time_us(draws, fitted.own_spread), unsure, _is_independent_of_source(row, cheap, dear)
        )
    return estimates, refitted


def _is_independent_of_source(row: SourcedRow, *refits: Mapping[str, float]) -> bool:
    if any(name not in constants() for name in row.supplied):
        return False  # the row supplied a mechanism, which is code and cannot be refitted
    times_us = [row.launch.with_constants(values).central_us for values in refits]
    return max(times_us) <= _MOST_DISAGREEMENT * min(times_us)


def _draws(values: Mapping[str, float], spreads: Mapping[str, float]) -> Draws:
    """Draws with the constants in `values` fixed. Their ranges came partly from the left-out source too."""
    fixed = {name: np.full(DEFAULT_DRAWS, value) for name, value in values.items()}
    return draw(DEFAULT_DRAWS, 0, spreads) | fixed


def _miss(row: SourcedRow, launch: PricedLaunch, draws: Draws) -> Miss:
    logs = np.log(launch.time_us(draws, 0))
    distance = math.log(row.published_us) - float(np.median(logs))
    return Miss(row.problem, distance, float(logs.var()), launch.error_shares(), row.supplied)


def _pair_miss(first: SourcedRow, second: SourcedRow, speedups: np.ndarray) -> Miss:
    logs = np.log(speedups)
    distance = math.log(first.published_us / second.published_us) - float(np.median(logs))
    return Miss(first.problem, distance, float(logs.var()), {})
