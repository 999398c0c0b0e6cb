"""What the analysis finds. Field names are those of attribution.json; NaN is unknown, and null there."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from math import isclose, nan
from typing import Any, Literal

from analysis.results import OLDER_MODELS, AboutDiff, KernelTime, Level
from analysis.stats.contrasts import IntervalKind, Pairing

Verdict = Literal[
    "faster",
    "slower",
    "no change",
    "unresolved",
    "either way",
    "depends",  # no gain on average, but the fastest cell needs it
    "kept",  # among factors with levels: the fastest cell has it as the baseline does
    "no effect",
    "not identifiable",
    "unknown",
]


@dataclass(frozen=True)
class Ratio:
    """A speedup and the ends of its interval."""

    speedup: float = nan
    low: float = nan
    high: float = nan

    @property
    def inverse(self) -> "Ratio":
        return Ratio(1 / self.speedup, 1 / self.high, 1 / self.low)


@dataclass(frozen=True)
class Saving:
    us: float = nan
    low: float = nan
    high: float = nan
    share: float = nan


@dataclass(frozen=True)
class Swing:
    """The least and the most that turning a toggle on buys, and the cells that it is then added to."""

    least: float = nan
    least_from: str = ""
    most: float = nan
    most_from: str = ""
    swing: float = nan


@dataclass(frozen=True)
class Share(Ratio):
    share: float = nan
    share_low: float = nan
    share_high: float = nan


@dataclass(frozen=True)
class Factor(Share):
    verdict: Verdict = "unknown"
    reason: str = ""
    saved: Saving = Saving()
    alone: Ratio = Ratio()  # its speedup when added first
    left_out: Ratio = Ratio()  # its speedup when added last, which is what removing it costs
    order: Swing = Swing()
    level: Level | None = None  # for a factor with levels, the one that it has in the cell `end`


@dataclass(frozen=True)
class Gain(Ratio):
    """What a toggle buys when it is added to the cell `on_top_of`.

    A toggle has this in place of a factor if it requires other toggles, or if no anchor has it.
    """

    verdict: Verdict = "unknown"
    reason: str = ""
    requires: tuple[str, ...] = ()
    on_top_of: str = ""
    order: Swing = Swing()


def caveat(credit: Factor | Gain) -> str:
    """The verdict, if it is one that takes the place of a number."""
    return credit.verdict if credit.verdict in ("kept", "no effect", "not identifiable") else ""


@dataclass(frozen=True)
class Effect(Ratio):
    toggles: tuple[str, ...] = ()
    variation: float = nan
    verdict: Verdict = "unknown"


@dataclass(frozen=True)
class CellResult:
    name: str
    on: tuple[str, ...]
    status: str
    reason: str
    us: float
    low: float
    high: float
    over_baseline: Ratio
    facts: Mapping[str, float]
    levels: Mapping[str, Level] = field(default_factory=dict)  # by factor; a plain toggle is True or False
    near_best: bool = False  # it is the fastest cell, or not surely slower
    kernels: tuple[KernelTime, ...] = ()
    tuned: Mapping[str, Level] = field(default_factory=dict)
    host_us: float = nan  # as Python calls it, with the host's work and waits
    peak_bytes: float = nan  # its tensors, and the most that a call allocates
    error: float = nan  # of its worst result, as a share of that result's size


@dataclass(frozen=True, kw_only=True)
class Cause:
    """A fact that a toggle moves, with its values in two cells that differ only in that toggle."""

    fact: str
    kernel: str | None = None
    file: str | None = None
    line: int | None = None  # in the slower cell
    code: str | None = None  # that line
    programs: tuple[int, int] | None = None  # off and on, if a cost of the launch moved with them
    operation: str | None = None  # what that line does one element at a time
    off: float
    on: float
    off_cell: str
    on_cell: str
    explains: float = nan  # its share of the toggle's gain or loss


@dataclass(frozen=True)
class LadderStep(Ratio):
    """What a ladder gains by adding `name`, which takes it to `cell`. It holds for that order only."""

    name: str = ""
    cell: str = ""
    verdict: Verdict = "unknown"


@dataclass(frozen=True)
class PublishedCell:
    cell: str
    on: tuple[str, ...]
    us: float
    device: str
    source: str
    ours_over_published: float
    compiler: str = ""
    kind: str = "published"


@dataclass(frozen=True)
class Control:
    """An end cell's second timing over its first."""

    cell: str
    ratio: float
    low: float
    high: float
    worst: float


