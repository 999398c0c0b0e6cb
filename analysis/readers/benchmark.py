"""pytest-benchmark's JSON, in which each boolean parameter is a toggle."""

import json
from dataclasses import dataclass
from typing import Any

import msgspec
import pandas as pd

from analysis.errors import AnalysisError
from analysis.folder.lone_block import is_our_json, recorded_benchmarks
from analysis.readers.assembly import NO_INTERVALS, ImportOptions, imported_results, is_kind, stated_kind
from analysis.readers.columns import job_of, named_columns
from analysis.readers.switches import is_switch, read_switch
from analysis.readers.wording import listed, quoted
from analysis.results import Results

_HOST_TIMERS = ("perf_counter", "time", "monotonic", "process_time", "default_timer", "thread_time", "clock")
_OTHER_JSON = {  # by a key at the top
    "context": "Google Benchmark's. Save a table with --benchmark_out_format=csv",
    "devices": "nvbench's. Save a table with --csv",
    "traceEvents": "a profiler's trace. Save the table that key_averages().table() prints",
}
_LONGEST_SECONDS = 1e9
_PYTEST_REPEAT = "__pytest_repeat_step_number"


@dataclass(frozen=True)
class _Stats:
    median: float


@dataclass(frozen=True)
class _Entry:
    stats: _Stats
    name: str = ""
    fullname: str = ""
    params: dict[str, Any] | None = None
    extra_info: dict[str, Any] | None = None
    options: dict[str, Any] | None = None

    def has(self, names: list[str]) -> bool:
        return set(names) <= set(self.params or ())


def benchmark_results(text: str, options: ImportOptions) -> Results:
    document = _document(text)
    if is_our_json(document):
        return recorded_benchmarks(document)
    try:
        entries = msgspec.convert(document["benchmarks"], list[_Entry])
    except msgspec.ValidationError as error:
        raise AnalysisError(f"The benchmarks are not as pytest-benchmark writes them: {error}.") from None
    toggles = _toggles(entries, options)
    used = [entry for entry in entries if entry.has(toggles)]
    params = _parameters(used)
    rows = pd.DataFrame(
        {"time_us": list(map(_median_us, used)), "stated_kind": list(map(_stated_kind, used))}, params.index
    )
    by = named_columns(params, "--by", options.by)
    repeats = [name for name in params if _counts_repeats(name) and name not in (*by, *toggles)]
    warnings = [f"{NO_INTERVALS} One pytest-benchmark file gives no confidence intervals."]
    timers = {str((entry.options or {}).get("timer")) for entry in used}
    if on_host := sorted(timer for timer in timers if timer.rpartition(".")[2] in _HOST_TIMERS):
        warnings.append(
            f"The timer {listed(on_host)} measures the host. For a kernel, these times include the cost of "
            "the launch, and hold the device's work only if the test waited for it."
        )
    if left_out := [entry.name for entry in entries if not entry.has(toggles)]:
        warnings.append(f"Left out, for lack of the parameters {listed(toggles)}: {listed(left_out, 3)}.")
    return imported_results(
        pd.DataFrame({name: read_switch(params[name]) for name in toggles}),
        rows,
        _with_tests(params.drop(columns=[*toggles, *repeats]), used),
        time="each test's median, in seconds",
        repeats=f"a test's rounds and the values of {listed(repeats)}" if repeats else "a test's rounds",
        method="Each time is the median that pytest-benchmark recorded for one test.",
        warnings=warnings,
        provenance={
            label: str(document[name])
            for name, label in (("version", "pytest-benchmark"), ("datetime", "recorded"))
            if name in document
        },
    )


def _document(text: str) -> dict[str, Any]:
    try:
        document = json.loads(text)
    except json.JSONDecodeError as error:
        raise AnalysisError(
            f"The JSON is damaged or cut short at line {error.lineno}, column {error.colno}: {error.msg}. "
            "If it has one record a line, save them as CSV."
        ) from None
    except (RecursionError, ValueError):
        raise AnalysisError("The JSON is nested too deeply, or has a number that is too long.") from None
    others = [tool for name, tool in _OTHER_JSON.items() if isinstance(document, dict) and name in document]
    if others or not isinstance(document, dict) or not isinstance(document.get("benchmarks"), list):
        raise AnalysisError(
            f"This JSON is {others[0] if others else 'not from pytest-benchmark. Save its times as CSV'}, "
            "and pass that. If the file is part of a run, pass the run folder."
        )
    if not document["benchmarks"]:
        raise AnalysisError("The file holds no benchmarks: no test ran to its end.")
    return document


def _parameters(entries: list[_Entry]) -> pd.DataFrame:
    texts = [{name: str(value) for name, value in (entry.params or {}).items()} for entry in entries]
    return pd.DataFrame(texts, index=range(1, len(entries) + 1), dtype=object).fillna("")


def _toggles(entries: list[_Entry], options: ImportOptions) -> list[str]:
    """Parameters that are booleans, or are spelled on and off in some other way."""
    params = _parameters(entries)
    booleans = {name for one in entries for name, value in (one.params or {}).items() if type(value) is bool}
    given = {name: column[column != ""] for name, column in params.items() if not _counts_repeats(name)}
    spelled = {name for name, column in given.items() if is_switch(column) and column.nunique() == 2}
    on_off = booleans | {name for name in spelled if job_of(name) not in ("block", "target")}
    free = params.columns.drop(named_columns(params, "--by", options.by))
    toggles = named_columns(params, "--toggles", options.toggles) or [name for name in free if name in on_off]
    if not toggles:
        found = f"only the parameters {listed(params.columns)}" if params.shape[1] else "no parameters"
        raise AnalysisError(
            f"This is no grid: the benchmarks have {found}, and none that is boolean. Give each toggle one, "
            "as in @pytest.mark.parametrize('fuse', [False, True])."
        )
    if not any(entry.has(toggles) for entry in entries):
        raise AnalysisError(
            f"This is not one grid: no test has all the boolean parameters {listed(toggles)}. "
            "Save each test's benchmarks to a file of its own, with 'pytest -k'."
        )
    return toggles


def _counts_repeats(name: str) -> bool:
    """Repeats of a test run back to back in one process, so they are never blocks."""
    return name == _PYTEST_REPEAT or job_of(name) in ("replicate", "sample")


def _median_us(entry: _Entry) -> float:
    if not 0 < (seconds := entry.stats.median) < _LONGEST_SECONDS:
        raise AnalysisError(f"{quoted(entry.name)} has the median {quoted(seconds)}, not a positive time.")
    return float(f"{seconds * 1e6:.15g}")


def _stated_kind(entry: _Entry) -> str:
    kind = str((entry.extra_info or {}).get("kind", ""))
    return stated_kind(kind) if is_kind(kind) else ""


def _with_tests(parts: pd.DataFrame, entries: list[_Entry]) -> pd.DataFrame:
    tests = [(entry.fullname or entry.name).partition("[")[0] for entry in entries]
    functions = [test.rpartition("::")[2] for test in tests]
    if len(set(tests)) > 1 or parts.shape[1] == 0:
        names = functions if len(set(functions)) == len(set(tests)) else tests
        parts.insert(0, "test" if "workload" in parts else "workload", names)
    return parts
