"""What the grid runner needs from a target.

A target is one module with `open_target(request: Request) -> Target`. It is opened and used in a child
process that the runner watches, so a crash or a hang costs one cell.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from analysis.folder.target import Cache, Fact, Neighbours, Setup
from analysis.folder.target import Kind as Kind
from variants.errors import AblationError
from variants.plan import Plan

if TYPE_CHECKING:
    import torch


class CellFailure(AblationError):
    """One cell cannot be timed. It is recorded with this status and reason, and the grid goes on."""

    status = "failed"


class NotCompiled(CellFailure):
    status = "not-compiled"


class DoesNotFit(NotCompiled):
    """The tile needs more on-chip memory than there is. Only this moves on to the next tile."""


class UnknownOption(NotCompiled):
    """A mistake in a definition, so a run stops at it."""

    @classmethod
    def named_in(cls, output: str) -> UnknownOption | None:
        found = re.search(r"Keyword argument (\w+) was specified but unrecognised", output)
        return cls(f"this compiler has no option {found[1]!r}. Check its spelling.") if found else None


class NotLaunchable(CellFailure):
    status = "not-launchable"


@dataclass(frozen=True)
class Request:
    """The user's choices. None leaves the choice to the target, which refuses any that it cannot honour."""

    chip: str | None = None
    device: int | None = None
    cache: Cache | None = None
    draws: int | None = None
    seed: int = 0
    raw_folder: str | None = None  # for output that is kept as it comes, such as a profiler's
    compiler: str | None = None  # tutorial, released or a path
    timing: Neighbours | None = None


@dataclass(frozen=True)
class Compiled:
    code_hash: str  # of the compiled code, without the kernel's name or line numbers
    facts: tuple[Fact, ...] = ()


@dataclass(frozen=True)
class Timing:
    samples_us: tuple[float, ...]  # a measurement's repeats within one block, or one estimate per draw
    facts: tuple[Fact, ...] = ()
    warnings: tuple[str, ...] = ()  # anything that makes this time doubtful, such as a busy device
    forced: Mapping[str, str] = field(default_factory=dict)  # as in `Setup`, but seen only at launch
    cautions: tuple[str, ...] = ()  # what the answer itself must say about this time
    unsure: bool = False  # a known weakness decides it, so no order that rests on it is firm


class Target(Protocol):
    """Tensors are CPU views, keyed by buffer name, into storages with guard bands (`memory.py`)."""

    setup: Setup

    def compile(self, plan: Plan) -> Compiled:
        """Compile without launching, or raise a `CellFailure`. Called from several threads at once."""

    def run(self, plan: Plan, tensors: Mapping[str, torch.Tensor]) -> None:
        """Launch once, and leave in each tensor's whole storage what the kernel left there."""

    def time(self, plan: Plan, tensors: Mapping[str, torch.Tensor]) -> Timing:
        """Time the plan on fresh copies of the tensors, which stay as they are."""
