"""From text to a table of strings: the delimiter, the header and the rows, wherever they stand."""

import csv
import io
import itertools
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

import pandas as pd

from analysis.errors import AnalysisError
from analysis.readers.headers import UNIT_EXPONENTS, fold, key, names_time
from analysis.readers.numbers import is_number
from analysis.readers.quantities import holds_time
from analysis.readers.switches import is_switch
from analysis.readers.wording import listed, quoted
from analysis.results import MAX_FIELDS

_DELIMITERS = ("\t", ";", "|", ",", "\uff0c")
_SAMPLE_ROWS = 100
_SAMPLE_CHARACTERS = 200_000
_RULE = re.compile(r"[-=:+_ \u2500-\u257f]*")
_GAPS = {  # what separates fields that are lined up with spaces
    "  ": re.compile(r"\s{2,}|(?<=\d) (?=\d)"),  # names may hold single spaces
    " ": re.compile(r"\s+(?![\s(\[]|(?:[nuµμm]?s)(?:\s|$))"),  # any space, except before a unit
}
_MARKDOWN = re.compile(r"\*\*|`|</?(?:b|strong|code|br ?/?)>|\\(?=[_*+])")
_TOO_WIDE = "Name every column, and put quotation marks around decimal commas and delimiters inside text."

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
    """Joins sheets that have the same columns into one, each under its name as a title."""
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
            if delimiter in _GAPS and not body and len(row) == len(header) + 1 and row[0] == "0":
                header.insert(0, "")  # as pandas prints a table
            if len(row) < named:
                short_rows.append(number)
            if any(row[len(header) :]):
                raise AnalysisError(f"Row {number} has more fields than the header. {_TOO_WIDE}")
            body[number] = (row + [""] * len(header))[: len(header)]
            if len(body) * len(header) > MAX_FIELDS:
                raise AnalysisError(f"The table has more than the limit of {MAX_FIELDS:,} fields.")
    if not body:
        raise _NoTable(f"There are no rows below the header in row {header_row}.")
    fields = _with_headers(pd.DataFrame(list(body.values()), list(body), dtype=object), header)
    used = [bool(name) or (fields.iloc[:, place] != "").any() for place, name in enumerate(header)]
    return Sheet(fields.loc[:, used], delimiter, tuple(short_rows), asides, tuple(header_rows))


def frame_sheet(frame: pd.DataFrame) -> Sheet:
    if frame.empty:
        raise AnalysisError("The table has no rows.")
    frame = frame.reset_index(drop=all(name is None for name in frame.index.names), allow_duplicates=True)
    headers = [" ".join(map(str, name)) if isinstance(name, tuple) else str(name) for name in frame.columns]
    texts = [list(map(_text, row)) for row in frame.astype(object).mask(frame.isna(), "").to_numpy()]
    return Sheet(_with_headers(pd.DataFrame(texts, dtype=object), headers))


def _text(value: object) -> str:
    if isinstance(value, pd.Timedelta):
        return f"{value.value} ns"
    # A column of whole numbers turns to floats as soon as one is absent.
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value).strip()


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


def _with_headers(fields: pd.DataFrame, header: list[str]) -> pd.DataFrame:
    """Names unnamed columns as pandas does. It refuses a repeated header on a time or on/off column."""
    names = [" ".join(name.split()) or f"Unnamed: {place}" for place, name in enumerate(header)]
    seen: dict[str, int] = {}
    for place, name in enumerate(names):
        if (first := seen.setdefault(fold(name), place)) != place:
            if names_time(name) or is_switch(fields[place]):
                raise AnalysisError(f"Columns {first + 1} and {place + 1} are both named {quoted(name)}.")
            names[place] = f"{name} (column {place + 1})"
    return fields.set_axis(names, axis=1)


