"""Our pytest-benchmark JSON without a run folder: one block of a run, or what a pytest session saved."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import msgspec
import pandas as pd

from analysis.errors import AnalysisError
from analysis.folder.record import host_times, kernel_times, timing_columns, tuned_values
from analysis.folder.schema import OK, BlockFile, Labels, cell_name
from analysis.folder.upgrade import lone_blocks_background
from analysis.formats import listed
from analysis.results import Background, Results


def is_our_json(document: Mapping[str, Any]) -> bool:
    return "outcomes" in document and bool(document.get("benchmarks"))


def _selected(whole: Background, cells: Sequence[Sequence[str]]) -> Background:
    """The smaller grid that pytest's `-k` chose. A toggle that is the same in all its cells is held."""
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
    try:
        session = msgspec.convert(document, BlockFile)
    except msgspec.ValidationError as error:
        raise AnalysisError(f"The JSON is damaged ({error}). Run the grid again.") from None
    first = session.benchmarks[0]
    background = _selected(lone_blocks_background(session), [each.on for each in session.outcomes])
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
