"""A user's own table of toggles and times."""

import re
from dataclasses import replace
from functools import lru_cache, partial

import pandas as pd

from analysis.errors import AnalysisError
from analysis.folder.detached import is_recorded, recorded_results
from analysis.readers.assembly import (
    ESTIMATE,
    ESTIMATED,
    SERIES,
    ImportOptions,
    imported_results,
    split_toggles,
    stated_kind,
)
from analysis.readers.columns import GOOD_STATUS, NO_OTHERS, Columns, find_columns
from analysis.readers.headers import (
    UNIT_EXPONENTS,
    UNITS,
    fold,
    has_capital_unit,
    is_rate,
    unit_exponent,
    words,
)
from analysis.readers.numbers import FAILURE, NO_VALUE, NOT_RUN, is_number, read_times_us, value_unit
from analysis.readers.profiler import as_cell_names
from analysis.readers.repeats import find_blocks, refuse_row, series_numbers, workload_columns
from analysis.readers.sheet import Sheet, frame_sheet, table_names, without_footers
from analysis.readers.switches import (
    cell_names,
    common_spellings,
    is_off,
    is_on,
    ladder_steps,
    read_cell_names,
    read_switch,
)
from analysis.readers.wording import field_error, listed, quoted
from analysis.results import Results

_ROLE = re.compile("cell|control|variation:.+")
_TABLE = "table"
_UNIT_NAMES = {-3: "ns", 0: "µs", 3: "ms", 6: "s"}


def results_from_frame(frame: pd.DataFrame, options: ImportOptions | None = None) -> Results:
    """Read a DataFrame as `read_timings` reads a CSV file. Messages name rows by their position, from 0."""
    return table_results(frame_sheet(frame), options or ImportOptions())


def table_results(sheet: Sheet, options: ImportOptions) -> Results:
    sheet, left_out = without_footers(sheet)
    results = recorded_results(sheet) if is_recorded(sheet) else _users_results(sheet, options)
    reading = results.reading or ("Read as a run's timings.csv, which names its toggles and repeats.",)
    return replace(results, warnings=(*results.warnings, *left_out), reading=reading)


def _users_results(sheet: Sheet, options: ImportOptions) -> Results:
    fields = sheet.fields.apply(as_cell_names)
    tables, titled = table_names(sheet)
    if _TABLE in options.by and _TABLE not in fields:
        fields[_TABLE] = tables
    columns = find_columns(fields, options)
    if tables.nunique() > 1 and _TABLE not in fields:
        fields[_TABLE] = tables
        (columns.others if titled else columns.jobs.setdefault("breaks", [])).append(_TABLE)
    _check_decimal_commas(fields, columns, sheet.delimiter)

    rows, labels = _one_row_per_time(fields, columns, sheet.delimiter, options.unit)
    switches = _switches(fields, columns, options).loc[rows["header" if columns.are_cells else "line"]]
    switches = switches.set_axis(rows.index)
    if has_capital_unit(rows["header"][0]):  # such a table's capitals say nothing about its names
        switches = switches.rename(columns=lambda name: name.lower() if len(name) > 1 else name)
    varying = split_toggles(switches)[0]
    rows["cell"] = cell_names(varying) + " " + rows["role"]
    by = workload_columns(labels, columns, rows, infer=NO_OTHERS not in options.by)
    rows["series"] = series_numbers(rows, labels[by])
    if (cell := columns.one("cell")) and not columns.toggles and ladder_steps(fields[cell]):
        height = varying.sum(axis=1)
        reached = height.groupby(rows["series"]).transform(lambda up: up.cummax().shift(fill_value=0))
        refuse_row(rows, height > reached + 1, cell, "the ladders differ. Spell out each cell, as in 'a+b'.")
    rows["block"], repeats, doubt = find_blocks(labels, columns, rows)

    warnings = [doubt] if doubt and (rows["stated_kind"] == "").any() else []
    cells = varying.drop_duplicates()
    if cells.shape[1] > 1 and (
        tied := [one for one in cells if not cells.drop(columns=one).duplicated().any()]
    ):
        warnings.append(f"No two rows differ only in {listed(tied)}. If that is no toggle, use --toggles.")
    ignored = {*columns.others, *columns.jobs.get("notes", ()), *columns.jobs.get("derived", ())} - set(by)
    units = " and ".join(_UNIT_NAMES[exponent] for exponent in sorted(rows["exponent"].dropna().unique()))
    return imported_results(
        switches,
        rows,
        rows[["workload"] if columns.one("workload") else []].join(labels[by]),
        time=f"{'one column for each cell' if columns.are_cells else listed(columns.times, 3)}, in {units}",
        repeats=repeats,
        method="The times come from the user's own table, which does not say how they were taken.",
        unused=[name for name in sheet.fields if name in ignored],
        warnings=warnings,
        shortest_ladder=3 if columns.toggles else 2,  # three rows of two on/off columns are a grid with a gap
    )


