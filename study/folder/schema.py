"""The raw record of a run: each workload's plans, and each block's outcomes."""

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from analysis.readers.recorded import Background
from analysis.readers.run_files import MANIFEST, DamagedRun, Place, read_json
from analysis.readers.run_manifest import Manifest, RecordedSetup, checksum
from study.targets.protocol import Fact
from variants.plan import Address, Buffer, Returned, Scalar

OK = "ok"
CELL, CONTROL, VARIATION = "cell", "control", "variation:"


@dataclass(frozen=True)
class LaunchRecord:
    """A plan without its source, which is in `file`."""

    file: str
    sha256: str
    kernel: str
    tile: int | None
    launch_grid: tuple[int, ...]
    constants: Mapping[str, Scalar | None]
    scalars: Mapping[str, int | float | bool]
    options: Mapping[str, Scalar]
    buffers: tuple[Buffer, ...]
    addresses: Mapping[str, Address] = field(default_factory=dict)
    returned: tuple[Returned, ...] = ()


@dataclass(frozen=True)
class Prepared:
    """One kernel of one workload, after compiling and the gate. Only an `ok` one is timed."""

    on: tuple[str, ...]  # the varied toggles
    role: str
    status: str = OK
    reason: str = ""
    launch: LaunchRecord | None = None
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
    background: Background | None = None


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


def encode_manifest(manifest: Manifest) -> bytes:
    content = {"format": manifest.format, "command": manifest.command, **json.loads(encode(manifest))}
    return encode({**content, "checksum": checksum(content)})


def read_plans(folder: Place, name: str) -> tuple[Prepared, ...]:
    return read_json(PlansFile, folder, name).kernels


def read_block(folder: Place, name: str, setup: RecordedSetup) -> list[Outcome]:
    """A block's outcomes in the order of timing, with the samples that pytest-benchmark kept."""
    document = read_json(_BlockFile, folder, name)
    for label in ("device", "compiler", "timing") if document.background else ():
        said, recorded = getattr(setup, label) or "", getattr(document.background, label)
        if said != recorded:
            raise DamagedRun(folder / MANIFEST, f"has the {label} {said!r}, but {name} has {recorded!r}")
    samples = [tuple(rounded(s * 1e6) for s in each.stats.data) for each in document.benchmarks]
    if len(samples) != sum(outcome.status == OK for outcome in document.outcomes) or not all(samples):
        raise DamagedRun(folder / name, "lacks the times of some of its cells")
    in_order = iter(samples)
    return [
        dataclasses.replace(outcome, samples_us=next(in_order)) if outcome.status == OK else outcome
        for outcome in document.outcomes
    ]
