"""The model's constants and chips, read from constants.toml, and seeded draws from the ranges."""

from __future__ import annotations

import fnmatch
import functools
import math
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import NormalDist
from typing import Any

import numpy as np

from variants.errors import InputError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

DEFAULT_CHIP = "Ascend910_9392"
DEFAULT_DRAWS, MIN_DRAWS, MAX_DRAWS = 1000, 200, 10_000
ERROR = "error."  # starts the name of a draw's factor for one cause of time
# By the name of a constant, an error factor or a weakness: its value in each draw.
Draws = dict[str, np.ndarray]


@dataclass(frozen=True)
class Constant:
    value: float
    low: float
    high: float
    unit: str
    mark: str  # the kind of evidence; constants.toml lists the marks
    source: str
    error: str | None  # the name of the error factor that scales it, if it is a cost or a bandwidth

    @property
    def measured(self) -> bool:
        return self.mark in ("M", "M*")


@dataclass(frozen=True)
class Chip:
    name: str
    cores: int
    clock_mhz: float
    memory: str  # the group of constants for its main memory and L2


@functools.cache
def data() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("constants.toml").read_text(encoding="utf-8"))


@functools.cache
def constants() -> dict[str, Constant]:
    found = {}
    for group, entries in data()["constants"].items():
        for name, entry in entries.items():
            low, high = entry["range"]
            value = entry.get("value", math.sqrt(low * high))
            error = _error_of(f"{group}.{name}") if entry["unit"] in ("cycles", "ns", "GB/s") else None
            described = entry["unit"], entry["mark"], entry["source"]
            found[f"{group}.{name}"] = Constant(value, low, high, *described, error)
    return found


def _error_of(name: str) -> str:
    (cause,) = (
        cause
        for cause, entry in data()["errors"].items()
        if any(fnmatch.fnmatchcase(name, pattern) for pattern in entry["constants"])
    )
    return ERROR + cause


def error_spreads() -> dict[str, float]:
    """For each cause of time, the standard deviation of the logarithm of its error factor."""
    return {cause: entry["spread"] for cause, entry in data()["errors"].items()}


def own_spread() -> float:
    return data()["own_error"]["spread"]


def own_errors(count: int, seed: int, spread: float) -> np.ndarray:
    """A launch's *own error* in each draw: a log-normal factor for what no cause of time explains.

    As with the constants, the second half of the draws mirrors the first.
    """
    stream = np.random.default_rng(seed)
    half = stream.permutation(_normal_scores(count)[: count // 2]) * stream.choice([-1, 1], count // 2)
    return np.exp(spread * np.concatenate([half, -half, np.zeros(count % 2)]))


def weaknesses() -> dict[str, float]:
    """The most extreme factor by which each weakness scales its cost, keyed by its name in `Draws`."""
    return {f"weakness.{name}": entry["reach"] for name, entry in data()["weaknesses"].items()}


def without_weaknesses(draws: Draws) -> Draws:
    return draws | {name: np.ones_like(draws[name]) for name in weaknesses()}


def chips() -> list[Chip]:
    return [
        Chip(name, entry["cores"], entry["clock_mhz"], f"{entry['memory']}_memory")
        for name, entry in data()["chips"].items()
    ]


def find_chip(name: str) -> Chip:
    """Letter case and the prefix "Ascend" do not matter."""
    for chip in chips():
        if chip.name.lower().removeprefix("ascend") == name.strip().lower().removeprefix("ascend"):
            return chip
    known = ", ".join(chip.name for chip in chips())
    raise InputError(f"The model does not cover the chip {name!r}. It covers these A2 and A3 chips: {known}.")


def central(columns: int = 1) -> Draws:
    """`columns` identical draws, with every constant at its median and every factor at 1."""
    medians = {name: np.full(columns, float(constant.value)) for name, constant in constants().items()}
    factors = [*(ERROR + cause for cause in error_spreads()), *weaknesses()]
    return medians | {name: np.ones(columns) for name in factors}


def draw(count: int, seed: int, spreads: Mapping[str, float] | None = None) -> Draws:
    """`count` values of each constant and factor. `spreads` replaces `error_spreads()`, if given."""
    if not MIN_DRAWS <= count <= MAX_DRAWS:
        raise InputError(f"--draws must be from {MIN_DRAWS} to {MAX_DRAWS:,}, not {count:,}.")
    ranks = dict(zip(central(), _ranks(len(central()), count, seed), strict=True))
    draws = {}
    for name, constant in constants().items():
        side = (ranks[name] + 0.5) / count * 2 - 1
        reach = np.where(side < 0, constant.value / constant.low, constant.high / constant.value)
        draws[name] = constant.value * reach**side
    for cause, spread in (spreads or error_spreads()).items():
        draws[ERROR + cause] = np.exp(spread * _normal_scores(count)[ranks[ERROR + cause]])
    for name, most in weaknesses().items():
        draws[name] = most ** ((ranks[name] + 0.5) / count)
    return draws


@functools.cache
def _normal_scores(count: int) -> np.ndarray:
    return np.array([NormalDist().inv_cdf((rank + 0.5) / count) for rank in range(count)])


@functools.cache
def _ranks(rows: int, count: int, seed: int) -> np.ndarray:
    """A Latin hypercube of mirrored pairs, with chance correlations taken out (Iman and Conover, 1982).

    Those correlations would make the covariance of two cells, and all that rests on it, depend on the seed.
    """
    half = np.random.default_rng(abs(seed)).standard_normal((rows, count // 2))
    scores = np.hstack([half, -half, np.zeros((rows, count % 2))])
    for _ in range(6):
        # einsum, since BLAS takes longer to start its threads than this takes to compute.
        whitening = np.linalg.inv(np.linalg.cholesky(np.einsum("ik,jk->ij", scores, scores)))
        ranks = np.einsum("ij,jk->ik", whitening, scores).argsort().argsort()
        scores = _normal_scores(count)[ranks]
    return ranks


def in_nanoseconds(draws: Draws, chip: Chip) -> Draws:
    """The constants with their error factors applied, and with cycles turned into nanoseconds.

    No error takes a bandwidth above its peak, or a cost below one cycle unless its range starts lower.
    """
    found = {}
    for name, constant in constants().items():
        values, error = draws[name], draws[constant.error] if constant.error else 1
        if constant.unit == "GB/s":
            found[name] = np.minimum(values / error, constant.high)
        elif constant.unit == "cycles":
            found[name] = np.maximum(values * error, min(constant.low, 1)) * 1000 / chip.clock_mhz
        else:
            found[name] = values * error
    return found
