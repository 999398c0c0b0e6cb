"""What the grid runner needs from a target.

A target is one module with `open_target(request: Request) -> Target`. It is opened and used in a child
process that the runner watches, so a crash or a hang costs one cell.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Protocol

from analysis.folder.target import Cache, Fact, Neighbours, Setup
from analysis.folder.target import Kind as Kind
from variants.errors import AblationError
from variants.plan import Plan

if TYPE_CHECKING:
    import torch

    from analysis.results import KernelTime


class CellFailure(AblationError):
    """One cell cannot be timed. It is recorded with this status and reason, and the grid goes on."""

    status = "failed"


class NotCompiled(CellFailure):
    status = "not-compiled"


class DoesNotFit(NotCompiled):
    """The tile needs more on-chip memory than there is. Only after this failure is the next tile tried."""


class UnknownOption(NotCompiled):
    """The compiler has no such option. That is a mistake in a family's definition, so it stops the run."""

    @classmethod
    def named_in(cls, output: str) -> UnknownOption | None:
        found = re.search(r"Keyword argument (\w+) was specified but unrecognised", output)
        return cls(f"this compiler has no option {found[1]!r}. Check its spelling.") if found else None


class NotLaunchable(CellFailure):
    status = "not-launchable"


class OutOfMemory(NotLaunchable):
    pass


class WrongResult(CellFailure):
    status = "wrong"


class Unsupported(CellFailure):
    """The code's author does not support this cell. That does not count as a fault."""

    status = "unsupported"


class CannotReplay(AblationError):
    """A cell cannot be timed in a graph, so the whole study must be timed by the profiler."""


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
    users_code: bool = False  # it will run a launcher, so the compiler keeps its vendor's defaults


@dataclass(frozen=True)
class Compiled:
    code_hash: str  # of the compiled code, without the kernel's name or line numbers
    facts: tuple[Fact, ...] = ()


@dataclass(frozen=True)
class Timing:
    samples_us: tuple[float, ...]  # a measurement's repeats within one block, or one estimate per draw
    facts: tuple[Fact, ...] = ()
    warnings: tuple[str, ...] = ()  # anything that makes this time doubtful, such as a busy device
    forced: Mapping[str, str] = field(default_factory=dict)  # like `Setup.forced`, but found at launch
    cautions: tuple[str, ...] = ()  # warnings so serious that the report prints them with its answer
    unsure: bool = False  # it rests on a known weakness of the model, so no ranking that uses it is firm
    kernels: tuple[KernelTime, ...] = ()

    def with_facts(self, facts: Iterable[Fact]) -> Timing:
        return replace(self, facts=(*self.facts, *facts))


@dataclass(frozen=True)
class RecordedLaunch:
    """One Triton launch that the user's code made."""

    plan: Plan
    compiled: Compiled
    config: str = ""  # what its autotuner chose, if it chose
    warnings: tuple[str, ...] = ()
    race: str = ""  # why the order of its programs may matter
    explanation: str = ""
    reads_leftovers: bool = True  # false if no tensor that it loads has the gate's filling of torch.empty


@dataclass
class Recording:
    """Collects the launches of a call, and says how to run them."""

    order: int = 0  # for the interpreter: 0 is the usual order of programs; 1 and 2 reorder those that race
    explain: bool = False  # have the model say what each launch's time is spent on, or a GPU give its IR
    launches: list[RecordedLaunch] = field(default_factory=list)
    races: bool = True  # whether to look for programs that share an element


class Target(Protocol):
    """Tensors are CPU views, keyed by buffer name, into storages with guard bands (`memory.py`)."""

    setup: Setup

    def compile(self, plan: Plan) -> Compiled:
        """Compile without launching, or raise a `CellFailure`. Called from several threads at once."""

    def run(self, plan: Plan, tensors: Mapping[str, torch.Tensor]) -> None:
        """Launch once, and leave in each tensor's whole storage what the kernel left there."""

    def time(self, plan: Plan, tensors: Mapping[str, torch.Tensor]) -> Timing:
        """Time the plan on fresh copies of the tensors, which stay as they are."""
