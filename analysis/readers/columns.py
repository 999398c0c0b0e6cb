"""The job of each column in a user's table, from the options, its header and its values."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from analysis.errors import AnalysisError
from analysis.readers import headers, switches
from analysis.readers.assembly import ImportOptions, is_kind
from analysis.readers.checks import check_job
from analysis.readers.headers import TIME_WORDS, UNIT_EXPONENTS, fold, key, subject, unit_exponent, words
from analysis.readers.numbers import FAILURE, NO_VALUE, is_number, value_unit
from analysis.readers.switches import baseline_among, has_cell_names, is_switch, toggles_named
from analysis.readers.wording import listed, quoted
from analysis.results import BASELINE

NO_OTHERS = "none"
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
_EXTREME = re.compile(r"\b(min|max|low|high|lower|upper|[pq] \d+)\b")
_OF_THE_KERNEL = re.compile(
    r"((kernel|gpu|npu|cuda|device|wall|total|step|call|fwd|bwd|forward|backward|exec|execution|run|best|in|per"
    r"|iter|min|max|est|estimated|predicted|measured|sample|rep|trial|[tyrp]|\d+)( |$))*"
)
_OVERHEAD = re.compile("compil|build|setup|warm ?up|tun(e|ing)|jit|init|编译")
_REPEAT_WORDS = {"t", "r", "run", "rep", "repeat", "replicate", "trial", "block"}
SAMPLE_WORDS = frozenset({"sample", "iter", "iteration", "round", "launch"})
CALLS = re.compile("(num |of )?(calls|instances|iterations|samples|launches)( column \\d+| usercounters)?")


@dataclass(frozen=True)
class Columns:
    times: dict[str, str]  # each with its cell's name if cells are columns; else several are repeats
    toggles: list[str]
    by: list[str]
    jobs: dict[str, list[str]]
    others: list[str]

    @property
    def are_cells(self) -> bool:
        return any(self.times.values())

    def one(self, job: str) -> str | None:
        return self.jobs[job][0] if job in self.jobs else None


def named_columns(fields: pd.DataFrame, option: str, names: Sequence[str]) -> list[str]:
    """The headers that an option's values stand for."""
    spelled = {spell(header): header for spell in (key, fold) for header in fields}
    found = {name: spelled.get(fold(name)) or spelled.get(key(name)) for name in names}
    for name, header in found.items():
        if not header and (option, name) != ("--by", NO_OTHERS):
            raise AnalysisError(f"{option}: there is no column {quoted(name)}, only {listed(fields, 20)}.")
    return list(dict.fromkeys(filter(None, found.values())))


def find_columns(fields: pd.DataFrame, options: ImportOptions) -> Columns:
    timed = named_columns(fields, "--time", [options.time] if options.time else [])
    by = named_columns(fields.drop(columns=timed), "--by", options.by)
    free = fields.drop(columns=[*by, *timed])
    times = dict.fromkeys(timed, "") or _cells_as_columns(free, options.toggles)
    wide = any(times.values())
    asked = {} if wide else {fold(name): name for name in options.toggles}
    given = [header for header in free if fold(header) in asked]
    times = times or dict.fromkeys(_time_columns(free.drop(columns=given), options), "")
    jobs = {job: [header] for header in by if (job := job_of(header)) in ("workload", "target", "cache")}
    by = [header for header in by if [header] not in jobs.values()]
    toggles, others = given, []
    # Where the columns before the cells tell the rows apart, the numbers after them are further results.
    before = fields.iloc[:, : min(map(list(fields).index, times))]
    before = before[[header for header in before if wide and not _job(fields[header], times)]]
    results = _measures(fields.drop(columns=before)) if before.size and not before.duplicated().any() else []
    for header in free.columns.drop([*times, *given], errors="ignore"):
        column = fields[header]
        if (column == "").all():
            continue
        job = _job(column, times) or ("derived" if header in results else None)
        if not (asked or wide) and _is_toggle(column, job):
            toggles.append(header)
        elif job and not (job in jobs and job in ("workload", "target")):
            jobs.setdefault(job, []).append(header)
        else:
            others.append(header)
    # Only a column that shows cell names counts as one. A `kernel` or `name` column may hold anything.
    others = [*jobs.pop("cell", []), *others]
    if not wide and (cell := _cell_column(fields, others, toggles)):
        jobs["cell"] = [cell]
        others.remove(cell)
        if toggles_named(fields[cell]).isdisjoint(map(fold, toggles)):
            toggles, others = [], others + toggles
    elif asked:
        named_columns(free, "--toggles", options.toggles)
    if not (wide or toggles or "cell" in jobs):
        raise AnalysisError(
            f"This is no grid: none of the columns {listed(fields)} is a toggle. Give each toggle an on/off "
            "column (0/1, yes/no, ticks), or name the cells in a column: 'baseline', 'fuse', 'fuse+unroll'. "
            "If a column names two versions, pass the new one's name to --toggles."
        )
    return Columns(times, toggles, by, jobs, others)


