"""From text to a table of strings: the delimiter, the header and the rows, wherever they stand."""

import csv
import io
import itertools
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

import pandas as pd

from analysis.errors import AnalysisError
from analysis.readers.headers import UNIT_EXPONENTS, fold, key, names_time
from analysis.readers.numbers import is_number
from analysis.readers.switches import toggles_named
from analysis.readers.wording import listed, quoted
from analysis.results import MAX_FIELDS

_DELIMITERS = ("\t", ";", "|", ",", "\uff0c")
_SPACES = " "
_SAMPLE_ROWS = 100
_SAMPLE_CHARACTERS = 200_000
_RULE = re.compile(r"[-=:+_ ]*")
# Spaces separate fields, except before a unit.
_GAP = re.compile(r"\s+(?![\s(\[]|(?:[nuµμm]?s)(?:\s|$))")
_MARKDOWN = re.compile(r"\*\*|`|</?(?:b|strong|code|br ?/?)>|\\(?=[_*+])")
_SUMMARY = re.compile("(grand )?total|sum|(geo)?mean|average|avg|median|合计|总计|平均")
_PROSE = re.compile(r"(?!\d+ )(?=.*([ :]|[^\x00-\x7f]{4}))[^+]*")

_Row = tuple[int, list[str]]


class _NoTable(AnalysisError):
    pass


@dataclass(frozen=True)
class Sheet:
    """`fields` holds stripped strings under unique headers, indexed by the row's number in the file."""

    fields: pd.DataFrame
    delimiter: str = ","
    short_rows: tuple[int, ...] = ()
    asides: Mapping[int, str] = field(default_factory=dict)  # titles and comments, by row
    header_rows: tuple[int, ...] = ()


def read_sheets(texts: Mapping[str, str]) -> Sheet:
    """Several sheets with the same columns are tables one below the other, each under its sheet's name."""
    sheets = {}
    for name, text in texts.items() if len(texts) > 1 else ():
        with suppress(_NoTable):
            sheets[name] = read_sheet(text)
    names = [name for name in sheets if any(map(names_time, sheets[name].fields))] or list(sheets)
    if len(names) < 2:
        return sheets[names[0]] if names else read_sheet(max(texts.values(), key=len))
    if len({frozenset(sheets[name].fields) for name in names}) > 1:
        raise AnalysisError(f"The sheets {listed(names)} have different columns. Save one of them as CSV.")
    tables = {name: sheets[name].fields[sheets[names[0]].fields.columns] for name in names}
    return read_sheet("".join(f"# {name}\n{rows.to_csv(index=False)}" for name, rows in tables.items()))


def read_sheet(text: str) -> Sheet:
    delimiter, header_row = _find_header(text[:_SAMPLE_CHARACTERS])
    body: dict[int, list[str]] = {}
    header: list[str] = []
    asides, header_rows, short_rows = {}, [header_row], []
    for number, row in _rows(text, delimiter):
        if number == header_row:
            header = [row[0].lstrip("# "), *row[1:]]
            written = list(map(key, filter(None, row)))
            named = max(place for place, name in enumerate(row, start=1) if name)
        elif number < header_row or _is_comment(row) or (delimiter == "|" and len(row) == 1):
            asides[number] = " ".join(filter(None, row))
        elif not body and _is_units(row):
            pairs = itertools.zip_longest(header, row, fillvalue="")
            header = [f"{name} ({unit.strip('()[]')})" if key(unit) else name for name, unit in pairs]
        elif key(next(filter(None, row))) == written[0] and list(map(key, filter(None, row))) == written:
            header_rows.append(number)
        elif body and number - 1 not in body and _is_header(row):
            raise AnalysisError(f"Row {number} starts a table with other columns. Give it a file of its own.")
        else:
            if delimiter == _SPACES and not body and len(row) == len(header) + 1 and row[0] == "0":
                header.insert(0, "")  # as pandas prints a table
            if len(row) < named:
                short_rows.append(number)
            body[number] = _fitted(number, row, len(header), delimiter)
            if len(body) * len(header) > MAX_FIELDS:
                raise AnalysisError(f"The table has more than the limit of {MAX_FIELDS:,} fields.")
    if not body:
        raise _NoTable(f"There are no rows below the header in row {header_row}.")
    fields = pd.DataFrame(list(body.values()), list(body), _unique_headers(header), dtype=object)
    used = [bool(name) or (fields.iloc[:, place] != "").any() for place, name in enumerate(header)]
    return Sheet(fields.loc[:, used], delimiter, tuple(short_rows), asides, tuple(header_rows))


