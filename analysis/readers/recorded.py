"""The tables that a run writes, in its folder or alone. Only a run's own files keep their `kind`."""

import csv
import io
import re
from collections.abc import Sequence

import pandas as pd
from charset_normalizer import from_bytes

from analysis.errors import AnalysisError
from analysis.readers.grid import split_toggles
from analysis.readers.headers import fold, key
from analysis.readers.numbers import read_numbers, read_times_us
from analysis.readers.sheet import Sheet
from analysis.readers.switches import cell_names, is_switch, read_switch
from analysis.readers.wording import field_error, quoted
from analysis.results import RESERVED_COLUMNS, Results, ToggleInfo
from analysis.saving import unguarded

_COLUMN_OF = {key(name): name for name in RESERVED_COLUMNS}
_ENCODINGS = ["utf_8", "utf_16", "gb18030", "cp1252"]
_KINDS = ("measured", "estimated", "imported")
_IDENTITY = ["workload", "target", "kind", "cache", "cell", "role", "block", "draw"]


def timing_columns(toggles: Sequence[str]) -> tuple[str, ...]:
    at = RESERVED_COLUMNS.index("role")
    return (*RESERVED_COLUMNS[:at], *toggles, *RESERVED_COLUMNS[at:])


def read_table(data: bytes, columns: Sequence[str]) -> Sheet:
    """Any of a run's CSV files, also after a spreadsheet saved it. It must have these columns."""
    # Judged by its plain first word alone, a file that is valid UTF-8 is never taken for anything else.
    text = str(from_bytes(data, steps=1, chunk_size=4, cp_isolation=_ENCODINGS).best() or "")
    delimiter = next(iter(re.findall("[,;\t]", text[:1000])), ",")
    try:
        rows = pd.read_csv(io.StringIO(text), sep=delimiter, header=None, dtype=object, na_filter=False)
    except ValueError as error:
        raise AnalysisError(f"It is not a table ({str(error).strip()}).") from None
    header = [unguarded(title.strip()) for title in rows.iloc[0]]
    if wrong := [name for name in columns if header.count(name) != 1]:
        raise AnalysisError(f"It must have one column named {quoted(wrong[0])}.")
    # Excel may leave out empty fields at the end of a row, but it ends every row.
    if 0 < len(next(csv.reader([re.split("[\r\n]", text[-10_000:])[-1]], delimiter=delimiter))) < len(header):
        raise AnalysisError(f"It is cut short in row {len(rows)}.")
    fields = rows.set_axis(header, axis=1).set_axis(rows.index + 1).iloc[1:]
    return Sheet(fields.loc[(fields != "").any(axis=1), fields.columns != ""], delimiter)


def texts(column: pd.Series) -> pd.Series:
    return column.map({text: unguarded(text) for text in column.unique()})


def read_timing_table(sheet: Sheet, toggles: Sequence[str]) -> pd.DataFrame:
    """timings.csv with its types. Cells are named from the toggles' columns."""
    fields = sheet.fields
    switches = pd.DataFrame({name: read_switch(fields[name]) for name in toggles})
    timings = pd.DataFrame({name: texts(fields[name]) for name in ("workload", "target", "reason")})
    for name in ("kind", "cache", "role", "status"):
        timings[name] = fields[name].map({text: _keyword(text) for text in fields[name].unique()})
    timings["cell"] = cell_names(switches)
    for name in ("block", "draw"):
        counts = read_numbers(fields[name], sheet.delimiter)
        refuse(counts.notna() & ~counts.between(0, 2**31) | (counts % 1 > 0), name, "this is no count.")
        timings[name] = counts
    kinds, ok = timings["kind"], timings["status"] == "ok"
    timings["time_us"] = read_times_us(fields["time_us"].where(ok, ""), 0, sheet.delimiter)
    refuse(~kinds.isin(_KINDS), "kind", f"the kind must be one of {', '.join(map(quoted, _KINDS))}.")
    refuse(timings["status"] == "", "status", "the field is empty. Write 'ok' or why there is no time.")
    refuse(ok & timings["time_us"].isna(), "time_us", "the status is 'ok', but there is no time.")
    refuse((kinds != "estimated") & timings["draw"].notna(), "draw", "only an estimate has draws.")
    refuse(ok & (kinds == "estimated") & timings["draw"].isna(), "draw", "an estimate needs its draw.")
    refuse(
        ok & timings.duplicated([*_IDENTITY, "status"]),
        "cell",
        "this cell already has a time in the same block or draw. Report each run alone, "
        "or set two side by side with 'ablate compare'.",
    )
    return pd.concat([timings, switches], axis=1)[list(timing_columns(toggles))]


def refuse(wrong: pd.Series, column: str, problem: str) -> None:
    if wrong.any():
        raise field_error(wrong.idxmax(), column, problem)


def _keyword(text: str) -> str:
    word, colon, name = text.partition(":")
    return fold(word) + colon + name


def is_recorded(sheet: Sheet) -> bool:
    return sorted(key(name) for name in sheet.fields if key(name) in _COLUMN_OF) == sorted(_COLUMN_OF)


def recorded_results(sheet: Sheet) -> Results:
    """A run's timings.csv without its folder."""
    fields = sheet.fields.rename(columns=lambda name: _COLUMN_OF.get(key(name), unguarded(name)))
    if sheet.short_rows == (fields.index[-1],):
        raise AnalysisError(
            f"The file is cut short in row {sheet.short_rows[-1]}. Copy it from the run again."
        )
    # Toggles stand between `cell` and `role`; a column that someone added elsewhere counts only if it is one.
    written_by_run = fields.loc[:, "cell":"role"].columns
    toggles = [
        header
        for header in fields.columns.difference(RESERVED_COLUMNS, sort=False)
        if is_switch(fields[header]) and (header in written_by_run or written_by_run.size <= 2)
    ]
    varied, held_on, _ = split_toggles(pd.DataFrame({name: read_switch(fields[name]) for name in toggles}))
    return Results(
        timings=read_timing_table(Sheet(fields, sheet.delimiter), list(varied)).reset_index(drop=True),
        toggles=tuple(map(ToggleInfo, varied)),
        held_on=held_on,
        method="The times come from a run's timings.csv; its manifest says how they were taken.",
        warnings=(
            "timings.csv alone does not hold the run's warnings, whether it finished, which toggles require "
            "others or which cannot be identified. Pass the run folder for those.",
        ),
    )
