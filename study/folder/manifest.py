"""What a run records about itself: manifest.json, each workload's plans, and each block's outcomes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from analysis.results import Caveat, PublishedTime, ToggleInfo, VariationInfo
from study.folder.codec import decode, read_json
from study.folder.files import MANIFEST, DamagedRun
from study.targets.protocol import Cache, Fact, Neighbours, Setup
from variants.errors import InputError
from variants.plan import Buffer, Scalar

FORMAT = 1
OK = "ok"
CELL, CONTROL, VARIATION = "cell", "control", "variation:"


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


def read_manifest(folder: Path) -> Manifest:
    if not folder.is_dir():
        raise InputError(f"There is no run folder {folder}.")
    content, path = read_json(folder, MANIFEST), folder / MANIFEST
    version = content.get("format") if isinstance(content, dict) else None
    if type(version) is not int or version < 1:
        raise DamagedRun(path, "names no format, so `ablate run` did not write it as it is")
    if version > FORMAT:
        raise DamagedRun(
            path, f"has format {version}, and this release reads up to {FORMAT}", "Install a newer release."
        )
    return decode(Manifest, content, path)
