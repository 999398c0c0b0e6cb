"""Splitting a run's rows into grids: one per workload, target, kind, cache policy and set of toggles."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
import pandas as pd

from analysis.errors import AnalysisError
from analysis.results import MAX_TOGGLES, Caveat, PublishedTime, Results, ToggleInfo
from analysis.stats.contrasts import Cube, Pairing, Samples

_KEYS = {"workload": "", "target": "", "kind": "imported", "cache": ""}
_DEFAULTS = {**_KEYS, "role": "cell", "status": "ok", "reason": "", "cell": ""}


@dataclass(frozen=True, eq=False)
class TimedGrid:
    """`rows` are its timings in every role, with `mask` for the toggles and `repeat` for block or draw."""

    results: Results
    workload: str
    target: str
    kind: str
    cache: str
    toggles: tuple[ToggleInfo, ...]
    rows: pd.DataFrame

    @cached_property
    def bits(self) -> dict[str, int]:
        return {toggle.name: 1 << index for index, toggle in enumerate(self.toggles)}

    @property
    def size(self) -> int:
        return 1 << len(self.toggles)

    def mask(self, on: Iterable[str]) -> int:
        return sum(self.bits[name] for name in set(on))

    def on(self, mask: int) -> tuple[str, ...]:
        return tuple(name for name, bit in self.bits.items() if mask & bit)

    def name(self, mask: int) -> str:
        return self._given_names.get(mask) or "+".join(self.on(mask)) or "baseline"

    @cached_property
    def _given_names(self) -> Mapping[int, str]:
        named = self.rows[(self.rows["role"] == "cell") & (self.rows["cell"] != "")]
        return named.groupby("mask")["cell"].first().to_dict()

    @cached_property
    def masks(self) -> list[int]:
        """Every cell that the toggles' rules allow, those with fewer toggles first."""
        valid = (mask for mask in range(self.size) if allowed(self.on(mask), self.toggles))
        return sorted(valid, key=int.bit_count)

    @cached_property
    def caveats(self) -> dict[str, Caveat]:
        mine = (c for c in self.results.caveats if c.workload == self.workload and c.toggle in self.bits)
        # A toggle that the compiler applies by itself also looks as if it had no effect.
        return {c.toggle: c for c in sorted(mine, key=lambda c: c.verdict == "not identifiable")}

    @cached_property
    def independent(self) -> tuple[str, ...]:
        return tuple(name for name in self.bits if not requirements(name, self.toggles))

    @cached_property
    def sharing(self) -> tuple[str, ...]:
        """The toggles among which the speedup is shared."""
        return tuple(name for name in self.independent if name not in self.caveats)

    @cached_property
    def cube(self) -> Cube:
        """The sharing toggles' cells. A toggle whose off state cannot be had stays on in all of them."""
        stuck = [n for n in self.independent if n in self.caveats and self.caveats[n].verdict != "no effect"]
        return Cube(self.mask(stuck), tuple(self.bits[name] for name in self.sharing), self.size)

    @cached_property
    def published(self) -> dict[int, PublishedTime]:
        held = set(self.results.held_on)
        return {
            self.mask(time.on - held): time
            for time in self.results.published
            if time.workload == self.workload and held <= time.on <= held.union(self.bits)
        }

    @cached_property
    def facts(self) -> pd.DataFrame:
        """The cells' facts: `mask`, `name`, `value` and `unit`."""
        facts = self.results.facts
        if facts.empty:
            return pd.DataFrame(columns=["mask", "name", "value", "unit"])
        facts = _with_defaults(facts, {"workload": self.workload, "role": "cell", "unit": ""})
        masks = facts["cell"].map({self.name(mask): mask for mask in self.masks})
        facts = facts.assign(mask=masks, value=pd.to_numeric(facts["value"], errors="coerce"))
        facts = facts[(facts["workload"] == self.workload) & (facts["role"] == "cell")]
        facts = facts.dropna(subset=["mask", "value"]).astype({"mask": int})
        by_fact = facts.groupby(["mask", "name"], sort=False, as_index=False)
        return by_fact.agg({"value": "median", "unit": "first"})

    @cached_property
    def samples(self) -> Samples:
        return self.samples_of(self.rows[self.rows["role"] == "cell"])

    def samples_of(self, rows: pd.DataFrame) -> Samples:
        """A cell that failed even once has no time: its other repeats are doubtful."""
        timed = rows[(rows["status"] == "ok") & ~rows["mask"].isin(failures(rows))]
        return Samples(timed[["mask", "repeat", "time_us"]], self.size, self._design)

    @cached_property
    def _design(self) -> Pairing:
        if self.kind == "estimated":
            return "draws"
        timed = self.rows[(self.rows["role"] == "cell") & (self.rows["status"] == "ok")]
        if timed["repeat"].isna().any():
            return "repeats"
        # Labels that most cells do not share, such as row numbers, pair nothing.
        filled = len(timed.drop_duplicates(["repeat", "mask"]))
        return "blocks" if 2 * filled > timed["repeat"].nunique() * timed["mask"].nunique() else "repeats"


