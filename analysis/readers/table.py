"""A user's own table of toggles and times."""

import dataclasses
import re
from collections.abc import Hashable

import pandas as pd

from analysis.errors import AnalysisError
from analysis.readers import repeats
from analysis.readers.columns import Columns, find_columns
from analysis.readers.footers import without_footers
from analysis.readers.grid import SERIES, imported_results, split_toggles, workload_names
from analysis.readers.headers import UNIT_EXPONENTS, UNITS, fold, has_capital_unit, unit_exponent
from analysis.readers.kinds import ESTIMATED, says_estimated, stated_kind
from analysis.readers.numbers import NO_VALUE, is_number, read_times_us, value_unit
from analysis.readers.profiler import as_cell_names
from analysis.readers.recorded import is_recorded, recorded_results
from analysis.readers.sheet import Sheet, unique_headers
from analysis.readers.switches import cell_names, common_spellings, read_cell_names, read_switch
from analysis.readers.wording import field_error, listed, quoted
from analysis.results import Results

_GOOD_STATUS = frozenset(
    {"", "ok", "pass", "passed", "success", "done", "true", "yes", "y", "1", "成功", "通过"}
)
_ROLE = re.compile("cell|control|variation:.+")


def results_from_frame(frame: pd.DataFrame) -> Results:
    """Read a DataFrame as `read_timings` reads a CSV file. Messages name rows by their position, from 0."""
    if frame.empty:
        raise AnalysisError("The table has no rows.")
    frame = frame.reset_index(
        drop=not any(name is not None for name in frame.index.names), allow_duplicates=True
    )
    fields = pd.DataFrame({place: _as_text(frame.iloc[:, place]) for place in range(frame.shape[1])})
    fields.columns = unique_headers([_header(name) for name in frame.columns])
    return table_results(Sheet(fields.astype(object)))


def _header(name: Hashable) -> str:
    return " ".join(map(str, name)) if isinstance(name, tuple) else str(name)


def _as_text(column: pd.Series) -> list[str]:
    return ["" if absent else _text(value) for value, absent in zip(column, column.isna(), strict=True)]


def _text(value: object) -> str:
    if isinstance(value, pd.Timedelta):
        return f"{value.value} ns"
    # A column of whole numbers turns to floats as soon as one is absent.
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value).strip()


def table_results(sheet: Sheet) -> Results:
    sheet, left_out = without_footers(sheet)
    results = recorded_results(sheet) if is_recorded(sheet) else _users_results(sheet)
    return dataclasses.replace(results, warnings=(*results.warnings, *left_out))


def _users_results(sheet: Sheet) -> Results:
    fields = sheet.fields.apply(as_cell_names)
    columns = find_columns(fields)
    _check_decimal_commas(fields, columns, sheet.delimiter)
    switches = _switches(fields, columns)
    if has_capital_unit(columns.times[0]):  # such a table's capitals say nothing about its names
        switches = switches.rename(columns=lambda name: name.lower() if len(name) > 1 else name)
    varying = split_toggles(switches)[0]
    cells = cell_names(varying)
    rows = pd.DataFrame({job: _labels(fields, columns.one(job)) for job in SERIES})
    rows["stated_kind"] = _stated_kinds(fields, columns, sheet.remarks)
    rows["role"] = _roles(fields, columns.one("role"))
    cells = cells.where(rows["role"] == "cell", cells + " " + rows["role"])

    blocks, doubts = repeats.labelled_blocks(fields, columns)
    others = pd.DataFrame({header: _labels(fields, header) for header in columns.others})
    series = _series(rows)
    separating = [header for header in others if repeats.separates(others[header], series, cells, blocks)]
    _check_filled(fields, [*filter(None, map(columns.one, SERIES)), *separating])
    rows["workload"] = workload_names(rows[["workload"]].join(others[separating]))
    if blocks is None and len(columns.times) == 1:
        blocks, doubts = repeats.unlabelled_blocks(_series(rows), cells, columns)
    rows["block"] = "" if blocks is None else blocks

    timed = [rows.assign(**_times(fields, columns, header, sheet.delimiter)) for header in columns.times]
    if blocks is None and len(timed) > 1:
        are_blocks, doubts = repeats.column_blocks(columns)
        timed = [one.assign(block=str(place) if are_blocks else "") for place, one in enumerate(timed)]
    warnings = doubts if (rows["stated_kind"] == "").any() else []
    if unused := [header for header in columns.others if header not in separating]:
        warnings.append(f"Not used, being neither a toggle, a time nor a workload: {listed(unused)}.")
    if never_alone := _never_switched_alone(varying):
        warnings.append(
            f"No two rows differ only in {listed(never_alone)}. If that is no toggle, name it 'notes'."
        )
    return imported_results(
        pd.concat([switches] * len(timed), ignore_index=True),
        pd.concat(timed, ignore_index=True),
        method="The times come from the user's own table, which does not say how they were taken.",
        warnings=warnings,
    )


