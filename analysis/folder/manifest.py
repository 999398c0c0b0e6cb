"""manifest.json: what a run records about itself."""

import dataclasses
import json
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from analysis.folder.files import MANIFEST, DamagedRun, Place, digest, encode, read_json
from analysis.folder.target import Cache, Neighbours, Setup
from analysis.results import (
    AboutDiff,
    Background,
    Caution,
    Caveat,
    Level,
    PublishedTime,
    ToggleInfo,
    VariationInfo,
)

FORMAT = 3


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
    tolerance: float | None = None
    tune: tuple[str, ...] | None = None
    stub: tuple[str, ...] | None = None
    since: str | None = None
    change: tuple[str, ...] | None = None
    build: str | None = None
    anchor: tuple[str, ...] | None = None
    constant: tuple[str, ...] | None = None
    step: tuple[str, ...] | None = None
    commits: bool | None = None
    minutes: float | None = None
    counters: bool | None = None


@dataclass(frozen=True)
class Definition:
    """A copy of a user's file, and the flag that gave it: none for a template or an imported module."""

    flag: str
    file: str
    sha256: str
    function: str = ""  # of a launcher, a reference or a check


def labels_of(grid: Background) -> dict[str, str]:
    """The columns that follow `reason` in timings.csv, so that the file can stand alone."""
    firsts = {f"{toggle.factor}={toggle.first_level}": None for toggle in grid.toggles if toggle.factor}
    return {
        "compiler": grid.compiler,
        "compiler_note": "reconstructed" if grid.reconstructed else "",
        "timing": grid.timing,
        "held_on": shlex.join(grid.held_on),
        "first_levels": shlex.join(firsts),
    }


LABELS = tuple(labels_of(Background(toggles=())))


@dataclass(frozen=True, kw_only=True)
class CompilerPart:
    """What is one compiler's own in a run. `setup` is None until the target has opened."""

    setup: Setup | None = None  # without its draws and warnings, which have places of their own
    prefix: str = ""  # before the names of its kernels, blocks and draws
    gates: Mapping[str, str] = field(default_factory=dict)  # what each workload's gate ran on
    published: tuple[PublishedTime, ...] = ()
    caveats: tuple[Caveat, ...] = ()
    warnings: tuple[str, ...] = ()
    cautions: tuple[Caution, ...] = ()
    timing_rows: int = 0


@dataclass(frozen=True, kw_only=True)
class Manifest(CompilerPart):
    """The whole run, and its first compiler's part. `files` has the hash of each kernel, plan and block."""

    format: int = FORMAT
    started: str
    finished: bool = False
    command: str
    family: str
    title: str = ""  # what reports call the kernel, if not by its family
    settings: Settings
    versions: Mapping[str, str]
    toggles: tuple[ToggleInfo, ...]
    held_on: tuple[str, ...]
    workloads: Mapping[str, str]  # each one's fields
    workload_fields: Mapping[str, Mapping[str, Level]] = field(default_factory=dict)
    definitions: tuple[Definition, ...] = ()
    variations: tuple[VariationInfo, ...] = ()
    about_diff: AboutDiff = field(default_factory=AboutDiff)
    other_compilers: tuple[CompilerPart, ...] = ()
    files: Mapping[str, str] = field(default_factory=dict)

    @property
    def parts(self) -> tuple[CompilerPart, ...]:
        first = CompilerPart(
            **{each.name: getattr(self, each.name) for each in dataclasses.fields(CompilerPart)}
        )
        return first, *self.other_compilers

    def background(self, part: CompilerPart) -> Background:
        setup, old = part.setup, self.format == 1
        assert setup
        fields = self.workload_fields or {
            name: {key: level(value) for key, _, value in (pair.partition("=") for pair in text.split(","))}
            for name, text in self.workloads.items()
            if text
        }
        return Background(
            toggles=self.toggles,
            held_on=self.held_on,
            variations=self.variations,
            published=part.published,
            caveats=part.caveats,
            device=setup.device,
            method=setup.method,
            warnings=part.warnings,
            cautions=part.cautions,
            anchors=self.settings.anchor or (),
            about_diff=self.about_diff,
            kernel=self.title or self.family,
            workload_fields=fields,
            compiler=setup.compiler,
            reconstructed=setup.reconstructed,
            older_model=old and setup.target == "ascend-model",
            timing="back-to-back" if old and setup.target == "cuda" else setup.timing or "",
        )


def level(text: str) -> Level:
    """The value that `str` wrote so."""
    if re.fullmatch(r"True|False|-?(0|[1-9]\d{0,30})(\.\d+)?(e[-+]\d+)?", text, re.ASCII):
        return json.loads(text.lower())
    return text


def encode_manifest(manifest: Manifest) -> bytes:
    content = {"format": manifest.format, "command": manifest.command, **json.loads(encode(manifest))}
    return encode({**content, "checksum": _checksum(content)})


def was_edited(folder: Place) -> bool:
    content = read_json(dict, folder, MANIFEST)
    return content["format"] > 1 and content.pop("checksum", "") != _checksum(content)


def _checksum(content: Mapping[str, Any]) -> str:
    return digest(json.dumps(content, sort_keys=True).encode())


def read_manifest(folder: Place) -> Manifest:
    version, path = read_json(dict, folder, MANIFEST).get("format"), folder / MANIFEST
    if type(version) is not int or version < 1:
        raise DamagedRun(path, "names no format, so `ablate run` did not write it as it is")
    if version > FORMAT:
        raise DamagedRun(
            path, f"has format {version}, and this release reads up to {FORMAT}", "Install a newer release."
        )
    return read_json(Manifest, folder, MANIFEST)