def failures(rows: pd.DataFrame) -> dict[int, tuple[str, str]]:
    """Status and reason by mask."""
    failed = rows[~rows["status"].isin(["ok", "missing"])].drop_duplicates("mask")
    return dict(zip(failed["mask"], zip(failed["status"], failed["reason"], strict=True), strict=True))


def split_grids(results: Results) -> list[TimedGrid]:
    names = [toggle.name for toggle in results.toggles]
    _check(results.timings, names)
    timings = results.timings.reset_index(drop=True)
    on = timings[names].astype(int)
    rows = _with_defaults(timings.drop(columns=names), _DEFAULTS)
    rows["time_us"] = pd.to_numeric(rows["time_us"], errors="coerce")
    bad = (rows["status"] == "ok") & ~(np.isfinite(rows["time_us"]) & (rows["time_us"] > 0))
    if bad.any():
        row = int(bad.idxmax())
        raise AnalysisError(
            f"Row {row + 1} of the timings has the time {timings['time_us'][row]}. "
            "Give a positive time, or remove the row."
        )
    grids = []
    toggle_sets = separate_grids(results.toggles)
    for (workload, target, kind, cache), group in rows.groupby(list(_KEYS), sort=False):
        for toggles in toggle_sets:
            inside = [toggle.name for toggle in toggles]
            mine = group[on.loc[group.index].drop(columns=inside).sum(axis=1) == 0]
            mine = mine.assign(mask=on.loc[mine.index, inside].to_numpy() @ (1 << np.arange(len(inside))))
            grids.append(
                TimedGrid(results, workload, target, kind, cache, toggles, mine.assign(repeat=_repeats(mine)))
            )
            _check_names(grids[-1])
    return grids


def _check_names(grid: TimedGrid) -> None:
    name, cells = Counter(map(grid.name, grid.masks)).most_common(1)[0]
    if cells > 1:
        raise AnalysisError(f"Two cells would both be called {name!r}. Rename the toggle that causes it.")


def _repeats(rows: pd.DataFrame) -> pd.Series:
    estimated = (rows["kind"] == "estimated").any()
    for column in ("draw", "block") if estimated else ("block",):
        if column in rows and rows[column].notna().any():
            return rows[column]
    return rows.groupby(["role", "mask"]).cumcount() if estimated else pd.Series(np.nan, index=rows.index)


def _with_defaults(table: pd.DataFrame, defaults: Mapping[str, str]) -> pd.DataFrame:
    table = table.copy()
    for column, default in defaults.items():
        if column in table:
            text = table[column].astype(object).where(table[column].notna(), "").astype(str)
            table[column] = text.where(text != "", default)
        else:
            table[column] = default
    return table


def _check(timings: pd.DataFrame, names: list[str]) -> None:
    if not names:
        raise AnalysisError("No toggle varies, so there is nothing to attribute. Give at least one toggle.")
    if len(names) > MAX_TOGGLES:
        raise AnalysisError(f"{len(names)} toggles are past the limit of {MAX_TOGGLES}. Hold some on or off.")
    for column in ("time_us", *names):
        if column not in timings:
            raise AnalysisError(f"The timings have no column {column!r}. They need time_us and each toggle.")
    if timings.empty:
        raise AnalysisError("There are no timings yet. If the run was cut short, finish it with --resume.")
    for name in names:
        if not timings[name].isin([0, 1]).all():
            raise AnalysisError(f"The toggle column {name!r} must hold only 0 and 1.")


def requirements(name: str, toggles: Sequence[ToggleInfo]) -> set[str]:
    """Those of `toggles` that `name` needs, directly or not. One that is held on is no condition."""
    needs = {toggle.name: toggle.requires for toggle in toggles}
    found: set[str] = set()
    waiting = list(needs[name])
    while waiting:
        other = waiting.pop()
        if other in needs and other not in found:
            found.add(other)
            waiting += needs[other]
    return found - {name}


def clash(first: ToggleInfo, second: ToggleInfo) -> bool:
    return first.name in second.excludes or second.name in first.excludes


def allowed(on: Collection[str], toggles: Sequence[ToggleInfo]) -> bool:
    off = {toggle.name for toggle in toggles}.difference(on)
    return all(
        off.isdisjoint(toggle.requires) and not any(other in on for other in toggle.excludes)
        for toggle in toggles
        if toggle.name not in off
    )


def separate_grids(toggles: Sequence[ToggleInfo]) -> list[tuple[ToggleInfo, ...]]:
    """Each largest set of independent toggles that can be on together, with the toggles that build on it."""
    needs = {toggle.name: requirements(toggle.name, toggles) for toggle in toggles}
    free = [toggle for toggle in toggles if not needs[toggle.name]]
    largest: list[set[ToggleInfo]] = []
    for count in range(len(free), -1, -1):
        for chosen in combinations(free, count):
            inside = any(other.issuperset(chosen) for other in largest)
            if not inside and not any(clash(*pair) for pair in combinations(chosen, 2)):
                largest.append(set(chosen))
    grids = []
    for kept in largest:
        left_out = {toggle.name for toggle in free if toggle not in kept}
        grids.append(tuple(t for t in toggles if left_out.isdisjoint({t.name, *needs[t.name]})))
    return grids
