"""A user's own table of toggles and times."""

import re
from dataclasses import replace
from functools import lru_cache, partial

import pandas as pd

from analysis.errors import AnalysisError
from analysis.folder.lone_timings import is_recorded, recorded_results
from analysis.readers import assembly, headers, switches
from analysis.readers.accuracy import error_columns, judge_errors
from analysis.readers.assembly import SERIES, ImportOptions, split_toggles
from analysis.readers.checks import has_failed
from analysis.readers.columns import NO_OTHERS, Columns, find_columns
from analysis.readers.headers import UNIT_EXPONENTS, UNIT_NAMES, UNITS, fold, key
from analysis.readers.jobs import CALLS, UNIT, cell_mentioned
from analysis.readers.labels import device_name_column, target_names, without_grouping
from analysis.readers.numbers import NO_VALUE, NOT_RUN, decimal_mark, is_number, read_times_us, value_unit
from analysis.readers.quantities import with_one_number_each
from analysis.readers.repeats import find_blocks, refuse_row, series_numbers, workload_columns
from analysis.readers.rows import timed_rows, without_footers
from analysis.readers.sheet import Sheet, frame_sheet, table_names
from analysis.readers.switches import cell_names, is_switch, ladder_steps, read_cell_names
from analysis.readers.wording import field_error, listed, quoted
from analysis.results import BASELINE, Results

_ROLE = re.compile("cell|control|variation:.+")
_TABLE = "table"
_CLEARLY_SLOWER = 1.1
_SAMPLE_ROWS = 100


def results_from_frame(frame: pd.DataFrame, options: ImportOptions | None = None) -> Results:
    """Read a DataFrame as `read_timings` reads a CSV file. Messages name rows by their position, from 0."""
    return table_results(frame_sheet(frame), options or ImportOptions())


def table_results(sheet: Sheet, options: ImportOptions) -> Results:
    sheet, dropped = without_footers(sheet)
    others: list[str] = []
    try:
        if is_recorded(sheet):
            results = recorded_results(sheet)
            reading = results.reading or (
                "Read as a run's timings.csv, which names its toggles and repeats.",
            )
        else:
            fields, trimmed = with_one_number_each(sheet.fields)
            fields, others = timed_rows(fields, options)
            results = _users_results(replace(sheet, fields=fields), options)
            reading = (*results.reading, *trimmed)
    except AnalysisError as error:
        raise AnalysisError(" ".join([str(error), *_left_out(dropped + others)])) from None
    if results.ladder and others:
        reading, others = (*reading, f"Not steps of the ladder, and left out: {listed(others, 5)}."), []
    return replace(results, warnings=(*results.warnings, *_left_out(dropped + others)), reading=reading)


def _left_out(names: list[str]) -> list[str]:
    return [f"Other rows were left out: {listed(names, 5)}."] if names else []


def _users_results(sheet: Sheet, options: ImportOptions) -> Results:
    fields = sheet.fields.copy()
    tables, titled = table_names(sheet)
    if _TABLE in options.by and _TABLE not in fields:
        fields[_TABLE] = tables
    columns = find_columns(fields, options)
    if tables.nunique() > 1 and _TABLE not in fields:
        fields[_TABLE] = tables
        (columns.others if titled else columns.jobs.setdefault("breaks", [])).append(_TABLE)
    _check_fields(sheet, columns)

    rows, labels = _one_row_per_time(fields, columns, sheet.delimiter, options.unit)
    states = _switches(fields, columns, options).loc[rows["header" if columns.are_cells else "line"]]
    states = states.set_axis(rows.index)
    if headers.has_capital_unit(rows["header"][0]):  # such a table's capitals say nothing about its names
        states = states.rename(columns=lambda name: name.lower() if len(name) > 1 else name)
    varying = split_toggles(states)[0]
    rows["cell"] = cell_names(varying) + " " + rows["role"]
    by = workload_columns(labels, columns, rows, infer=NO_OTHERS not in options.by)
    rows["series"] = series_numbers(rows, labels[by])
    if columns.are_cells or not options.toggles:
        _check_flags(labels, columns, rows, by)
    if (cell := columns.one("cell")) and not columns.toggles and ladder_steps(fields[cell]):
        _check_ladder(rows, varying.sum(axis=1), cell, confirmed=bool(options.toggles))
    rows["block"], repeats, doubt = find_blocks(labels, columns, rows)
    rows, errors = judge_errors(rows, fields, columns, ~varying.any(axis=1), options.max_error)

    ignored = {*columns.others, *columns.jobs.get("notes", ()), *columns.jobs.get("derived", ())} - set(by)
    ignored -= {*error_columns(fields, columns), device_name_column(labels, rows["target"])}
    rows["target"] = target_names(labels, rows["target"])
    mark = decimal_mark(fields[list(columns.times)].head(_SAMPLE_ROWS).to_numpy().flat, sheet.delimiter)
    workloads, sizes = without_grouping(
        rows[["workload"] if columns.one("workload") else []].join(labels[by]), mark
    )
    units = " and ".join(UNIT_NAMES[exponent] for exponent in sorted(rows["exponent"].dropna().unique()))
    time = f"{listed(columns.times, 4)}, in {units}"
    if starts := [one for one, name in columns.times.items() if name == BASELINE and name not in fold(one)]:
        time += f", with {listed(starts)} as the baseline"
    return assembly.imported_results(
        states,
        rows,
        workloads,
        time=time,
        repeats=repeats,
        method="The times come from the user's own table, which does not say how they were taken.",
        unused=[name for name in sheet.fields if name in ignored],
        warnings=[doubt] if doubt and (rows["stated_kind"] == "").any() else [],
        reading=[*sizes, *errors],
        shortest_ladder=3 if columns.toggles else 2,  # three rows of two on/off columns are a grid with a gap
        has_alternatives=not columns.toggles or varying.shape[1] > 2,
    )


