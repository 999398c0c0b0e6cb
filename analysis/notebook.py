"""The public functions for notebooks.

All but `tidy` take `timings`, a DataFrame with one 0/1 column per toggle and `time_us`, such as a run's
timings.csv. `toggles` holds names or `ToggleInfo`s; by default it is every column that holds both 0 and 1
and nothing else.
"""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from analysis.errors import AnalysisError
from analysis.formats import listed
from analysis.readers import read_timings, results_from_frame
from analysis.report.frames import cells_frame, effects_frame, factors_frame
from analysis.results import RESERVED_COLUMNS, Results, ToggleInfo
from analysis.stats.attribution import attribute, labelled
from analysis.stats.records import Attribution
from analysis.stats.timed_grid import split_grids

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Toggles = Sequence[str | ToggleInfo] | None


def tidy(source: pd.DataFrame | str | os.PathLike[str]) -> pd.DataFrame:
    """Timings from a file that `ablate report` takes, or from a DataFrame laid out like such a table."""
    is_frame = isinstance(source, pd.DataFrame)
    results = results_from_frame(source) if is_frame else read_timings(Path(source))
    for warning in results.warnings:
        warnings.warn(warning, stacklevel=2)
    return results.timings


def cells(timings: pd.DataFrame, toggles: Toggles = None) -> pd.DataFrame:
    """Each cell's median time, its interval, and its speedup over the baseline."""
    return _stacked(cells_frame, timings, toggles)


def factors(timings: pd.DataFrame, toggles: Toggles = None) -> pd.DataFrame:
    """Each toggle's Shapley factor, share and verdict, and its credit in other orders of adding."""
    return _stacked(factors_frame, timings, toggles)


def effects(timings: pd.DataFrame, toggles: Toggles = None) -> pd.DataFrame:
    """Main effects and interactions on log time, with the share of variation that each explains."""
    return _stacked(effects_frame, timings, toggles)


def plot(
    timings: pd.DataFrame, name: str = "factors", toggles: Toggles = None, *, wide: bool = False
) -> Figure:
    """One of the report's figures: factors, cells, waterfall, lattice, interactions or across."""
    from analysis.report.figures.across import draw_across
    from analysis.report.figures.export import GRID_FIGURES
    from analysis.report.figures.look import look_for, styled
    from analysis.report.figures.style import load_style

    if name not in (*GRID_FIGURES, "across"):
        raise AnalysisError(f"There is no figure {name!r}. Choose from {listed([*GRID_FIGURES, 'across'])}.")
    attributions = _attributions(timings, toggles)
    if name != "across" and len(attributions) > 1:
        labels = listed([found.label for found in attributions], 4)
        raise AnalysisError(f"The timings hold several grids: {labels}. Keep one's rows, or plot 'across'.")
    look = look_for(attributions, load_style(), wide=wide)
    with styled(look):
        chart = (
            draw_across(attributions, look) if name == "across" else GRID_FIGURES[name](attributions[0], look)
        )
    if chart is None:
        raise AnalysisError(
            f"These timings lack what the figure {name!r} shows. See cells() for missing times."
        )
    return chart.figure


def _stacked(
    to_frame: Callable[[Attribution], pd.DataFrame], timings: pd.DataFrame, toggles: Toggles
) -> pd.DataFrame:
    frames = [to_frame(found).assign(grid=found.label) for found in _attributions(timings, toggles)]
    return pd.concat(frames, ignore_index=True)


def _attributions(timings: pd.DataFrame, toggles: Toggles) -> list[Attribution]:
    if toggles is None:
        toggles = [name for name in timings if name not in RESERVED_COLUMNS and set(timings[name]) == {0, 1}]
    infos = tuple(ToggleInfo(toggle) if isinstance(toggle, str) else toggle for toggle in toggles)
    return labelled([attribute(grid) for grid in split_grids(Results(timings, infos))])
