"""From a diff's hunks to the changes that its author would name.

Hunks that leave the device's work as it was are *idle*, and are set aside. The rest are split into parts that
pass the gate. Then a part that only prepares for another is merged (*folded*) into that one.
"""

import itertools
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass

from variants.cells import MAX_TOGGLES
from variants.diff.files import Diff
from variants.diff.search import Needs, Search
from variants.diff.ties import Hunks, Ties, by_place
from variants.diff.trees import is_compiled_source
from variants.diff.trials import Stage, Trials, most_that_hold


@dataclass(frozen=True)
class Ideas:
    """Changes, in an order in which each works on top of those before it. Two may share a hunk."""

    ties: Ties
    changes: tuple[Hunks, ...]
    requires: tuple[frozenset[int], ...]  # for each, the indexes of all the changes that it needs
    idle: Hunks  # with all the changes and without these, the device's work is the new version's
    joined: bool = False  # whether neighbouring changes were joined, to stay within the limit of toggles
    cut_short: bool = False  # whether the search ran out of time or trials


def find_ideas(diff: Diff, reached: Set[int], named: Sequence[Hunks], trials: Trials) -> Ideas:
    everything = frozenset(diff.hunks)
    ties = Ties(diff, _hunks_to_split(Ties(diff, reached, named), reached, trials), named)
    if not ties.units:
        return Ideas(ties, (everything,), (frozenset(),), frozenset())
    search = Search(ties, trials)
    graph = _Changes(search.run(), ties, trials)
    graph.drop_idle()
    graph.fold()
    joined = len(graph.needs) > MAX_TOGGLES or ties.parts > len(ties.units)
    graph.join_to(MAX_TOGGLES)
    graph.keep_one_whole_order()
    changes = tuple(graph.needs)
    requires = tuple(frozenset(map(changes.index, each)) for each in graph.needs.values())
    return Ideas(ties, changes, requires, everything - graph.version(changes), joined, search.cut_short)


def _hunks_to_split(ties: Ties, reached: Set[int], trials: Trials) -> Hunks:
    """The hunks to split: without the others, the new version does the same work in the same time."""
    everything = frozenset(ties.hunks)
    unreached = by_place(ties.hunks[number] for number in sorted(ties.unreached))

    def acting_without(parts: Sequence[Hunks]) -> Hunks:
        left = ties.without(frozenset().union(*parts))
        return frozenset().union(*(each & left for each in (*ties.units, *unreached)))

    def are_idle(parts: Sequence[Hunks]) -> bool:
        if len(parts) < len(candidates) and not trials.has_time_for(Stage.SIFTING):
            return False
        return _is_like_the_new_version(ties.applied(acting_without(parts)), ties, trials)

    units, quiet = [unit for unit in ties.units if _may_be_idle(unit, ties)], []
    for place, unit in enumerate(units):
        if trials.has_time_for(Stage.SIFTING):
            trials.look_ahead(map(ties.without, units[place:]))
            quiet += [unit] if trials.same_work(ties.without(unit), everything) else []
    # The unreached ones go together first, since there may be hundreds and as a rule all are idle.
    candidates = [*([ties.unreached] if unreached else []), *quiet]
    idle = most_that_hold(candidates, are_idle)
    if unreached and ties.unreached not in idle:
        idle += most_that_hold(
            unreached, lambda parts: trials.has_time_for(Stage.SIFTING) and are_idle([*idle, *parts])
        )
    acting = acting_without(idle)
    return acting | (ties.applied(acting) & frozenset(reached))


def _may_be_idle(hunks: Hunks, ties: Ties) -> bool:
    """Whether these hunks may be tested for being idle.

    Not if leaving them out drops a hunk that the user named, or leaves code that does not parse. Nor if they
    are in a compiled source such as C++, whose effect on the work cannot be seen.
    """
    left = ties.without(hunks)
    is_compiled = any(is_compiled_source(ties.hunks[number].path) for number in hunks)
    return ties.named <= left and not is_compiled and ties.diff.parses(left)


def _is_like_the_new_version(on: Hunks, ties: Ties, trials: Trials) -> bool:
    """Whether this version does the new version's work in the same time.

    If the new version fails the gate it has no time, so only the work is compared.
    """
    new = frozenset(ties.hunks)
    return on == new or (trials.same_work(on, new) and (not trials.works(new) or trials.same_time(on, new)))


