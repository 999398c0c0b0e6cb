"""Timings that users bring: their own tables, pytest-benchmark JSON and Ascend profiler CSVs."""

import dataclasses
import os
import re
from pathlib import Path

from analysis.errors import AnalysisError
from analysis.readers.benchmark import benchmark_results
from analysis.readers.profiler import is_profile, profile_results
from analysis.readers.sheet import read_sheet
from analysis.readers.table import results_from_frame, table_results
from analysis.readers.text import read_text
from analysis.readers.wording import naming
from analysis.results import Results

__all__ = ["read_timings", "results_from_frame"]

_JSON = re.compile(r'\s*(\{|\[\s*([\[{\]"]|\d+\s*[,\]]))')
_MARKUP = re.compile(r"\s*<(\?xml|!doctype|html|table)", re.IGNORECASE)


def read_timings(path: str | os.PathLike[str]) -> Results:
    """Read a table of toggles and times, pytest-benchmark's JSON or an Ascend profiler CSV.

    The times' kind is `imported`, except in a run's own timings.csv. Raises `AnalysisError` for a file that
    is no grid, or that could be read in two ways.
    """
    file = Path(path)
    with naming(file):
        results = _results(read_text(file))
    return dataclasses.replace(results, provenance={"file": file.name, **results.provenance})


def _results(text: str) -> Results:
    if _JSON.match(text):
        return benchmark_results(text)
    if _MARKUP.match(text):
        raise AnalysisError("The file is HTML or XML. Save its table as CSV and pass that.")
    sheet = read_sheet(text)
    return profile_results(sheet) if is_profile(sheet) else table_results(sheet)
