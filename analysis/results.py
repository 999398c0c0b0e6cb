"""What the analysis takes in: one run, or one imported table, as plain tables and text."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    import pandas as pd

MAX_TOGGLES = 12
MAX_CELLS = 2**MAX_TOGGLES
MAX_FILE_BYTES = 64_000_000
MAX_FIELDS = 20_000_000  # rows times columns, which is what a table costs in memory

RESERVED_COLUMNS = (
    "workload",
    "target",
    "kind",
    "cache",
    "cell",
    "role",
    "block",
    "draw",
    "status",
    "time_us",
    "reason",
)
BASELINE = "baseline"
ALL_ON = "all"
LEFT_OUT = "unsupported"
HOST_TIME = "host_time"  # the name of the fact that holds a call's wall-clock time from Python
RESERVED_NAMES = frozenset({*RESERVED_COLUMNS, BASELINE, ALL_ON})

# The Ascend model's version. It goes up when earlier estimates can no longer be trusted.
MODEL_NUMBER = 4
UNNAMED_MODEL = "3 or earlier"  # for an older timings.csv or block, which does not name its model
OLDER_MODELS = frozenset({UNNAMED_MODEL, *map(str, range(1, MODEL_NUMBER))})


class WithGist(str):
    """A caution's text, with the short form that a caption shows. An empty gist keeps it out of captions."""

    gist: str

    def __new__(cls, text: str, gist: str = "") -> WithGist:
        caution = super().__new__(cls, text)
        caution.gist = gist
        return caution


# It needs no gist, as a caption's setting says the same.
OLDER_MODEL_CAUTION = WithGist(
    "These estimates come from an older model, since corrected. Run the study again.", gist=""
)

Level = bool | int | float | str


def label_column(label: str, toggles: Collection[str]) -> str:
    """The name of the column for a label such as `compiler`. It changes if a toggle has that name."""
    return f"{label} of the run" if label in toggles else label


@dataclass(frozen=True)
class ToggleInfo:
    """One toggle. A parameter with levels, a `factor`, has a toggle `FACTOR=LEVEL` for each but its first.

    Those toggles exclude each other, and the factor is at `first_level` where none of them is on.
    """

    name: str
    claim: str = ""
    requires: tuple[str, ...] = ()
    excludes: tuple[str, ...] = ()
    factor: str = ""
    level: Level | None = None
    first_level: Level | None = None
    diff: str = ""  # for a change of a pull request: its lines, as a unified diff

    @property
    def factor_name(self) -> str:
        return self.factor or self.name


@dataclass(frozen=True)
class AboutDiff:
    """What is known of a diff beside its changes."""

    lumps: tuple[str, ...] = ()  # changes that seem to hold several ideas, but could not be split by hunk
    idle: ToggleInfo | None = None  # the hunks that do not affect the device's work; the last cell has them
    is_ladder: bool = False  # each change is a step to the next version between the old and the new


@dataclass(frozen=True)
class PublishedTime:
    """Somebody else's time for the cell in which exactly the toggles `on` are on."""

    workload: str
    on: frozenset[str]
    time_us: float
    device: str
    source: str
    compiler: str = ""  # what it was measured with; only that compiler's estimates are anchored to it
    kind: str = "published"  # or imported, for the user's own


def is_form_of(compiler: str, other: str) -> bool:
    """Whether `compiler` is `other`, or another reconstruction of it, which is named `OTHER-EDIT`."""
    return bool(other) and f"{compiler}-".startswith(f"{other}-")


@dataclass(frozen=True)
class Caveat:
    """Why a toggle gets no factor on a workload."""

    workload: str
    toggle: str
    verdict: Literal["no effect", "not identifiable"]
    reason: str


@dataclass(frozen=True)
class Caution:
    """What a reader must know before repeating a workload's answer, so it is printed with the answer."""

    workload: str
    text: str  # whole sentences: the cause, and the fix
    unsure_cells: tuple[str, ...] = ()  # by name; no ranking of factors that uses their times is firm


@dataclass(frozen=True)
class Cost:
    """The part of a kernel's estimated time that one cause takes on one line."""

    cause: str
    us: float
    line: int = 0  # 0 for a cost of the launch itself
    code: str = ""  # the line's text, which finds the same line in another cell
    file: str = ""  # none for a generated kernel
    operation: str = ""  # what that line does one element at a time


