"""What it means when a user's table has one cell in several rows: workloads, blocks or mere repeats."""

import pandas as pd

from analysis.errors import AnalysisError
from analysis.readers.columns import Columns
from analysis.readers.grid import NO_INTERVALS
from analysis.readers.headers import fold, key
from analysis.readers.wording import field_error, listed, quoted

_WORKLOAD_FIELDS = frozenset({"batch", "batch size", "shape", "size", "dtype"})
_MOST_CELLS = 0.75
_SMALLEST_TILE = 16
_IF_INDEPENDENT = (
    "If a cell's repeats were timed back to back, the confidence intervals are too narrow: "
    "keep only their median."
)


def labelled_blocks(fields: pd.DataFrame, columns: Columns) -> tuple[pd.Series | None, list[str]]:
    """Each row's block, where a column gives it, and a warning if that column may mean something else."""
    headers = columns.jobs.get("block") or columns.jobs.get("replicate")
    if not headers:
        return None, []
    # Of several counters, the others may count within it, so the one with fewest values is the safe choice.
    header = min(headers, key=lambda name: (fields[name].nunique() < 2, fields[name].nunique()))
    labels = fields[header].map(fold)
    if (labels == "").any():
        raise field_error(
            labels.index[labels == ""][0], header, "the field is empty. Number every row's block."
        )
    if "block" not in columns.jobs:
        doubt = f"Each {quoted(header)} is taken for an independent pass over the cells. {_IF_INDEPENDENT}"
        return labels, [doubt] if labels.nunique() > 1 else []
    values = labels.unique()
    if len(values) > 1 and all(value.isdecimal() and int(value) % _SMALLEST_TILE == 0 for value in values):
        raise AnalysisError(
            f"The column {quoted(header)} holds {listed(values)}, which look like tile sizes, but a block is "
            "one pass over the cells. Rename it to 'tile', or number the passes 1, 2, 3."
        )
    return labels, []


def separates(column: pd.Series, series: pd.Series, cells: pd.Series, blocks: pd.Series | None) -> bool:
    """Whether the grid is timed again under each of the column's values, so that they are workloads."""
    if key(str(column.name)) in _WORKLOAD_FIELDS:
        return _differs_within(column, series)
    if not _differs_within(column, series, cells):
        return False
    # A reading such as a temperature changes inside a block without any cell being timed again for it.
    if blocks is not None and _differs_within(column, series, blocks):
        return _differs_within(column, series, blocks, cells)
    coverage = cells[column != ""].groupby(column).nunique()
    return bool((coverage >= max(2, _MOST_CELLS * cells.nunique())).any())


def _differs_within(values: pd.Series, *groups: pd.Series) -> bool:
    return bool(values.groupby(list(groups)).nunique().max() > 1)


def unlabelled_blocks(
    series: pd.Series, cells: pd.Series, columns: Columns
) -> tuple[pd.Series | None, list[str]]:
    """Neighbouring rows of one cell are one visit to it. Only visits count as independent."""
    if cells.groupby([series, cells]).size().max() == 1:
        return None, []
    arrivals = cells != cells.groupby(series).shift()
    visits = arrivals.groupby([series, cells]).cumsum()
    if visits.max() == 1 or "sample" in columns.jobs:
        return None, [
            f"{NO_INTERVALS} For confidence intervals, add a 'block' column that numbers the passes."
        ]
    doubt = f"Repeats whose rows stand apart are taken to be independent. {_IF_INDEPENDENT}"
    in_passes = (visits.groupby(series).diff().fillna(0) >= 0).all()
    # Labels that no two cells share leave the repeats unpaired.
    return (visits if in_passes else arrivals.groupby(series).cumsum()).astype(str), [doubt]


def column_blocks(columns: Columns) -> tuple[bool, list[str]]:
    """Whether the several time columns are blocks."""
    if columns.times_are_samples:
        return False, [NO_INTERVALS]
    return True, [
        f"The columns {listed(columns.times, 3)} are taken for independent passes. {_IF_INDEPENDENT}"
    ]
