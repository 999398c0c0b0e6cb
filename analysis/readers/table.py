"""A user's own table of toggles and times."""

import re
from dataclasses import replace

import pandas as pd

from analysis.errors import AnalysisError
from analysis.readers.columns import GOOD_STATUS, NO_OTHERS, Columns, find_columns
from analysis.readers.grid import (
    ESTIMATE,
    ESTIMATED,
    SERIES,
    ImportOptions,
    imported_results,
    split_toggles,
    stated_kind,
)
from analysis.readers.headers import (
    UNIT_EXPONENTS,
    UNITS,
    fold,
    has_capital_unit,
    is_rate,
    key,
    unit_exponent,
    words,
)
from analysis.readers.numbers import NO_VALUE, NOT_RUN, is_number, read_times_us, value_unit
from analysis.readers.profiler import as_cell_names
from analysis.readers.recorded import is_recorded, recorded_results
from analysis.readers.repeats import TIME_COLUMN, find_blocks, workload_columns
from analysis.readers.sheet import Sheet, unique_headers
from analysis.readers.switches import (
    cell_names,
    common_spellings,
    is_off,
    is_on,
    ladder_steps,
    read_cell_names,
    read_switch,
    toggles_named,
)
from analysis.readers.wording import field_error, listed, quoted
from analysis.results import Results

_ROLE = re.compile("cell|control|variation:.+")
_SUMMARIES = {
    "total",
    "grand total",
    "sum",
    "mean",
    "average",
    "avg",
    "median",
    "geomean",
    "合计",
    "总计",
    "平均",
}
_PROSE = re.compile(r"(?!\d+ )(?=.*([ :]|[^\x00-\x7f]{4}))[^+]*")
_TABLE = "table"
_UNIT_NAMES = {-3: "ns", 0: "µs", 3: "ms", 6: "s"}


def results_from_frame(frame: pd.DataFrame, options: ImportOptions | None = None) -> Results:
    """Read a DataFrame as `read_timings` reads a CSV file. Messages name rows by their position, from 0."""
    if frame.empty:
        raise AnalysisError("The table has no rows.")
    frame = frame.reset_index(drop=all(name is None for name in frame.index.names), allow_duplicates=True)
    headers = [" ".join(map(str, name)) if isinstance(name, tuple) else str(name) for name in frame.columns]
    texts = [
        [_text(value) for value in row] for row in frame.astype(object).mask(frame.isna(), "").to_numpy()
    ]
    fields = pd.DataFrame(texts, columns=unique_headers(headers), dtype=object)
    return table_results(Sheet(fields), options or ImportOptions())


def _text(value: object) -> str:
    if isinstance(value, pd.Timedelta):
        return f"{value.value} ns"
    # A column of whole numbers turns to floats as soon as one is absent.
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value).strip()


def table_results(sheet: Sheet, options: ImportOptions) -> Results:
    """Totals, titles and sentences that stand alone in a row are no cells."""
    fields = sheet.fields
    filled = (fields != "").sum(axis=1)
    first = pd.Series([next(filter(None, row), "") for row in fields.to_numpy()], fields.index, dtype=object)
    counts = first.value_counts()
    # `sum` is also a fair name for a workload, which has several rows, or for a toggle.
    toggles = toggles_named(pd.Series([text for text in counts.index if "+" in text], dtype=object))
    summary = first.isin([text for text in counts[counts == 1].index if key(text) in _SUMMARIES - toggles])
    lone = first[filled == 1]
    asides = {
        row: text for row, text in lone.items() if _PROSE.fullmatch(text) or row + 1 in sheet.header_rows
    }
    left_out = summary | first.index.isin(asides)
    sheet = replace(sheet, fields=fields[~left_out & (filled > 0)], asides={**sheet.asides, **asides})
    if sheet.fields.empty:
        raise AnalysisError("The table has no rows with toggles and times.")
    results = recorded_results(sheet) if is_recorded(sheet) else _users_results(sheet, options)
    named = ", ".join(f"{row} ({quoted(text)})" for row, text in first[left_out].head(5).items())
    warnings = (f"Rows that are no cells were left out: {named}.",) * bool(named)
    reading = results.reading or (
        "Read as a run's timings.csv, with its own toggles, workloads and repeats.",
    )
    return replace(results, warnings=(*results.warnings, *warnings), reading=reading)