def _one_row_per_time(
    fields: pd.DataFrame, columns: Columns, delimiter: str, unit: str | None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Each time with its `header` and `line`, in the file's order, and beside them the other columns."""
    times = {header: _times(fields, columns, header, delimiter, unit) for header in columns.times}
    rows = pd.concat(times, names=["header", "line"]).reset_index()
    rows = rows.sort_values("line", kind="stable", ignore_index=True)
    labels = fields.drop(columns=list(times)).apply(_one_spelling).reindex(rows["line"]).set_axis(rows.index)
    if columns.are_cells:
        labels = labels.replace(r"^(\d+)\.0(0|000+)?$", r"\1", regex=True)  # Triton writes 1024.000000
    for job in (*SERIES, "role", "kind", "draw"):
        rows[job] = labels[header] if (header := columns.one(job)) else ""
    rows["role"] = rows["role"].map(lru_cache(fold)).replace("", "cell")
    problem = "it is neither 'cell' nor 'control'. Correct it, or pass the column to --by."
    refuse_row(rows, ~rows["role"].str.fullmatch(_ROLE), columns.one("role"), problem)
    estimates = [one for one in times if any(map(ESTIMATE.match, words(one))) and not columns.are_cells]
    estimated = (rows["draw"] != "") | (rows["header"].isin(estimates) & (rows["kind"] == ""))
    return rows.assign(
        stated_kind=rows["kind"].map(lru_cache(stated_kind)).mask(estimated, ESTIMATED)
    ), labels


def _check_decimal_commas(fields: pd.DataFrame, columns: Columns, delimiter: str) -> None:
    """In `0,1,12,5` under `a,b,time_us,notes`, the 5 is no note."""
    header = list(columns.times)[-1]
    following = [*fields, ""][list(fields).index(header) + 1]
    if delimiter == "," and (following in columns.jobs.get("notes", ()) or following.startswith("Unnamed: ")):
        for row, number in (fields[header] + "," + fields[following]).items():
            if re.fullmatch(r"\d+,\d+", number):
                problem = f"'{number}' could be one number or a time and a note. Write decimals with a point."
                raise field_error(row, header, problem)


def _switches(fields: pd.DataFrame, columns: Columns, options: ImportOptions) -> pd.DataFrame:
    if columns.are_cells:
        names = pd.Series(list(columns.times.values()), [1] * len(columns.times), object, "header")
        return read_cell_names(names, options.toggles).set_axis(list(columns.times))
    cell = columns.one("cell")
    if cell and not columns.toggles:
        return read_cell_names(fields[cell], options.toggles)
    switches = pd.DataFrame({header: read_switch(fields[header]) for header in columns.toggles})
    if cell and not ladder_steps(names := fields[cell][fields[cell] != ""]):
        varying = split_toggles(switches)[0]
        made = cell_names(varying)[names.index]
        for row in names.index[cell_names(read_cell_names(names, list(switches))[list(varying)]) != made]:
            problem = f"the cell is named {quoted(names[row])}, but its toggles make it {quoted(made[row])}."
            raise field_error(row, cell, f"{problem} Correct one, or remove the column.")
    return switches


def _one_spelling(column: pd.Series) -> pd.Series:
    spellings = common_spellings(column)
    return column.map({text: spellings[fold(text)] for text in column.unique()}).astype(object)


def _times(
    fields: pd.DataFrame, columns: Columns, header: str, delimiter: str, unit: str | None
) -> pd.DataFrame:
    """One column's times, with each one's unit, and for each that is absent the failure and the reason."""
    status = pd.Series("", fields.index, dtype=object)
    for job in ("notes", "failure", "status"):
        for name in columns.jobs.get(job, ()):
            status = status.mask(fields[name].map(lru_cache(partial(_is_bad, job=job))), fields[name])
    written = fields[header].mask(status != "", "")
    if unit_header := columns.one("unit"):
        written = _with_units(written, fields[unit_header])
    exponent = _exponent(header, unit)
    times_us = read_times_us(written, exponent, delimiter)
    failures, reasons = {}, {}
    for row in times_us.index[times_us.isna()]:
        word = fold(status[row] or written[row])
        lack = "no time" if word in NO_VALUE else f"{quoted(written[row])} for its time"
        lack = f"the status {quoted(status[row])}" if status[row] else lack
        said = fields.at[row, reason] if (reason := columns.one("reason")) else ""
        reasons[row] = said or f"row {row} has {lack}"
        if word not in NO_VALUE and not NOT_RUN.fullmatch(word):
            failures[row] = word if word in ("wrong", "crashed") else "failed"
    absent = pd.DataFrame({"failure": failures, "reason": reasons}, fields.index, dtype=object).fillna("")
    exponents = written[times_us.notna()].map(lambda text: UNIT_EXPONENTS.get(value_unit(text), exponent))
    return absent.assign(time_us=times_us, exponent=exponents)


def _is_bad(text: str, job: str) -> bool:
    if job == "notes":
        return bool(FAILURE.fullmatch(fold(text)))
    if job == "failure":
        return not (is_off(text) or fold(text) in NO_VALUE or fold(text) in GOOD_STATUS)
    return not (text == "" or is_on(text) or fold(text) in GOOD_STATUS)


def _exponent(header: str, unit: str | None) -> int | None:
    stated = unit_exponent(header)
    if is_rate(header):
        raise AnalysisError(f"{quoted(header)} is a rate. Turn it into a time, and name that with --time.")
    if unit and fold(unit) not in UNIT_EXPONENTS:
        raise AnalysisError(f"--unit {quoted(unit)} is no unit of time. Use {UNITS}.")
    if unit and stated not in (None, UNIT_EXPONENTS[fold(unit)]):
        raise AnalysisError(f"--unit {unit} contradicts the header {quoted(header)}. Correct one of them.")
    return UNIT_EXPONENTS[fold(unit)] if unit else stated


def _with_units(written: pd.Series, units: pd.Series) -> pd.Series:
    bare = written.map(lambda text: is_number(text) and not value_unit(text)).astype(bool) & (units != "")
    unknown = bare & ~units.map(fold).isin(UNIT_EXPONENTS.keys())
    if unknown.any():
        row = unknown.idxmax()
        raise field_error(row, units.name, f"{quoted(units[row])} is an unknown unit. Use {UNITS}.")
    return written.mask(bare, written + " " + units)