def frame_sheet(frame: pd.DataFrame) -> Sheet:
    if frame.empty:
        raise AnalysisError("The table has no rows.")
    frame = frame.reset_index(drop=all(name is None for name in frame.index.names), allow_duplicates=True)
    headers = [" ".join(map(str, name)) if isinstance(name, tuple) else str(name) for name in frame.columns]
    texts = [list(map(_text, row)) for row in frame.astype(object).mask(frame.isna(), "").to_numpy()]
    return Sheet(pd.DataFrame(texts, columns=_unique_headers(headers), dtype=object))


def _text(value: object) -> str:
    if isinstance(value, pd.Timedelta):
        return f"{value.value} ns"
    # A column of whole numbers turns to floats as soon as one is absent.
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value).strip()


def without_footers(sheet: Sheet) -> tuple[Sheet, list[str]]:
    """The sheet without totals, or titles and sentences that stand alone in a row, and a warning of them."""
    fields = sheet.fields
    filled = (fields != "").sum(axis=1)
    first = pd.Series([next(filter(None, row), "") for row in fields.to_numpy()], fields.index, dtype=object)
    # `sum` is also a fair name for a workload, which has several rows, or for a toggle.
    once, toggles = first.drop_duplicates(keep=False), toggles_named(first[first.str.contains(r"\+")])
    totals = [row for row, text in once.items() if _SUMMARY.fullmatch(key(text)) and key(text) not in toggles]
    lone = first[filled == 1].items()
    asides = {row: text for row, text in lone if _PROSE.fullmatch(text) or row + 1 in sheet.header_rows}
    left_out = first.index.isin([*totals, *asides])
    if (kept := fields[~left_out & (filled > 0)]).empty:
        raise AnalysisError("The table has no rows with toggles and times.")
    named = ", ".join(f"{row} ({quoted(text)})" for row, text in first[left_out].head(5).items())
    warnings = [f"Rows that are no cells were left out: {named}."] if named else []
    return replace(sheet, fields=kept, asides={**sheet.asides, **asides}), warnings


def table_names(sheet: Sheet) -> tuple[pd.Series, bool]:
    """The part of the file that each row is in, and whether each part has its own title and header."""
    breaks = sorted({*sheet.asides, *sheet.header_rows})
    places = pd.Series(pd.Index(breaks).searchsorted(sheet.fields.index), sheet.fields.index)
    titles = {}
    for start, end in itertools.pairwise([0, *places.unique()]):
        lines = [sheet.asides[row] for row in reversed(breaks[start:end]) if row in sheet.asides]
        titles[end] = max(lines, key=lambda line: line.startswith("#"), default="").strip("#/*: ")
    if len(set(titles.values()) - {""}) < len(titles):
        return places.map({end: f"table {number}" for number, end in enumerate(titles, start=1)}), False
    return places.map(titles), len(sheet.header_rows) >= len(titles)


def _unique_headers(header: list[str]) -> list[str]:
    """Columns without a header are named as pandas names them; two with the same header are refused."""
    names = [" ".join(name.split()) or f"Unnamed: {place}" for place, name in enumerate(header)]
    seen: dict[str, int] = {}
    for place, name in enumerate(names, start=1):
        if seen.setdefault(fold(name), place) != place:
            raise AnalysisError(
                f"Columns {seen[fold(name)]} and {place} are both named {quoted(name)}. Rename or remove one."
            )
    return names


