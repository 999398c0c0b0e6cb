"""Columns that say how far each result was from a reference, and the rows that they put in doubt."""

import math
import re

import pandas as pd

from analysis.errors import AnalysisError
from analysis.readers.columns import Columns
from analysis.readers.headers import fold, key, names_time
from analysis.readers.jobs import cell_mentioned, states_unit
from analysis.readers.numbers import read_numbers
from analysis.readers.wording import field_error, listed, quoted
from analysis.results import BASELINE

_DISTANCE = re.compile(
    r"\b(max(imum)?|abs(olute)?|rel(ative)?|rms|l \d|numeric(al)?) ?(abs|rel)? ?(err(or)?|diff(erence)?)s?\b"
    r"|\b(err(or)?|diff) (max|abs|rel)\b|\b(r?mse|mae|ulps?|max ?(abs|rel))\b|误差"
)
_ANY_ERROR = re.compile(r"(?<!std )(?<!standard )\berr(or)?\b")  # which may be the time's error bar
_REFERENCE = re.compile(r" (vs|versus|against|from|to) .*")
_LEADING_NUMBER = re.compile(
    r"[<≤~≈= ]*[-+−]?(?P<number>[.,]?\d+([.,]\d+)*(e[-+−]?\d{1,3})?) ?(?P<percent>%?)"
)
_TIMES_TEN_TO = re.compile(r" ?[x×*·] ?10\^?")
_ROUNDING = 1e-3  # fp16 rounds a value near 1 by this much, so a smaller error raises no doubt
_FAR, _FAR_FOR_AN_ERROR_BAR = 10, 1000  # times the baseline's error


def error_columns(fields: pd.DataFrame, columns: Columns) -> list[str]:
    taken = {*columns.times, *columns.toggles, *columns.by, *columns.jobs.get("failure", ())}
    free = [header for header in fields if header not in taken]
    for pattern in (_DISTANCE, _ANY_ERROR):
        named = [header for header in free if pattern.search(key(header))]
        named = [header for header in named if not (names_time(header) or states_unit(fields[header]))]
        if found := [header for header in named if fields[header].map(_is_error).any()]:
            return found
    return []


def judge_errors(
    rows: pd.DataFrame, fields: pd.DataFrame, columns: Columns, is_baseline: pd.Series, allowed: float | None
) -> tuple[pd.DataFrame, list[str]]:
    """Marks rows past the allowed error as `wrong`. Returns the rows, and a sentence on each error column.

    If no error is allowed explicitly, it refuses a table with a row whose error is far beyond its baseline's.
    """
    headers = error_columns(fields, columns)
    if allowed is not None and not headers:
        raise AnalysisError(
            f"--max-error: none of the columns {listed(fields)} holds errors. Name that column 'max_abs_err'."
        )
    errors = {header: _errors_by_row(rows, fields[header], columns) for header in headers}
    reading = []
    for header, own in errors.items():
        own = own.where(rows["time_us"].notna())
        if allowed is None:
            _refuse_far_errors(
                rows, own, _baseline_errors(rows, errors, header, columns, is_baseline), header
            )
            reading += [f"Errors: {quoted(header)}, at most {own.max():g}."] if own.notna().any() else []
            continue
        wrong = own > allowed
        rows = rows.copy()
        for place in rows.index[wrong]:
            reason = f"row {rows['line'][place]} has {header} {own[place]:g}, past the allowed {allowed:g}"
            rows.loc[place, ["time_us", "failure", "reason"]] = [math.nan, "wrong", reason]
        reading.append(
            f"Errors: {quoted(header)}, allowed up to {allowed:g}. Times past that: {wrong.sum()}."
        )
    return rows, reading


def _is_error(text: str) -> bool:
    return bool(_LEADING_NUMBER.match(fold(text))) or fold(text) == "inf"


def _errors_by_row(rows: pd.DataFrame, column: pd.Series, columns: Columns) -> pd.Series:
    """Where cells are columns, an error is of the cell that its header names, or of all but the baseline."""
    errors = rows["line"].map(_read_errors(column))
    if not columns.are_cells:
        return errors
    if cell := cell_mentioned(_REFERENCE.sub("", key(str(column.name))), columns.times):
        return errors.where(rows["header"] == cell)
    return errors.where(rows["header"].map(columns.times) != BASELINE)


def _read_errors(column: pd.Series) -> pd.Series:
    """Each field's size, as in `-0.5`, `< 1e-3`, `2×10^-3` or `0.4%`. Words give NaN."""
    texts = column.map(fold).str.replace(_TIMES_TEN_TO, "e", regex=True)
    parts = texts.str.extract(f"^{_LEADING_NUMBER.pattern}").fillna("")
    errors = read_numbers(parts["number"].rename(column.name), ",")
    return errors.mask(parts["percent"] == "%", errors / 100).mask(texts == "inf", math.inf)


def _baseline_errors(
    rows: pd.DataFrame, errors: dict[str, pd.Series], header: str, columns: Columns, is_baseline: pd.Series
) -> pd.Series:
    """For each row, its baseline's error. A baseline that states none is the reference itself."""
    if not is_baseline.any():
        return errors[header].groupby(rows["series"]).transform("min")
    stated = pd.DataFrame(errors).min(axis=1) if columns.are_cells else errors[header]
    return stated.where(is_baseline).groupby(rows["series"]).transform("max").fillna(0)


def _refuse_far_errors(rows: pd.DataFrame, errors: pd.Series, baseline: pd.Series, header: str) -> None:
    far = _FAR if _DISTANCE.search(key(header)) else _FAR_FOR_AN_ERROR_BAR
    doubted = errors[(errors > far * baseline) & (errors > _ROUNDING)]
    if doubted.empty:
        return
    worst = doubted.idxmax()
    cell = rows["cell"][worst].removesuffix(" " + rows["role"][worst])
    raise field_error(
        rows["line"][worst],
        header,
        f"{quoted(cell)} has an error of {errors[worst]:g} against the baseline's {baseline[worst]:g}, so "
        "its result may be wrong. Say what error is allowed with --max-error: rows past it lose their time.",
    )
