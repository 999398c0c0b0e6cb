"""Splits a diff into changes by what works, in few trials."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache

from variants.diff.ties import Hunks, Ties
from variants.diff.trials import Stage, Trials

MAX_TRIALS = 100  # of splitting; what is not split by then stays together

# Each change with all the others that it needs, in an order in which each works on top of those before it.
Needs = dict[Hunks, frozenset[Hunks]]


class Search:
    """Finds the changes by trying versions with only some of the units (see `Ties`).

    The version with all the units is assumed to work. No set of hunks is tried twice.
    """

    def __init__(self, ties: Ties, trials: Trials) -> None:
        self._hunks, self._ties, self._trials = ties.hunks, ties, trials
        self._verdicts: dict[Hunks, bool] = {ties.applied(itertools.chain(*ties.units)): True}
        self._failed: set[Hunks] = set()
        self.cut_short = False
        self._names = {unit: self._names_in(unit) for unit in ties.units}
        self._counts = Counter(name for names in self._names.values() for name in names)
        self._affinity = cache(self._affinity_of)

    def run(self) -> Needs:
        changes = self._split(frozenset(), self._ties.units)
        needs: Needs = {}
        for index, change in enumerate(changes):
            named = [each for each in needs if each & self._ties.needed(change)]
            least = frozenset(named).union(*map(needs.__getitem__, named))
            if self._trials.has_time_for(Stage.RELATING):
                self._trials.try_ahead(map(self._ties.applied, changes[index:]))
                least = self._requirements(change, least, needs)
            needs[change] = least
        return needs

    def _works(self, *parts: Hunks) -> bool:
        on = self._ties.applied(frozenset().union(*parts))
        if on not in self._verdicts:
            self._verdicts[on] = self._trials.works(on)
        return self._verdicts[on]

    def _split(self, base: Hunks, units: list[Hunks]) -> list[Hunks]:
        """Splits the units into changes, in an order in which each works on top of those before it.

        The caller knows that `base` works, both alone and with all these units.
        """
        whole, before = frozenset().union(*units), len(self._verdicts)
        needed = (self._ties.needed(seed) & whole for seed in self._candidates(units))
        parts = [part for part in dict.fromkeys(needed) if part and part != whole]
        for place, part in enumerate(parts):
            if not self._ties.diff.parses(self._ties.applied(base | part)):
                continue
            enough = len(self._verdicts) - before > 2 * len(units) + 12 or len(self._verdicts) > MAX_TRIALS
            if enough or not self._trials.has_time_for(Stage.SPLITTING):
                self.cut_short = True
                break
            versions = (self._ties.applied(base | each) for each in parts[place:])
            self._trials.try_ahead(filter(self._ties.diff.parses, versions))
            if self._works(base, part):
                inside = [unit for unit in units if unit <= part]
                rest = [unit for unit in units if unit not in inside]
                return self._split(base, inside) + self._split(base | part, rest)
            self._failed.add(part)
        return [whole]

    def _candidates(self, units: list[Hunks]) -> Iterator[Hunks]:
        """Parts that might work without the rest, likeliest first."""
        whole = frozenset().union(*units)
        likely = [*units, *self._clusters(units)]
        yield from sorted(likely, key=lambda part: self._ties.needed(part) & whole in self._failed)
        yield from (whole - part for part in likely)
        pairs = sorted(itertools.combinations(units, 2), key=lambda two: -self._affinity(*two))
        yield from (first | second for first, second in pairs)

    def _clusters(self, units: list[Hunks]) -> Iterator[Hunks]:
        """Ever larger groups of units, each made by joining the two most related groups so far."""
        groups: list[tuple[Hunks, ...]] = [(unit,) for unit in units]
        while len(groups) > 2:
            first, second = max(itertools.combinations(groups, 2), key=lambda two: self._mean_affinity(*two))
            groups = [*(group for group in groups if group not in (first, second)), first + second]
            yield frozenset().union(*groups[-1])

    def _mean_affinity(self, some: Sequence[Hunks], others: Sequence[Hunks]) -> float:
        return sum(self._affinity(a, b) for a in some for b in others) / (len(some) * len(others))

    def _affinity_of(self, first: Hunks, second: Hunks) -> float:
        """How related two units are. A shared name counts more the rarer it is; nearness breaks ties."""
        shared = sorted(self._names[first] & self._names[second])
        return sum(1 / (self._counts[name] - 1) for name in shared) + 0.1 / abs(min(first) - min(second))

    def _names_in(self, unit: Hunks) -> set[str]:
        hunks = [self._hunks[number] for number in unit]
        names = {name for hunk in hunks for line in hunk.lines for name in (*line.binds, *line.uses)}
        return names | {hunk.place for hunk in hunks}

    def _requirements(self, change: Hunks, by_name: frozenset[Hunks], earlier: Needs) -> frozenset[Hunks]:
        """The earlier changes that this one needs in order to work.

        Those that it needs `by_name` are tried first. If they are not enough, it starts from all the earlier
        ones, and drops each that it works without.
        """
        if self._works(change, *by_name):
            return by_name
        kept = set(earlier)
        for each in reversed(earlier):
            needed = each in by_name or any(each in earlier[other] for other in kept)
            if needed or not self._trials.has_time_for(Stage.RELATING):
                continue
            if self._works(change, *kept - {each}):
                kept.remove(each)
        return frozenset(kept)
