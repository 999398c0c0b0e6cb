"""What a target says of itself and of a cell. A target's process imports this, so it needs no pandas."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

Kind = Literal["measured", "estimated"]
Cache = Literal["cold", "warm"]
Neighbours = Literal["in-context", "back-to-back", "profiler"]


@dataclass(frozen=True)
class Setup:
    """A description of an opened target. The run records it, and a resumed run must find it the same."""

    target: str
    kind: Kind
    dialect: Literal["ascend", "cuda"]
    device: str
    cores: int
    cache: Cache
    method: str  # how a time is got, in a few sentences, with what the cache policy covers
    interpreted: bool = False  # `run` is an interpreter: slow, and it truncates where hardware rounds
    versions: Mapping[str, str] = field(default_factory=dict)
    settings: Mapping[str, str] = field(default_factory=dict)
    # Compiler features that cannot be turned off here ("block-mapping", "select-analysis"), with the remedy.
    forced: Mapping[str, str] = field(default_factory=dict)
    # For estimates: each constant's value in every draw, in the order of `Timing.samples_us`.
    draws: Mapping[str, tuple[float, ...]] = field(default_factory=dict)
    compiler: str = ""  # tutorial, released, or another build's own version line
    reconstructed: bool = False  # the compiler is released binaries with edits between their stages
    timing: Neighbours | None = None  # what runs before and after a timed call, where that is a choice
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Fact:
    """A number about a cell. `pipe.NAME` is a pipe's busy time; `scenario.LABEL` is a what-if total."""

    name: str
    value: float
    unit: str