@dataclass(frozen=True)
class KernelTime:
    """One kernel's part in a cell's time, over all its calls. Grid and resources are its longest call's."""

    name: str
    calls: int
    us: float
    rough: bool = False  # estimated from its bytes alone
    launch_grid: tuple[int, ...] = ()
    facts: Mapping[str, int | float] = field(default_factory=dict)  # `busy.UNIT` is a share of its time
    parts: tuple[Cost, ...] = ()  # of an estimate


@dataclass(frozen=True)
class VariationInfo:
    """Another fair way to write one toggle. Its rows stand in for the cells whose kernel it changes."""

    name: str
    toggle: str
    about: str
    remainder: str = ""  # if the variation keeps only part of the toggle, what the other part is


def _no_rows() -> pd.DataFrame:
    import pandas as pd  # only now: a target's process imports this module, and has no use for pandas

    return pd.DataFrame()


@dataclass(frozen=True)
class Background:
    """All that is known about a run's times and fits in JSON. `Results` adds the tables."""

    toggles: tuple[ToggleInfo, ...]
    held_on: tuple[str, ...] = ()
    variations: tuple[VariationInfo, ...] = ()
    published: tuple[PublishedTime, ...] = ()
    caveats: tuple[Caveat, ...] = ()
    device: str = ""
    method: str = ""
    warnings: tuple[str, ...] = ()
    kernel: str = ""
    workload_fields: Mapping[str, Mapping[str, Level]] = field(default_factory=dict)
    compiler: str = ""  # tutorial, released, or another build's own version line
    reconstructed: bool = False
    model_version: str = ""  # of the model that made an estimate
    timing: str = ""  # in-context, back-to-back or profiler, where that is a choice
    cautions: tuple[Caution, ...] = ()
    anchors: tuple[str, ...] = ()  # as --anchor gave them
    about_diff: AboutDiff = field(default_factory=AboutDiff)


@dataclass(frozen=True)
class _Timings:
    timings: pd.DataFrame  # in its own base class, so that it is the first argument of `Results`


@dataclass(frozen=True)
class Results(Background, _Timings):
    """Times and all that is known about them.

    `timings` needs one 0/1 column per toggle and `time_us`. It may also have:

    - `workload`, `target`, `cache`, and `kind` (measured, estimated or imported);
    - `block` (measured: the row is that block's median) or `draw` (estimated);
    - `cell`, the cell's name: `baseline`, or the toggles that are on, joined by `+`;
    - `role`: `cell`, `control` (an end cell's second timing in a block) or `variation:NAME`;
    - `compiler` and `reconstructed`, if the rows come from several compilers (see `label_column`);
    - `status` and `reason`: any status but `ok` has no time.

    `facts` has workload, cell, role, kind, name, value and unit. `draws` has `draw` and one column per
    constant. `sources`, `kernels` and `tuned` are keyed by workload and cell name, and `host_us` also by
    role and block.
    """

    facts: pd.DataFrame = field(default_factory=_no_rows)
    draws: pd.DataFrame = field(default_factory=_no_rows)
    sources: Mapping[tuple[str, str], str] = field(default_factory=dict)
    provenance: Mapping[str, str] = field(default_factory=dict)
    partial: bool = False
    ladder: bool = False  # each toggle was added to all before it, and no other cell was timed
    reading: tuple[str, ...] = ()  # how an imported file was read, in sentences
    kernels: Mapping[tuple[str, str], tuple[KernelTime, ...]] = field(default_factory=dict)
    tuned: Mapping[tuple[str, str], Mapping[str, Level]] = field(default_factory=dict)  # each cell's choice
    host_us: Mapping[tuple[str, str, str, int], float] = field(default_factory=dict)

    @property
    def has_faults(self) -> bool:
        """Whether the run is partial or a cell failed. An unsupported cell was left out on purpose."""
        timings = self.timings
        if "role" in timings:
            timings = timings[~timings["role"].astype(str).str.startswith("variation:")]
        statuses = set(timings["status"].dropna()) if "status" in timings else set()
        return self.partial or not statuses <= {"", "ok", LEFT_OUT}
