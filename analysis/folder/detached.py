"""Our timings.csv or pytest-benchmark JSON without a folder. Only our own files keep their `kind`."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from analysis.errors import AnalysisError
from analysis.folder import tables
from analysis.folder.manifest import LABELS, level
from analysis.folder.record import host_times, kernel_times, timing_columns, tuned_values
from analysis.folder.schema import OK, BlockFile, Labels, cell_name
from analysis.formats import listed
from analysis.readers.assembly import split_toggles
from analysis.readers.headers import key
from analysis.readers.sheet import Sheet
from analysis.readers.switches import is_switch, read_switch
from analysis.readers.wording import quoted
from analysis.results import (
    RESERVED_COLUMNS,
    Background,
    Results,
    ToggleInfo,
    label_column,
)
from analysis.saving import unguarded

_COLUMN_OF = {key(name): name for name in RESERVED_COLUMNS}
_OLDER_MODEL = "ascend-model"  # as a target in a file that names no compiler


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
    timings = tables.read_timing_table(Sheet(fields, sheet.delimiter), list(varied))
    labels = timings[[columns[name] for name in LABELS]].set_axis(LABELS, axis=1)
    first = labels.iloc[0]
    for name in ("timing", "held_on", "first_levels"):
        tables.refuse(labels[name] != first[name], name, "the rows are of two runs. Report each alone.")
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
        session = msgspec.convert(document, BlockFile)
    except msgspec.ValidationError as error:
        raise AnalysisError(f"The JSON is damaged ({error}). Run the grid again.") from None
    first = session.benchmarks[0]
    background = session.background or Background(
        toggles=tuple(ToggleInfo(name) for name in first.params if name != "role"),
        older_model=first.extra_info.target == _OLDER_MODEL,
    )
    background = _selected(background, [each.on for each in session.outcomes])
    toggles, rows = background.toggles, []
    varied = {toggle.name for toggle in toggles}
    outcomes = [
        replace(
            each,
            on=tuple(name for name in each.on if name in varied),
            workload=each.workload or first.extra_info.workload,
        )
        for each in session.outcomes
    ]
    renamed = {
        cell_name(old.on): cell_name(new.on) for old, new in zip(session.outcomes, outcomes, strict=True)
    }
    cautions = tuple(
        replace(each, unsure_cells=tuple(renamed.get(cell, cell) for cell in each.unsure_cells))
        for each in background.cautions
    )

    def row(place: Labels, on: Sequence[str], role: object, **fields: Any) -> dict[str, Any]:
        switches = {toggle.name: int(toggle.name in on) for toggle in toggles}
        return {**vars(place), "cell": cell_name(on), **switches, "role": role, **fields}

    for test in session.benchmarks:
        on = [t.name for t in toggles if test.params.get(t.factor_name) == (t.level if t.factor else True)]
        drawn = test.extra_info.kind == "estimated"
        for draw, seconds in enumerate((drawn and test.stats.data) or [test.stats.median], start=1):
            repeat = {"block": None, "draw": draw} if drawn else {}
            time_us = float(f"{seconds * 1e6:.12g}")
            rows.append(
                row(test.extra_info, on, test.params.get("role"), **repeat, status="ok", time_us=time_us)
            )
    for each in outcomes:
        if each.status != OK:
            place = replace(first.extra_info, workload=each.workload)
            rows.append(row(place, each.on, each.role, status=each.status, reason=each.reason))
    timings = pd.DataFrame(rows, columns=timing_columns([toggle.name for toggle in toggles]))
    by_workload = [(each.workload, each) for each in outcomes]
    return Results(
        timings.astype({"reason": object}).fillna({"reason": ""}),
        kernels=kernel_times(by_workload),
        tuned=tuned_values(by_workload),
        host_us=host_times((workload, first.extra_info.block, each) for workload, each in by_workload),
        **vars(replace(background, cautions=cautions)),
    )
