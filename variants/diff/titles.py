"""A change in one line: its place, and its author's comment or its edit. Code stands between backticks."""

import ast
import itertools
import re
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from variants.diff.files import Diff
from variants.diff.hunks import Hunk, LinePair
from variants.diff.lines import FUNCTIONS, IMPORTS, Line
from variants.diff.ties import Hunks

_LINES_OF_A_HELPER, MANY_LINES, _LINES_OF_A_REWRITE = 6, 12, 20
_LONGEST_NAME, _LONGEST_CODE, _LONGEST_COMMENT = 28, 36, 72
_TOKEN = re.compile(r"""\w[\w.]*|"[^"\n]*"|'[^'\n]*'|[-+*/%&|^<>=!]+|\S""")
_PYTHON_COMMENT, _C_COMMENT = re.compile(r"(?:^|\s)#(.*)", re.MULTILINE), re.compile(r"//(.*)")
_FOR_A_TOOL = re.compile(r"noqa|type:|fmt:|pylint|pragma|TODO|FIXME|Copyright|SPDX", re.IGNORECASE)
_PROSE = re.compile(r"([A-Za-z][\w'-]*,? ){2}[A-Za-z]|[^\x00-\x7f]{4}")  # three words in a row, or Chinese
_HEADING = re.compile(r"^(\w\w+(?: \w+)?)\.\s(?=\w)")  # a first sentence of one or two words
_END_OF_SENTENCE = re.compile(r"(?<=\w\w)[.;]\s|\n(?=[A-Z])")  # or a row that starts with a capital
_DEPTH = {**dict.fromkeys("([{", 1), **dict.fromkeys(")]}", -1)}


def title_of(change: Hunks, diff: Diff) -> str:
    """Such as "layer.py:9 `flat % N` → `col`"."""
    hunks = [diff.hunks[number] for number in sorted(change)]
    main = main_hunk(hunks)
    file = file_name(main.path)
    if main.is_a_file:
        first = main.pairs[0]
        verb = "adds" if not first.old else "removes" if not first.new else "changes"
        return f"{verb} {file}" + (", and more" if hunks[1:] else "")
    if commented := authors_comment(hunks, diff):
        hunk, comment = commented
        others = _other_edits(hunks, hunk)
        return f"{file}:{hunk.row} {comment}" + (f", and {others} more" if others else "")
    where = f"{file}:{main.row}"
    if _is_a_rewrite(hunks):
        return f"{where} {_rewrite(hunks, main)}"
    edits = set(map(_edit, hunks))
    moved = [
        each[len("adds ") :] for each in sorted(edits) if each.replace("adds", "drops", 1) in edits - {each}
    ]
    if 2 * len(moved) == len(edits):
        return f"{where} moves {moved[0]}" + (f", and {len(moved) - 1} more" if moved[1:] else "")
    more = _other_edits(hunks, main) + len(_unshown(main))
    places = {(hunk.path, hunk.place) for hunk in hunks if _edit(hunk) == _edit(main)}
    repeated = f" in {len(places)} functions" if len(places) > 1 and main.lines[0].function else ""
    return f"{where} {_edit(main)}{repeated}" + (f", and {more} more" if more else "")


def authors_comment(hunks: Sequence[Hunk], diff: Diff) -> tuple[Hunk, str] | None:
    """The new comment that describes these hunks, with the hunk that has it.

    A comment over new definitions describes only those, unless more of the change follows at once. In a large
    rewrite, each comment covers only a part.
    """
    main = main_hunk(hunks)
    beside = [hunk for hunk in hunks if (hunk.path, hunk.place) == (main.path, main.place)]
    telling = [
        hunk for hunk in beside if _is_the_point(hunk) and (hunk is main or not _only_defines(hunk, beside))
    ]
    found = [(hunk, comment) for hunk in telling for comment in _new_comments(hunk, diff)]
    is_partial = len({comment for _, comment in found}) > 1 or len(beside) > MANY_LINES
    return found[0] if found and not (_is_a_rewrite(hunks) and is_partial) else None


def file_name(path: str) -> str:
    return _abridged(PurePosixPath(path).name)


def _abridged(name: str) -> str:
    """Cuts out the middle, since similar names often differ only at the end."""
    half = _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME + 2 else f"{name[:half]}…{name[-half:]}"


