"""The *job* of each column in a user's table, such as time, toggle, workload or block.

It follows from the options, the column's header and its values.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from analysis.errors import AnalysisError
from analysis.readers.assembly import ImportOptions
from analysis.readers.headers import fold, key
from analysis.readers.jobs import column_job, is_toggle, job_of, measured_columns
from analysis.readers.switches import baseline_among, has_cell_names, toggles_named
from analysis.readers.time_columns import cells_as_columns, time_columns, versions_as_columns
from analysis.readers.wording import listed, quoted

NO_OTHERS = "none"


@dataclass(frozen=True)
class Columns:
    # The headers of the times, each with its cell's name. If the names are empty, the columns are repeats.
    times: dict[str, str]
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
    is_stem = bool(options.time) and key(str(options.time)) not in map(key, fields)
    versions = versions_as_columns(fields, options) if is_stem else {}
    timed = named_columns(fields, "--time", [options.time] if options.time and not versions else [])
    by = named_columns(fields.drop(columns=timed), "--by", options.by)
    free = fields.drop(columns=[*by, *timed])
    times = versions or dict.fromkeys(timed, "") or cells_as_columns(free, options.toggles)
    times = times or versions_as_columns(free, options)
    wide = any(times.values())
    asked = {} if wide else {fold(name): name for name in options.toggles}
    given = [header for header in free if fold(header) in asked]
    times = times or dict.fromkeys(time_columns(free.drop(columns=given), options), "")
    jobs = {job: [header] for header in by if (job := job_of(header)) in ("workload", "target", "cache")}
    by = [header for header in by if [header] not in jobs.values()]
    toggles, others = given, []
    # Where the columns before the cells tell the rows apart, the numbers after them are further results.
    before = fields.iloc[:, : min(map(list(fields).index, times))]
    before = before[[header for header in before if wide and not column_job(fields[header], times)]]
    results = (
        measured_columns(fields.drop(columns=before)) if before.size and not before.duplicated().any() else []
    )
    for header in free.columns.drop([*times, *given], errors="ignore"):
        column = fields[header]
        if (column == "").all():
            continue
        job = column_job(column, times) or ("derived" if header in results else None)
        if not (asked or wide) and is_toggle(column, job):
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


def _cell_column(fields: pd.DataFrame, candidates: list[str], toggles: list[str]) -> str | None:
    found = [header for header in candidates if has_cell_names(fields[header])]
    if varying := [header for header in toggles if fields[header].nunique() > 1]:
        # Cell names either repeat what the on/off columns say, or define the grid in their place.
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