def _rows(text: str, delimiter: str) -> Iterator[_Row]:
    """Rows that hold anything, each with the line on which it starts."""
    lines: Iterator[str] = io.StringIO(text)
    if delimiter == _SPACES:
        lines, delimiter = (_GAP.sub("\t", line.strip()) for line in lines), "\t"
    if delimiter == "|":
        lines = (_MARKDOWN.sub("", line) for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    number = 1
    try:
        for raw in reader:
            if reader.line_num > number and _swallows_rows(raw, delimiter):
                raise _open_quote(number)
            row = list(map(str.strip, raw))
            if not _is_rule(row):
                yield number, row
            number = reader.line_num + 1
    except csv.Error:
        raise _open_quote(number) from None


def _is_rule(row: list[str]) -> bool:
    """Blank, or a line drawn across the table. `-,+,-` is neither: it is a cell without a time."""
    return all(map(_RULE.fullmatch, row)) and "+" not in row


def _swallows_rows(row: list[str], delimiter: str) -> bool:
    """Whether a quoted field runs on over lines that are rows, and not over the lines of a remark."""
    later_lines = [line.split(delimiter) for text in row for line in text.split("\n")[1:]]
    return any(len(line) >= max(2, len(row) - 1) and any(map(is_number, line)) for line in later_lines)


def _open_quote(number: int) -> AnalysisError:
    return AnalysisError(f"In row {number}: a quotation mark is never closed, or a field is far too long.")


def _fitted(number: int, row: list[str], width: int, delimiter: str) -> list[str]:
    if any(row[width:]):
        advice = "Give every column a header, and put quotation marks around text that holds the delimiter."
        if delimiter == ",":
            advice = f"If its numbers have decimal commas, write them with points. {advice}"
        raise AnalysisError(
            f"There are {len(row)} fields in row {number} but {width} in the header. {advice}"
        )
    return row if len(row) == width else (row + [""] * width)[:width]


def _is_comment(row: list[str]) -> bool:
    return row[0].startswith(("# ", "//")) or (row[0].startswith("#") and not any(row[1:]))


def _is_header(row: list[str]) -> bool:
    return any(row[:-1]) and _ends_in_time(row) and not any(map(is_number, row))


def _is_units(row: list[str]) -> bool:
    units = [key(text) for text in row if key(text)]
    return bool(units) and all(unit in UNIT_EXPONENTS for unit in units)


def _find_header(text: str) -> tuple[str, int]:
    """The delimiter and the row that name a time and put a header over the most fields."""
    best: tuple[tuple[bool, bool, int], str, int] | None = None
    failure = None
    for delimiter in (*_DELIMITERS, _SPACES):
        sample: list[_Row] = []
        try:
            sample.extend(itertools.islice(_rows(text, delimiter), _SAMPLE_ROWS))
        except AnalysisError as error:
            failure = error
        for number, timed, covered in _candidates(sample):
            score = (timed and covered > 0, delimiter != _SPACES and covered > 0, covered)
            if delimiter == _SPACES and not covered:
                continue
            if best is None or score > best[0]:
                best = score, delimiter, number
    if best is None:
        raise failure or _NoTable(
            "No header was found. A table needs a row that names its columns, such as "
            "'fuse,unroll,time_us', and below it one row per time."
        )
    return best[1:]


def _candidates(sample: list[_Row]) -> Iterator[tuple[int, bool, int]]:
    """For each row that could be the header: its number, whether it names a time, and the fields below it."""
    numeric = [any(map(is_number, row)) for _, row in sample]
    wordy = [
        sum(map(bool, row)) >= 2 and not _is_units(row) and not any(_is_bare_number(text) for text in row)
        for _, row in sample
    ]
    timed = [
        is_wordy and any(names_time(text) and not is_number(text) for text in row)
        for is_wordy, (_, row) in zip(wordy, sample, strict=True)
    ]
    for place, (number, header) in enumerate(sample):
        if not wordy[place] or (numeric[place] and not timed[place]):
            continue
        covered = full_rows = 0
        for below, (_, row) in enumerate(sample[place + 1 :], start=place + 1):
            if timed[below] and not numeric[below] and row != header:
                break
            if numeric[below]:
                covered += sum(bool(name and text) for name, text in zip(header, row, strict=False))
                full_rows += list(map(bool, row)) == list(map(bool, header))
        yield number, timed[place], covered
        if timed[place] and full_rows >= 2 and not _is_comment(header) and _ends_in_time(header):
            return  # a second table further down must not turn this one into its title


def _ends_in_time(header: list[str]) -> bool:
    return any(names_time(name) and len(name.split()) <= 2 for name in header[1:])


def _is_bare_number(text: str) -> bool:
    return is_number(text) and not text[-1].isalpha()
