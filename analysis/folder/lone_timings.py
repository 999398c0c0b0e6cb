"""A run's timings.csv without its folder, also after a spreadsheet has saved it. It keeps its `kind`."""

import shlex
from collections.abc import Sequence

import pandas as pd

from analysis.errors import AnalysisError
from analysis.folder.exports import LABELS
from analysis.folder.manifest import level
from analysis.folder.record import timing_columns
from analysis.folder.upgrade import lone_files_model
from analysis.readers.assembly import split_toggles
from analysis.readers.headers import fold, key
from analysis.readers.numbers import read_numbers, read_times_us
from analysis.readers.sheet import Sheet
from analysis.readers.switches import cell_names, is_switch, read_switch
from analysis.readers.wording import field_error, quoted
from analysis.results import RESERVED_COLUMNS, Results, ToggleInfo, label_column
from analysis.saving import unguarded

_COLUMN_OF = {key(name): name for name in RESERVED_COLUMNS}
_KINDS = ("measured", "estimated", "imported")
_IDENTITY = ["workload", "target", "kind", "cache", "cell", "role", "block", "draw"]


def is_recorded(sheet: Sheet) -> bool:
    return sorted(key(name) for name in sheet.fields if key(name) in _COLUMN_OF) == sorted(_COLUMN_OF)


def recorded_results(sheet: Sheet) -> Results:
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
    columns = {name: label_column(name, varied) for name in (*LABELS, "reconstructed")}
    fields = fields.drop(columns=[name for name in toggles if name not in varied])
    fields = fields.rename(columns={label_column(name, toggles): columns[name] for name in LABELS})
    timings = _typed_table(Sheet(fields, sheet.delimiter), list(varied))
    labels = timings[[columns[name] for name in LABELS]].set_axis(LABELS, axis=1)
    first = labels.iloc[0]
    for name in ("timing", "held_on", "first_levels", "model_version"):
        _refuse(labels[name] != first[name], name, "the rows are of two runs. Report each alone.")
    timings = timings[list(timing_columns(list(varied)))]
    if labels["compiler"].nunique() > 1:
        by_row = {"compiler": labels["compiler"], "reconstructed": labels["compiler_note"] != ""}
        timings = timings.assign(**{columns[name]: values for name, values in by_row.items()})
    return Results(
        timings=timings.reset_index(drop=True),
        toggles=_with_levels(list(varied), _words(first["first_levels"])),
        held_on=(*_words(first["held_on"]), *held_on),
        method="The times come from a run's timings.csv; its manifest says how they were taken.",
        warnings=(
            "timings.csv alone does not hold the run's warnings, whether it finished, which toggles require "
            "others or which cannot be identified. Pass the run folder for those.",
        ),
        compiler=first["compiler"],
        reconstructed=bool(first["compiler_note"]),
        model_version=lone_files_model(first["model_version"], timings["target"].iloc[0]),
        timing=first["timing"],
    )


def _words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:
        raise AnalysisError(
            f"{quoted(text)} is not a list of names. Copy the file from the run again."
        ) from None


def _with_levels(names: Sequence[str], first_levels: Sequence[str]) -> tuple[ToggleInfo, ...]:
    infos = {name: ToggleInfo(name) for name in names}
    for factor, _, first in (text.partition("=") for text in first_levels):
        siblings = [name for name in names if name.startswith(f"{factor}=")]
        for name in siblings:
            others = tuple(other for other in siblings if other != name)
            infos[name] = ToggleInfo(
                name, "", (), others, factor, level(name.partition("=")[2]), level(first)
            )
    return tuple(infos.values())


def _typed_table(sheet: Sheet, toggles: Sequence[str]) -> pd.DataFrame:
    """The table with all its `LABELS`. Cells are named from the toggles' columns."""
    fields = sheet.fields
    switches = pd.DataFrame({name: read_switch(fields[name]) for name in toggles})
    timings = pd.DataFrame({name: _texts(fields[name]) for name in ("workload", "target", "reason")})
    labels = [label_column(name, toggles) for name in LABELS]
    timings = timings.assign(**{name: _texts(fields[name]) if name in fields else "" for name in labels})
    for name in ("kind", "cache", "role", "status"):
        timings[name] = fields[name].map({text: _keyword(text) for text in fields[name].unique()})
    timings["cell"] = cell_names(switches)
    for name in ("block", "draw"):
        counts = read_numbers(fields[name], sheet.delimiter)
        _refuse(counts.notna() & ~counts.between(0, 2**31) | (counts % 1 > 0), name, "this is no count.")
        timings[name] = counts
    kinds, ok = timings["kind"], timings["status"] == "ok"
    timings["time_us"] = read_times_us(fields["time_us"].where(ok, ""), 0, sheet.delimiter)
    _refuse(~kinds.isin(_KINDS), "kind", f"the kind must be one of {', '.join(map(quoted, _KINDS))}.")
    _refuse(timings["status"] == "", "status", "the field is empty. Write 'ok' or why there is no time.")
    _refuse(ok & timings["time_us"].isna(), "time_us", "the status is 'ok', but there is no time.")
    _refuse((kinds != "estimated") & timings["draw"].notna(), "draw", "only an estimate has draws.")
    _refuse(ok & (kinds == "estimated") & timings["draw"].isna(), "draw", "an estimate needs its draw.")
    _refuse(
        ok & timings.duplicated([*_IDENTITY, *labels, "status"]),
        "cell",
        "this cell already has a time in the same block or draw. Report each run alone, "
        "or set two side by side with 'ablate compare'.",
    )
    return pd.concat([timings, switches], axis=1)[[*timing_columns(toggles), *labels]]


def _refuse(wrong: pd.Series, column: str, problem: str) -> None:
    if wrong.any():
        raise field_error(wrong.idxmax(), column, problem)


def _keyword(text: str) -> str:
    word, colon, name = text.partition(":")
    return fold(word) + colon + name


def _texts(column: pd.Series) -> pd.Series:
    return column.map({text: unguarded(text) for text in column.unique()})
