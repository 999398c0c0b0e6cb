"""A run's own timings.csv, read without its folder. Here alone the file's `kind` is kept."""

import re

import pandas as pd

from analysis.errors import AnalysisError
from analysis.readers.grid import split_toggles
from analysis.readers.headers import fold, key
from analysis.readers.numbers import read_numbers, read_times_us
from analysis.readers.sheet import Sheet
from analysis.readers.switches import cell_names, is_switch, read_switch
from analysis.readers.wording import field_error, quoted
from analysis.results import RESERVED_COLUMNS, Results, ToggleInfo

_COLUMN_OF = {key(name): name for name in RESERVED_COLUMNS}
_KINDS = ("measured", "estimated", "imported")
_FORMULA_GUARD = re.compile(r"^'(?='*[=+\-@])")
_IDENTITY = ["workload", "target", "kind", "cache", "cell", "role", "block", "draw"]


def is_recorded(sheet: Sheet) -> bool:
    return sorted(key(name) for name in sheet.fields if key(name) in _COLUMN_OF) == sorted(_COLUMN_OF)


def recorded_results(sheet: Sheet) -> Results:
    fields = sheet.fields.rename(columns=lambda name: _COLUMN_OF.get(key(name), name))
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
    switches, held_on, _ = split_toggles(
        pd.DataFrame({_unguarded(header): read_switch(fields[header]) for header in toggles})
    )
    timings = pd.DataFrame(index=fields.index)
    for name in ("workload", "target", "reason", "kind", "cache", "role", "status"):
        clean = _unguarded if name in ("workload", "target", "reason") else _keyword
        timings[name] = fields[name].map({text: clean(text) for text in fields[name].unique()})
    timings["cell"] = cell_names(switches)
    for name in ("block", "draw"):
        timings[name] = _counter(fields[name], sheet.delimiter)
    timings["time_us"] = read_times_us(
        fields["time_us"].where(timings["status"] == "ok", ""), 0, sheet.delimiter
    )
    _check(timings)
    order = list(RESERVED_COLUMNS)
    order[order.index("role") : order.index("role")] = switches.columns
    return Results(
        timings=pd.concat([timings, switches], axis=1)[order].reset_index(drop=True),
        toggles=tuple(map(ToggleInfo, switches)),
        held_on=held_on,
        method="The times come from a run's timings.csv; its manifest says how they were taken.",
        warnings=(
            "timings.csv alone does not hold the run's warnings, whether it finished, which toggles require "
            "others or which cannot be identified. Pass the run folder for those.",
        ),
    )


def _unguarded(text: str) -> str:
    """Text that a spreadsheet would take for a formula is stored behind an apostrophe."""
    return _FORMULA_GUARD.sub("", text)


def _keyword(text: str) -> str:
    word, colon, name = text.partition(":")
    return fold(word) + colon + name


def _counter(column: pd.Series, delimiter: str) -> pd.Series:
    numbers = read_numbers(column, delimiter)
    _refuse(
        numbers.notna() & ~numbers.between(0, 2**31) | (numbers % 1 > 0), column.name, "this is no count."
    )
    return numbers.astype("Int64")


def _check(timings: pd.DataFrame) -> None:
    kinds, ok = timings["kind"], timings["status"] == "ok"
    _refuse(~kinds.isin(_KINDS), "kind", f"the kind must be one of {', '.join(map(quoted, _KINDS))}.")
    _refuse(timings["status"] == "", "status", "the field is empty. Write 'ok' or why there is no time.")
    _refuse(ok & timings["time_us"].isna(), "time_us", "the status is 'ok', but there is no time.")
    _refuse((kinds != "estimated") & timings["draw"].notna(), "draw", "only an estimate has draws.")
    _refuse(ok & (kinds == "estimated") & timings["draw"].isna(), "draw", "an estimate needs its draw.")
    _refuse(
        ok & timings.duplicated([*_IDENTITY, "status"]),
        "cell",
        "this cell already has a time in the same block or draw. Report each run alone, "
        "or set two side by side with 'ablate compare'.",
    )


def _refuse(wrong: pd.Series, column: object, problem: str) -> None:
    if wrong.any():
        raise field_error(wrong.idxmax(), column, problem)
