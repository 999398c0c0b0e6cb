"""What names and signatures alone say about which hunks need which."""

import ast
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence, Set

from variants.cells import MAX_TOGGLES
from variants.diff.files import Diff
from variants.diff.hunks import Hunk, LinePair
from variants.diff.lines import FUNCTIONS, IMPORTS, Line

Hunks = frozenset[int]
Edge = tuple[int, int]  # a hunk, and one that it needs
MAX_PARTS = 60
_HUNKS_OF_A_REWRITE = 6
_NONE = 0  # the hunk number of a line that did not change
_OLD, _NEW = 0, 1
_ANY_FILE = "launcher.py"
_Scoped = tuple[LinePair | None, str]  # a name, with its function or file


class Ties:
    """Which hunks must be applied together, as far as the source shows without being run.

    `units` are the sets of hunks that might each be a change. Three kinds of hunk are in no unit. One that
    only defines something is applied with whatever uses it. One that only removes a definition is applied as
    soon as all that it needs is. The rest, which the launcher does not seem to reach, are `unreached`.
    """

    def __init__(self, diff: Diff, reached: Set[int], named: Sequence[Hunks] = ()) -> None:
        self.diff, self.hunks, self._names = diff, diff.hunks, _Names(diff)
        self.named = frozenset().union(*named)
        self._reached = self.named | reached
        # Named changes come first, as they were given, so that naming what was found finds it again.
        self._places = {number: place - len(named) for place, hunks in enumerate(named) for number in hunks}
        free = [diff.hunks[number] for number in sorted(reached - self.named)]
        edges = [
            *_by_signatures(diff, _OLD),
            *_by_signatures(diff, _NEW),
            *self._names.edges(),
            *_tied_together(named),
            *_tied_together(_repeated_edits(free, within_functions=True)),
        ]
        self._find_units(edges)
        self.parts = len(self.units)  # before neighbours are joined
        passages = list(_passages(diff))
        long = [each for each in passages if len(each) >= _HUNKS_OF_A_REWRITE]
        # An edit that two rewritten kernels happen to share must not make one change of both.
        outside = [hunk for hunk in free if not any(hunk.number in each for each in long)]
        # While there are too many units, hunks are tied in ever larger groups.
        ever_larger = (
            (MAX_TOGGLES, [*long, *_repeated_edits(outside, within_functions=False)]),
            (MAX_TOGGLES, passages),
            (MAX_PARTS, by_place(diff.hunks.values())),
            (MAX_PARTS, [frozenset(file.hunks) for file in diff.files]),
            (MAX_PARTS, [frozenset(diff.hunks)]),
        )
        for most, groups in ever_larger:
            if len(self.units) > most:
                edges += _tied_together(sorted((each & reached) - self.named) for each in groups)
                self._find_units(edges)

    def _find_units(self, edges: list[Edge]) -> None:
        direct = defaultdict(set)
        for hunk, needed in edges:
            if needed != _NONE:
                direct[hunk].add(needed)
        self._needs = {number: _closure(number, direct) for number in self.hunks}
        tied = {frozenset(each for each in self._needs[n] if n in self._needs[each]) for n in self._reached}
        removals = {unit for unit in tied if self._only_defines(unit, _OLD) and self.needed(unit) != unit}
        used = frozenset().union(*(self.needed(unit) - unit for unit in tied - removals))
        supports = {unit for unit in tied if self._only_defines(unit, _NEW) and unit <= used}
        self.units = sorted(tied - removals - supports, key=lambda u: min(self._places.get(n, n) for n in u))
        self._removals = frozenset().union(*removals)
        self.unreached = frozenset(self.hunks) - self.needed(itertools.chain(*self.units)) - self._removals

    def needed(self, hunks: Iterable[int]) -> Hunks:
        """These hunks, and all that they need directly or through others."""
        return frozenset().union(*(self._needs[number] for number in hunks))

    def applied(self, chosen: Iterable[int]) -> Hunks:
        """The version for these hunks: all that they need, and the removals that this makes possible."""
        on = self.needed(chosen)
        return on | {each for each in self._removals if on and self._needs[each] - self._removals <= on}

    def without(self, hunks: Set[int]) -> Hunks:
        """All the diff's hunks except these, and except any that need one of these."""
        return frozenset(number for number in self.hunks if self._needs[number].isdisjoint(hunks))

    def _only_defines(self, unit: Hunks, version: int) -> bool:
        """Whether the unit has only imports, and definitions or arguments that the other version lacks."""
        for hunk in (self.hunks[number] for number in unit & self._reached):
            holds_code = any(line.is_a(*FUNCTIONS, ast.ClassDef) or not line.parent for line in hunk.lines)
            for pair in (pair for pair in hunk.pairs if not pair.lines[0].is_a(*IMPORTS)):
                own, other = (pair.new, pair.old) if version == _NEW else (pair.old, pair.new)
                if other or not own or not (holds_code or own.whole or self._names.is_fresh(own)):
                    return False
        return not unit & self.named


def by_place(hunks: Iterable[Hunk]) -> list[Hunks]:
    """The hunks' numbers in groups: one for each function, and one for the rest of each file."""
    places: dict[tuple[str, str], set[int]] = defaultdict(set)
    for hunk in hunks:
        places[hunk.path, hunk.place].add(hunk.number)
    return list(map(frozenset, places.values()))


def with_function(old: str, new: str, name: str) -> str:
    """The old text. If only the new one defines `name`, that is added, with its imports and helpers."""
    diff = Diff({_ANY_FILE: old}, {_ANY_FILE: new})
    added = {
        n for n, hunk in diff.hunks.items() if all(not p.old or p.old.is_a(*IMPORTS) for p in hunk.pairs)
    }
    own = {n for n in added if any(name in line.global_names for line in diff.hunks[n].lines)}
    return diff.sources(Ties(diff, own).needed(own) & added)[_ANY_FILE]


