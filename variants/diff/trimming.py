"""Reasons not to take a change out of the new version, as far as the source shows without being run."""

import ast
import re
from collections.abc import Iterator

from variants.diff.hunks import Hunk
from variants.diff.lines import FUNCTIONS, Line, read_lines
from variants.diff.ties import Hunks, Ties

# Words of a bound, a mask or a wide index. A < or > counts unless it is part of a shift or an arrow.
_GUARD = re.compile(r"(?<![<>-])[<>](?![<>])|\b(if|assert|min|max|size_t|int64_t|long)\b")
_GUARD_CALLS = {"min", "max", "minimum", "maximum", "clamp", "where", "contiguous"}
_GUARD_KEYWORDS = {"mask", "boundary_check", "other", "padding_option"}


def trimmed(hunks: Hunks, ties: Ties) -> Hunks:
    """The hunks that are left without these, and without the local names that only these used."""
    left = ties.without(hunks)
    local = {
        number
        for number in (ties.needed(hunks) & left).difference(*ties.units)
        if all(line.function and line.is_a(ast.Assign) for line in ties.hunks[number].lines)
    }
    return ties.needed(left - local) & left


def reason_to_keep(hunks: Hunks, ties: Ties) -> str:
    """Why a patch must not take these hunks out. Empty if it may."""
    diff = ties.diff
    own = [diff.hunks[number] for number in sorted(hunks)]
    if any(map(_adds_a_guard, own)):
        return "it has a mask, a bound or a check that other inputs may need"
    dragged = [diff.hunks[number] for number in diff.hunks.keys() - ties.without(hunks) - hunks]
    if needing := next((hunk for hunk in dragged if any(pair.new for pair in hunk.pairs)), None):
        return f"the edit of {needing.place} needs it"
    contracts = {hunk.place for hunk in own for line in hunk.lines if _is_a_contract(line)}
    for hunk in map(diff.hunks.__getitem__, ties.unreached):
        if called := contracts & {name.lstrip(".") for line in hunk.lines for name in line.uses}:
            return f"it changes how {min(called)} is called, and no workload runs its use in {hunk.place}"
    left = diff.sources(trimmed(hunks, ties))
    for path in {hunk.path for hunk in own} & diff.new.keys():
        if path not in left:
            return f"{path} would be gone"
        if path.endswith(".py") and (lost := _defined(diff.new[path], path) - _defined(left[path], path)):
            return f"{min(lost)} could no longer be imported from {path}"
    return ""


def _adds_a_guard(hunk: Hunk) -> bool:
    old = {each for pair in hunk.pairs if pair.old for each in _guards(pair.old)}
    return any(each not in old for pair in hunk.pairs if pair.new for each in _guards(pair.new))


def _guards(line: Line) -> Iterator[str]:
    """Its masks, bounds and checks. A card reports no stray write, so no trial can show one unneeded."""
    if not line.nodes and _GUARD.search(line.text):
        yield line.meaning
    for node in (each for top in line.nodes for each in ast.walk(top)):
        match node:
            case ast.Compare() | ast.Assert() | ast.Attribute(attr="int64"):
                yield ast.dump(node)
            case ast.If(test=test) | ast.IfExp(test=test):
                yield ast.dump(test)
            case ast.keyword(arg=name) if name in _GUARD_KEYWORDS:
                yield ast.dump(node)
            case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)) if name in _GUARD_CALLS:
                yield ast.dump(node)
            case ast.Call(func=ast.Attribute(attr="load"), args=[_, mask, *_]):
                yield ast.dump(mask)
            case ast.Call(func=ast.Attribute(attr="store"), args=[_, _, mask, *_]):
                yield ast.dump(mask)


def _is_a_contract(line: Line) -> bool:
    """Whether it is part of what a function takes or returns."""
    return (line.whole or line).is_a(*FUNCTIONS, ast.Return)


def _defined(text: str, path: str) -> set[str]:
    return {name for line in read_lines(text, path).walk() for name in line.global_names}
