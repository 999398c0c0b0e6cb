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
    """Its indentation means nothing, and nor do spaces beside brackets, except in a string or a macro."""

    @cached_property
    def meaning(self) -> str:
        code = self.text.lstrip(" \t")
        return code if re.search(r"[\"'#\\]", code) else re.sub(r"[ \t]*([()\[\]{},;])[ \t]*", r"\1", code)


class WholeText(TextLine):
    """All of a file that is not split."""


def read_rows(text: str, like_c: bool) -> Line:
    """The file's own line, with its rows. In C, comments and blank rows go with the row below them."""
    file, at, number = Line([], ""), 0, 1
    while at < len(text):
        comments = _C_COMMENTS.match(text, at) if like_c else None
        start = comments.end() if comments else at
        row = _ROW.match(text, start)
        assert row
        if row[0]:
            number += text.count("\n", at, start)
            kind, rows = CLine if like_c else TextLine, range(number, number + 1)
            file.body.append(kind([], row[0], file, rows=rows, above=text[at:start]))
            number += 1
        else:
            file.below = text[at:]
        at = row.end()
    return file


def read_whole(text: str) -> Line:
    file = Line([], "")
    file.body.append(WholeText([], text, file))
    return file
