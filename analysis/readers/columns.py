"""The job of each column in a user's table, from its header and its values."""

import re
from dataclasses import dataclass

import pandas as pd

from analysis.errors import AnalysisError
from analysis.readers.headers import (
    TIME_WORDS,
    UNIT_EXPONENTS,
    UNITS,
    fold,
    key,
    names_time,
    unit_exponent,
    words,
)
from analysis.readers.kinds import is_kind
from analysis.readers.numbers import is_number, value_unit
from analysis.readers.switches import has_cell_names, is_switch, is_worded_switch, toggles_named
from analysis.readers.wording import listed, quoted

_JOBS = {
    "workload": "workload, workloads, 负载",
    "target": "target, device, chip, 设备",
    "cache": "cache",
    "kind": "kind",
    "role": "role",
    "draw": "draw",
    "unit": "unit, units, time unit, 单位",
    "reason": "reason",
    "status": "status, ok, passed, correct, 状态",
    "cell": "cell, cells, variant, config, configuration, name, toggles, optimizations, kernel, 配置",
    "block": "block",
    "replicate": "replicate, replication, rep, repeat, repetition, run, trial, seed, 重复, 轮次",
    "sample": "sample, iteration, iter, round, launch",
    "notes": "note, notes, comment, comments, remark, remarks, description, outlier, bemerkung, "
    "kommentar, 备注, 说明",
    "skipped": ", id, index, row, no, order, position, date, timestamp, speedup, 序号, 日期",
}
_JOB_OF = {header: job for job, headers in _JOBS.items() for header in headers.split(", ")}
_COUNTED_JOBS = ("block", "replicate", "sample")
_SPREAD_WORDS = frozenset(
    {"std", "stdev", "stddev", "sd", "sem", "stderr", "err", "error", "ci", "iqr", "mad", "var", "variance"}
    | {"deviation", "spread", "delta", "diff", "saved", "标准差"}
)
_EXTREME_WORDS = frozenset({"min", "max", "low", "high", "lower", "upper"})
_REPLICATE_WORDS = frozenset({"t", "r", "run", "rep", "repeat", "replicate", "trial", "block"})
_SAMPLE_WORDS = frozenset({"sample", "iter", "iteration", "round", "launch"})


@dataclass(frozen=True)
class Columns:
    times: tuple[str, ...]  # several are repeats of one another
    toggles: tuple[str, ...]
    jobs: dict[str, list[str]]
    others: tuple[str, ...]

    def one(self, job: str) -> str | None:
        return self.jobs[job][0] if job in self.jobs else None

    @property
    def times_are_samples(self) -> bool:
        return not _SAMPLE_WORDS.isdisjoint(words(self.times[0]))


def find_columns(fields: pd.DataFrame) -> Columns:
    times = _time_columns(fields)
    jobs: dict[str, list[str]] = {}
    toggles, others = [], []
    for header in fields.columns:
        column = fields[header]
        if header in times or (column == "").all():
            continue
        job = job_of(header)
        if job == "kind" and not any(map(is_kind, column.unique())):
            job = None  # the user's own sort of kind, such as prefill or decode
        if _is_toggle(column, job):
            toggles.append(header)
        elif job:
            jobs.setdefault(job, []).append(header)
        elif _is_statistic(header, column):
            jobs.setdefault("skipped", []).append(header)
        else:
            others.append(header)
    # Only a column that shows cell names counts as one. A `kernel` or `name` column may hold anything.
    others = [*jobs.pop("cell", []), *others]
    cell = _cell_column(fields, others, toggles)
    if cell:
        jobs["cell"] = [cell]
        others.remove(cell)
        named = toggles_named(fields[cell])
        if named.isdisjoint(map(fold, toggles)):
            toggles, others = [], others + toggles
    if not cell and not toggles:
        raise AnalysisError(
            f"This is no grid: none of the columns {listed(fields.columns)} is a toggle. Give each toggle an "
            "on/off column (0/1, -1/+1, true/false, yes/no or on/off), or give one column of cell names such "
            "as 'baseline', 'fuse' and 'fuse+unroll'."
        )
    # A second column for a job, such as `device` beside `target`, may still tell rows apart.
    others += [header for job in ("workload", "target") for header in jobs.get(job, [])[1:]]
    return Columns(times, tuple(toggles), jobs, tuple(others))


def job_of(header: str) -> str | None:
    if header.startswith("Unnamed: "):
        return "skipped"
    counted = _JOB_OF.get(re.sub(r" (id|no|nr|num|number|index|idx)$", "", key(header)))
    return counted if counted in _COUNTED_JOBS else _JOB_OF.get(key(header))