def job_of(header: str) -> str | None:
    if header.startswith("Unnamed: "):
        return "counter"
    counted = _JOB_OF.get(re.sub(r" (id|no|nr|num|number|index|idx)$", "", key(header)))
    return counted if counted in _COUNTED_JOBS else _JOB_OF.get(key(header))


def cell_mentioned(header: str, times: dict[str, str]) -> str | None:
    """The column of times that a column such as `fused_mem_gb` or `fused ok` goes with."""
    found = [one for one, cell in times.items() if cell and f" {key(subject(one))} " in f" {key(header)} "]
    return max(found, key=len, default=None)


def _job(column: pd.Series, times: dict[str, str]) -> str | None:
    """The header's job, if the values bear it out."""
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
        beside = bool(_EXTREME.search(key(header)) or cell_mentioned(header, times))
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


def _is_toggle(column: pd.Series, job: str | None) -> bool:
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


def _cell_column(fields: pd.DataFrame, candidates: list[str], toggles: list[str]) -> str | None:
    found = [header for header in candidates if has_cell_names(fields[header])]
    if varying := [header for header in toggles if fields[header].nunique() > 1]:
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
    versions = {header: fields[header].unique() for header in candidates}
    found = found or [one for one, names in versions.items() if len(names) > 1 and baseline_among(names)]
    found = [header for header in found if job_of(header) == "cell"] or found
    if len(found) > 1:
        raise AnalysisError(f"The columns {listed(found)} could each name the cells. Pass the rest to --by.")
    return next(iter(found), None)


def states_unit(column: pd.Series) -> bool:
    values = [text for text in column.unique()[:100] if is_number(text)]
    in_values = sum(value_unit(text) in UNIT_EXPONENTS for text in values) > len(values) / 2
    return in_values or unit_exponent(str(column.name)) is not None


def _measures(fields: pd.DataFrame) -> list[str]:
    """The columns that could hold times."""
    return [
        header
        for header, column in fields.items()
        if job_of(header) is None
        and any(is_number(text) or FAILURE.match(fold(text)) for text in column.unique()[:100])
        and not (is_switch(column) and (column.nunique() > 1 or not headers.names_time(header)))
        and not (_is_derived(column) or check_job(column, False) == "status")
    ]


def _cells_as_columns(fields: pd.DataFrame, toggles: Sequence[str]) -> dict[str, str]:
    """As in `N, baseline, fuse, fuse+unroll` or `rows, before, after`: each column's cell, or nothing."""
    measures = _measures(fields)
    names = {header: subject(header) for header in measures if subject(header)}
    asked = {fold(subject(name)) for name in toggles}
    first = baseline_among([name for name in names.values() if fold(name) not in asked])
    start = [header for header in names if names[header] == first]
    if len(start) > 1:
        raise AnalysisError(f"The columns {listed(start)} could each be the baseline's time. Keep one.")
    # Where `baseline` has a `baseline_mem` beside it, `fused_mem` is no cell either.
    for name in [key(name) for name in names.values() if first and name != first and "+" not in name]:
        shape = re.sub(rf"\b{re.escape(key(str(first)))}\b", ".+", name)
        alike = [header for header in names if re.fullmatch(shape, key(names[header]))]
        names = {one: names[one] for one in names if one not in alike or len(alike) < 2 or ".+" not in shape}
    lacks = switches.left_out(list(names.values()), toggles)
    known = asked or toggles_named(name for name in names.values() if "+" in name)
    sure = [one for one in names if names[one] in (first, *lacks) or toggles_named([names[one]]) <= known]
    has_rows = (_is_toggle(column, job_of(name)) or has_cell_names(column) for name, column in fields.items())
    if not sure or (not known and any(has_rows)):
        return {}
    if toggles:  # the one other column of times, whatever its name, is the baseline
        rest = [header for header in names if header not in sure and header != fields.columns[0]]
        rest = [one for one in rest if not fields[one].str.fullmatch(r"\d+(\.0*)?").all()] or rest
        start = start or rest[:1] * (len(rest) == 1)
        cells = [*start, *sure]
    else:
        if states_unit(fields[sure[0]]):
            cells = [header for header in names if header in sure or states_unit(fields[header])]
            doubtful = [header for header in cells if header not in sure and _OVERHEAD.search(key(header))]
        else:
            cells = list(names)[list(names).index(sure[0]) :]
            doubtful = cells[cells.index(sure[-1]) + 1 :]
        if len(cells) > 2 and doubtful:
            raise AnalysisError(
                f"Cells seem to be columns, but {listed(doubtful)} could hold their times or something else. "
                "Pass the toggles, or the one column to compare with the baseline, to --toggles."
            )
    found = {header: BASELINE if header in start else names[header] for header in cells}
    return found if len(found) > 1 else {}


