"""One grid's timings: its cells as masks, which of them have times, and the cubes that its factors span."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import pandas as pd

from analysis.results import Caution, Caveat, Level, PublishedTime, Results, ToggleInfo, is_form_of
from analysis.stats.contrasts import Cube, Pairing, Samples, steps
from analysis.stats.records import Ratio
from analysis.stats.shares import ratios
from analysis.stats.toggle_rules import allowed, by_factor, cell_count, levels_of, mask_offsets, requirements


@dataclass(frozen=True, eq=False)
class TimedGrid:
    """`rows` are the grid's timings in every role, with `mask` for the cell and `repeat` for block or draw.

    A *factor* here is one dimension of the grid: a plain toggle, or a parameter with levels. A *mask* numbers
    a cell. It has one digit for each factor, in the base of its number of levels: one bit for a plain toggle.
    """

    results: Results
    workload: str
    target: str
    kind: str
    cache: str
    toggles: tuple[ToggleInfo, ...]
    rows: pd.DataFrame
    goal: int | None = None  # the anchor at which the split ends, if any. Other toggles get a gain on top.

    @cached_property
    def factors(self) -> dict[str, list[ToggleInfo]]:
        return by_factor(self.toggles)

    @cached_property
    def offsets(self) -> dict[str, int]:
        return mask_offsets(self.toggles)

    @property
    def size(self) -> int:
        return cell_count(self.toggles)

    @property
    def levels(self) -> dict[str, tuple[Level, ...]]:
        """The levels of each factor that has some, the baseline's first."""
        return {name: levels_of(own) for name, own in self.factors.items() if own[0].factor}

    def mask(self, on: Iterable[str]) -> int:
        return sum(self.offsets[name] for name in set(on))

    def _digits(self, mask: int) -> Iterator[tuple[str, list[ToggleInfo], int]]:
        for name, own in self.factors.items():
            mask, digit = divmod(mask, len(own) + 1)
            yield name, own, digit

    def moved(self, mask: int) -> dict[str, str]:
        """Each factor in which a cell differs from the baseline, with the toggle that sets it."""
        return {name: own[digit - 1].name for name, own, digit in self._digits(mask) if digit}

    @cached_property
    def _on(self) -> list[tuple[str, ...]]:
        return [tuple(self.moved(mask).values()) for mask in range(self.size)]

    def on(self, mask: int) -> tuple[str, ...]:
        return self._on[mask]

    def levels_at(self, mask: int) -> dict[str, Level]:
        return {name: levels_of(own)[digit] for name, own, digit in self._digits(mask)}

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
        return sorted(valid, key=lambda mask: len(self.on(mask)))

    @cached_property
    def rungs(self) -> list[int]:
        """A ladder's cells in order, including those timed only on another workload. Empty if no ladder."""
        if not self.results.ladder:
            return []
        flags = self.results.timings[list(self.offsets)].astype(int)
        return sorted({0, *(flags @ pd.Series(self.offsets)).tolist()})

    @cached_property
    def caveats(self) -> dict[str, Caveat]:
        """By toggle. A caveat about a factor holds for each of its levels."""
        mine = (c for c in self.results.caveats if c.workload == self.workload)
        # A toggle that the compiler applies by itself also looks as if it had no effect.
        ranked = sorted(mine, key=lambda c: c.verdict == "not identifiable")
        return {t.name: c for c in ranked for t in self.toggles if c.toggle in (t.name, t.factor_name)}

    @cached_property
    def independent(self) -> tuple[str, ...]:
        """The toggles that get a factor over every order: those that require no other, or all of a ladder.

        If there is a `goal`, only its toggles count.
        """
        within = self.factors if self.goal is None else self.moved(self.goal)
        return tuple(
            toggle.name
            for toggle in self.toggles
            if toggle.factor_name in within
            and (self.results.ladder or not requirements(toggle.name, self.toggles))
        )

    @cached_property
    def untimed(self) -> frozenset[int]:
        """The masks without a time, including the cells that the toggles' rules forbid."""
        timed = {mask for mask in self.masks if self.samples.medians_us[mask] > 0}
        return frozenset(range(self.size)) - timed

    @cached_property
    def cautions(self) -> list[Caution]:
        return [caution for caution in self.results.cautions if caution.workload in ("", self.workload)]

    @cached_property
    def unsure(self) -> frozenset[int]:
        names = {name for caution in self.cautions for name in caution.unsure_cells}
        return frozenset(mask for mask in self.masks if self.name(mask) in names)

    @cached_property
    def _by_time(self) -> list[int]:
        timed = (mask for mask in self.masks if mask not in self.untimed)
        return sorted(timed, key=self.samples.medians_us.__getitem__)

    @cached_property
    def best(self) -> int | None:
        """The fastest cell, passing over cells with a toggle that has no effect: those win only by noise."""
        needed = {name for toggle in self.toggles for name in toggle.requires}
        idle = {name for name, caveat in self.caveats.items() if caveat.verdict == "no effect"} - needed
        if not idle.isdisjoint(self.on(self.timed_cube.end)):
            idle = set()  # the end cell has such a toggle only if other toggles fail without it
        return next((mask for mask in self._by_time if idle.isdisjoint(self.on(mask))), None)

    @cached_property
    def _start(self) -> int:
        """The cell that factors start from. A toggle that cannot really be turned off is on in it."""
        plain = (t.name for t in self.toggles if not t.factor and t.name in self.independent)
        return self.mask(n for n in plain if n in self.caveats and self.caveats[n].verdict != "no effect")

    def towards(self, on: Iterable[str], holes: frozenset[int] = frozenset()) -> Cube:
        """The cube that these toggles span from the start cell."""
        added = self.moved(self.mask(on))
        return Cube(
            self._start, tuple(self.offsets[n] for n in added.values()), self.size, tuple(added), holes
        )

    def _fastest_first(self, free: set[str], holes: frozenset[int] = frozenset()) -> Iterator[Cube]:
        """A cube towards each timed cell that adding some of the `free` toggles can reach."""
        cubes = ((self.towards(free.intersection(self.on(end)), holes), end) for end in self._by_time)
        return (cube for cube, end in cubes if cube.end == end)

    @cached_property
    def cube(self) -> Cube:
        """The cube for factors over every order. It ends with all toggles on, or at the `goal`.

        With levels, it ends at the fastest cell whose cube has a time in every corner.
        """
        free = {name for name in self.independent if name not in self.caveats}
        if self.goal is not None:
            return self.towards(free.intersection(self.on(self.goal)))
        if not self.levels:
            return self.towards(free)
        whole = (cube for cube in self._fastest_first(free) if self.is_whole(cube))
        return next(chain(whole, self._fastest_first(free)), self.towards(()))

    @cached_property
    def timed_cube(self) -> Cube:
        """The cube for factors over only those orders in which every cell has a time.

        Unlike `cube`, it can include toggles that require others.
        """
        own = self.on(self.cube.end - self._start)
        free = {name for name in self.offsets if name not in self.caveats}
        cubes: Iterable[Cube]
        if self.goal is not None:
            goal = set(self.on(self.goal)) - set(self.on(self._start))
            cubes = (self.towards(on, self.untimed) for on in (goal & free, goal))
        elif self.levels:
            cubes = self._fastest_first(free, self.untimed)
        else:
            widest = list(own)
            for name in sorted(self.offsets, key=lambda name: len(requirements(name, self.toggles))):
                if name in free and allowed({*self.on(self._start), *widest, name}, self.toggles):
                    widest.append(name)
            everything = self.offsets.keys() - set(self.on(self._start))
            cubes = (self.towards(on, self.untimed) for on in (widest, own, everything))
        return next((cube for cube in cubes if cube.count), self.towards(own, self.untimed))

    def is_whole(self, cube: Cube) -> bool:
        return self.untimed.isdisjoint(cube.corners.tolist())

    @property
    def diffs(self) -> dict[str, str]:
        return {toggle.name: toggle.diff for toggle in self.toggles if toggle.diff}

    @cached_property
    def shows_timed_orders(self) -> bool:
        """Whether the report gives the factors of `timed_cube` in place of those of `cube`.

        It does if `cube` lacks a time, or, with levels, a diff or a `goal`, if the two end at different
        cells.
        """
        if not self.timed_cube.count or self.rungs:
            return False
        further = self.timed_cube.end != self.cube.end
        return not self.is_whole(self.cube) or (further and bool(self.levels or self.diffs or self.goal))

    @cached_property
    def published(self) -> dict[int, PublishedTime]:
        return self._by_cell("published")

    @cached_property
    def anchors(self) -> dict[int, PublishedTime]:
        """For an estimate: the user's own times, or else those that were published for its compiler."""
        if self.kind not in ("estimated", "anchored"):
            return {}
        published = self.published.items()
        return self._by_cell("imported") or {
            mask: time
            for mask, time in published
            if is_form_of(self.results.compiler, time.compiler) and mask in self.masks
        }

    @property
    def anchors_are_published(self) -> bool:
        return all(time.kind == "published" for time in self.anchors.values())

    def _by_cell(self, kind: str) -> dict[int, PublishedTime]:
        held = set(self.results.held_on)
        return {
            self.mask(time.on - held): time
            for time in self.results.published
            if (time.kind, time.workload) == (kind, self.workload)
            and held <= time.on <= held.union(self.offsets)
        }

    @cached_property
    def facts(self) -> pd.DataFrame:
        """The cells' facts: `mask`, `name`, `value` and `unit`."""
        facts = self.results.facts
        if facts.empty:
            return pd.DataFrame(columns=["mask", "name", "value", "unit"])
        facts = with_defaults(facts, {"workload": self.workload, "role": "cell", "unit": ""})
        masks = facts["cell"].map({self.name(mask): mask for mask in self.masks})
        facts = facts.assign(mask=masks, value=pd.to_numeric(facts["value"], errors="coerce"))
        facts = facts[(facts["workload"] == self.workload) & (facts["role"] == "cell")]
        facts = facts.dropna(subset=["mask", "value"]).astype({"mask": int})
        by_fact = facts.groupby(["mask", "name"], sort=False, as_index=False)
        return by_fact.agg({"value": "median", "unit": "first"})

    @cached_property
    def samples(self) -> Samples:
        return self.samples_of(self.rows[self.rows["role"] == "cell"])

    def speedups(self, *moves: tuple[int, int]) -> list[Ratio]:
        """The speedup of each move from a cell to another, both given as masks."""
        return ratios(self.samples, steps(moves, self.size))

    @cached_property
    def failed(self) -> dict[int, tuple[str, str]]:
        """A cell that failed even once, if only as a control, has no time: its other repeats are doubtful."""
        return failures(self.rows[self.rows["role"].isin(["cell", "control"])])

    def samples_of(self, rows: pd.DataFrame) -> Samples:
        """Drops blocks that lack a cell, or a slow block would count against only the cells that it has."""
        timed = self._timed(rows)
        if self._pairing == "blocks":
            timed = _whole_blocks(timed)
        times = timed[["mask", "repeat", "time_us"]]
        return Samples(times, self.size, self._pairing, self.kind == "anchored", self.unsure)

    def _timed(self, rows: pd.DataFrame) -> pd.DataFrame:
        return rows[(rows["status"] == "ok") & ~rows["mask"].isin([*self.failed, *failures(rows)])]

    @cached_property
    def timed(self) -> pd.DataFrame:
        return self._timed(self.rows[self.rows["role"] == "cell"])

    @cached_property
    def _pairing(self) -> Pairing:
        if self.kind in ("estimated", "anchored"):
            return "draws"
        paired = self.timed["repeat"].notna().all() and not _whole_blocks(self.timed).empty
        return "blocks" if paired else "repeats"


def _whole_blocks(timed: pd.DataFrame) -> pd.DataFrame:
    return timed[timed.groupby("repeat")["mask"].transform("nunique") == timed["mask"].nunique()]


def failures(rows: pd.DataFrame) -> dict[int, tuple[str, str]]:
    """Status and reason by mask."""
    failed = rows[~rows["status"].isin(["ok", "missing"])].drop_duplicates("mask")
    return dict(zip(failed["mask"], zip(failed["status"], failed["reason"], strict=True), strict=True))


def with_defaults(table: pd.DataFrame, defaults: Mapping[str, str]) -> pd.DataFrame:
    table = table.copy()
    for column, default in defaults.items():
        if column in table:
            text = table[column].astype(object).where(table[column].notna(), "").astype(str)
            table[column] = text.where(text != "", default)
        else:
            table[column] = default
    return table