def _tables(sheet: Sheet) -> tuple[pd.Series, bool]:
    """The part of the file that each row is in, and whether each part has its own title and header."""
    breaks = sorted({*sheet.asides, *sheet.header_rows})
    places = pd.Series(pd.Index(breaks).searchsorted(sheet.fields.index), sheet.fields.index)
    ends = places.unique().tolist()
    titles = {}
    for start, end in zip([0, *ends], ends, strict=False):
        lines = [sheet.asides[row] for row in reversed(breaks[start:end]) if row in sheet.asides]
        titles[end] = max(lines, key=lambda line: line.startswith("#"), default="").strip("#/*: ")
    if len(set(titles.values()) - {""}) < len(ends):
        return places.map({end: f"table {number}" for number, end in enumerate(ends, start=1)}), False
    return places.map(titles), len(sheet.header_rows) >= len(ends)


def _users_results(sheet: Sheet, options: ImportOptions) -> Results:
    fields = sheet.fields.apply(as_cell_names)
    tables, titled = _tables(sheet)
    several = tables.nunique() > 1 and _TABLE not in map(fold, fields)
    columns = find_columns(
        fields.assign(table=tables) if several and _TABLE in options.by else fields, options
    )
    if several:
        fields[_TABLE] = tables.astype(object)
        (columns.others if titled else columns.jobs.setdefault("breaks", [])).append(_TABLE)
    _check_decimal_commas(fields, columns, sheet.delimiter)

    # From here on there is one row for each time, in the order of the file.
    times = {
        header: _times(fields, columns, header, sheet.delimiter, options.unit) for header in columns.times
    }
    rows = (
        pd.concat(times, names=[TIME_COLUMN, "line"])
        .reset_index()
        .sort_values("line", kind="stable", ignore_index=True)
    )
    labels = fields.drop(columns=list(times)).apply(_one_spelling).reindex(rows["line"]).set_axis(rows.index)
    labels[TIME_COLUMN] = rows[TIME_COLUMN].map({header: str(place) for place, header in enumerate(times)})
    if wide := any(columns.times.values()):
        labels = labels.replace(r"^(\d+)\.0(0|000+)?$", r"\1", regex=True)  # Triton writes 1024.000000
        names = pd.Series(columns.times, name="header", dtype=object).set_axis(
            [*sheet.header_rows, 0][:1] * len(times)
        )
        switches = read_cell_names(names, options.toggles).set_axis(list(times)).loc[rows[TIME_COLUMN]]
    else:
        switches = _switches(fields, columns, options).loc[rows["line"]]
    switches = switches.set_axis(rows.index)
    if has_capital_unit(next(iter(times))):  # such a table's capitals say nothing about its names
        switches = switches.rename(columns=lambda name: name.lower() if len(name) > 1 else name)
    varying = split_toggles(switches)[0]

    def column(job: str) -> pd.Series:
        return labels[header] if (header := columns.one(job)) else pd.Series("", rows.index, dtype=object)

    def series(by: list[str]) -> pd.Series:
        return rows.groupby([*SERIES, "stated_kind", *(labels[name] for name in by)], sort=False).ngroup()

    rows = rows.assign(
        **{job: column(job) for job in SERIES}, role=column("role").map(fold).replace("", "cell")
    )
    stated = column("kind").map({text: stated_kind(text) for text in column("kind").unique()})
    rows["stated_kind"] = stated.mask(
        (column("draw") != "") | (rows["estimated"] & (stated == "")), ESTIMATED
    )
    _refuse(
        rows,
        ~rows["role"].str.fullmatch(_ROLE),
        columns.one("role"),
        "it is neither 'cell' nor 'control'. Correct it, or pass the column to --by.",
    )
    rows = rows.assign(cell=cell_names(varying) + " " + rows["role"], series=series(columns.by))
    found = [] if NO_OTHERS in options.by else workload_columns(labels, columns, rows)
    by = [name for name in labels if name in (*columns.by, *found)]
    for header in [*filter(None, map(columns.one, SERIES)), *by]:
        problem = f"the field is empty, as in merged cells. Fill in every row, or pass --by {NO_OTHERS}."
        _refuse(rows, labels[header] == "", header, problem)
    rows["series"] = series(by)
    if (cell := columns.one("cell")) and not columns.toggles and ladder_steps(fields[cell]):
        reached = varying.sum(axis=1)
        skips = (
            reached > reached.groupby(rows["series"]).cummax().groupby(rows["series"]).shift(fill_value=0) + 1
        )
        _refuse(
            rows,
            skips,
            cell,
            "the steps above it differ between workloads. Spell out each cell, as in 'a+b'.",
        )
    rows["block"], repeats, doubt = find_blocks(labels, columns, rows)

    warnings = [doubt] if doubt and (rows["stated_kind"] == "").any() else []
    cells = varying.drop_duplicates()
    never_alone = [name for name in cells if not cells.drop(columns=name).duplicated().any()]
    if never_alone and cells.shape[1] > 1:
        warnings.append(
            f"No two rows differ only in {listed(never_alone)}. If that is no toggle, use --toggles."
        )
    ignored = [*columns.others, *(name for job in ("notes", "derived") for name in columns.jobs.get(job, ()))]
    unused = [name for name in sheet.fields if name in ignored and name not in by]
    units = " and ".join(_UNIT_NAMES[exponent] for exponent in sorted(rows["exponent"].dropna().unique()))
    return imported_results(
        switches,
        rows.drop(columns=TIME_COLUMN),
        pd.concat([rows[["workload"] if columns.one("workload") else []], labels[by]], axis=1),
        time=f"{listed(times, 4)}{' (one column for each cell)' * wide}, in {units}",
        repeats=repeats,
        method="The times come from the user's own table, which does not say how they were taken.",
        notes=[f"Not used: {listed(unused)}."] * bool(unused),
        warnings=warnings,
        shortest_ladder=3 if columns.toggles else 2,  # three rows of two on/off columns are a grid with a gap
    )