def _check_flags(labels: pd.DataFrame, columns: Columns, rows: pd.DataFrame, by: list[str]) -> None:
    """Refuses a two-valued column that follows from the others: it may mark failures, and not a toggle."""
    pairs = [one for one in columns.others if one not in by and labels[one].nunique() == 2 < len(labels)]
    worded = [one for one in pairs if not labels[one].str.contains(r"\d").any()]
    flags = [*columns.toggles, *(one for one in columns.others if one in worded or is_switch(labels[one]))]
    names = rows[SERIES if columns.toggles else [*SERIES, "cell"]].add_prefix(" ")
    distinct = names.join(labels[list({*flags, *by})]).drop_duplicates()
    flags = [one for one in flags if distinct[one].nunique() > 1]
    tied = [one for one in flags if not distinct.drop(columns=one).duplicated().any()]
    if tied and flags != columns.toggles[:1]:
        settle = f"pass --by {quoted(tied[0])}" if columns.are_cells else "list the toggles with --toggles"
        raise AnalysisError(
            f"No two rows differ only in {listed(tied)}. If such a column says whether the results were "
            f"right, name it 'correct' and write yes or no. Otherwise {settle}."
        )


def _check_ladder(rows: pd.DataFrame, height: pd.Series, header: str, confirmed: bool) -> None:
    """Refuses ladders that differ between workloads, and steps that seem to add to the baseline alone."""
    reached = height.groupby(rows["series"]).transform(lambda up: up.cummax().shift(fill_value=0))
    refuse_row(rows, height > reached + 1, header, "the ladders differ. Spell out each cell, as in 'a+b'.")
    times_us = rows["time_us"].groupby([rows["series"], height]).median().unstack()
    relative = times_us.div(times_us.iloc[:, 0], axis=0).median()
    slower = (relative > _CLEARLY_SLOWER * relative.shift()) & (relative < _CLEARLY_SLOWER)
    problem = "this step is slower than the one above, as if it were added to the baseline alone."
    advice = "If so, remove each '+'. If each row does add to the one above, list the steps with --toggles."
    refuse_row(rows, height.map(slower) & (not confirmed), header, f"{problem} {advice}")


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
    predicted = [one for one in times if any(map(assembly.ESTIMATE.match, headers.words(one)))]
    by_header = rows["header"].isin([] if columns.are_cells else predicted) & (rows["kind"] == "")
    kinds = rows["kind"].map(lru_cache(assembly.stated_kind))
    rows["stated_kind"] = kinds.mask(by_header | (rows["draw"] != ""), assembly.ESTIMATED)
    return rows, labels