def main_hunk(hunks: Sequence[Hunk]) -> Hunk:
    """The hunk to show: in the function with most changed lines, a loop, or else the largest edit."""
    telling = list(filter(_is_the_point, hunks)) or hunks
    sizes = Counter(hunk.place for hunk in telling for _ in hunk.pairs)

    def weight(hunk: Hunk) -> tuple[int, bool, bool, bool, int]:
        has_loop = any(line.is_a(ast.For, ast.While) for line in hunk.lines)
        is_edit = len(hunk.pairs[0].lines) == 2 and not (hunk.lines[0].is_a(ast.Return) or hunk.is_a_rename)
        return sizes[hunk.place], any(hunk.differing_words), has_loop, is_edit, len(hunk.pairs)

    return max(telling, key=weight)


def is_large(hunks: Sequence[Hunk]) -> bool:
    return sum(len(hunk.pairs) for hunk in hunks if _is_the_point(hunk)) > _LINES_OF_A_REWRITE


def _other_edits(hunks: Sequence[Hunk], shown: Hunk) -> int:
    """How many different edits there are, beside the one that is shown."""
    return len({_edit(hunk) for hunk in hunks if _is_the_point(hunk)} - {_edit(shown)})


def _is_a_rewrite(hunks: Sequence[Hunk]) -> bool:
    return is_large(hunks) and any(line.function for line in main_hunk(hunks).lines)


def _is_the_point(hunk: Hunk) -> bool:
    """False for what only supports other hunks: an import, assertion, short helper or argument passed on."""
    pair, line = hunk.pairs[0], hunk.lines[0]
    is_passed_on = line.whole and len(pair.lines) == 1 and not re.search(r"=\s*[\d'\"]", line.text)
    is_a_function = line.is_a(*FUNCTIONS) and not line.whole and len(pair.lines) == 1
    is_a_helper = is_a_function and len(hunk.pairs) <= _LINES_OF_A_HELPER
    return not (line.is_a(*IMPORTS, ast.Assert) or is_passed_on or is_a_helper)


def _only_defines(hunk: Hunk, beside: Sequence[Hunk]) -> bool:
    """Whether it only adds assignments, and no other hunk starts on the row after them."""
    only_assigns = all(not pair.old and pair.lines[0].is_a(ast.Assign, ast.AnnAssign) for pair in hunk.pairs)
    return only_assigns and all(other.row != hunk.lines[-1].rows.stop for other in beside)


def _new_comments(hunk: Hunk, diff: Diff) -> Iterator[str]:
    """The first sentence of each comment that is new and in prose, above a changed line or on it."""
    old, pattern = diff.old.get(hunk.path, ""), _comment_pattern(hunk.path)
    lines = [pair.new.whole or pair.new for pair in hunk.pairs if pair.new]
    for rows in (pattern.findall(text) for line in lines for text in (line.above, line.text)):
        rows = list(filter(None, (row.strip(" #/-=*") for row in rows)))
        text = "\n".join([*rows, ""]).replace("`", "")
        sentence = _END_OF_SENTENCE.split(_HEADING.sub(r"\1: ", text))[0]
        is_prose = _PROSE.search(sentence) and " = " not in sentence and not _FOR_A_TOOL.search(sentence)
        if is_prose and rows[0] not in old:
            yield textwrap.shorten(sentence, _LONGEST_COMMENT, placeholder="…")


def _comment_pattern(path: str) -> re.Pattern[str]:
    return _PYTHON_COMMENT if path.endswith(".py") else _C_COMMENT


def _rewrite(hunks: Sequence[Hunk], main: Hunk) -> str:
    pairs = [pair for hunk in hunks for pair in hunk.pairs]
    alone = [pair for pair in pairs if len(pair.lines) == 1 and pair.lines[0].is_a(*FUNCTIONS)]
    own = [pair for pair in alone if pair.lines[0].binds[:1] == [main.place]]
    verb = "rewrites" if len(own) != 1 else "adds" if own[0].new else "removes"
    others = len({hunk.place for hunk in hunks if _is_the_point(hunk) and hunk.place != hunk.path}) - 1
    return f"{verb} `{_abridged(main.place)}`" + (f", and edits {others} more" if others > 0 else "")


def _statements(hunk: Hunk) -> Sequence[LinePair]:
    """Without imports and lone braces, which say nothing."""
    worded = (pair for pair in hunk.pairs if re.search(r"\w", pair.lines[0].text))
    return [pair for pair in worded if not pair.lines[0].is_a(*IMPORTS)] or hunk.pairs


