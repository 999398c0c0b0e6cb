"""Timings that users bring: their own tables, pytest-benchmark JSON and Ascend profiler CSVs."""
