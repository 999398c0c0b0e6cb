"""The text of a file with some of its hunks applied. What no hunk touches keeps the new version's wording."""

import ast
import io
from collections.abc import Set

from variants.diff.hunks import LinePair
from variants.diff.lines import Line


def side(pair: LinePair, on: Set[int]) -> Line | None:
    """The line that a version with these hunks has, if any."""
    return pair.old if pair.hunk and pair.hunk.number not in on else pair.new


def written(pairs: list[LinePair], on: Set[int], padded: bool = False) -> str:
    """The Python text with these hunks.

    If `padded`, blank rows make each function start on the same row in every subset. Triton's cache key has
    that row, so an unchanged kernel is then compiled only once.
    """
    text, room = "", 0
    blocks = [(len(pairs), "")]  # each open block: the index of its last pair, and its indent
    for index, pair in enumerate(pairs):
        while index > min(end for end, _ in blocks):
            blocks.pop()
        line, indent = side(pair, on), blocks[-1][1]
        if padded and len(blocks) == 1:
            text += "\n" * (room - text.count("\n"))
        room += max((each.above + each.text + each.below).count("\n") for each in pair.lines)
        if not line:
            continue
        applied = {each.hunk.number in on for each in pair.pieces if each.hunk}
        if applied == {False} and pair.old:
            line = pair.old
        code = _mixed(pair, on) if len(applied) == 2 else line.text
        text += "".join(_reindented(part, line, indent) for part in (line.above, code, line.below))
        if line.body:
            step = line.body[0].indent.removeprefix(line.indent)
            blocks.append((pair.ends[line is pair.new], indent + step))
    return text


def _reindented(text: str, line: Line, indent: str) -> str:
    if text is line.text and ('"""' in text or "'''" in text):  # indenting would change the string
        return indent + text.lstrip()
    rows = io.StringIO(text).readlines()
    return "".join(
        indent + row.removeprefix(line.indent) if row.strip() and row.startswith(line.indent) else row
        for row in rows
    )


def _mixed(pair: LinePair, on: Set[int]) -> str:
    """A call or `def` with some old arguments and some new."""
    frame, *arguments = filter(None, (side(each, on) for each in pair.pieces))
    assert pair.new
    arguments.sort(key=lambda each: each.is_a(ast.keyword))
    last_row = frame.text.rpartition("\n")[2]
    comma = f",\n{last_row}" if last_row.isspace() else ", "
    texts = [each.text + ("" if each is arguments[-1] else each.below or comma) for each in arguments]
    tail = frame.below if arguments else frame.below.lstrip(",")
    return pair.new.indent + frame.text.lstrip() + "".join(texts) + tail
