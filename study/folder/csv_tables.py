"""The CSV files of a run: written so that a spreadsheet runs no formula, read also after one saved them."""

import csv
import io
import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import pandas as pd

from analysis.errors import AnalysisError
from analysis.readers.text import read_text
from study.folder.files import DamagedRun, read_bytes

FACT_COLUMNS = ("workload", "cell", "role", "kind", "name", "value", "unit")
REBUILD = "Restore it from a copy, or rebuild it with `ablate run --resume --out` on the run's machine."
Row = Sequence[str | float | None]

# Text that already has apostrophes before the sign gets one more, so that reading undoes exactly this.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_DELIMITERS = ",;\t"


def timing_columns(toggles: Sequence[str]) -> tuple[str, ...]:
    before = ("workload", "target", "kind", "cache", "cell")
    return (*before, *toggles, "role", "block", "draw", "status", "time_us", "reason")


def csv_bytes(rows: Iterable[Row]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([_field(value) for value in row] for row in rows)
    return text.getvalue().encode(errors="backslashreplace")


def _field(value: str | float | None) -> str:
    if isinstance(value, str):
        return f"'{value}" if _FORMULA.match(value) else value
    return "" if value is None else f"{value:.12g}"


def read_table(folder: Path, name: str, columns: Sequence[str] | None = None) -> pd.DataFrame:
    """Strings, indexed by row number in the file. With `columns`, only those, which must be there."""
    path = folder / name
    text = _text(folder, name)
    delimiter = max(
        _DELIMITERS, key=lambda mark: len(next(csv.reader([text[:4096].split("\n")[0]], delimiter=mark)))
    )
    try:
        lines = enumerate(
            csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, strict=True), start=1
        )
        rows = {number: row for number, row in lines if any(row)}
    except csv.Error as error:
        raise DamagedRun(path, f"is not a table ({error})", REBUILD) from None
    if not rows:
        raise DamagedRun(path, "is empty", REBUILD)
    header = [_unescaped(title.strip()) for title in rows.pop(min(rows))]
    wanted = list(filter(None, header) if columns is None else columns)
    if wrong := [column for column in wanted if header.count(column) != 1]:
        raise DamagedRun(path, f"must have one column named {wrong[0]!r}", REBUILD)
    last = max(rows, default=0)
    for number, row in rows.items():
        # Excel may leave out empty fields at the end of a row, but it ends every row.
        cut_short = number == last and len(row) < len(header) and not text.endswith(("\n", "\r"))
        if cut_short or any(row[len(header) :]):
            raise DamagedRun(
                path, f"has {len(row)} fields in row {number}, and {len(header)} columns", REBUILD
            )
        row[:] = (row + [""] * len(header))[: len(header)]
    table = pd.DataFrame(list(rows.values()), index=list(rows), columns=header, dtype=object)[wanted]
    return table.replace(r"^'(?='*[=+\-@\t\r])", "", regex=True) if "'" in text else table


def _unescaped(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def _text(folder: Path, name: str) -> str:
    data = read_bytes(folder, name)
    try:
        if b"\0" not in data:
            return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        pass
    try:
        return read_text(folder / name)
    except AnalysisError:
        raise DamagedRun(folder / name, "is not text", REBUILD) from None


def numbers(column: pd.Series, path: Path) -> pd.Series:
    """NaN where a field is empty. Our numbers have no grouping, so a comma is a decimal mark."""
    values = {}
    for text in column.unique():
        try:
            values[text] = float(text.replace(",", ".")) if text.strip() else math.nan
        except ValueError:
            require(column != text, column, path, "which is not a number")
    return column.map(values).astype(float)


def require(holds: pd.Series, column: pd.Series, path: Path, problem: str) -> None:
    if not holds.all():
        row = holds.index[~holds][0]
        raise DamagedRun(path, f"has {column[row]!r} as {column.name} in row {row}, {problem}", REBUILD)
