"""The Ascend profiler's per-launch CSVs: kernel_details.csv, op_summary_*.csv and OpBasicInfo.csv."""

import os
from pathlib import Path

import pandas as pd

from analysis.errors import AnalysisError
from analysis.readers.headers import UNIT_EXPONENTS, UNITS, unit_exponent, words
from analysis.readers.numbers import read_numbers
from analysis.readers.sheet import Sheet, read_sheet
from analysis.readers.text import read_text
from analysis.readers.wording import listed, naming, quoted

# Each quantity's headers, without their unit, in the profiler's several files and releases.
_HEADERS = {
    "name": ("op name", "name", "kernel name"),
    "duration": ("task duration", "duration"),
    "start": ("task start time", "start time"),
    "block_count": ("block num", "block dim"),
    "core": ("aiv time",),
    "vector_us": ("aiv vec time", "vec time"),
    "scalar_us": ("aiv scalar time", "scalar time"),
    "load_us": ("aiv mte 2 time", "mte 2 time"),
    "store_us": ("aiv mte 3 time", "mte 3 time"),
    "mark": ("accelerator core", "task type", "op type", "core type", "stream id", "task id"),
}
_PIPES = ("vector_us", "scalar_us", "load_us", "store_us")
# Counters come from cycles at a nominal clock and are rounded up to whole waves, so they may pass the
# task's duration a little. Corrupt ones pass it hundreds of times.
_CORRUPT_RATIO = 2.0


def read_launches(path: str | os.PathLike[str]) -> pd.DataFrame:
    """One row per launch of any kernel, in launch order.

    The columns are `name`, `duration_us` (NaN where the profiler gave none), `block_count` (0 where it gave
    none) and those of `vector_us`, `scalar_us`, `load_us` and `store_us` that the file has. Pipe times are
    NaN for a launch whose counters are absent or contradict its duration.
    """
    with naming(Path(path)):
        return launches_in(read_sheet(read_text(Path(path)))).reset_index(drop=True)


def is_profile(sheet: Sheet) -> bool:
    found = _find_columns(sheet)
    if not {"name", "duration"} <= found.keys():
        return "mark" in found
    return "mark" in found or "start" in found or sheet.fields[found["name"]].str.contains("__").any()


def launches_in(sheet: Sheet) -> pd.DataFrame:
    """As `read_launches`, indexed by row in the file."""
    found = _find_columns(sheet)
    if not {"name", "duration"} <= found.keys():
        raise AnalysisError(
            "A profile needs one row per launch, with the columns 'Name' and 'Duration(us)' or 'Op Name' and "
            f"'Task Duration(us)'; this file has {listed(sheet.fields.columns)}. "
            "Pass kernel_details.csv or op_summary_*.csv from the same profile."
        )
    _check_rows_are_whole(sheet)
    fields = sheet.fields
    launches = pd.DataFrame({"name": fields[found["name"]], "duration_us": _us(sheet, found["duration"])})
    counts = read_numbers(fields[found["block_count"]], ",") if "block_count" in found else 0
    launches["block_count"] = pd.Series(counts, index=fields.index).fillna(0).astype("int64")
    counters = pd.DataFrame(
        {name: _us(sheet, found[name]) for name in ("core", *_PIPES) if name in found}, index=fields.index
    )
    corrupt = counters.gt(_CORRUPT_RATIO * launches["duration_us"], axis=0).any(axis=1)
    for pipe in counters.columns.intersection(_PIPES):
        launches[pipe] = counters[pipe].mask(corrupt)
    if "start" not in found:
        return launches
    starts = read_numbers(fields[found["start"]], sheet.delimiter).ffill()
    return launches.loc[starts.sort_values(kind="stable", na_position="first").index]


def _find_columns(sheet: Sheet) -> dict[str, str]:
    bare = {
        " ".join(word for word in words(header) if word not in UNIT_EXPONENTS): header
        for header in sheet.fields.columns
    }
    present = {name: [bare[one] for one in headers if one in bare] for name, headers in _HEADERS.items()}
    return {name: headers[0] for name, headers in present.items() if headers}


def _check_rows_are_whole(sheet: Sheet) -> None:
    # `msprof op` ends its lines with a comma, and a row that lacks only that is whole.
    if sheet.short_rows and not sheet.fields.columns[-1].startswith("Unnamed: "):
        raise AnalysisError(
            f"The profile is cut short in row {sheet.short_rows[0]}, which has fewer fields than the header. "
            "Export or copy it again."
        )


def _us(sheet: Sheet, header: str) -> pd.Series:
    exponent = unit_exponent(header)
    if exponent is None:
        raise AnalysisError(f"The column {quoted(header)} states no known unit ({UNITS}).")
    return read_numbers(sheet.fields[header], sheet.delimiter) * 10.0**exponent
