"""manifest.json: what a run records about itself."""

import dataclasses
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from analysis.folder.files import digest, encode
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

FORMAT = 4  # when it goes up, upgrade.py gets a step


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


@dataclass(frozen=True, kw_only=True)
class CompilerPart:
    """The part of a run's manifest that belongs to one compiler. `setup` is None until the target opens."""

    setup: Setup | None = None  # without its draws and warnings, which have places of their own
    prefix: str = ""  # before the names of its kernels, blocks and draws
    gates: Mapping[str, str] = field(default_factory=dict)  # what each workload's gate ran on
    published: tuple[PublishedTime, ...] = ()
    caveats: tuple[Caveat, ...] = ()
    warnings: tuple[str, ...] = ()
    cautions: tuple[Caution, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Manifest(CompilerPart):
    """The whole run, and its first compiler's part."""

    started: str
    finished: bool = False
    command: str
    family: str
    title: str = ""  # what reports call the kernel, if not by its family
    settings: Settings
    versions: Mapping[str, str]
    toggles: tuple[ToggleInfo, ...]
    held_on: tuple[str, ...]
    workloads: Mapping[str, str]  # by name, each workload's fields as text
    workload_fields: Mapping[str, Mapping[str, Level]] = field(default_factory=dict)
    definitions: tuple[Definition, ...] = ()
    variations: tuple[VariationInfo, ...] = ()
    about_diff: AboutDiff = field(default_factory=AboutDiff)
    other_compilers: tuple[CompilerPart, ...] = ()
    files: Mapping[str, str] = field(default_factory=dict)  # the hash of each kernel, plan and block
    # For each export, the hashes of its last two versions, since a run may stop before it writes the newer.
    exports: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    @property
    def parts(self) -> tuple[CompilerPart, ...]:
        first = CompilerPart(
            **{each.name: getattr(self, each.name) for each in dataclasses.fields(CompilerPart)}
        )
        return first, *self.other_compilers

    def background(self, part: CompilerPart) -> Background:
        setup = part.setup
        assert setup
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
            workload_fields=self.workload_fields,
            compiler=setup.compiler,
            reconstructed=setup.reconstructed,
            model_version=setup.settings.get("model", ""),
            timing=setup.timing or "",
        )


def level(text: str) -> Level:
    """From `str(value)` back to the value: a boolean or a number as Python prints it, or else the text."""
    if re.fullmatch(r"True|False|-?(0|[1-9]\d{0,30})(\.\d+)?(e[-+]\d+)?", text, re.ASCII):
        return json.loads(text.lower())
    return text


def encode_manifest(manifest: Manifest) -> bytes:
    content = {"format": FORMAT, "command": manifest.command, **json.loads(encode(manifest))}
    return encode({**content, "checksum": checksum(content)})


def checksum(content: Mapping[str, Any]) -> str:
    return digest(json.dumps(content, sort_keys=True).encode())
