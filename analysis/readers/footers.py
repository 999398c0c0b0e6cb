"""Rows of a table that are no cells: totals, and sentences that stand alone in a row."""

import re
from dataclasses import replace

import pandas as pd

from analysis.errors import AnalysisError
from analysis.readers.headers import key
from analysis.readers.sheet import Sheet
from analysis.readers.switches import toggles_named
from analysis.readers.wording import quoted

_SUMMARIES = frozenset(
    {"total", "grand total", "sum", "mean", "average", "avg", "median", "geomean", "合计", "总计", "平均"}
)
_PROSE = re.compile(r"(?!\d+ )(?=.*([ :]|[^\x00-\x7f]{4}))[^+]*")


def without_footers(sheet: Sheet) -> tuple[Sheet, list[str]]:
    """The sheet without them, and a warning that names them."""
    fields = sheet.fields
    filled = (fields != "").sum(axis=1)
    first = pd.Series([next(filter(None, row), "") for row in fields.to_numpy()], fields.index, dtype=object)
    counts = first.value_counts()
    # `sum` is also a fair name for a workload, which has several rows, or for a toggle.
    toggles = toggles_named(pd.Series([text for text in counts.index if "+" in text], dtype=object))
    summary = first.isin([text for text in counts[counts == 1].index if key(text) in _SUMMARIES - toggles])
    prose = first.isin([text for text in first[filled == 1] if _PROSE.fullmatch(text)]) & (filled == 1)
    left_out = ", ".join(f"{row} ({quoted(text)})" for row, text in first[summary | prose].head(5).items())
    kept = fields[~summary & ~prose & (filled > 0)]
    if kept.empty:
        raise AnalysisError("The table has no rows with toggles and times.")
    warnings = [f"Rows that are no cells were left out: {left_out}."] if left_out else []
    return replace(sheet, fields=kept, remarks="\n".join([sheet.remarks, *first[prose]])), warnings
