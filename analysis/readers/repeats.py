"""What it means when a user's table has one cell in several rows: workloads, blocks or mere repeats."""

import pandas as pd

from analysis.errors import AnalysisError
from analysis.readers.accuracy import error_columns
from analysis.readers.assembly import NO_INTERVALS, SERIES
from analysis.readers.columns import NO_OTHERS, Columns
from analysis.readers.headers import key, words
from analysis.readers.time_columns import SAMPLE_WORDS
from analysis.readers.wording import field_error, listed, quoted

_WORKLOAD_FIELDS = frozenset({"batch", "batch size", "shape", "size", "dtype"})
_MOST_CELLS = 0.75
_SMALLEST_TILE = 16
_IF_INDEPENDENT = (
    "If a cell's repeats were timed back to back, the confidence intervals are too narrow: "
    "keep only their median."
)


def refuse_row(rows: pd.DataFrame, wrong: pd.Series, header: str | None, problem: str) -> None:
    if wrong.any():
        raise field_error(rows["line"][wrong].iloc[0], header, problem)


def series_numbers(rows: pd.DataFrame, workloads: pd.DataFrame) -> pd.Series:
    """Numbers each row's *series*: its workload, target, cache policy and kind. Each series is one grid."""
    return rows.groupby([*SERIES, "stated_kind", *(workloads[name] for name in workloads)]).ngroup()


def workload_columns(labels: pd.DataFrame, columns: Columns, rows: pd.DataFrame, infer: bool) -> list[str]:
    """The columns that were asked for, and those under whose values the grid is timed again."""
    found = {*columns.by, *(_separating(labels, columns, rows) if infer else ())}
    for header in [*filter(None, map(columns.one, SERIES)), *sorted(found)]:
        refuse_row(rows, labels[header] == "", header, "the field is empty, as in merged cells. Fill it in.")
    return [name for name in labels if name in found]


def _separating(labels: pd.DataFrame, columns: Columns, rows: pd.DataFrame) -> list[str]:
    """The columns whose values separate workloads.

    It refuses rows of one cell that differ in any other column, unless they are marked as repeats.
    """
    series, cells = series_numbers(rows, labels[columns.by]), rows["cell"]
    marks = [name for job in ("block", "replicate", "sample", "draw") for name in columns.jobs.get(job, ())]
    block = _block_column(labels, columns)

    def separates(column: pd.Series, *given: pd.Series) -> bool:
        if key(str(column.name)) in _WORKLOAD_FIELDS:
            return _differs(column, series).any()
        if not _differs(column, series, cells, *given).any():
            return False
        # A reading such as a temperature changes inside a block without any cell being timed again for it.
        if block and _differs(column, series, labels[block]).any():
            return _differs(column, series, labels[block], cells).any()
        coverage = cells[column != ""].groupby(column).nunique()
        return (coverage >= max(2, _MOST_CELLS * cells.nunique())).any()

    found = [name for name in columns.others if separates(labels[name])]
    for name in found[::-1]:
        rest = [series, *(labels[one] for one in (*found, *marks) if one != name)]
        # A measured quantity, such as memory, tells no rows apart that the other columns do not.
        fractions = labels[name].str.match(r"\d*\.0*[1-9]").any()
        needed = key(name) in _WORKLOAD_FIELDS or _differs(labels[name], cells, *rest).any()
        if not needed and (fractions or _differs(labels[name], *rest).any()):
            found.remove(name)
    notes = columns.jobs.get("notes", [])
    for name in notes:
        if (labels[name] != "").all() and separates(labels[name], *(labels[one] for one in found)):
            found.append(name)
    same = [labels[name] for name in (*marks, *found)]
    # A rate or a ratio differs between repeats, but does not keep one value over the whole grid.
    readings = [name for job in ("derived", "reason") for name in columns.jobs.get(job, ())]
    errors = error_columns(labels, columns)
    settings = [name for name in readings if name not in errors and separates(labels[name], *same)]
    for name in (*columns.others, *notes, *settings, *columns.jobs.get("breaks", ())):
        differs = _differs(labels[name], series, cells, *same)
        problem = (
            f"this cell is timed again under another value ({listed(labels[name][differs].unique(), 4)})."
        )
        advice = f"If these are workloads, pass --by {quoted(name)}; if repeats, --by {NO_OTHERS}."
        refuse_row(rows, differs, name, f"{problem} {advice}")
    return found


def _differs(values: pd.Series, *groups: pd.Series) -> pd.Series:
    return values.groupby(list(groups)).transform("nunique") > 1


def _block_column(labels: pd.DataFrame, columns: Columns) -> str | None:
    """The column that numbers the blocks. Of several, the one with fewest values: others may nest in it."""
    headers = columns.jobs.get("block") or columns.jobs.get("replicate", [])
    return min(headers, key=lambda name: (labels[name].nunique() < 2, labels[name].nunique()), default=None)


def find_blocks(labels: pd.DataFrame, columns: Columns, rows: pd.DataFrame) -> tuple[pd.Series, str, str]:
    """Each row's block, what counted as a repeat, and a warning if that was assumed."""
    no_blocks = pd.Series("", rows.index, dtype=object)
    if header := _block_column(labels, columns):
        blocks, values = labels[header], labels[header].unique()
        refuse_row(rows, blocks == "", header, "the field is empty. Number every row's block.")
        said = f"each {quoted(header)} is an independent pass ({len(values)} in all)"
        if len(values) == 1:
            return blocks, said, ""
        if "block" not in columns.jobs:
            return blocks, said, f"Each {quoted(header)} is taken for an independent pass. {_IF_INDEPENDENT}"
        if all(value.isdecimal() and int(value) % _SMALLEST_TILE == 0 for value in values):
            raise AnalysisError(
                f"The column {quoted(header)} holds {listed(values)}, which look like tile sizes, but a "
                f"block is one pass over the cells. Pass --by {quoted(header)}, or number the passes 1, 2, 3."
            )
        return blocks, said, ""
    if len(columns.times) > 1 and not columns.are_cells:
        said = f"the columns {listed(columns.times, 3)}"
        if not SAMPLE_WORDS.isdisjoint(words(rows["header"][0])):
            return no_blocks, f"{said}, which give one median", NO_INTERVALS
        return rows["header"], said, f"The columns are taken for independent passes. {_IF_INDEPENDENT}"
    series, cells = rows["series"], rows["cell"]
    if not rows.duplicated(["series", "cell"]).any():
        return no_blocks, "none", ""
    # Neighbouring rows of one cell are one visit to it. Only visits count as independent.
    arrivals = cells != cells.groupby(series).shift()
    visits = arrivals.groupby([series, cells]).cumsum()
    if visits.max() == 1 or "sample" in columns.jobs:
        advice = "For confidence intervals, add a 'block' column that numbers the passes."
        return no_blocks, "a cell's rows, which give one median", f"{NO_INTERVALS} {advice}"
    in_passes = (visits.groupby(series).diff().fillna(0) >= 0).all()
    # If the rows are not in passes, each visit gets a label of its own, so that no repeats are paired.
    blocks = (visits if in_passes else arrivals.groupby(series).cumsum()).astype(str)
    doubt = f"Repeats whose rows stand apart are taken to be independent. {_IF_INDEPENDENT}"
    return blocks, "a cell's rows that stand apart", doubt
