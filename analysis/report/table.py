"""A table of plain text. The terminal, HTML, Markdown and LaTeX all show the same ones."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from rich.cells import cell_len

from analysis.formats import UNKNOWN, printable

_COLUMN_GAP = 2


@dataclass(frozen=True)
class Table:
    name: str
    title: str
    caption: str
    header: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]
    numeric: tuple[bool, ...]

    @property
    def widths(self) -> list[int]:
        """In characters, with the gap between columns."""
        return [
            max(map(cell_len, column)) + _COLUMN_GAP for column in zip(self.header, *self.rows, strict=True)
        ]

    def columns(self, kept: Sequence[int]) -> "Table":
        return replace(
            self,
            header=tuple(self.header[i] for i in kept),
            rows=tuple(tuple(row[i] for i in kept) for row in self.rows),
            numeric=tuple(self.numeric[i] for i in kept),
        )

    def split(self, width: int, widest: int) -> list["Table"]:
        """Pieces that fit the width, each with the first column. Columns past `widest` will wrap."""
        widths = [min(column, widest) for column in self.widths]
        pieces = [[0]]
        for index in range(1, len(widths)):
            if len(pieces[-1]) > 1 and sum(widths[i] for i in pieces[-1]) + widths[index] > width:
                pieces.append([0])
            pieces[-1].append(index)
        return [self.columns(piece) for piece in pieces]


def table(
    name: str,
    title: str,
    about: str,
    header: Sequence[str],
    rows: Iterable[Sequence[str]],
    words: Collection[int] = (),
) -> Table:
    """The first column and those in `words` hold text. Columns with nothing in them are left out."""
    body = tuple(tuple(map(printable, row)) for row in rows)
    numeric = tuple(index > 0 and index not in words for index in range(len(header)))
    whole = Table(name, printable(title), printable(about), tuple(map(printable, header)), body, numeric)
    return whole.columns(
        [i for i in range(len(header)) if not i or any(r[i] not in ("", UNKNOWN) for r in body)]
    )