def _refuse(rows: pd.DataFrame, wrong: pd.Series, header: str | None, problem: str) -> None:
    if wrong.any():
        raise field_error(rows["line"][wrong].iloc[0], header, problem)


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
    cell = columns.one("cell")
    if cell and not columns.toggles:
        return read_cell_names(fields[cell], options.toggles)
    switches = pd.DataFrame({header: read_switch(fields[header]) for header in columns.toggles})
    if cell and not ladder_steps(names := fields[cell][fields[cell] != ""]):
        varying = split_toggles(switches)[0]
        differs = (read_cell_names(names, list(switches))[list(varying)] != varying.loc[names.index]).any(
            axis=1
        )
        if differs.any():
            row = differs.idxmax()
            raise field_error(
                row,
                cell,
                f"the cell is named {quoted(names[row])}, but its toggles make it "
                f"{quoted(cell_names(varying)[row])}. Correct one, or remove the column.",
            )
    return switches


def _one_spelling(column: pd.Series) -> pd.Series:
    spellings = common_spellings(column)
    return column.map({text: spellings[fold(text)] for text in column.unique()}).astype(object)


def _times(
    fields: pd.DataFrame, columns: Columns, header: str, delimiter: str, unit: str | None
) -> pd.DataFrame:
    """One column's times, with each one's unit, and for each that is absent the failure and the reason."""
    written = fields[header]
    status = pd.Series("", fields.index, dtype=object)
    for job in ("failure", "status"):
        for name in columns.jobs.get(job, ()):
            bad = fields[name].isin([text for text in fields[name].unique() if _is_bad(text, job)])
            status = status.mask(bad, fields[name])
    written = written.mask(status != "", "")
    if unit_header := columns.one("unit"):
        written = _with_units(written, fields[unit_header])
    exponent = _exponent(header, unit)
    times = pd.DataFrame(
        {"time_us": read_times_us(written, exponent, delimiter), "failure": "", "reason": ""}
    )
    absent = times["time_us"].isna()
    exponents = {text: UNIT_EXPONENTS.get(value_unit(text), exponent) for text in written.unique()}
    for row in times.index[absent]:
        word = fold(status[row] or written[row])
        lack = "no time" if word in NO_VALUE else f"{quoted(written[row])} for its time"
        said = fields.at[row, reason] if (reason := columns.one("reason")) else ""
        times.at[row, "reason"] = (
            said or f"row {row} has {f'the status {quoted(status[row])}' if status[row] else lack}"
        )
        if word not in NO_VALUE and not NOT_RUN.fullmatch(word):
            times.at[row, "failure"] = word if word in ("wrong", "crashed") else "failed"
    estimated = any(map(ESTIMATE.match, words(header))) and not columns.times[header]
    return times.assign(exponent=written.map(exponents).mask(absent), estimated=estimated)


def _is_bad(text: str, job: str) -> bool:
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
