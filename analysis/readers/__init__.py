"""Timings that users bring: their own tables, pytest-benchmark JSON and Ascend profiler CSVs."""

import dataclasses
import os
import re
from pathlib import Path

from analysis.errors import AnalysisError
from analysis.readers.assembly import ImportOptions
from analysis.readers.benchmark import benchmark_results
from analysis.readers.profiler import is_profile, profile_results
from analysis.readers.sheet import read_sheets
from analysis.readers.table import results_from_frame, table_results
from analysis.readers.text import read_texts
from analysis.results import Results

__all__ = ["ImportOptions", "read_timings", "results_from_frame"]

# The start of a JSON object or array. A header such as `[us],fuse` does not match.
_JSON = re.compile(r'\s*(\{|\[\s*([\[{\]"]|\d+\s*[,\]]))')


def read_timings(path: str | os.PathLike[str], options: ImportOptions | None = None) -> Results:
    """Read a table of toggles and times, pytest-benchmark's JSON or an Ascend profiler CSV.

    The times' kind is `imported`, except in a run's own timings.csv. Raises `AnalysisError` for a file that
    is no grid, or that could be read in two ways.
    """
    file = Path(path)
    try:
        results = _results(read_texts(file), options or ImportOptions())
    except AnalysisError as error:
        raise AnalysisError(f"{file}: {error}") from None
    return dataclasses.replace(results, provenance={"file": file.name, **results.provenance})


def _results(texts: dict[str, str], options: ImportOptions) -> Results:
    if _JSON.match(text := texts.get("", "")):
        results = benchmark_results(text, options)
    elif is_profile(sheet := read_sheets(texts)) and not options.toggles:
        results = profile_results(sheet, options)
    else:
        return table_results(sheet, options)
    unused = ["--time and --unit do not apply to this format."] if options.time or options.unit else []
    if options.max_error is not None:
        unused.append("--max-error was not applied: this format holds no errors.")
    return dataclasses.replace(results, warnings=(*results.warnings, *unused))
