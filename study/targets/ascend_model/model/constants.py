"""The model's constants and chips, read from constants.toml, and seeded draws from the ranges."""

from __future__ import annotations

import functools
import math
import random
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from variants.errors import InputError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

MODEL_NUMBER = 2  # goes up when estimates made before are no longer to be trusted
DEFAULT_CHIP = "Ascend910_9392"
DEFAULT_DRAWS, MIN_DRAWS, MAX_DRAWS = 1000, 200, 10_000
DATA_FILE = Path(__file__).with_name("constants.toml")
Draws = dict[str, np.ndarray]


@dataclass(frozen=True)
class Constant:
    value: float
    low: float
    high: float
    unit: str
    mark: str
    source: str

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
def read_toml(path: Path) -> dict[str, Any]:
    return tomllib.loads(path.read_text(encoding="utf-8"))


@functools.cache
def constants() -> dict[str, Constant]:
    found = {}
    for group, entries in read_toml(DATA_FILE)["constants"].items():
        for name, entry in entries.items():
            low, high = entry["range"]
            value = entry.get("value", math.sqrt(low * high))
            found[f"{group}.{name}"] = Constant(
                value, low, high, entry["unit"], entry["mark"], entry["source"]
            )
    return found


def chips() -> list[Chip]:
    return [
        Chip(name, entry["cores"], entry["clock_mhz"], f"{entry['memory']}_memory")
        for name, entry in read_toml(DATA_FILE)["chips"].items()
    ]


def find_chip(name: str) -> Chip:
    """Letter case and the prefix "Ascend" do not matter."""
    for chip in chips():
        if chip.name.lower().removeprefix("ascend") == name.strip().lower().removeprefix("ascend"):
            return chip
    known = ", ".join(chip.name for chip in chips())
    raise InputError(f"The model does not cover the chip {name!r}. It covers these A2 and A3 chips: {known}.")


def central(columns: int = 1) -> Draws:
    return {name: np.full(columns, float(constant.value)) for name, constant in constants().items()}


def draw(count: int, seed: int) -> Draws:
    """A Latin hypercube. Each constant has a stream of its own, so adding one moves no other."""
    if not MIN_DRAWS <= count <= MAX_DRAWS:
        raise InputError(f"--draws must be from {MIN_DRAWS} to {MAX_DRAWS:,}, not {count:,}.")
    draws = {}
    for name, constant in constants().items():
        stream = random.Random(f"{seed}/{name}")
        side = (np.argsort([stream.random() for _ in range(count)]) + 0.5) / count * 2 - 1
        reach = np.where(side < 0, constant.value / constant.low, constant.high / constant.value)
        draws[name] = constant.value * reach**side
    return draws
