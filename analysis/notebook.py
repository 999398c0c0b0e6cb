"""The public functions for notebooks.

All but `tidy` take `timings`: the path of a run or of a table, or a DataFrame with one 0/1 column per toggle
and `time_us`. For a DataFrame, `toggles` holds names or `ToggleInfo`s; by default it is every column that
holds both 0 and 1 and nothing else.
"""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import pandas as pd

from analysis.errors import AnalysisError
from analysis.folder.files import is_run
from analysis.folder.read import read_run
from analysis.formats import listed
from analysis.readers import ImportOptions, read_timings, results_from_frame
from analysis.report.frames import cells_frame, effects_frame, factors_frame
from analysis.report.labels import relabelled
from analysis.results import OLDER_MODEL_CAUTION, OLDER_MODELS, RESERVED_COLUMNS, Results, ToggleInfo
from analysis.stats.attribution import attribute_runs, labelled
from analysis.stats.records import Attribution

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Timings: TypeAlias = pd.DataFrame | str | os.PathLike[str]
Toggles = Sequence[str | ToggleInfo] | None


def tidy(
    source: Timings,
    *,
    time: str | None = None,
    unit: str | None = None,
    by: str | Sequence[str] = (),
    toggles: str | Sequence[str] = (),
    max_error: float | None = None,
) -> pd.DataFrame:
    """Timings from a file that `ablate report` takes, or from a DataFrame laid out like such a table.

    The options are that command's. The result's `attrs["reading"]` says how the table was read.
    """
    runs = _read(source, ImportOptions.of(time, unit, by, toggles, max_error))
    timings = pd.concat(run.timings for run in runs)
    excludes = {toggle.name: toggle.excludes for toggle in runs[0].toggles if not toggle.factor}
    timings.attrs = {"reading": " ".join(runs[0].reading), "ladder": runs[0].ladder, "excludes": excludes}
    return timings


def cells(timings: Timings, toggles: Toggles = None) -> pd.DataFrame:
    """Each cell's median time, its interval, and its speedup over the baseline."""
    return _stacked(cells_frame, timings, toggles)


def factors(timings: Timings, toggles: Toggles = None) -> pd.DataFrame:
    """Each toggle's Shapley factor, share and verdict, and its credit in other orders of adding."""
    return _stacked(factors_frame, timings, toggles)


def effects(timings: Timings, toggles: Toggles = None) -> pd.DataFrame:
    """Main effects and interactions on log time, with the share of variation that each explains."""
    return _stacked(effects_frame, timings, toggles)


def plot(
    timings: Timings,
    name: str = "factors",
    toggles: Toggles = None,
    *,
    wide: bool = False,
    ax: Axes | None = None,
    title: str | None = None,
    style: str | os.PathLike[str] | None = None,
    lang: str = "en",
    labels: Mapping[str, str] | None = None,
    grid: str | None = None,
) -> Figure:
    """One of the report's figures, in a new figure or in `ax`.

    It follows your rcParams unless you name a `style`. An empty `title` leaves the title out. Of several
    workloads or compilers, `grid` chooses one by its name in the column `grid` of `factors`.
    """
    from analysis.report.figures.export import GRID_FIGURES, OVERVIEWS
    from analysis.report.figures.look import look_for, styled, with_users_sizes
    from analysis.report.figures.style import load_style

    if name not in (known := [*{**GRID_FIGURES, **OVERVIEWS}]):
        raise AnalysisError(f"There is no figure {name!r}. Choose from {listed(known)}.")
    every = _attributions(timings, toggles)
    names = listed([found.label for found in every], 4)
    if not (chosen := [found for found in every if grid in (None, found.label)]):
        raise AnalysisError(f"There is no grid {grid!r}. The timings hold {names}.")
    chosen_style = load_style(os.fspath(style or "default"), lang, labels)
    chosen = labelled([relabelled(found, chosen_style.words) for found in chosen])
    if not style:
        chosen_style = with_users_sizes(chosen_style)
    look = look_for(chosen, chosen_style, own_settings=bool(style), wide=wide, ax=ax, title=title)
    with styled(look):
        if name in GRID_FIGURES and len(chosen) == 1:
            chart = GRID_FIGURES[name](chosen[0], look)
        else:
            chart = OVERVIEWS[name](chosen, look) if name in OVERVIEWS else None
    if chart is None and name in GRID_FIGURES and len(chosen) > 1:
        raise AnalysisError(
            f"The timings hold several grids: {names}. Choose one with grid=, or plot 'across'."
        )
    if chart is None:
        raise AnalysisError(
            f"These timings lack what the figure {name!r} shows. See cells() for missing times."
        )
    return chart.figure


def _stacked(
    to_frame: Callable[[Attribution], pd.DataFrame], timings: Timings, toggles: Toggles
) -> pd.DataFrame:
    grids = _attributions(timings, toggles, anchored=False)
    frames = [to_frame(found).assign(grid=found.label) for found in grids]
    return pd.concat(frames, ignore_index=True)


def _attributions(timings: Timings, toggles: Toggles, *, anchored: bool = True) -> list[Attribution]:
    infos = tuple(ToggleInfo(toggle) if isinstance(toggle, str) else toggle for toggle in toggles or ())
    if isinstance(timings, pd.DataFrame):
        flags = [name for name in timings if name not in RESERVED_COLUMNS and set(timings[name]) == {0, 1}]
        ladder, excludes = timings.attrs.get("ladder", False), timings.attrs.get("excludes", {})
        found = tuple(ToggleInfo(name, excludes=excludes.get(name, ())) for name in flags)
        runs = [Results(timings, found if toggles is None else infos, ladder=ladder)]
    else:
        runs = [replace(run, toggles=infos or run.toggles) for run in _read(timings)]
    return attribute_runs(runs, anchored=anchored)


def _read(source: Timings, options: ImportOptions | None = None) -> list[Results]:
    if isinstance(source, pd.DataFrame):
        runs = [results_from_frame(source, options)]
    elif isinstance(source, str | os.PathLike):
        path = Path(source)
        runs = read_run(path) if is_run(path) else [read_timings(path, options)]
    else:
        raise AnalysisError(f"The timings are a {type(source).__name__}. Give a DataFrame or a path.")
    doubts = [warning for run in runs for warning in run.warnings]
    doubts += [OLDER_MODEL_CAUTION for run in runs if run.model_version in OLDER_MODELS]
    for warning in dict.fromkeys(doubts):
        warnings.warn(warning, stacklevel=3)
    return runs
