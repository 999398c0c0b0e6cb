"""A table of plain text, and the one way to print it. Users' text is never read as markup."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from rich import box
from rich.cells import cell_len
from rich.console import Console, RenderableType
from rich.table import Table as RichTable
from rich.text import Text

from analysis.formats import UNKNOWN, printable

COLUMN_GAP = 2
_PIPED_WIDTH = 140


@dataclass(frozen=True)
class Table:
    name: str
    title: str
    caption: str
    header: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]
    numeric: tuple[bool, ...]
    unsplit: bool = False  # if it is too wide, wrap its text and do not split it into pieces
    with_code: tuple[str, ...] = ()  # the headings of the columns that have code between backticks

    @property
    def widths(self) -> list[int]:
        """In characters, with the gap between columns."""
        return [
            max(map(cell_len, column)) + COLUMN_GAP for column in zip(self.header, *self.rows, strict=True)
        ]

    @property
    def says_little(self) -> bool:
        """Whether all its rows, or all its columns, hold the same values."""
        values = [row[1:] for row in self.rows]
        return any(
            len(lines) > 1 and len(set(lines)) == 1 for lines in (values, list(zip(*values, strict=True)))
        )

    def columns(self, kept: Sequence[int]) -> "Table":
        return replace(
            self,
            header=tuple(self.header[i] for i in kept),
            rows=tuple(tuple(row[i] for i in kept) for row in self.rows),
            numeric=tuple(self.numeric[i] for i in kept),
        )

    def split(self, width: int, widest: int) -> list["Table"]:
        """Pieces that fit the width, each with the first column. A column wider than `widest` will wrap."""
        if self.unsplit:
            return [self]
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
    """The first column and those in `words` hold text. Short rows are filled out, empty columns dropped."""
    body = tuple((*map(printable, row), *[""] * (len(header) - len(row))) for row in rows)
    numeric = tuple(index > 0 and index not in words for index in range(len(header)))
    whole = Table(name, printable(title), printable(about), tuple(map(printable, header)), body, numeric)
    return whole.columns(
        [i for i in range(len(header)) if not i or any(r[i] not in ("", UNKNOWN) for r in body)]
    )


def table_text(header: Sequence[str], rows: Iterable[Sequence[str]], words: Collection[int] = ()) -> str:
    """Aligned lines, with no styles. The arguments are as for `table`."""
    console = Console(width=_PIPED_WIDTH, color_system=None)
    with console.capture() as captured:
        for piece in table_pieces(console, table("", "", "", header, rows, words)):
            console.print(piece)
    return "\n".join(line.rstrip() for line in captured.get().splitlines()).strip("\n")


def open_console(piped_width: int = _PIPED_WIDTH) -> Console:
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = piped_width
    return console


def print_lines(console: Console, lines: Iterable[str], style: str = "") -> None:
    texts = [plain_text(console, line, style) for line in lines]
    for text in texts:
        console.print(text, soft_wrap=True)
    if texts:
        console.print()


def print_table(console: Console, table: Table) -> None:
    for piece in table_pieces(console, table, box.SIMPLE_HEAD):
        console.print(piece)
        console.print()


def table_pieces(console: Console, table: Table, rules: box.Box | None = None) -> list[RenderableType]:
    pieces: list[RenderableType] = []
    for piece in table.split(console.width + COLUMN_GAP, console.width * 3 // 5) if table.rows else ():
        padding = (0, 0, 0, COLUMN_GAP - 1 if rules else COLUMN_GAP)
        shown = RichTable(box=rules, show_edge=False, pad_edge=False, padding=padding, header_style="bold")
        for heading, numeric in zip(piece.header, piece.numeric, strict=True):
            shown.add_column(
                plain_text(console, heading), justify="right" if numeric else "left", overflow="fold"
            )
        for row in piece.rows:
            shown.add_row(*(plain_text(console, cell) for cell in row))
        pieces.append(shown)
    return pieces


def plain_text(console: Console, text: str, style: str = "") -> Text:
    if not console.encoding.startswith("utf"):
        text = text.translate(str.maketrans({**dict(zip("µ×−–÷", "ux--/", strict=True)), "→": "->"}))
    return Text(printable(text).encode(console.encoding, "backslashreplace").decode(console.encoding), style)
