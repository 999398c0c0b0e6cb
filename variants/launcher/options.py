"""What passes between the command and the process that calls a launcher. All of it is plain data."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from variants.cells import MAX_CELLS, Grid, Levels
from variants.plan import Scalar

AUTOTUNE = "autotune"  # flags can set this for any launcher: the number of its kernel's config
TUNED = 0  # its value where the autotuner chooses
AUTO = "auto"  # for --stub: whatever is missing


@dataclass(frozen=True, kw_only=True)
class LauncherOptions:
    """The user's flags as typed."""

    launcher: str
    reference: str | None = None
    check: str | None = None
    constants: tuple[str, ...] = ()
    vary: tuple[str, ...] = ()
    on: tuple[str, ...] = ()
    off: tuple[str, ...] = ()
    tune: tuple[str, ...] = ()
    stub: tuple[str, ...] = ()
    workloads: tuple[str, ...] = ()
    seed: int = 0
    tolerance: float | None = None
    max_calls: int = MAX_CELLS
    fixed: bool = False  # no parameter varies, because the cells differ in another way


@dataclass(frozen=True)
class Skipped:
    """A statement that failed on import, and that `--stub auto` got past."""

    file: str
    line: int = field(compare=False)  # it may move between versions of the file
    error: str
    lacks_dependency: bool  # a missing library or package caused it


@dataclass(frozen=True)
class Stubbed:
    """What `--stub auto` did."""

    modules: frozenset[str] = frozenset()
    skipped: tuple[Skipped, ...] = ()


@dataclass(frozen=True)
class Arguments:
    """A launcher's workload. `fields` has each parameter that does not vary, `given` those the user set."""

    fields: Mapping[str, Scalar]
    given: Mapping[str, Scalar]


@dataclass(frozen=True)
class Choices:
    """The grid, workloads and tuned values that the flags choose from a launcher's parameters."""

    name: str
    grid: Grid
    workloads: Mapping[str, Arguments]
    tuned: tuple[Levels, ...] = ()
    reference_takes: frozenset[str] | None = None  # the reference's parameters, unless it takes any


@dataclass(frozen=True)
class Call:
    """One cell at one workload. `levels` are the arguments that are not defaults, as they were typed."""

    cell: str = field(compare=False)  # only a name for messages
    workload: str
    levels: tuple[tuple[str, Scalar], ...]
    version: str = ""  # for a diff, the name of its tree

    def __str__(self) -> str:
        return f"cell {self.cell}, workload {self.workload}"

    def cause_in(self, error: Exception) -> str:
        """The error's message, cut off before it names this call and gives advice."""
        return str(error).partition(f" (in {self})")[0]
