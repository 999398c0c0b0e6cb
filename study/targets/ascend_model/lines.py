"""Maps a line of a plan's generated source back to the user's file and line."""

import re
from collections.abc import Sequence

# The comment that the generated source has above a function from another of the user's files.
_COPIED = re.compile(r"""# From (['"])(?P<file>.*)\1, line (?P<line>\d+)\.""")


def name_lines(source: str, lines: Sequence[int]) -> str:
    """As in "lines 9, 12". A line from a file other than the kernel's own is given as "utils.py:40"."""
    places = [f"{file}:{n}" if file else str(n) for file, n in (users_place(source, line) for line in lines)]
    if len(places) == 1:
        return f"line {places[0]}" if places[0].isdigit() else places[0]
    return f"lines {', '.join(places)}"


def users_place(source: str, line: int) -> tuple[str, int]:
    """The user's file and line for a line of `source`. The file is "" if it is the kernel's own."""
    definition = line
    for number, text in reversed(list(enumerate(source.split("\n")[:line], 1))):
        if text.startswith("def "):
            definition = number
        elif copied := _COPIED.fullmatch(text):
            return copied["file"], int(copied["line"]) + line - definition
    return "", line