def _rows(text: str, delimiter: str) -> Iterator[_Row]:
    """Rows that hold anything, each with the line on which it starts."""
    lines: Iterator[str] = io.StringIO(text)
    if gap := _GAPS.get(delimiter):
        lines, delimiter = (gap.sub("\t", line.strip()) for line in lines), "\t"
    if delimiter == "|":
        lines = (_MARKDOWN.sub("", line) for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    number = 1
    try:
        for raw in reader:
            # A quoted field may run on over the lines of a remark, but not over lines that are rows.
            for line in (line.split(delimiter) for part in raw for line in part.split("\n")[1:]):
                if len(line) >= max(2, len(raw) - 1) and any(map(is_number, line)):
                    raise csv.Error
            row = list(map(str.strip, raw))
            if not all(map(_RULE.fullmatch, row)) or "+" in row:  # `-,+,-` is a cell without a time
                yield number, row
            number = reader.line_num + 1
    except csv.Error:
        problem = "a quotation mark is never closed, or a field is far too long."
        raise AnalysisError(f"In row {number}: {problem}") from None


def _is_comment(row: list[str]) -> bool:
    return row[0].startswith(("# ", "//")) or (row[0].startswith("#") and not any(row[1:]))


def _is_header(row: list[str]) -> bool:
    return any(row[:-1]) and _ends_in_time(row) and not any(is_number(one) or holds_time(one) for one in row)


def _is_units(row: list[str]) -> bool:
    others = [key(text) for text in row if key(text) not in ("", *UNIT_EXPONENTS)]
    mixed = row[:3] == [""] * 3 and not any(map(is_number, row))  # as in `,,,inst,us,cycle`
    sizes = all(re.fullmatch(r"[kmgt]i?b( / s)?|.?byte", unit) for unit in others)
    return (sizes or mixed) and any(key(text) in UNIT_EXPONENTS for text in row)


def _find_header(text: str) -> tuple[str, int]:
    """The delimiter and the header's row: preferably one that names a time, then the one over most fields."""
    scores, failure = {}, None
    for delimiter in (*_DELIMITERS, *_GAPS):
        sample: list[_Row] = []
        try:
            sample.extend(itertools.islice(_rows(text, delimiter), _SAMPLE_ROWS))
        except AnalysisError as error:
            failure = error
        spaced = delimiter in _GAPS
        for number, timed, covered in _candidates(sample, delimiter):
            if covered or not spaced:
                scores[delimiter, number] = (timed and covered > 0, not spaced and covered > 0, covered)
    if not scores:
        raise failure or _NoTable("No header was found. Start with a row such as 'fuse,unroll,time_us'.")
    return max(scores, key=scores.__getitem__)


def _candidates(sample: list[_Row], delimiter: str) -> Iterator[tuple[int, bool, int]]:
    """For each row that could be the header: its number, whether it names a time, and how much it covers."""
    spaced = delimiter in _GAPS
    numeric = [any(is_number(text.rstrip("%")) or holds_time(text) for text in row) for _, row in sample]
    wordy = [_could_be_header(row, delimiter) for _, row in sample]
    named = [any(names_time(text) and not is_number(text) for text in row) for _, row in sample]
    timed = [is_wordy and has_time for is_wordy, has_time in zip(wordy, named, strict=True)]
    for place, (number, header) in enumerate(sample):
        if not wordy[place] or (numeric[place] and not timed[place]):
            continue
        covered = full_rows = 0
        for below, (_, row) in enumerate(sample[place + 1 :], start=place + 1):
            if timed[below] and not numeric[below] and row != header:
                break
            if numeric[below] and spaced:  # any sentence splits into many fields, so count rows that fit
                covered += len(row) == len(header) or (len(row) == len(header) + 1 and row[0].isdecimal())
            elif numeric[below]:
                covered += sum(bool(name and text) for name, text in zip(header, row, strict=False))
            full_rows += numeric[below] and list(map(bool, row)) == list(map(bool, header))
        yield number, timed[place], covered
        if timed[place] and full_rows >= 2 and not _is_comment(header) and _ends_in_time(header):
            return  # a second table further down must not turn this one into its title


def _could_be_header(row: list[str], delimiter: str) -> bool:
    """A row with a value in it is data, whatever its words. A name alone in the first column is a title."""
    has_value = any(holds_time(text) or (is_number(text) and not text[-1].isalpha()) for text in row)
    if row[0] == "|":
        return False  # a Markdown row, split at something else
    first = 1 if delimiter == "|" and not row[0] else 0  # a Markdown row starts with its delimiter
    return any(row[first + 1 :]) and not has_value and not _is_units(row)


def _ends_in_time(header: list[str]) -> bool:
    return any(names_time(name) and len(name.split()) <= 2 for name in header[1:])