def _time_columns(fields: pd.DataFrame, options: ImportOptions) -> list[str]:
    measures = _measures(fields)
    with_unit = [header for header in measures if states_unit(fields[header])]
    named = [header for header in measures if not TIME_WORDS.isdisjoint(words(header))]
    found = [header for header in measures if header in (*with_unit, *named)]
    if any(header in named and _is_plain(header) for header in with_unit):
        found = with_unit
    if UNIT in fields or (options.unit and not any(map(headers.is_rate, fields))):
        found = found or [header for header in measures if fields[header].nunique() > 1] or measures
    # `min_us` and `max_us` describe `mean_us`, but `min_us` alone does not describe `compile_s`.
    central = [header for header in found if not _EXTREME.search(key(header))]
    bracketed = len(found) > 2 and len(set(map(unit_exponent, found))) == 1
    if len(central) == 1 and (_is_plain(central[0]) or bracketed):
        found = central
    if len(found) > 1 and not _are_replicates(found):
        raise AnalysisError(
            f"The columns {listed(found)} could each be the time. Choose one with --time. If they are cells, "
            "list all but the baseline with --toggles, and any that describe the workload with --by. "
            "If they are repeats, name them 'run1_us', 'run2_us' and so on."
        )
    if found and not _is_doubtful(found[0]):
        return found
    if not measures and (stated := [header for header in fields if unit_exponent(header) is not None]):
        raise AnalysisError(f"The column {quoted(stated[0])} holds no times. Fill in a number for each row.")
    raise AnalysisError(
        (f"{quoted(found[0])} could be a rate or an overhead. " if found else "")
        + f"None of the columns {listed(fields)} clearly holds times with a known unit. Name the column with "
        f"--time and its unit with --unit: {headers.UNITS}. If cells are columns, list all but the baseline "
        "with --toggles. A rate, such as GB/s, has to be turned into a time first."
    )


def _is_plain(header: str) -> bool:
    """Whether the header says no more than that this is the kernel's time."""
    return bool(_OF_THE_KERNEL.fullmatch(key(subject(header))))


def _is_doubtful(header: str) -> bool:
    """`events_sec` and `ops_ms` may count something in a unit of time, and `compile_ms` is no launch's."""
    counted = re.search(r"[^\W\d_][ _](s|secs?)$|[a-z]s[ _][nuμm]s$", fold(header))
    rate = counted and TIME_WORDS.isdisjoint(words(header)) and not _is_plain(header)
    return bool(rate or _OVERHEAD.search(key(header)))


def _are_replicates(names: list[str]) -> bool:
    """`run1_us, run2_us`, but not `p50_us, p90_us`, `v1_us, v2_us` or `time_32_us, time_64_us`."""
    parts = [[word for word in words(header) if word not in UNIT_EXPONENTS] for header in names]
    stems = {frozenset(word for word in one if not word.isdecimal()) for one in parts}
    numbers = sorted([int(word) for word in one if word.isdecimal()] for one in parts)
    counted = any(numbers == [[first + step] for step in range(len(parts))] for first in (0, 1))
    return counted and len(stems) == 1 and stems.pop() <= {*TIME_WORDS, *_REPEAT_WORDS, *SAMPLE_WORDS}
