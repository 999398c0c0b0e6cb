"""A user's own table of toggles and times."""

import re
from collections.abc import Hashable

import pandas as pd

from analysis.errors import AnalysisError
from analysis.readers import repeats
from analysis.readers.columns import Columns, find_columns
from analysis.readers.grid import SERIES, imported_results, split_toggles, workload_names
from analysis.readers.headers import UNIT_EXPONENTS, UNITS, fold, key, unit_exponent
from analysis.readers.numbers import NO_VALUE, is_number, read_times_us, value_unit
from analysis.readers.recorded import is_recorded, recorded_results
from analysis.readers.sheet import Sheet, unique_headers
from analysis.readers.switches import cell_names, common_spellings, read_cell_names, read_switch
from analysis.readers.wording import field_error, listed, quoted
from analysis.results import Results

_GOOD_STATUS = frozenset(
    {"", "ok", "pass", "passed", "success", "done", "true", "yes", "y", "1", "成功", "通过"}
)
_SUMMARIES = frozenset(
    {"total", "grand total", "sum", "mean", "average", "avg", "median", "geomean", "合计", "总计", "平均"}
)
_ESTIMATE = re.compile(
    r"(?<![a-z])(?<!not )(estimate[ds]?|est|predicted|predictions?|simulated|modell?ed)(?![a-z])|估计|估算|预测|仿真"
)
_MEASURED = frozenset({"", "measured", "measurement", "imported", "实测"})


def results_from_frame(frame: pd.DataFrame) -> Results:
    """Read a DataFrame as `read_timings` reads a CSV file. Messages name rows by their position, from 0."""
    if frame.empty:
        raise AnalysisError("The table has no rows.")
    frame = frame.reset_index(drop=not any(name is not None for name in frame.index.names))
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
    if is_recorded(sheet):
        return recorded_results(sheet)
    fields, remarks, warnings = _without_footers(sheet)
    columns = find_columns(fields)
    _check_decimal_commas(fields, columns, sheet.delimiter)
    switches = _switches(fields, columns)
    cells = cell_names(split_toggles(switches)[0])
    rows = pd.DataFrame({job: _labels(fields, columns.one(job)) for job in SERIES})
    rows["stated_kind"] = _stated_kinds(fields, columns, remarks)
    rows["role"] = _labels(fields, columns.one("role")).map(fold).replace("", "cell")
    cells = cells.where(rows["role"] == "cell", cells + " " + rows["role"])

    blocks, doubts = repeats.labelled_blocks(fields, columns)
    separating = repeats.separating_columns(fields, columns.others, _series(rows), cells, blocks)
    parts = {"workload": rows["workload"], **{header: _labels(fields, header) for header in separating}}
    rows["workload"] = workload_names(pd.DataFrame(parts))
    if blocks is None and len(columns.times) == 1:
        blocks, doubts = repeats.unlabelled_blocks(_series(rows), cells, columns)
    rows["block"] = "" if blocks is None else blocks

    timed = [rows.assign(**_times(fields, columns, header, sheet.delimiter)) for header in columns.times]
    if blocks is None and len(timed) > 1:
        are_blocks, doubts = repeats.column_blocks(columns)
        timed = [one.assign(block=str(place) if are_blocks else "") for place, one in enumerate(timed)]
    if (rows["stated_kind"] == "").any():
        warnings += doubts
    if unused := [header for header in columns.others if header not in separating]:
        warnings.append(f"Not used, being neither a toggle, a time nor a workload: {listed(unused)}.")
    return imported_results(
        pd.concat([switches] * len(timed), ignore_index=True),
        pd.concat(timed, ignore_index=True),
        method="The times come from the user's own table, which does not say how they were taken.",
        warnings=warnings,
    )


def _without_footers(sheet: Sheet) -> tuple[pd.DataFrame, str, list[str]]:
    """Set aside rows of totals, and sentences that stand alone in a row."""
    fields = sheet.fields
    filled = (fields != "").sum(axis=1)
    first = (
        fields.mask(fields == "").bfill(axis=1).iloc[:, 0]
        if (fields.iloc[:, 0] == "").any()
        else fields.iloc[:, 0]
    )
    first = first.fillna("").astype(object)
    summary = first.map({text: key(text) in _SUMMARIES for text in first.unique()}).astype(bool)
    if summary.any() and first.str.contains(r"\+").any():  # `sum` is a fair name for a toggle
        named = {fold(part) for text in first.unique() if "+" in text for part in text.split("+")}
        summary &= ~first.map(fold).isin(named)
    summary &= summary[::-1].cummin()[::-1] | (filled <= 1)[::-1].cummin()[::-1] | (filled < filled.median())
    prose = (
        (filled == 1) & first.str.contains(r"^[^+]*(?:[ :]|[^\x00-\x7f]{4})[^+]*$") & ~first.map(is_number)
    )
    dropped = summary | prose | (filled == 0)
    remarks = "\n".join([sheet.remarks, *first[prose]])
    left_out = ", ".join(f"{row} ({quoted(text)})" for row, text in first[summary | prose].head(5).items())
    return (
        fields[~dropped],
        remarks,
        [f"Rows that are no cells were left out: {left_out}."] if left_out else [],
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
    kinds = _labels(fields, columns.one("kind")).map(fold)
    estimated = pd.Series(bool(_ESTIMATE.search(fold(f"{remarks} {' '.join(columns.times)}"))), fields.index)
    estimated &= kinds == ""
    estimated |= _labels(fields, columns.one("draw")) != ""
    for header in [*columns.jobs.get("kind", ()), *columns.jobs.get("notes", ()), *columns.others]:
        said = {text: bool(_ESTIMATE.match(fold(text))) for text in fields[header].unique()}
        estimated |= fields[header].map(said).astype(bool)
    return kinds.mask(kinds.isin(_MEASURED), "").mask(estimated, "estimated")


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