def _is_toggle(column: pd.Series, job: str | None) -> bool:
    if job is None:
        return is_switch(column)
    if job in ("status", "notes") or str(column.name).startswith("Unnamed: "):
        return False
    if job in ("target", "draw", *_COUNTED_JOBS):  # these may count from 0
        if is_switch(column) and column.nunique() == 2 and not is_worded_switch(column):
            _refuse_if_either(column)
        return is_worded_switch(column)
    if job == "skipped" and column.is_unique:
        return False
    return is_switch(column) and column.nunique() > 1


def _refuse_if_either(column: pd.Series) -> None:
    if key(str(column.name)) in ("launch", "round"):
        raise AnalysisError(
            f"The column {quoted(column.name)} could be a toggle or a count of repeats. "
            "Write off and on for a toggle, or count from 1."
        )


def _is_statistic(header: str, column: pd.Series) -> bool:
    return _states_unit(header, column) or not _SPREAD_WORDS.isdisjoint(words(header))


def _cell_column(fields: pd.DataFrame, candidates: list[str], toggles: list[str]) -> str | None:
    found = [header for header in candidates if has_cell_names(fields[header])]
    varying = [header for header in toggles if fields[header].nunique() > 1]
    if varying:
        # Beside toggle columns, cell names either say the same or are the grid while those columns are not.
        names = set(map(fold, toggles))
        repeating = [header for header in found if set() < toggles_named(fields[header]) <= names]
        own_grid = [
            header
            for header in found
            if names.isdisjoint(toggles_named(fields[header]))
            and fields[header].str.contains("+", regex=False).any()
            and fields[header].nunique() > len(fields[varying].drop_duplicates())
        ]
        return next(iter(repeating + own_grid), None)
    found = [header for header in found if job_of(header) == "cell"] or found
    if len(found) > 1:
        raise AnalysisError(f"The columns {listed(found)} could each name the cells. Keep one of them.")
    return next(iter(found), None)


def _states_unit(header: str, column: pd.Series) -> bool:
    if unit_exponent(header) is not None:
        return not TIME_WORDS.isdisjoint(words(header)) or not (is_switch(column) and column.nunique() > 1)
    values = [text for text in column.unique()[:100] if text]
    return sum(value_unit(text) in UNIT_EXPONENTS for text in values) > len(values) / 2


def _time_columns(fields: pd.DataFrame) -> tuple[str, ...]:
    filled = [header for header in fields.columns if (fields[header] != "").any()]
    numeric = [header for header in filled if any(map(is_number, fields[header].unique()[:100]))]
    open_to_time = [
        header
        for header in numeric or filled
        if job_of(header) in (None, "skipped") and _SPREAD_WORDS.isdisjoint(words(header))
    ]
    with_unit = [header for header in open_to_time if _states_unit(header, fields[header])]
    measures = [header for header in open_to_time if job_of(header) is None and not is_switch(fields[header])]
    named = [header for header in measures if not TIME_WORDS.isdisjoint(words(header))]
    central = [header for header in with_unit if _EXTREME_WORDS.isdisjoint(words(header))]
    has_unit_column = any(job_of(header) == "unit" for header in filled)
    found = central or (named if has_unit_column else []) or with_unit or named
    found = found or (measures if has_unit_column else [])
    if all(TIME_WORDS.isdisjoint(words(header)) for header in found):
        found = [*found, *(header for header in named if header not in with_unit)]  # `time` beside `setup_ms`
    if not found and (
        stated := [header for header in fields.columns if header not in numeric and names_time(header)]
    ):
        raise AnalysisError(
            f"The column {quoted(stated[0])} holds no times. Fill in one number for each row."
        )
    if not found:
        advice = f"If {quoted(measures[-1])} holds times, add their unit" if measures else "Add one"
        raise AnalysisError(
            f"None of the columns {listed(fields.columns)} holds times with a known unit. "
            f"{advice}, as in 'time_us' or 'time (ms)'; the units are {UNITS}."
        )
    if len(found) > 1 and not _are_replicates(found):
        raise AnalysisError(
            f"The columns {listed(found)} could each be the time. Keep one; if they are repeats, "
            "name them 'run1_us', 'run2_us' and so on; if they are workloads, give each its own rows."
        )
    return tuple(found)


def _are_replicates(headers: list[str]) -> bool:
    """`run1_us, run2_us`, but not `p50_us, p90_us`, `v1_us, v2_us` or `time_32_us, time_64_us`."""
    parts = [[word for word in words(header) if word not in UNIT_EXPONENTS] for header in headers]
    stems = {frozenset(word for word in one if not word.isdecimal()) for one in parts}
    numbers = sorted([int(word) for word in one if word.isdecimal()] for one in parts)
    counted = any(numbers == [[first + step] for step in range(len(parts))] for first in (0, 1))
    return counted and len(stems) == 1 and stems.pop() <= {*TIME_WORDS, *_REPLICATE_WORDS, *_SAMPLE_WORDS}