class _Names:
    """The hunks that bind and use each name, in the old version and in the new."""

    def __init__(self, diff: Diff) -> None:
        self._binders: dict[_Scoped, tuple[list[int], ...]] = defaultdict(lambda: ([], []))
        self._users: dict[_Scoped, tuple[list[int], ...]] = defaultdict(lambda: ([], []))
        self._bound: dict[Line | None, list[_Scoped]] = {}
        for file in diff.files:
            scopes: dict[Line | None, LinePair] = {line: pair for pair in file.pairs for line in pair.lines}
            for pair, version in itertools.product(file.leaves(), (_OLD, _NEW)):
                if line := (pair.old, pair.new)[version]:
                    self._add(line, version, _number(pair), file.own, scopes.get(line.function))

    def _add(
        self, line: Line, version: int, number: int, module: LinePair, function: LinePair | None
    ) -> None:
        bound = self._bound[line] = [
            (None if name[0] == "." else module if name in line.global_names else function, name)
            for name in line.binds
        ]
        exported = [] if line.is_a(*IMPORTS) else [(None, f".{name}") for name in line.global_names]
        for key in (*bound, *exported):
            self._binders[key][version].append(number)
        for name in line.uses:
            for scope in [None] if name[0] == "." else [module, function]:
                self._users[scope, name][version].append(number)

    def is_fresh(self, line: Line) -> bool:
        """Whether it assigns, and only to names that the other version lacks."""
        bound = self._bound[line] if line.is_a(ast.Assign, ast.AnnAssign) else []
        return bool(bound) and not any(all(self._binders[key]) for key in bound)

    def edges(self) -> Iterator[Edge]:
        """A use of a new name needs its definition, and removing a definition needs its uses gone."""
        for key, (old, new) in self._binders.items():
            old_users, new_users = self._users[key]
            if old and new and not {*old} & {*new}:  # the definition moved
                yield from _tied_together([(old[0], new[0])])
            elif not old and not old_users:
                yield from ((user, new[0]) for user in new_users)
            elif not new and not new_users:
                yield from ((old[0], user) for user in old_users)


def _tied_together(groups: Iterable[Iterable[int]]) -> Iterator[Edge]:
    """Edges that make each group inseparable: each hunk needs the next, and the last the first."""
    for group in map(list, groups):
        yield from zip(group, [*group[1:], *group[:1]], strict=True)


def _repeated_edits(hunks: Iterable[Hunk], within_functions: bool) -> list[Hunks]:
    """Groups of hunks that make the same edit, such as a mask on a load and on its store.

    An edit that adds or drops no name, such as a changed number, groups nothing.
    """
    alike = defaultdict(set)
    for hunk in hunks:
        dropped, added = hunk.differing_words
        if any(word.isidentifier() for word in (*dropped, *added)) and not hunk.is_a_file:
            place = (hunk.path, hunk.place) if within_functions else None
            alike[place, dropped, added].add(hunk.number)
    return list(map(frozenset, alike.values()))


def _passages(diff: Diff) -> Iterator[Hunks]:
    """Rewritten stretches of code: every line differs, and at least a quarter are added or removed."""
    for file in diff.files:
        for function, run in itertools.groupby(file.pairs, lambda pair: pair.hunk and pair.hunk.place):
            pairs = list(run)
            unpaired = sum(len(pair.lines) == 1 for pair in pairs)
            if (
                function
                and (pairs[-1].lines[0].function or not file.is_python)
                and 4 * unpaired >= len(pairs)
            ):
                yield frozenset(map(_number, pairs))


def _number(pair: LinePair) -> int:
    return pair.hunk.number if pair.hunk else _NONE


def _closure(start: int, direct: dict[int, set[int]]) -> Hunks:
    found, pending = {start}, [start]
    while pending:
        pending += (fresh := direct[pending.pop()] - found)
        found |= fresh
    return frozenset(found)


def _by_signatures(diff: Diff, version: int) -> Iterator[Edge]:
    """A parameter that only this version has is tied to the arguments that are given for it."""
    pairs = [pair for file in diff.files for pair in file.pairs if pair.hunk or pair.pieces]
    pieces = {line.nodes[0]: _number(each) for pair in pairs for each in pair.pieces for line in each.lines}
    signatures: dict[str, dict[str | None, int]] = defaultdict(dict)
    for pair in (pair for pair in pairs if [line.is_a(*FUNCTIONS) for line in pair.lines] == [True, True]):
        own, other = pair.lines[version], pair.lines[1 - version]
        for each in ast.walk(own.nodes[0].args):
            if isinstance(each, ast.arg) and each.arg != "self":
                hunk = _NONE if each.arg in other.binds else pieces.get(each, _number(pair))
                signatures[own.binds[0]][each.arg] = hunk
    for pair in pairs:
        for callee, call in _calls((pair.old, pair.new)[version]):
            signature = signatures[callee]
            named = [(each.arg, each) for each in call.keywords]
            for name, argument in (*zip(signature, call.args, strict=False), *named):
                tie = pieces.get(argument, _number(pair)), signature.get(name, _NONE)
                if pair.new:
                    yield tie
                if pair.old:
                    yield tie[::-1]


def _calls(line: Line | None) -> Iterator[tuple[str, ast.Call]]:
    for node in (node for top in (line.nodes if line else ()) for node in ast.walk(top)):
        if isinstance(node, ast.Call):
            callee = node.func.value if isinstance(node.func, ast.Subscript) else node.func
            yield getattr(callee, "id", getattr(callee, "attr", "")), node