@dataclass(frozen=True)
class Noise:
    """`floor` and `drift` are ratios: 1.01 is 1%."""

    floor: float = nan
    controls: tuple[Control, ...] = ()
    drift: float = nan


@dataclass(frozen=True)
class Shares(Ratio):
    """The total and the factors from one table of times, such as a scenario's or a variation's."""

    factors: Mapping[str, Share] = field(default_factory=dict)
    shares_withheld: str = ""


@dataclass(frozen=True)
class VariationShares(Shares):
    """`parts` splits the toggle's own factor, where the variation keeps only a part of the toggle."""

    toggle: str = ""
    about: str = ""
    failed: tuple[str, ...] = ()
    parts: Mapping[str, Ratio] = field(default_factory=dict)


@dataclass(frozen=True)
class Ordering:
    """The claim that one toggle's factor is larger than another's.

    It holds in `fraction` of the draws or blocks. To be firm, it must also hold in each variation that
    rewords a toggle.
    """

    larger: str
    smaller: str
    fraction: float
    firm: bool
    fails_in: tuple[str, ...] = ()  # the variations in which it does not hold
    unsure_cells: tuple[str, ...] = ()  # the cells that it depends on whose times a caution doubts


@dataclass(frozen=True)
class Influence:
    """A constant's rank correlation with each factor, and how much of the factors' variance that makes."""

    constant: str
    explains: float
    correlations: Mapping[str, float]


@dataclass(frozen=True)
class Firmness:
    orderings: tuple[Ordering, ...] = ()
    constants: tuple[Influence, ...] = ()
    scenarios: Mapping[str, Shares] = field(default_factory=dict)
    variations: Mapping[str, VariationShares] = field(default_factory=dict)


@dataclass(frozen=True)
class Split:
    """`speedup` is from the cell `start` to the cell `end`, and the factors multiply to it."""

    start: str
    end: str
    speedup: float
    low: float
    high: float
    verdict: Verdict
    shares_withheld: str
    factors: Mapping[str, Factor]
    best_over_end: Ratio
    best_is_better: bool  # the fastest cell beats `end` by more than the noise or the model's range
    firmness: Firmness

    @property
    def total(self) -> Ratio:
        return Ratio(self.speedup, self.low, self.high)

    @property
    def split(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(Split)}


@dataclass(frozen=True)
class Orders(Split):
    """A split that averages `count` orders of adding the toggles, out `of` all.

    The others pass through a `lacking` cell, or add one of `requiring` before what it requires.
    """

    count: int
    of: int
    lacking: tuple[str, ...]
    requiring: tuple[str, ...]
    leads: bool = False  # the report gives these factors in place of those over every order


@dataclass(frozen=True)
class Explanation:
    """The fact that accounts for the time of the cell where a toggle fails to pay."""

    name: str
    slow_cell: str
    slow_value: float
    quick_cell: str
    quick_value: float


@dataclass(frozen=True)
class Dependence:
    """The first of `toggles` is `helped` or `hurt` by the rest, or all pay only `together`."""

    kind: Literal["together", "helped", "hurt"]
    toggles: tuple[str, ...]
    alone: Ratio  # of toggles that pay together, the one that does best
    with_partners: Ratio
    joint: Ratio  # all of them, over the baseline
    on_top: Ratio  # all of them, on top of the fastest cell's other toggles
    factor: Ratio = Ratio()  # of toggles that pay together, the product of their factors
    fact: Explanation | None = None