def _shown(hunk: Hunk) -> LinePair:
    """The lines to show for a hunk: a loop, or the longest dropped and added lines, or else the first."""
    statements = _statements(hunk)
    loops = [pair for pair in statements if pair.lines[0].is_a(ast.For, ast.While)]
    dropped = [pair.old for pair in statements if pair.old and not pair.new]
    added = [pair.new for pair in statements if pair.new and not pair.old]
    if dropped and added and not loops:
        old, new = (max(lines, key=lambda line: len(line.text)) for lines in (dropped, added))
        return LinePair(old, new)
    return (loops or statements)[0]


def _unshown(hunk: Hunk) -> list[LinePair]:
    """The hunk's other statements. Those in the body of the one that is shown belong to it."""
    covered = {id(inner) for line in _shown(hunk).lines for inner in line.walk()}
    return [pair for pair in _statements(hunk) if id(pair.lines[0]) not in covered]


def _edit(hunk: Hunk) -> str:
    if hunk.is_a_rename:
        return f"renames a function to `{_abridged(hunk.place)}`"
    pair = _shown(hunk)
    old, new = (_code(line, hunk.path) for line in (pair.old, pair.new))
    if old == new:
        is_a_moved_argument = len(hunk.pairs) == 2 and hunk.lines[0].whole
        return (
            f"moves {_quoted(new)}" if is_a_moved_argument else f"moves lines into or out of {_quoted(new)}"
        )
    if old and new:
        old, new = _differing_part(old, new)
    if old and new:
        if _quoted(old) == _quoted(new):  # as for a long name with another ending
            alike = list(itertools.takewhile(bool, map(str.__eq__, old, new)))
            start = len(alike) - _LONGEST_CODE // 3
            old, new = f"…{old[start:]}", f"…{new[start:]}"
        return f"{_quoted(old)} → {_quoted(new)}"
    return f"adds {_quoted(new)}" if new else f"drops {_quoted(old)}"


def _code(line: Line | None, path: str) -> str:
    text = _comment_pattern(path).sub("", line.text) if line else ""
    return re.sub(r"(?<=[(\[]) |,? (?=[)\]])", "", " ".join(text.split())).rstrip(":;")


def _differing_part(old: str, new: str) -> tuple[str, str]:
    """What lies between their common start and end, widened until it reads as code by itself."""
    tokens = [list(_TOKEN.finditer(text)) for text in (old, new)]
    olds, news = ([each[0] for each in own] for own in tokens)
    shortest = min(len(olds), len(news))
    head = next((at for at in range(shortest) if olds[at] != news[at]), shortest)
    tail = next((at for at in range(shortest - head) if olds[~at] != news[~at]), shortest - head)

    def parts() -> list[list[str]]:
        return [own[head : len(own) - tail] for own in (olds, news)]

    is_one_more_argument, narrowest = not all(parts()) and max(parts())[:1] == [","], (head, tail)
    while not is_one_more_argument:
        if head and any(map(_lacks_a_start, parts())):
            head -= 1
        elif tail and any(map(_lacks_an_end, parts())):
            tail -= 1
        else:
            break
    is_long = max(len("".join(part)) for part in parts()) > _LONGEST_CODE
    common_start = "".join(olds[head : narrowest[0]])
    if is_long and len(common_start) > _LONGEST_CODE // 2:  # it would hide the difference
        head, tail = narrowest[0], tail if sum(narrowest) < shortest else narrowest[1]
    before, after = (
        text[own[head].start() : own[~tail].end()].lstrip(", ") if part else ""
        for text, own, part in zip((old, new), tokens, parts(), strict=True)
    )
    # A bare value says nothing without its name.
    is_bare = after and re.fullmatch(r"-?[\d.]+|True|False|None|\"[^\"]*\"|'[^']*'", before)
    name = re.search(r"\w+ ?= ?$", old[: tokens[0][head].start()]) if is_bare else None
    return (name[0] if name else "") + before, after


def _lacks_a_start(tokens: Sequence[str]) -> bool:
    """Whether this code closes a bracket that it did not open, or begins with an operator."""
    depths = [sum(_DEPTH.get(each, 0) for each in tokens[: end + 1]) for end in range(len(tokens))]
    return not tokens or min(depths) < 0 or not re.match(r"[\w\"']", tokens[0])


def _lacks_an_end(tokens: Sequence[str]) -> bool:
    """Whether this code leaves a bracket open, or ends with an operator."""
    is_open = sum(_DEPTH.get(each, 0) for each in tokens) > 0
    return not tokens or is_open or not re.search(r"[\w\"')\]}]$", tokens[-1])


def _quoted(code: str) -> str:
    shown = code if len(code) <= _LONGEST_CODE else f"{code[: _LONGEST_CODE - 1]}…"
    return "`" + shown.replace("`", "'") + "`"
