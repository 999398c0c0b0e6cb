"""Timings that users bring: their own tables, pytest-benchmark JSON and Ascend profiler CSVs."""

from analysis.readers.detect import read_timings
from analysis.readers.table import results_from_frame

__all__ = ["read_timings", "results_from_frame"]
