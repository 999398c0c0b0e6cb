"""What the analysis takes in: one run, or one imported table, as plain tables and text."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import pandas as pd


@dataclass(frozen=True)
class ToggleInfo:
    name: str
    claim: str = ""
    requires: tuple[str, ...] = ()
    excludes: tuple[str, ...] = ()


@dataclass(frozen=True)
class PublishedTime:
    """Somebody else's time for the cell in which exactly the toggles `on` are on."""

    workload: str
    on: frozenset[str]
    time_us: float
    device: str
    source: str


@dataclass(frozen=True)
class Caveat:
    """Why a toggle gets no factor on a workload."""

    workload: str
    toggle: str
    verdict: Literal["no effect", "not identifiable"]
    reason: str


@dataclass(frozen=True)
class VariationInfo:
    """Another fair way to write one toggle. Its rows stand in for the cells whose kernel it changes."""

    name: str
    toggle: str
    about: str
    remainder: str = ""  # if the variation keeps only part of the toggle, what the other part is


@dataclass(frozen=True)
class Results:
    """Times and all that is known about them.

    `timings` needs one 0/1 column per toggle and `time_us`. It may also have:

    - `workload`, `target`, `cache`, and `kind` (measured, estimated or imported);
    - `block` (measured: the row is that block's median) or `draw` (estimated);
    - `cell`, the cell's name: `baseline`, or the toggles that are on, joined by `+`;
    - `role`: `cell`, `control` (an end cell's second timing in a block) or `variation:NAME`;
    - `status` and `reason`: any status but `ok` has no time.

    `facts` has workload, cell, role, kind, name, value and unit. `draws` has `draw` and one column per
    constant. `sources` is keyed by workload and cell name.
    """

    timings: pd.DataFrame
    toggles: tuple[ToggleInfo, ...]
    held_on: tuple[str, ...] = ()
    facts: pd.DataFrame = field(default_factory=pd.DataFrame)
    draws: pd.DataFrame = field(default_factory=pd.DataFrame)
    variations: tuple[VariationInfo, ...] = ()
    published: tuple[PublishedTime, ...] = ()
    caveats: tuple[Caveat, ...] = ()
    sources: Mapping[tuple[str, str], str] = field(default_factory=dict)
    device: str = ""
    method: str = ""
    provenance: Mapping[str, str] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    partial: bool = False
