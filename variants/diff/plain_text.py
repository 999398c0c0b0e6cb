"""Files that are not Python, such as CUDA C++ or JSON, as lines that hunks can be made of."""

import re
from functools import cached_property

from variants.diff.lines import Line

# Rows that hold only a comment of C's, of either kind, and blank rows.
_C_COMMENTS = re.compile(r"([ \t]*(//[^\n]*|/\*((?!\*/).)*\*/[ \t]*)?\n)*", re.DOTALL)
_ROW = re.compile(r"[^\n]*\n?")


class TextLine(Line):
    """One row of such a file."""

    @cached_property
    def meaning(self) -> str:
        return self.text

    @cached_property
    def words(self) -> list[str]:
        return re.findall(r"\w+|[^\w\s(),]", self.text)


class CLine(TextLine):
    """Its indentation means nothing."""

    @cached_property
    def meaning(self) -> str:
        return self.text.lstrip(" \t")


class WholeText(TextLine):
    """All of a file that is not split."""


def read_rows(text: str, like_c: bool) -> Line:
    """The file's own line, with its rows. In C, comments and blank rows go with the row below them."""
    file, at = Line([], ""), 0
    while at < len(text):
        comments = _C_COMMENTS.match(text, at) if like_c else None
        start = comments.end() if comments else at
        row = _ROW.match(text, start)
        assert row
        if row[0]:
            file.body.append((CLine if like_c else TextLine)([], row[0], file, above=text[at:start]))
        else:
            file.below = text[at:]
        at = row.end()
    return file


def read_whole(text: str) -> Line:
    file = Line([], "")
    file.body.append(WholeText([], text, file))
    return file
