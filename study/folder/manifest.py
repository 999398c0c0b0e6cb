"""What a run records about itself: manifest.json, each workload's plans, and each block's outcomes."""

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from analysis.results import Caveat, PublishedTime, ToggleInfo, VariationInfo
from study.folder.files import MANIFEST, DamagedRun, read_bytes
from study.targets.protocol import Cache, Fact, Neighbours, Setup
from variants.errors import InputError
from variants.plan import Buffer, Scalar

FORMAT = 1
OK = "ok"
CELL, CONTROL, VARIATION = "cell", "control", "variation:"

_Record = TypeVar("_Record")


@dataclass(frozen=True)
class Settings:
    """The flags of `ablate run` that bear on the result. None is a flag that was not given."""

    target: str | None = None
    chip: str | None = None
    device: int | None = None
    cache: Cache | None = None
    toggles: tuple[str, ...] | None = None
    on: tuple[str, ...] | None = None
    off: tuple[str, ...] | None = None
    tile: int | None = None
    workload: tuple[str, ...] | None = None
    blocks: int | None = None
    draws: int | None = None
    seed: int | None = None
    compiler: tuple[str, ...] | None = None
    timing: Neighbours | None = None
    gate: str | None = None
    vary: tuple[str, ...] | None = None
    tiles: tuple[int, ...] | None = None  # --tile with several values


@dataclass(frozen=True)
class Definition:
    """A copy of a user's file, and the flag that gave it: none for a family's template."""

    flag: str
    file: str
    sha256: str


@dataclass(frozen=True, kw_only=True)
class Manifest:
    """`setup` is None until the target has opened. `files` has the hash of each kernel, plan and block."""

    format: int = FORMAT
    started: str
    finished: bool = False
    command: str
    family: str
    settings: Settings
    versions: Mapping[str, str]
    setup: Setup | None = None
    toggles: tuple[ToggleInfo, ...]
    held_on: tuple[str, ...]
    workloads: Mapping[str, str]  # each one's fields
    definitions: tuple[Definition, ...] = ()
    gates: Mapping[str, str] = field(default_factory=dict)  # what each workload's gate ran on
    variations: tuple[VariationInfo, ...] = ()
    published: tuple[PublishedTime, ...] = ()
    caveats: tuple[Caveat, ...] = ()
    warnings: tuple[str, ...] = ()
    timing_rows: int = 0
    files: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Launch:
    """A plan without its source, which is in `file`."""

    file: str
    sha256: str
    kernel: str
    tile: int | None
    launch_grid: tuple[int, ...]
    constants: Mapping[str, Scalar]
    scalars: Mapping[str, int | float]
    options: Mapping[str, Scalar]
    buffers: tuple[Buffer, ...]


@dataclass(frozen=True)
class Prepared:
    """One kernel of one workload, after compiling and the gate. Only an `ok` one is timed."""

    on: tuple[str, ...]  # the varied toggles
    role: str
    status: str = OK
    reason: str = ""
    launch: Launch | None = None
    code_hash: str = ""
    gated_on: str = ""
    facts: tuple[Fact, ...] = ()
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Outcome:
    """One turn in one block."""

    on: tuple[str, ...]
    role: str
    status: str = OK
    reason: str = ""
    samples_us: tuple[float, ...] = ()
    facts: tuple[Fact, ...] = ()
    warnings: tuple[str, ...] = ()
    forced: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class PlansFile:
    kernels: tuple[Prepared, ...]


@dataclass(frozen=True)
class _Stats:
    data: tuple[float, ...]


@dataclass(frozen=True)
class _Benchmark:
    stats: _Stats


@dataclass(frozen=True)
class _BlockFile:
    benchmarks: tuple[_Benchmark, ...]
    outcomes: tuple[Outcome, ...]


def encode(value: Any, indent: int | None = 1) -> bytes:
    separators = (",", ": " if indent else ":")
    text = json.dumps(value, default=_plain, ensure_ascii=False, indent=indent, separators=separators)
    return f"{text}\n".encode(errors="backslashreplace")


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, frozenset):
        return sorted(value)
    return float(value)  # numpy's numbers and pytest-benchmark's decimals


def rounded(value: float) -> float:
    """Seven digits are more than any device's timer resolves, and half the bytes of a whole float."""
    return float(f"{value:.7g}")


def read_manifest(folder: Path) -> Manifest:
    if not folder.is_dir():
        raise InputError(f"There is no run folder {folder}.")
    version, path = _read(dict, folder, MANIFEST).get("format"), folder / MANIFEST
    if type(version) is not int or version < 1:
        raise DamagedRun(path, "names no format, so `ablate run` did not write it as it is")
    if version > FORMAT:
        raise DamagedRun(
            path, f"has format {version}, and this release reads up to {FORMAT}", "Install a newer release."
        )
    return _read(Manifest, folder, MANIFEST)


def read_plans(folder: Path, name: str) -> tuple[Prepared, ...]:
    return _read(PlansFile, folder, name).kernels


def read_block(folder: Path, name: str) -> list[Outcome]:
    """A block's outcomes in the order of timing, with the samples that pytest-benchmark kept."""
    document = _read(_BlockFile, folder, name)
    samples = [tuple(rounded(s * 1e6) for s in each.stats.data) for each in document.benchmarks]
    if len(samples) != sum(outcome.status == OK for outcome in document.outcomes) or not all(samples):
        raise DamagedRun(folder / name, "lacks the times of some of its cells")
    in_order = iter(samples)
    return [
        dataclasses.replace(outcome, samples_us=next(in_order)) if outcome.status == OK else outcome
        for outcome in document.outcomes
    ]


def _read(kind: type[_Record], folder: Path, name: str) -> _Record:
    """Unknown keys are ignored, so that a later release can add some without changing the format."""
    import msgspec  # here, so that a machine without it can still make a run

    try:  # msgspec's own parser refuses the infinities that a kernel's arguments may hold
        return msgspec.convert(json.loads(read_bytes(folder, name)), kind)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise DamagedRun(folder / name, f"is damaged ({error})") from None
