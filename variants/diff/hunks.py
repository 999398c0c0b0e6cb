"""Lines up two versions of a file, and groups the lines that differ into hunks."""

from __future__ import annotations

import ast
import heapq
import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from typing import Any

from variants.diff.lines import FUNCTIONS, IMPORTS, Line
from variants.diff.plain_text import WholeText

_ALIKE = 0.6  # from this likeness on, one thing is taken for an edit of the other
_MAX_COMPARISONS = 20_000
_MOST_BLOCKS_CUT = 3
_LAUNCH = "\0"  # starts the anchor of a kernel launch
_LAUNCH_WEIGHT = 4  # in lining up two versions, a launch counts as this many equal lines


@dataclass(eq=False)
class Hunk:
    pairs: list[LinePair] = field(default_factory=list)
    number: int = 0
    path: str = ""
    renames: Mapping[str, str] = field(default_factory=dict)  # the new names of its file's functions
    row_of_gap: int = 1  # if it only removes, the row of the new version where its lines were

    @property
    def lines(self) -> list[Line]:
        return [line for pair in self.pairs for line in pair.lines]

    @property
    def place(self) -> str:
        """The function that it is in, by its new name, or else the file."""
        line = self.lines[0]
        name = getattr((line.function or line).statement, "name", self.path)
        return self.renames.get(name, name) if self.pairs[0].old else name

    @property
    def row(self) -> int:
        """Where it starts in the new version."""
        line = next((pair.new for pair in self.pairs if pair.new), None)
        if not line:
            return self.row_of_gap
        return getattr(line.nodes[0], "lineno", line.rows.start) if line.nodes else line.rows.start

    @property
    def differing_words(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The words that it drops, and the words that it adds."""
        old = Counter(word for pair in self.pairs if pair.old for word in pair.old.words)
        new = Counter(word for pair in self.pairs if pair.new for word in pair.new.words)
        return tuple(old - new), tuple(new - old)

    @property
    def is_a_rename(self) -> bool:
        """Whether all that it does is give a function another name."""
        old, new = self.pairs[0].old, self.pairs[0].new
        if not old or not new or not old.is_a(*FUNCTIONS):
            return False
        return self.differing_words == ((old.nodes[0].name,), (new.nodes[0].name,))

    @property
    def is_a_file(self) -> bool:
        """Whether it adds, removes or renames a file, or replaces all of a file's text."""
        line = self.lines[0]
        return not line.parent or isinstance(line, WholeText)


@dataclass(eq=False)
class LinePair:
    """A line in both versions, or in one. An edited call or `def` has its hunks in its `pieces`."""

    old: Line | None
    new: Line | None
    hunk: Hunk | None = None
    pieces: list[LinePair] = field(default_factory=list)
    ends: tuple[int, int] = (0, 0)  # the index of the last pair in its block, without its hunk and with it

    @property
    def lines(self) -> list[Line]:
        return [line for line in (self.old, self.new) if line]

    @property
    def differs(self) -> bool:
        return not self.old or not self.new or self.old.meaning != self.new.meaning


def paired_lines(old: Line, new: Line) -> list[LinePair]:
    """Every line of two files, in an order that holds both."""
    pairs = list(_members(old, new))
    _mark_ends(pairs)
    return pairs


def paired_rows(old: Line, new: Line, is_whole: bool) -> list[LinePair]:
    """The same for files that are not split as Python."""
    if is_whole:
        return [LinePair(next(iter(old.body), None), next(iter(new.body), None), Hunk())]
    return _in_hunks(old.body, new.body)


def _members(old: Line, new: Line) -> Iterator[LinePair]:
    """Pairs the lines of a file or class. A function or import is paired by its name, even if it moved."""
    olds, news = _statements(old), _statements(new)
    places = {_identity(each): at for at, each in enumerate(news) if each[-1].is_a(*FUNCTIONS, *IMPORTS)}
    in_both = [member for member in olds if _identity(member) in places]
    kept = iter(sorted(in_both, key=lambda member: places[_identity(member)]))
    olds = [next(kept) if _identity(member) in places else member for member in olds]
    for a, b in _aligned(olds, news, _identity, lambda a, b: _line_likeness(a[-1], b[-1])):
        if a and b and all(side[-1].is_a(ast.ClassDef) and side[-1].body for side in (a, b)):
            yield from _statement(a, b)
            yield from _members(a[-1], b[-1])
        else:
            yield from _statement(*([each for line in side or () for each in line.walk()] for side in (a, b)))


def _statements(block: Line) -> list[list[Line]]:
    return [list(group) for _, group in itertools.groupby(block.body, lambda line: line.statement)]


def _identity(member: list[Line]) -> str:
    return getattr(member[-1].statement, "name", None) or member[0].meaning


def _in_hunks(olds: list[Line], news: list[Line]) -> list[LinePair]:
    """Each edited line is a hunk, and so is each run of added or removed ones."""
    pairs = [LinePair(a, b) for a, b in _aligned(olds, news, _anchor, _line_likeness)]
    for one_sided, run in itertools.groupby(pairs, lambda pair: len(pair.lines) == 1):
        if one_sided:
            _cut_into_hunks(list(run))
        else:
            for pair in (pair for pair in run if pair.differs):
                _edit(pair)
    return pairs


def _cut_into_hunks(run: list[LinePair]) -> None:
    """A run of added and removed lines is one hunk, except where another idea seems to begin."""
    starts, hunk = {*_separate_blocks(run), *_guard_after_removals(run)}, Hunk()
    for pair in run:
        pair.hunk = hunk = Hunk() if pair.lines[0] in starts else hunk


def _separate_blocks(run: list[LinePair]) -> list[Line]:
    """The headers of whole blocks that follow one another, if all are added or all removed.

    A long chain of blocks is more likely one idea, such as a table of sizes.
    """
    lines = dict.fromkeys(pair.lines[0] for pair in run)
    if len({bool(pair.new) for pair in run}) > 1:
        return []
    outermost = [line for line in lines if line.parent not in lines]
    headers = [
        line
        for above, line in itertools.pairwise(outermost)
        if above.body and line.body and above.statement is not line.statement
        if all(each in lines for each in line.walk())
    ]
    return headers if len(headers) < _MOST_BLOCKS_CUT else []


def _guard_after_removals(run: list[LinePair]) -> list[Line]:
    """A new `if` around lines that stay, when only plain statements were removed ahead of it."""
    *removed, last = run
    is_a_guard = last.new and last.new.body and last.new.is_a(ast.If)
    return last.lines if is_a_guard and all(pair.old and not pair.old.body for pair in removed) else []


def _anchor(line: Line) -> str:
    """Lines with equal anchors are paired first.

    A launch goes with that of the same kernel, whatever became of its arguments. An `else` goes with that of
    the same `if`.
    """
    if clauses := _earlier_clauses(line):
        return line.meaning + clauses[0].meaning
    match line.nodes:
        case [ast.Expr(value=ast.Call(func=ast.Subscript(value=kernel)))]:
            return _LAUNCH + ast.dump(kernel)
    return line.meaning


def _earlier_clauses(line: Line) -> list[Line]:
    """For an `else` or a `finally`, the headers that it follows, such as its `if` and `elif`."""
    if line.nodes or not line.body or not line.parent:
        return []
    return [each for each in line.parent.body if each.statement is line.statement and each.nodes]


def _statement(olds: list[Line], news: list[Line]) -> list[LinePair]:
    """Lines are matched whatever their depth, so a new loop leaves the edits inside it apart."""
    pairs = _in_hunks(olds, news)
    headers = [pair for pair in pairs if len(pair.lines) == 1 and pair.lines[0].body]
    for first, second in itertools.combinations(headers, 2):
        if first.lines[0].statement is second.lines[0].statement:  # an `else` goes with its `if`
            for pair in [each for each in pairs if each.hunk is second.hunk]:
                pair.hunk = first.hunk
    return pairs


def _edit(pair: LinePair) -> None:
    """Separate ideas often edit the same signature or launch, so each argument there is a hunk of its own."""
    olds, news = (line.pieces() for line in pair.lines)
    if olds and news and not _calls_another_function(olds[0], news[0]):
        arguments = _aligned(olds[1:], news[1:], lambda line: line.meaning, _argument_likeness)
        pair.pieces = [LinePair(a, b) for a, b in [(olds[0], news[0]), *arguments]]
    for each in pair.pieces or [pair]:
        each.hunk = Hunk() if each.differs else None
    # Both places of a moved keyword argument are one hunk, or it could be passed twice, or not at all.
    moved: dict[str, Hunk] = {}
    for each in pair.pieces:
        if each.hunk and len(each.lines) == 1 and (name := getattr(each.lines[0].nodes[0], "arg", None)):
            each.hunk = moved.setdefault(name, each.hunk)


def _calls_another_function(old: Line, new: Line) -> bool:
    """Its arguments then mean other things, as when `min(a, b)` becomes `max(1, min(a, b))`."""
    callees = [getattr(getattr(line.nodes[0], "value", None), "func", None) for line in (old, new)]
    names = {each.id for each in callees if isinstance(each, ast.Name)}
    return len(names) > 1


def _line_likeness(old: Line, new: Line) -> float:
    if bool(old.body) != bool(new.body) or list(map(type, old.nodes)) != list(map(type, new.nodes)):
        return 0
    if clauses := list(itertools.product(_earlier_clauses(old), _earlier_clauses(new))):
        return max(itertools.starmap(_line_likeness, clauses))
    if old.is_a(ast.Assign, ast.Import) and (old.binds or new.binds) and not {*old.binds} & {*new.binds}:
        return 0
    same_role = old.is_a(ast.Return) or (bool(old.binds) and old.binds[:1] == new.binds[:1])
    return SequenceMatcher(None, old.words, new.words, autojunk=False).ratio() + (_ALIKE if same_role else 0)


def _argument_likeness(old: Line, new: Line) -> float:
    if old.is_a(ast.keyword) or new.is_a(ast.keyword):
        return old.words[:2] == new.words[:2]
    return _ALIKE + SequenceMatcher(None, old.text, new.text).ratio()


def _aligned(
    olds: list[Any], news: list[Any], key: Callable[[Any], str], score: Callable[[Any, Any], float]
) -> list[tuple[Any, Any]]:
    """Pairs the items with equal keys, and then the most alike of those in between. The rest get None."""

    def between(left: range, right: range) -> list[tuple[Any, Any]]:
        inside = [place for place in scores if place[0] in left and place[1] in right]
        if not inside:
            sides = [(olds[i], None) for i in left], [(None, news[j]) for j in right]
            # The deeper line goes first, so that it stays in its block.
            return list(heapq.merge(*sides, key=lambda each: -len(getattr(each[0] or each[1], "indent", ""))))
        i, j = max(inside, key=scores.__getitem__)
        before = between(range(left.start, i), range(right.start, j))
        return [*before, (olds[i], news[j]), *between(range(i + 1, left.stop), range(j + 1, right.stop))]

    aligned: list[tuple[Any, Any]] = []
    a = c = 0
    for b, d in [*_equal_places(list(map(key, olds)), list(map(key, news))), (len(olds), len(news))]:
        places = itertools.product(range(a, b), range(c, d)) if (b - a) * (d - c) < _MAX_COMPARISONS else ()
        scores = {(i, j): value for i, j in places if (value := score(olds[i], news[j])) >= _ALIKE}
        aligned += [*between(range(a, b), range(c, d)), *zip(olds[b : b + 1], news[d : d + 1], strict=True)]
        a, c = b + 1, d + 1
    return aligned


def _equal_places(olds: list[str], news: list[str]) -> list[tuple[int, int]]:
    """The indexes of equal keys. difflib prefers long runs, so a launch is repeated to make it weigh more."""
    places, items = [], []
    for keys in (olds, news):
        weights = [_LAUNCH_WEIGHT if key.startswith(_LAUNCH) else 1 for key in keys]
        places.append([place for place, weight in enumerate(weights) for _ in range(weight)])
        items.append([(key, n) for key, weight in zip(keys, weights, strict=True) for n in range(weight)])
    blocks = SequenceMatcher(None, items[0], items[1], autojunk=False).get_matching_blocks()
    return list(
        dict.fromkeys((places[0][a + n], places[1][b + n]) for a, b, size in blocks for n in range(size))
    )


def _mark_ends(pairs: list[LinePair]) -> None:
    """Notes where each block ends, so that its lines can be indented for any subset of the hunks."""
    index = {line: place for place, pair in enumerate(pairs) for line in pair.lines}
    for pair in pairs:
        ends = [max(index[each] for each in line.walk()) for line in pair.lines]
        end = max(ends)
        if len(ends) == 1:
            # The other version's lines that the block's last hunk replaces are in the block too.
            for following in pairs[end + 1 :] if pair.lines[0].body else ():
                if following.hunk is not pairs[end].hunk or (following.new if pair.new else following.old):
                    break
                end += 1
        elif any((each.old if ends[0] < end else each.new) for each in pairs[min(ends) + 1 : end + 1]):
            # A line has moved into or out of the block.
            pair.hunk, pair.pieces, pair.ends = Hunk(), [], (ends[0], ends[1])
            continue
        pair.ends = end, end
