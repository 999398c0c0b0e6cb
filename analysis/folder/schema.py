"""The raw record of a run: what became of each cell before timing, and in each block."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from analysis.folder.files import MANIFEST, DamagedRun, FolderOrZip, read_json
from analysis.folder.target import Fact, Kind, Setup
from analysis.results import BASELINE, Background, KernelTime, Level, ToggleInfo

OK = "ok"
CELL, CONTROL, VARIATION = "cell", "control", "variation:"


@dataclass(frozen=True)
class LaunchRecord:
    """A plan without its source, which is in `file`. A resumed run compares it with the new plan."""

    file: str
    sha256: str
    kernel: str
    tile: int | None
    launch_grid: tuple[int, ...]
    constants: Mapping[str, Level | None]
    scalars: Mapping[str, int | float | bool]
    options: Mapping[str, Level]
    buffers: tuple[Any, ...]
    addresses: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class CellRecord:
    """What became of a cell, or of a variation of it, at one stage."""

    on: tuple[str, ...]  # the varied toggles
    role: str
    status: str = OK
    reason: str = ""
    _: KW_ONLY
    facts: tuple[Fact, ...] = ()
    warnings: tuple[str, ...] = ()
    cautions: tuple[str, ...] = ()  # printed with the answer itself
    unsure: bool = False  # no ranking of factors that uses its time is firm; `cautions` says why
    tuned: Mapping[str, Level] = field(default_factory=dict)


@dataclass(frozen=True)
class Prepared(CellRecord):
    """A cell after compiling and the gate. Only an `ok` one is timed."""

    launch: LaunchRecord | None = None  # if the cell is one launch
    code_hash: str = ""
    gated_on: str = ""
    # Otherwise its source files, with their hashes. `Recorder.write` writes each, under the part's prefix.
    sources: Mapping[str, str] = field(default_factory=dict)
    choices: Mapping[str, str] = field(default_factory=dict)  # what its autotuners chose, for a resumed run
    counters: Mapping[str, Mapping[str, float]] = field(default_factory=dict)  # facts, by kernel


@dataclass(frozen=True)
class Outcome(CellRecord):
    """One timing of a cell in one block."""

    samples_us: tuple[float, ...] = ()
    forced: Mapping[str, str] = field(default_factory=dict)
    kernels: tuple[KernelTime, ...] = ()
    workload: str = ""  # only as read from pytest-benchmark's JSON, which may hold several


@dataclass(frozen=True)
class PlansFile:
    kernels: tuple[Prepared, ...]


@dataclass(frozen=True)
class Labels:
    workload: str
    target: str
    kind: Kind
    cache: str
    block: int = 1


@dataclass(frozen=True)
class _Stats:
    median: float
    data: tuple[float, ...] = ()


@dataclass(frozen=True)
class _Benchmark:
    params: Mapping[str, Level]
    extra_info: Labels
    stats: _Stats


@dataclass(frozen=True)
class BlockFile:
    """pytest-benchmark's JSON with our two keys: one block of a run, or a user's pytest session."""

    benchmarks: tuple[_Benchmark, ...]
    outcomes: tuple[Outcome, ...]
    background: Background | None = None


def cell_name(on: Sequence[str]) -> str:
    return "+".join(on) or BASELINE


def rounded(value: float) -> float:
    """Seven digits are more than any device's timer resolves, and half the bytes of a whole float."""
    return float(f"{value:.7g}")


def read_plans(folder: FolderOrZip, name: str) -> tuple[Prepared, ...]:
    return read_json(PlansFile, folder, name).kernels


def read_block(folder: FolderOrZip, name: str, setup: Setup, toggles: Sequence[ToggleInfo]) -> list[Outcome]:
    """A block's outcomes in the order of timing, with the samples that pytest-benchmark kept."""
    document = read_json(BlockFile, folder, name)
    for label, recorded in _setting_of(document).items():
        if (said := getattr(setup, label) or "") != recorded:
            raise DamagedRun(folder / MANIFEST, f"has the {label} {said!r}, but {name} has {recorded!r}")
    turned_on = {toggle for outcome in document.outcomes for toggle in outcome.on}
    if unknown := turned_on - {toggle.name for toggle in toggles}:
        raise DamagedRun(folder / MANIFEST, f"lacks the toggle {min(unknown)!r}, which {name} has")
    samples = [tuple(rounded(s * 1e6) for s in each.stats.data) for each in document.benchmarks]
    if len(samples) != sum(outcome.status == OK for outcome in document.outcomes) or not all(samples):
        raise DamagedRun(folder / name, "lacks the times of some of its cells")
    in_order = iter(samples)
    return [
        dataclasses.replace(outcome, samples_us=next(in_order)) if outcome.status == OK else outcome
        for outcome in document.outcomes
    ]


def _setting_of(block: BlockFile) -> dict[str, str]:
    """What the block says of the fields of `Setup`."""
    setting: dict[str, str] = {}
    if block.benchmarks:
        setting |= {key: getattr(block.benchmarks[0].extra_info, key) for key in ("target", "kind", "cache")}
    if block.background:
        setting |= {key: getattr(block.background, key) for key in ("device", "compiler", "timing")}
    return setting
