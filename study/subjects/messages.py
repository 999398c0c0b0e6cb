"""What passes between the command and a cell's process. All of it is plain data."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from analysis.results import KernelTime
from study.gate.sketch import Sketch
from study.gate.values import InputValues
from study.process.pool import Footprint
from study.targets.protocol import CellFailure, Fact, RecordedLaunch, Timing
from variants.diff.redirect import Tree
from variants.launcher.options import Stubbed
from variants.origin import Origin

UntimedStep = tuple[str, int, Origin | None]  # a torch operation, the size of its result, and its line
Shapes = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class CellFolders:
    """The folders that a cell's process works in."""

    caches: Path  # this cell's own, for caches that go by name and not by content
    choices: Path  # where all cells keep what autotuners chose
    bytecode: Path  # Python's bytecode, also shared by all cells
    tree: Tree | None = None  # for a diff

    def variables(self) -> dict[str, str]:
        """The environment variables that point the process to these folders."""
        unless_set = {
            "TORCHINDUCTOR_CACHE_DIR": str(self.caches / "torchinductor"),
            "TORCHINDUCTOR_COMPILE_THREADS": "1",  # the other cores are for other cells
        }
        return {
            # torch caches an extension by its name, which two cells may use for different code.
            "TORCH_EXTENSIONS_DIR": str(self.caches / "extensions"),
            **{name: os.environ.get(name, value) for name, value in unless_set.items()},
        }


@dataclass(frozen=True)
class LaterCalls:
    """How an operation's timed calls are checked.

    The first group of fields is learnt from the baseline, and holds for all cells. The second is one cell's.
    """

    values: InputValues  # the new values. A cell may have to keep more draws unchanged than the baseline.
    sources: Mapping[str, frozenset[int]]  # the draws of each of the baseline's inputs
    follows_values: bool = True  # the baseline's results change with the new values
    carries_state: bool = False  # it is right even if what it wrote is not restored before the next call
    repeatable: bool = True  # its later calls give what a first call does

    gated: bool = False  # its later calls have passed the gate
    first_results: str = ""  # a digest of its results on the launcher's own values
    draws_on_host: bool = False  # it draws random numbers on the host, which a graph's replay would not redo
    passed: frozenset[str] = frozenset()  # digests of results on the new values that were found right


@dataclass(frozen=True)
class OddTrial:
    """The baseline's results on one kind of odd input, which `words` describes for messages.

    `noise` is how far a nudge moves each result.
    """

    values: InputValues
    words: str
    sketch: Sketch
    noise: Mapping[int | str, float]


@dataclass(frozen=True)
class OddTrials:
    usual: Sketch  # the baseline's results on the launcher's own inputs
    trials: tuple[OddTrial, ...]


@dataclass(frozen=True)
class RightResultFiles:
    """Where a cell's process finds the right results."""

    baseline: Path  # the folder of its recorded parts
    source: str  # what messages call it
    drawn: Shapes = ()  # the shapes of the baseline's random tensors
    reference: Path | None = None  # the folder with the results of --reference
    later: LaterCalls | None = None  # how the baseline's later calls behave


@dataclass(frozen=True)
class CellReport:
    """What a cell's process reports to the command. The gate fills in the fields from `warnings` on.

    `operation` is true if the launcher returned a function.
    """

    operation: bool
    launches: tuple[RecordedLaunch, ...]
    tensor_bytes: int  # of its inputs and results, each once
    fed_bytes: int  # of the input that the previous kernel in a network would write
    drawn: Shapes  # of the launcher's random tensors, in order
    inputs: str  # a digest of the inputs' values
    work: str  # a digest of its launches, their compiled code, and its torch operations
    untimed: tuple[UntimedStep, ...] = ()  # the torch operations of the launcher itself
    configs: tuple[str, ...] = ()  # of the first kernel whose autotuner was not left to choose
    variables: Mapping[str, str] = field(default_factory=dict)  # the TRITON_* ones that the launcher set
    choices: Mapping[str, str] = field(default_factory=dict)  # what its autotuners chose, by file name
    stubbed: Stubbed = field(default_factory=Stubbed)
    warnings: tuple[str, ...] = ()
    cautions: tuple[str, ...] = ()
    facts: tuple[Fact, ...] = ()  # its error, and on a card its peak memory
    other_forms: tuple[str, ...] = ()  # how its results' shapes and types differ from the baseline's
    oddities: tuple[str, ...] = ()  # how it differs from the baseline on odd inputs
    odd_trials: OddTrials | None = None  # only the baseline has these
    later: LaterCalls | None = None
    kernels: tuple[KernelTime, ...] = ()  # each kernel's time, unless the timing will list them
    timing: Timing | CellFailure | None = None  # on the model, the estimate or why there is none


@dataclass(frozen=True)
class ProcessUsage:
    """What a process has used so far. For a diff, paths are those in the cell's tree."""

    footprint: Footprint
    modules: frozenset[Path]  # the user's Python files that it imported
    opened: frozenset[Path]  # those, and the user's other files that it read


@dataclass(frozen=True)
class VersionTrace:
    """What one version of a diff ran."""

    report: CellReport
    used: ProcessUsage
    rows: Mapping[Path, set[int]]  # those of the user's lines that the call ran
    installed: frozenset[Path]  # the modules that it imported from installed packages
    libraries: frozenset[Path]  # the shared libraries (.so) that it loaded