def _check_decimal_commas(fields: pd.DataFrame, columns: Columns, delimiter: str) -> None:
    """In `0,1,12,5` under `a,b,time_us,notes`, the 5 is no note."""
    place = fields.columns.get_loc(columns.times[-1])
    if delimiter != "," or place + 1 == fields.shape[1]:
        return
    time, following = fields.iloc[:, place], fields.iloc[:, place + 1]
    if following.name in columns.jobs.get("notes", ()) or str(following.name).startswith("Unnamed: "):
        split = time.str.isdecimal() & following.str.isdecimal()
        if split.any():
            whole, rest = time[split].iloc[0], following[split].iloc[0]
            raise field_error(
                time.index[split][0],
                time.name,
                f"'{whole},{rest}' could be one number or a time and a note. Write decimals with a point.",
            )


def _never_switched_alone(switches: pd.DataFrame) -> list[str]:
    cells = switches.drop_duplicates()
    if cells.shape[1] == 1:
        return []
    return [name for name in cells if not cells.drop(columns=name).duplicated().any()]


def _check_filled(fields: pd.DataFrame, headers: list[str]) -> None:
    for header in headers:
        empty = fields[header] == ""
        if empty.any():
            raise field_error(
                empty.idxmax(),
                header,
                "the field is empty, as in merged cells. Fill in every row, or name the column 'notes'.",
            )


def _switches(fields: pd.DataFrame, columns: Columns) -> pd.DataFrame:
    cell = columns.one("cell")
    if cell and not columns.toggles:
        return read_cell_names(fields[cell])
    switches = pd.DataFrame({header: read_switch(fields[header]) for header in columns.toggles})
    if cell:
        varying = split_toggles(switches)[0]
        named = fields[cell] != ""
        differs = (read_cell_names(fields.loc[named, cell], list(varying)) != varying[named]).any(axis=1)
        if differs.any():
            row = differs.idxmax()
            raise field_error(
                row,
                cell,
                f"the cell is named {quoted(fields.at[row, cell])}, but its toggles make it "
                f"{quoted(cell_names(varying)[row])}. Correct one, or remove the column.",
            )
    return switches


def _labels(fields: pd.DataFrame, header: str | None) -> pd.Series:
    """The column with one spelling for each name."""
    if header is None:
        return pd.Series("", index=fields.index, dtype=object)
    column = fields[header]
    spellings = common_spellings(column)
    return column.map({text: spellings[fold(text)] for text in column.unique()}).astype(object)


def _series(rows: pd.DataFrame) -> pd.Series:
    return rows.groupby([*SERIES, "stated_kind"], sort=False).ngroup()


def _stated_kinds(fields: pd.DataFrame, columns: Columns, remarks: str) -> pd.Series:
    """What the table calls each time, if not a measurement: in a column, the time's header or the title."""
    written = _labels(fields, columns.one("kind"))
    estimated = (written == "") & says_estimated(remarks, columns.times)
    estimated |= _labels(fields, columns.one("draw")) != ""
    for header in [*columns.jobs.get("notes", ()), *columns.others]:
        estimated |= fields[header].isin(
            [text for text in fields[header].unique() if stated_kind(text) == ESTIMATED]
        )
    return written.map({text: stated_kind(text) for text in written.unique()}).mask(estimated, ESTIMATED)


def _roles(fields: pd.DataFrame, header: str | None) -> pd.Series:
    roles = _labels(fields, header).map(fold).replace("", "cell")
    for row, role in roles.drop_duplicates().items():
        if not _ROLE.fullmatch(role):
            raise field_error(
                row,
                header,
                f"{quoted(role)} is neither 'cell' nor 'control'. Correct it, or rename the column.",
            )
    return roles


def _times(fields: pd.DataFrame, columns: Columns, header: str, delimiter: str) -> dict[str, pd.Series]:
    """One column's times, and for each that is absent the reason."""
    status = _labels(fields, columns.one("status"))
    failed = ~status.map(fold).isin(_GOOD_STATUS)
    written = fields[header].mask(failed, "")
    if unit_header := columns.one("unit"):
        written = _with_units(written, fields[unit_header])
    times_us = read_times_us(written, unit_exponent(header), delimiter)
    absent = times_us.isna()
    said = _labels(fields, columns.one("reason"))[absent]
    reasons = {
        row: said[row] or f"row {row} has " + _lack(status[row] if failed[row] else "", written[row])
        for row in said.index
    }
    return {
        "time_us": times_us,
        "reason": pd.Series(reasons, dtype=object).reindex(fields.index, fill_value=""),
    }


def _lack(status: str, written: str) -> str:
    if status:
        return f"the status {quoted(status)}"
    return "no time" if fold(written) in NO_VALUE else f"{quoted(written)} for its time"


def _with_units(written: pd.Series, units: pd.Series) -> pd.Series:
    bare = written.map(lambda text: is_number(text) and not value_unit(text)).astype(bool) & (units != "")
    unknown = bare & ~units.map(fold).isin(UNIT_EXPONENTS.keys())
    if unknown.any():
        row = unknown.idxmax()
        raise field_error(row, units.name, f"{quoted(units[row])} is an unknown unit. Use {UNITS}.")
    return written.mask(bare, written + " " + units)
