"""Reading the raw record: a workload's plans, and pytest-benchmark's JSON for each block."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path

from study.folder.codec import decode, read_json
from study.folder.files import DamagedRun
from study.folder.manifest import OK, Outcome, Prepared

_DIGITS = 7  # more than any device's timer resolves, and half the bytes of a whole float


@dataclass(frozen=True)
class PlansFile:
    kernels: tuple[Prepared, ...]


def read_plans(folder: Path, name: str) -> tuple[Prepared, ...]:
    return decode(PlansFile, read_json(folder, name), folder / name).kernels


@dataclass(frozen=True)
class _Stats:
    data: tuple[float, ...]


@dataclass(frozen=True)
class _Benchmark:
    stats: _Stats


@dataclass(frozen=True)
class _Document:
    benchmarks: tuple[_Benchmark, ...]
    outcomes: tuple[Outcome, ...]


def read_block(folder: Path, name: str) -> list[Outcome]:
    """A block's outcomes in the order of timing, with the samples that pytest-benchmark kept."""
    document = decode(_Document, read_json(folder, name), folder / name)
    samples = [tuple(rounded(s * 1e6) for s in each.stats.data) for each in document.benchmarks]
    if len(samples) != sum(outcome.status == OK for outcome in document.outcomes) or not all(samples):
        raise DamagedRun(folder / name, "lacks the times of some of its cells")
    in_order = iter(samples)
    return [
        dataclasses.replace(outcome, samples_us=next(in_order)) if outcome.status == OK else outcome
        for outcome in document.outcomes
    ]


def rounded(value: float) -> float:
    return float(f"{value:.{_DIGITS}g}")