def _check_fields(sheet: Sheet, columns: Columns) -> None:
    """Refuse times that are parts of numbers, may be in the wrong column, or are sums of unequal counts."""
    fields, header = sheet.fields, list(columns.times)[-1]
    following = [*fields, ""][list(fields).index(header) + 1]
    if sheet.delimiter == "," and (following in columns.jobs.get("notes", ()) or "Unnamed: " in following):
        for row, number in (fields[header] + "," + fields[following]).items():
            if re.fullmatch(r"\d+,\d+", number):
                problem = f"'{number}' could be one number or a time and a note. Write decimals with a point."
                raise field_error(row, header, problem)
    short = fields.index.intersection(sheet.short_rows)
    if columns.are_cells and sheet.delimiter.startswith(" ") and len(short):
        raise AnalysisError(f"Row {short[0]} lacks a field, and spaces do not show which. Write N/A there.")
    counts = [name for name in fields if CALLS.fullmatch(key(name)) and fields[name].nunique() > 1]
    if counts and re.search(r"\b(total|self)\b(?!.*\b(avg|mean)\b)", key(header)):
        raise AnalysisError(f"{quoted(header)} sums unequal {quoted(counts[0])}. Pass the average to --time.")


def _switches(fields: pd.DataFrame, columns: Columns, options: ImportOptions) -> pd.DataFrame:
    if columns.are_cells:
        names = pd.Series(list(columns.times.values()), [1] * len(columns.times), object, "header")
        known = list(map(headers.subject, options.toggles))
        return read_cell_names(names, known).set_axis(list(columns.times))
    cell = columns.one("cell")
    if cell and not columns.toggles:
        return read_cell_names(fields[cell], options.toggles)
    states = pd.DataFrame({header: switches.read_switch(fields[header]) for header in columns.toggles})
    if cell and not ladder_steps(names := fields[cell][fields[cell] != ""]):
        varying = split_toggles(states)[0]
        made = cell_names(varying)[names.index]
        for row in names.index[cell_names(read_cell_names(names, list(states))[list(varying)]) != made]:
            problem = f"the cell is named {quoted(names[row])}, but its toggles make it {quoted(made[row])}."
            raise field_error(row, cell, f"{problem} Correct one, or remove the column.")
    return states


def _one_spelling(column: pd.Series) -> pd.Series:
    spellings = switches.common_spellings(column)
    return column.map({text: spellings[fold(text)] for text in column.unique()}).astype(object)


def _times(
    fields: pd.DataFrame, columns: Columns, header: str, delimiter: str, unit: str | None
) -> pd.DataFrame:
    """One column's times, with each one's unit, and for each that is absent the failure and the reason."""
    status = pd.Series("", fields.index, dtype=object)
    for job in ("notes", "distance", "failure", "status"):
        for name in columns.jobs.get(job, ()):
            if cell_mentioned(name, columns.times) in (None, header):
                said = fields[name] if job == "notes" or key(name) == "status" else f"{name}: " + fields[name]
                status = status.mask(fields[name].map(lru_cache(partial(has_failed, job=job))), said)
    written = fields[header].mask(status != "", "")
    if UNIT in fields:
        bare = written.map(lambda text: is_number(text) and not value_unit(text)).astype(bool)
        written = written.mask(bare, written + " " + fields[UNIT])
    exponent = _exponent(header, unit)
    times_us = read_times_us(written, exponent, delimiter)
    failures, reasons = {}, {}
    for row in times_us.index[times_us.isna()]:
        word = fold(status[row] or written[row])
        lack = "no time" if word in NO_VALUE else f"{quoted(written[row])} for its time"
        lack = f"the status {quoted(status[row])}" if status[row] else lack
        said = fields.at[row, reason] if (reason := columns.one("reason")) else ""
        reasons[row] = said or f"row {row} has {lack}"
        if any(map(NOT_RUN.fullmatch, parts := word.split(": "))):
            failures[row] = "" if "missing" in parts else assembly.LEFT_OUT
        elif word not in NO_VALUE:
            failures[row] = next((one for one in parts if one in ("wrong", "crashed")), "failed")
    absent = pd.DataFrame({"failure": failures, "reason": reasons}, fields.index, dtype=object).fillna("")
    exponents = written[times_us.notna()].map(lambda text: UNIT_EXPONENTS.get(value_unit(text), exponent))
    return absent.assign(time_us=times_us, exponent=exponents)


def _exponent(header: str, unit: str | None) -> int | None:
    stated = headers.unit_exponent(header)
    if headers.is_rate(header):
        raise AnalysisError(f"{quoted(header)} is a rate. Turn it into a time, and name that with --time.")
    if unit and fold(unit) not in UNIT_EXPONENTS:
        raise AnalysisError(f"--unit {quoted(unit)} is no unit of time. Use {UNITS}.")
    if unit and stated not in (None, UNIT_EXPONENTS[fold(unit)]):
        raise AnalysisError(f"--unit {unit} contradicts the header {quoted(header)}. Correct one of them.")
    return UNIT_EXPONENTS[fold(unit)] if unit else stated
