"""Splits a diff into changes by what works, in few trials, and chooses the cells to time."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from variants.cells import MAX_TOGGLES
from variants.diff.hunks import Hunk
from variants.diff.ties import Hunks, Ties
from variants.errors import InputError

MAX_PARTS = 60
MAX_TRIALS = 100  # of splitting; what is not split by then stays together
FULL_GRID_CELLS = 64


@dataclass(frozen=True)
class Split:
    """Changes, in an order in which each was seen to work on top of those before it."""

    changes: tuple[Hunks, ...]
    requires: tuple[frozenset[int], ...]  # for each, the indexes of all the changes that it needs
    joined: bool  # whether neighbours were, to stay within the limit of toggles
    complete: bool  # False if the trials ran out


class Search:
    """`works` is asked once for any set of hunks, and never for all of them.

    `try_ahead` is first shown the sets that may be asked next, the likeliest first. It decides nothing.
    """

    def __init__(
        self,
        hunks: Mapping[int, Hunk],
        ties: Ties,
        works: Callable[[Hunks], bool],
        try_ahead: Callable[[Iterable[Hunks]], None] = lambda _: None,
    ) -> None:
        self._hunks, self._ties, self._try, self._try_ahead = hunks, ties, works, try_ahead
        self._verdicts: dict[Hunks, bool] = {frozenset(hunks): True}
        self._failed: set[Hunks] = set()
        self._complete = True
        self._names = {unit: self._names_in(unit) for unit in ties.units}
        self._counts = Counter(name for names in self._names.values() for name in names)
        self._affinity = cache(self._affinity_of)

    def run(self) -> Split:
        if len(self._ties.units) > MAX_PARTS:
            raise InputError(
                f"This workload reaches {len(self._ties.units)} separate parts of the diff; the limit is "
                f"{MAX_PARTS}. Compare with a nearer version, or join hunks with --change."
            )
        changes = self._split(frozenset(), self._ties.units)
        joined = len(changes) > MAX_TOGGLES or self._ties.parts > len(self._ties.units)
        while len(changes) > MAX_TOGGLES:
            at = min(range(len(changes) - 1), key=lambda at: self._spread(changes[at] | changes[at + 1]))
            changes[at : at + 2] = [changes[at] | changes[at + 1]]
        requires: list[frozenset[int]] = []
        for index in range(len(changes)):
            self._try_ahead(map(self._ties.applied, changes[index:]))
            requires.append(self._requirements(changes[:index], requires, changes[index]))
        return Split(tuple(changes), tuple(requires), joined, self._complete)

    def _works(self, *parts: Hunks) -> bool:
        on = self._ties.applied(frozenset().union(*parts))
        if on not in self._verdicts:
            self._verdicts[on] = self._try(on)
        return self._verdicts[on]

    def _split(self, base: Hunks, units: list[Hunks]) -> list[Hunks]:
        """The base works, and so does the base with all these units."""
        whole, before = frozenset().union(*units), len(self._verdicts)
        needed = (self._ties.needed(seed) & whole for seed in self._candidates(units))
        parts = [part for part in dict.fromkeys(needed) if part and part != whole]
        for place, part in enumerate(parts):
            if len(self._verdicts) - before > 2 * len(units) + 12 or len(self._verdicts) > MAX_TRIALS:
                self._complete = False
                break
            self._try_ahead(self._ties.applied(base | each) for each in parts[place:])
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
        """Joins the two most related groups, again and again."""
        groups: list[tuple[Hunks, ...]] = [(unit,) for unit in units]
        while len(groups) > 2:
            first, second = max(itertools.combinations(groups, 2), key=lambda two: self._mean_affinity(*two))
            groups = [*(group for group in groups if group not in (first, second)), first + second]
            yield frozenset().union(*groups[-1])

    def _mean_affinity(self, some: Sequence[Hunks], others: Sequence[Hunks]) -> float:
        return sum(self._affinity(a, b) for a in some for b in others) / (len(some) * len(others))

    def _affinity_of(self, first: Hunks, second: Hunks) -> float:
        """A shared name counts for more the rarer it is. Nearness breaks ties."""
        shared = sorted(self._names[first] & self._names[second])
        return sum(1 / (self._counts[name] - 1) for name in shared) + 0.1 / abs(min(first) - min(second))

    def _names_in(self, unit: Hunks) -> set[str]:
        hunks = [self._hunks[number] for number in unit]
        names = {name for hunk in hunks for line in hunk.lines for name in (*line.binds, *line.uses)}
        return names | {hunk.place for hunk in hunks}

    def _spread(self, hunks: Hunks) -> tuple[bool, int]:
        """What the user named is joined last."""
        return bool(hunks & self._ties.named), len(hunks) * len({self._hunks[each].place for each in hunks})

    def _requirements(
        self, earlier: list[Hunks], requires: list[frozenset[int]], change: Hunks
    ) -> frozenset[int]:
        named = {index for index, each in enumerate(earlier) if each & self._ties.needed(change)}
        least = frozenset(named).union(*(requires[index] for index in named))
        if self._works(change, *(earlier[index] for index in least)):
            return least
        kept = set(range(len(earlier)))
        for index in sorted(kept - least, reverse=True):
            needed = any(index in requires[other] for other in kept)
            if not needed and self._works(change, *(earlier[other] for other in kept - {index})):
                kept.remove(index)
        return frozenset(kept)


def cells_to_time(requires: Sequence[frozenset[int]]) -> tuple[list[tuple[int, ...]], int]:
    """The cells, and how many there could be.

    Past a full grid's limit they are those of the changes' order, its rotations and their reverses. These
    have each change alone and left out, and put it before any other as often as after.
    """
    order = list(range(len(requires)))
    subsets = (some for size in range(len(order) + 1) for some in itertools.combinations(order, size))
    cells = [cell for cell in subsets if all(requires[index] <= set(cell) for index in cell)]
    if len(cells) <= FULL_GRID_CELLS:
        return cells, len(cells)
    passed = {requires[index] | {index} for index in order}
    for start, direction in itertools.product(order, (1, -1)):
        waiting, on = (order[start:] + order[:start])[::direction], set[int]()
        while waiting:
            waiting.remove(ready := next(index for index in waiting if requires[index] <= on))
            on.add(ready)
            passed.add(frozenset(on))
    return [cell for cell in cells if not cell or frozenset(cell) in passed], len(cells)
