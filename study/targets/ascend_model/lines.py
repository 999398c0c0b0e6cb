"""Maps a line of a plan's generated source back to the user's file and line."""

import contextlib
import re
from collections.abc import Iterator, Sequence

from study.targets.protocol import CellFailure

# The comment that the generated source has above a function from another of the user's files.
_COPIED = re.compile(r"""# From (['"])(?P<file>.*)\1, line (?P<line>\d+)\.""")
_MENTION = re.compile(r"\b(?:[Ll]ine \d+|lines \d+(?:, \d+)*)\b")  # "line 9" or "lines 9, 12"


def with_users_lines(source: str, text: str) -> str:
    """The text, with each line of `source` that was copied from another file named by its place there."""

    def named(mention: re.Match[str]) -> str:
        lines = [int(each) for each in re.findall(r"\d+", mention[0])]
        is_copied = any(users_place(source, line)[0] for line in lines)
        return name_lines(source, lines) if is_copied else mention[0]

    return _MENTION.sub(named, text)


@contextlib.contextmanager
def failing_with_users_lines(source: str) -> Iterator[None]:
    try:
        yield
    except CellFailure as failure:
        failure.args = (with_users_lines(source, str(failure)),)
        raise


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