class _Changes:
    """The changes with what each needs, as they are dropped and joined."""

    def __init__(self, needs: Needs, ties: Ties, trials: Trials) -> None:
        self.needs, self._ties, self._trials = needs, ties, trials

    def version(self, changes: Iterable[Hunks]) -> Hunks:
        return self._ties.applied(itertools.chain(*changes))

    def drop_idle(self) -> None:
        """Some hunks are idle only together, such as two arguments swapped in a function and its call."""
        for change in list(reversed(self.needs)):
            if len(self.needs) == 1 or self._dependents(change) or not _may_be_idle(change, self._ties):
                continue
            if not self._trials.has_time_for(Stage.RELATING):
                return
            self._trials.look_ahead(self._without(each) for each in (change, *reversed(self.needs)))
            if _is_like_the_new_version(self._without(change), self._ties, self._trials):
                del self.needs[change]

    def fold(self) -> None:
        """Merges each change that only prepares for others into those, unless the user named any of them."""
        settled: set[Hunks] = set()
        while change := next((each for each in self.needs if each not in settled), None):
            settled.add(change)
            if not self._trials.has_time_for(Stage.FOLDING):
                return
            owners = self._changes_served_by(change)
            if owners and not self._ties.named & change.union(*owners):
                self._fold(change, owners)

    def join_to(self, most: int) -> None:
        """Joins neighbouring changes until at most this many are left."""
        while len(self.needs) > most:
            first, second = min(
                itertools.pairwise(self.needs), key=lambda two: self._cost_of_joining(two[0] | two[1])
            )
            self._join(first, second)

    def keep_one_whole_order(self) -> None:
        """Makes sure that the changes work when added one by one, joining neighbours where they do not.

        Folding moves hunks to a later place, so these versions may not have been tried yet.
        """
        place = 1
        while place < len(changes := list(self.needs)):
            self._trials.try_ahead(self.version(changes[:end]) for end in range(place, len(changes)))
            if self._trials.works(self.version(changes[:place])):
                place += 1
            else:
                self._join(changes[place - 1], changes[place])

    def _changes_served_by(self, change: Hunks) -> list[Hunks]:
        """The changes that this one only prepares for. Empty if it should stay a change of its own.

        If it alters neither work nor time by itself, it may serve several. If it only gains no time, it may
        serve just one: the only change that needs it directly.
        """
        trials, dependents = self._trials, self._dependents(change)
        direct = [each for each in dependents if self.needs[each].isdisjoint(dependents)]
        before, after = self.version(self.needs[change]), self.version([change, *self.needs[change]])
        if _may_be_idle(change, self._ties) and trials.same_work(before, after):
            owners = direct or self._needed_for_effect(change)
            return owners if owners and trials.same_time(before, after) else []
        if len(direct) != 1 or trials.gains(before, after):
            return []
        return [] if trials.gains(self._without(change), self._without(*direct)) else direct

    def _needed_for_effect(self, change: Hunks) -> list[Hunks]:
        """The other changes without which it alters no work."""
        others = [each for each in self.needs if each != change and each not in self.needs[change]]
        pairs = {each: (self._without(each), self._without(each, change)) for each in others}
        self._trials.look_ahead(itertools.chain(*pairs.values()))
        givers = [each for each, pair in pairs.items() if self._trials.same_work(*pair)]
        return [each for each in givers if not any(each in self.needs[other] for other in givers)]

    def _dependents(self, change: Hunks) -> list[Hunks]:
        return [each for each, needed in self.needs.items() if change in needed]

    def _without(self, *changes: Hunks) -> Hunks:
        """The version with every change except these, and except those that need them."""
        return self.version(
            each for each, needed in self.needs.items() if each not in changes and needed.isdisjoint(changes)
        )

    def _fold(self, change: Hunks, owners: Sequence[Hunks]) -> None:
        inherited = self.needs.pop(change)
        grown = {each: each | change if each in owners else each for each in self.needs}
        needs = {}
        for each, needed in self.needs.items():
            needed |= inherited if not {each, *needed}.isdisjoint(owners) else frozenset()
            needs[grown[each]] = frozenset(grown[other] for other in needed - {change})
        self.needs = _in_order(needs)

    def _join(self, first: Hunks, second: Hunks) -> None:
        """Makes one change of two that are next to each other in the order."""
        both, common = first | second, (self.needs[first] | self.needs[second]) - {first}
        needs: Needs = {}
        for each, needed in self.needs.items():
            if each in (first, second):
                needs[both] = common
            elif needed.isdisjoint((first, second)):
                needs[each] = needed
            else:
                needs[each] = needed - {first, second} | common | {both}
        self.needs = needs

    def _cost_of_joining(self, hunks: Hunks) -> tuple[bool, int]:
        """A sort key. Few hunks in few places are joined first, and what the user named last."""
        places = {self._ties.hunks[each].place for each in hunks}
        return bool(hunks & self._ties.named), len(hunks) * len(places)


def _in_order(needs: Needs) -> Needs:
    """The changes reordered so that each comes after all that it needs, and otherwise as before."""
    ordered: Needs = {}
    while len(ordered) < len(needs):
        ready = next(each for each in needs if each not in ordered and needs[each] <= ordered.keys())
        ordered[ready] = needs[ready]
    return ordered