@dataclass(frozen=True)
class Attribution(Split):
    """One grid, split over every order."""

    workload: str
    target: str
    kind: str
    cache: str
    device: str
    toggles: tuple[str, ...]
    held_on: tuple[str, ...]
    partial: bool
    interval: IntervalKind
    design: Pairing
    repeats: int
    gains: Mapping[str, Gain]
    best: str
    cells: tuple[CellResult, ...]
    fact_units: Mapping[str, str]
    effects: tuple[Effect, ...]
    interaction_variation: float
    published: tuple[PublishedCell, ...]
    published_speedup: float
    noise: Noise
    warnings: tuple[str, ...]
    orders: Orders
    dependences: tuple[Dependence, ...]
    enough: str  # the cell with fewest toggles that is as fast as the fastest
    complete: bool  # no cell lacks a time, except those that the user left out
    cautions: tuple[str, ...]
    unsure_cells: tuple[str, ...]
    diffs: Mapping[str, str]  # by toggle, if the toggles are the changes of a diff
    about_diff: AboutDiff = field(default_factory=AboutDiff)
    label: str = ""  # what sets it apart from the report's other grids
    source: str = ""  # the file or folder that it was read from
    kernel: str = ""
    workload_fields: Mapping[str, Level] = field(default_factory=dict)
    claims: Mapping[str, str] = field(default_factory=dict)
    compiler: str = ""
    versions: Mapping[str, str] = field(default_factory=dict)  # of the compiler
    reconstructed: bool = False
    model_version: str = ""
    timing: str = ""
    reading: tuple[str, ...] = ()
    levels: Mapping[str, tuple[Level, ...]] = field(default_factory=dict)  # of the factors that have levels
    steps: tuple[LadderStep, ...] = ()
    next_cells: tuple[str, ...] = ()  # what a ladder lacks for an answer that holds in any order
    anchors: tuple[PublishedCell, ...] = ()  # the measured times to anchor an estimate to
    host: Split | None = None  # the same split, of the cells' `host_us`
    causes: Mapping[str, tuple[Cause, ...]] | None = None  # by toggle, the likeliest first
    costs: Mapping[str, tuple[Cause, ...]] | None = None  # the memory or the error that a gain comes with
    not_anchored: str = ""  # why the `anchors` were not used
    anchored: "Attribution | None" = None  # of kind `anchored`: the estimate given the anchors
    unanchored: "Attribution | None" = None  # of an anchored one: the same split, without the anchors

    @property
    def answer(self) -> "Attribution":
        """The anchored attribution if there is one, and else this one."""
        return self.anchored or self

    @property
    def leading(self) -> "Attribution":
        """The form that reports show. If `orders.leads`, its factors are over the orders that have times."""
        if self.anchored and self.anchored.unanchored:  # both then end at the same cell
            anchored = replace(self.anchored, unanchored=None).leading
            shared = {key: getattr(self, key) for key in ("label", "warnings", "cautions", "anchors")}
            return replace(self.anchored.unanchored.leading, anchored=anchored, **shared)
        if not self.orders.leads:
            return self
        gains = {name: gain for name, gain in self.gains.items() if name not in self.orders.factors}
        shown = replace(self, **self.orders.split, gains=gains)
        return shown if shown.end == self.end else replace(shown, effects=(), published_speedup=nan)

    @property
    def is_outdated(self) -> bool:
        """Whether it was estimated by a model that has since been corrected."""
        return self.model_version in OLDER_MODELS

    @property
    def anchor_word(self) -> str:
        """What sentences call the anchors' times."""
        return "published" if all(each.kind == "published" for each in self.anchors) else "measured"

    def is_given(self, *cells: str) -> bool:
        """Whether each of these cells has an anchor's measured time, and not an estimate."""
        given_us = [each.us for each in self.anchors] if self.kind == "anchored" else []
        return all(any(isclose(self.cell(name).us, us) for us in given_us) for name in cells)

    @property
    def lacking(self) -> tuple[CellResult, ...]:
        return tuple(cell for cell in self.cells if cell.status != "ok")

    @property
    def credits(self) -> dict[str, Factor | Gain]:
        """What each toggle buys: its factor, or else its gain on top of others."""
        return {**self.factors, **self.gains}

    @property
    def is_ladder(self) -> bool:
        """Whether only one order of adding the toggles was timed."""
        return bool(self.next_cells) or self.about_diff.is_ladder

    def cell(self, name: str) -> CellResult:
        return next(cell for cell in self.cells if cell.name == name)
