"""The tables and the pytest-benchmark JSON that we write. Only our own files keep their `kind`."""

import csv
import io
import json
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import pandas as pd

from analysis.errors import AnalysisError
from analysis.formats import listed
from analysis.readers.assembly import split_toggles
from analysis.readers.headers import fold, key
from analysis.readers.numbers import read_numbers, read_times_us
from analysis.readers.sheet import Sheet
from analysis.readers.switches import cell_names, is_switch, read_switch
from analysis.readers.text import decoded
from analysis.readers.wording import field_error, quoted
from analysis.results import (
    BASELINE,
    RESERVED_COLUMNS,
    Caveat,
    Level,
    PublishedTime,
    Results,
    ToggleInfo,
    VariationInfo,
    label_column,
)
from analysis.saving import unguarded

_COLUMN_OF = {key(name): name for name in RESERVED_COLUMNS}
_OLDER_MODEL = "ascend-model"  # as a target in a file that names no compiler
_KINDS = ("measured", "estimated", "imported")
_IDENTITY = ["workload", "target", "kind", "cache", "cell", "role", "block", "draw"]


@dataclass(frozen=True, kw_only=True)
class Background:
    """What is known about a grid's times beside the times. The fields are those of `Results`."""

    toggles: tuple[ToggleInfo, ...]
    held_on: tuple[str, ...] = ()
    variations: tuple[VariationInfo, ...] = ()
    published: tuple[PublishedTime, ...] = ()
    caveats: tuple[Caveat, ...] = ()
    device: str = ""
    method: str = ""
    warnings: tuple[str, ...] = ()
    kernel: str = ""
    workload_fields: Mapping[str, Mapping[str, Level]] = field(default_factory=dict)
    compiler: str = ""
    reconstructed: bool = False
    older_model: bool = False
    timing: str = ""

    def labels(self) -> dict[str, str]:
        """The columns that follow `reason` in timings.csv, so that the file can stand alone."""
        firsts = {f"{toggle.factor}={toggle.first_level}": None for toggle in self.toggles if toggle.factor}
        return {
            "compiler": self.compiler,
            "compiler_note": "reconstructed" * self.reconstructed,
            "timing": self.timing,
            "held_on": shlex.join(self.held_on),
            "first_levels": shlex.join(firsts),
        }


LABELS = tuple(Background(toggles=()).labels())


def timing_columns(toggles: Sequence[str]) -> tuple[str, ...]:
    at = RESERVED_COLUMNS.index("role")
    return (*RESERVED_COLUMNS[:at], *toggles, *RESERVED_COLUMNS[at:])


def read_table(data: bytes, columns: Sequence[str]) -> Sheet:
    """Any of a run's CSV files, also after a spreadsheet saved it. It must have these columns."""
    text = decoded(data)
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
    """timings.csv with its types, and all its `LABELS`. Cells are named from the toggles' columns."""
    fields = sheet.fields
    switches = pd.DataFrame({name: read_switch(fields[name]) for name in toggles})
    timings = pd.DataFrame({name: texts(fields[name]) for name in ("workload", "target", "reason")})
    labels = [label_column(name, toggles) for name in LABELS]
    timings = timings.assign(**{name: texts(fields[name]) if name in fields else "" for name in labels})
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
        ok & timings.duplicated([*_IDENTITY, *labels, "status"]),
        "cell",
        "this cell already has a time in the same block or draw. Report each run alone, "
        "or set two side by side with 'ablate compare'.",
    )
    return pd.concat([timings, switches], axis=1)[[*timing_columns(toggles), *labels]]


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
    columns = {name: label_column(name, varied) for name in (*LABELS, "reconstructed")}
    fields = fields.drop(columns=[name for name in toggles if name not in varied])
    fields = fields.rename(columns={label_column(name, toggles): columns[name] for name in LABELS})
    timings = read_timing_table(Sheet(fields, sheet.delimiter), list(varied))
    labels = timings[[columns[name] for name in LABELS]].set_axis(LABELS, axis=1)
    first = labels.iloc[0]
    for name in ("timing", "held_on", "first_levels"):
        refuse(labels[name] != first[name], name, "the rows are of two runs. Report each alone.")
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
        older_model=not first["compiler"] and _OLDER_MODEL in set(timings["target"]),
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


