"""A line of a plan's source, as the user knows it."""

import re
from collections.abc import Sequence

# What stands above a function that was copied from another of the user's files.
_COPIED = re.compile(r"""# From (['"])(?P<file>.*)\1, line (?P<line>\d+)\.""")


def name_lines(source: str, lines: Sequence[int]) -> str:
    """As in "lines 9, 12". Only the kernel's own file keeps its numbers, so others give "utils.py:40"."""
    texts = source.split("\n")
    places = [_place(texts, line) for line in lines]
    if len(places) == 1:
        return f"line {places[0]}" if places[0].isdigit() else places[0]
    return f"lines {', '.join(places)}"


def _place(texts: Sequence[str], line: int) -> str:
    definition = line
    for number, text in reversed(list(enumerate(texts[:line], 1))):
        if text.startswith("def "):
            definition = number
        elif copied := _COPIED.fullmatch(text):
            return f"{copied['file']}:{int(copied['line']) + line - definition}"
    return str(line)
