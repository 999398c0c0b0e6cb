"""What it means when a user's table has one cell in several rows: workloads, blocks or mere repeats."""

import pandas as pd

from analysis.errors import AnalysisError
from analysis.readers.columns import Columns
from analysis.readers.grid import NO_INTERVALS
from analysis.readers.headers import fold
from analysis.readers.wording import field_error, listed, quoted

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


def separating_columns(
    fields: pd.DataFrame,
    headers: tuple[str, ...],
    series: pd.Series,
    cells: pd.Series,
    blocks: pd.Series | None,
) -> list[str]:
    """The columns, such as `batch`, under whose values the grid is timed again: their rows are never pooled."""
    found = []
    for header in headers:
        values = fields[header].map(fold)
        if not _differs_within(values, series, cells):
            continue
        if blocks is not None and _differs_within(values, series, blocks):
            if not _differs_within(values, series, blocks, cells):
                continue  # a reading that changes from row to row, such as a temperature
        coverage = cells[values != ""].groupby(values).nunique()
        whole = coverage >= max(2, _MOST_CELLS * cells.nunique())
        if whole.any():
            found.append(header)
    return found


def _differs_within(values: pd.Series, *groups: pd.Series) -> bool:
    return bool(values.groupby(list(groups)).nunique().max() > 1)


def unlabelled_blocks(
    series: pd.Series, cells: pd.Series, columns: Columns
) -> tuple[pd.Series | None, list[str]]:
    """Rows that go through all cells and then start again are blocks. Other repeats are not."""
    visit = cells.groupby([series, cells]).cumcount()
    if visit.max() == 0:
        return None, []
    in_passes = visit.groupby(series).apply(lambda numbers: numbers.is_monotonic_increasing).all()
    if in_passes and "sample" not in columns.jobs:
        doubt = f"Each run of rows through the cells is taken for an independent pass. {_IF_INDEPENDENT}"
        return visit.astype(str), [doubt]
    return None, [f"{NO_INTERVALS} For confidence intervals, add a 'block' column that numbers the passes."]


def column_blocks(columns: Columns) -> tuple[bool, list[str]]:
    """Whether the several time columns are blocks."""
    if columns.times_are_samples:
        return False, [NO_INTERVALS]
    return True, [
        f"The columns {listed(columns.times, 3)} are taken for independent passes. {_IF_INDEPENDENT}"
    ]