def level(text: str) -> Level:
    """The value that `str` wrote so."""
    if re.fullmatch(r"True|False|-?(0|[1-9]\d{0,30})(\.\d+)?(e[-+]\d+)?", text, re.ASCII):
        return json.loads(text.lower())
    return text


@dataclass(frozen=True)
class _ExtraInfo:
    workload: str
    target: str
    kind: Literal["measured", "estimated"]
    cache: str
    block: int = 1


@dataclass(frozen=True)
class _Statistics:
    median: float
    data: tuple[float, ...] = ()


@dataclass(frozen=True)
class _Test:
    params: Mapping[str, Level]
    extra_info: _ExtraInfo
    stats: _Statistics


@dataclass(frozen=True)
class _Attempt:
    on: tuple[str, ...]
    role: str
    workload: str = ""
    status: str = "ok"
    reason: str = ""


@dataclass(frozen=True)
class _SavedJson:
    benchmarks: tuple[_Test, ...]
    outcomes: tuple[_Attempt, ...] = ()
    background: Background | None = None  # the first release wrote none


def is_our_json(document: Mapping[str, Any]) -> bool:
    return "outcomes" in document and bool(document.get("benchmarks"))


def _selected(whole: Background, cells: Sequence[Sequence[str]]) -> Background:
    """The smaller grid that `-k` chose: a toggle that is alike in all its cells is held."""
    varied = {t.name for t in whole.toggles if len({t.name in cell for cell in cells}) > 1}
    if len(varied) in (0, len(whole.toggles)):
        return whole
    held = [t.name for t in whole.toggles if t.name not in varied and t.name in cells[0]]
    alike = [
        f"{t.name} is {'on' if t.name in held else 'off'}" for t in whole.toggles if t.name not in varied
    ]
    same_ends = not held and all(time.on <= varied for time in whole.published)

    def among(names: Sequence[str]) -> tuple[str, ...]:
        return tuple(name for name in names if name in varied)

    return replace(
        whole,
        toggles=tuple(
            replace(t, requires=among(t.requires), excludes=among(t.excludes))
            for t in whole.toggles
            if t.name in varied
        ),
        held_on=(*whole.held_on, *held),
        warnings=(*whole.warnings, f"Only a part of the grid was run, in which {listed(alike, 5)}."),
        published=whole.published if same_ends else (),
        variations=tuple(each for each in whole.variations if each.toggle in varied),
        caveats=tuple(each for each in whole.caveats if each.toggle in varied),
    )


def recorded_benchmarks(document: Mapping[str, Any]) -> Results:
    """What `pytest study/test_grid.py` saved, or one block of a run."""
    import msgspec  # here, so that a machine without it can still make a run

    try:
        session = msgspec.convert(document, _SavedJson)
    except msgspec.ValidationError as error:
        raise AnalysisError(f"The JSON is damaged ({error}). Run the grid again.") from None
    first = session.benchmarks[0]
    background = session.background or Background(
        toggles=tuple(ToggleInfo(name) for name in first.params if name != "role"),
        older_model=first.extra_info.target == _OLDER_MODEL,
    )
    background = _selected(background, [each.on for each in session.outcomes])
    toggles, rows = background.toggles, []

    def row(place: _ExtraInfo, on: Sequence[str], role: object, **fields: Any) -> dict[str, Any]:
        switches = {toggle.name: int(toggle.name in on) for toggle in toggles}
        cell = "+".join(name for name in on if name in switches) or BASELINE
        return {**vars(place), "cell": cell, **switches, "role": role, **fields}

    for test in session.benchmarks:
        on = [t.name for t in toggles if test.params.get(t.factor_name) == (t.level if t.factor else True)]
        drawn = test.extra_info.kind == "estimated"
        for draw, seconds in enumerate((drawn and test.stats.data) or [test.stats.median], start=1):
            repeat = {"block": None, "draw": draw} if drawn else {}
            time_us = float(f"{seconds * 1e6:.12g}")
            rows.append(
                row(test.extra_info, on, test.params.get("role"), **repeat, status="ok", time_us=time_us)
            )
    for each in session.outcomes:
        if each.status != "ok":
            place = replace(first.extra_info, workload=each.workload or first.extra_info.workload)
            rows.append(row(place, each.on, each.role, status=each.status, reason=each.reason))
    timings = pd.DataFrame(rows, columns=timing_columns([toggle.name for toggle in toggles]))
    return Results(timings.astype({"reason": object}).fillna({"reason": ""}), **vars(background))
