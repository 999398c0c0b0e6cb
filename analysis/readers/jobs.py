"""What one column of a user's table is for, by its header and its values."""

import re

import pandas as pd

from analysis.errors import AnalysisError
from analysis.readers import headers
from analysis.readers.assembly import is_kind
from analysis.readers.checks import check_job
from analysis.readers.headers import UNIT_EXPONENTS, fold, key, subject, unit_exponent
from analysis.readers.numbers import FAILURE, NO_VALUE, is_number, value_unit
from analysis.readers.switches import is_switch
from analysis.readers.versions import versions_by_stem
from analysis.readers.wording import quoted

UNIT = "unit of the time"
_JOBS = {
    "workload": "workload, workloads, 负载",
    "target": "target, device, chip, 设备",
    **{job: job for job in ("cache", "kind", "role", "draw", "reason", "block")},
    "unit": UNIT,
    "cell": "cell, cells, variant, config, configuration, name, toggles, optimizations, kernel, step, 配置",
    "replicate": "replicate, replication, rep, repeat, repetition, run, trial, seed, 重复, 轮次",
    "sample": "sample, iteration, iter, round, launch",
    "notes": "note, notes, comment, comments, remark, remarks, description, outlier, bemerkung, "
    "kommentar, 备注, 说明",
    "counter": ", id, index, row, no, order, position, 序号",
    "date": "date, timestamp, 日期",
}
_JOB_OF = {header: job for job, names in _JOBS.items() for header in names.split(", ")}
_COUNTED_JOBS = ("block", "replicate", "sample")
_DERIVED = re.compile(
    r"\b(std|stdd?ev|sd|sem|stderr|err|error|ci|iqr|mad|var|variance|deviation|spread|delta|diff|saved"
    r"|speed ?up|gain|ratio|improvement|noise|accuracy|标准差|加速比)\b"
)
EXTREME = re.compile(r"\b(min|max|low|high|lower|upper|[pq] \d+)\b")
CALLS = re.compile("(num |of )?(calls|instances|iterations|samples|launches)( column \\d+| usercounters)?")


def job_of(header: str) -> str | None:
    if header.startswith("Unnamed: "):
        return "counter"
    counted = _JOB_OF.get(re.sub(r" (id|no|nr|num|number|index|idx)$", "", key(header)))
    return counted if counted in _COUNTED_JOBS else _JOB_OF.get(key(header))


def cell_mentioned(header: str, times: dict[str, str]) -> str | None:
    """The column of times that a column such as `fused_mem_gb` or `fused ok` goes with."""
    names = {one: subject(one) for one, cell in times.items() if cell}
    # Of `kernel_before` and `kernel_after`, other columns repeat the version alone.
    versions = next(iter(versions_by_stem(names.values()).values()), {})
    spelled = [(one, key(part)) for one, name in names.items() for part in (name, versions.get(name, name))]
    found = [one for one, name in spelled if f" {name} " in f" {key(header)} "]
    return max(found, key=len, default=None)


def column_job(column: pd.Series, times: dict[str, str]) -> str | None:
    """The column's job: the one that its header suggests, if its values agree.

    A `derived` column, such as a spread or a rate, goes with the time and does not describe a workload.
    """
    header, wide = str(column.name), any(times.values())
    job, texts = job_of(header), set(map(fold, column.unique())) - NO_VALUE
    if job == "kind" and not any(map(is_kind, texts)):
        return None  # the user's own sort of kind, such as prefill or decode
    if job == "counter" or (job is None and header.endswith(("Id", " ID"))):
        counts = column.is_unique and all(text.isdecimal() for text in texts)
        sizes = counts and wide and max(map(float, texts), default=0) > len(column)
        return "counter" if counts and not sizes else None
    if job or (job := check_job(column, wide)) or is_switch(column):
        return job
    if wide:
        beside = bool(EXTREME.search(key(header)) or cell_mentioned(header, times))
    else:
        beside = headers.names_time(header) and len(texts) > len(column) / 2
    return "derived" if beside or states_unit(column) or _is_derived(column) else None


def _is_derived(column: pd.Series) -> bool:
    """A spread, a ratio or a rate: it goes with the time, and describes no workload."""
    header, texts = str(column.name), set(map(fold, column.unique()[:100])) - NO_VALUE
    ratios = bool(texts) and all(re.fullmatch(r"[-+−]?[\d.,]+ ?[x×%]( \w+)?", text) for text in texts)
    named = _DERIVED.search(key(header)) or CALLS.fullmatch(key(header))
    worded = len(texts) > 1 and all(map(str.isalpha, texts))  # as under `ci`: green and red
    return ratios or "%" in header or headers.is_rate(header) or bool(named and not worded)


def is_toggle(column: pd.Series, job: str | None) -> bool:
    if job in ("status", "failure", "notes", "counter") or str(column.name).startswith("Unnamed: "):
        return False
    if job is None or not is_switch(column):
        return is_switch(column)
    from_zero = any(re.fullmatch(r"0[.,0e+]*", fold(text)) for text in column.unique())
    either = job == "target" or key(str(column.name)) in ("launch", "round")
    if either and from_zero and column.nunique() == 2:
        raise AnalysisError(
            f"The column {quoted(column.name)} could be a toggle or a count of devices or repeats. List it "
            "with the other toggles in --toggles, or leave it out of that list."
        )
    return column.nunique() > 1 and not (from_zero and job in ("draw", *_COUNTED_JOBS))


def states_unit(column: pd.Series) -> bool:
    values = [text for text in column.unique()[:100] if is_number(text)]
    in_values = sum(value_unit(text) in UNIT_EXPONENTS for text in values) > len(values) / 2
    return in_values or unit_exponent(str(column.name)) is not None


def measured_columns(fields: pd.DataFrame) -> list[str]:
    """The columns that could hold times."""
    return [
        header
        for header, column in fields.items()
        if job_of(header) is None
        and any(is_number(text) or FAILURE.match(fold(text)) for text in column.unique()[:100])
        and not (is_switch(column) and (column.nunique() > 1 or not headers.names_time(header)))
        and not (_is_derived(column) or check_job(column, False) == "status")
    ]
