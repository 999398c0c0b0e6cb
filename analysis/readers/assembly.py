"""The last step of every import: rows of times become one time per cell and block, labelled imported."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real

import pandas as pd

from analysis.errors import AnalysisError
from analysis.readers.headers import fold
from analysis.readers.rivals import alternatives
from analysis.readers.switches import cell_names, check_toggles
from analysis.readers.wording import listed, quoted
from analysis.results import BASELINE, Level, Results, ToggleInfo

SERIES = ["workload", "target", "cache"]
_DEFAULTS = {"role": "cell", **dict.fromkeys([*SERIES, "block", "stated_kind", "failure", "reason"], "")}
NO_INTERVALS = "Each cell's time is the median of its repeats, which are not independent blocks."
ESTIMATED, LEFT_OUT = "estimated", "unsupported"
ESTIMATE = re.compile(r"(est(imate[ds]?)?|pred(icted|ictions?)?|sim(ulated)?|modell?ed)\b|估[计算]|预测|仿真")
_MEASURED = frozenset({"measured", "measurement", "imported", "实测"})


@dataclass(frozen=True)
class ImportOptions:
    """The user's answers for a table that could be read in two ways."""

    time: str | None = None  # the column of times
    unit: str | None = None  # their unit, where the table states none
    by: Sequence[str] = ()  # columns that separate workloads; with `none` among them, no other does
    toggles: Sequence[str] = ()
    max_error: float | None = None  # a row with a larger error counts as wrong

    def __post_init__(self) -> None:
        if self.max_error is not None and not (isinstance(self.max_error, Real) and self.max_error >= 0):
            raise AnalysisError(f"--max-error {self.max_error!r} is no error. Give a number, 0 or more.")

    @classmethod
    def of(
        cls,
        time: str | None,
        unit: str | None,
        by: Sequence[str],
        toggles: Sequence[str],
        max_error: float | None = None,
    ) -> "ImportOptions":
        """As users give them: `by` may be one name, and `toggles` one text with commas."""
        names = toggles.split(",") if isinstance(toggles, str) else toggles
        by = (by,) if isinstance(by, str) else tuple(by)
        return cls(time, unit, by, tuple(filter(None, map(str.strip, names))), max_error)


def imported_results(
    switches: pd.DataFrame,
    rows: pd.DataFrame,
    workloads: pd.DataFrame,
    *,
    time: str,
    repeats: str,
    method: str,
    unused: Sequence[str] = (),
    warnings: Sequence[str] = (),
    provenance: Mapping[str, str] | None = None,
    shortest_ladder: int = 3,
    has_alternatives: bool = False,
    reading: Sequence[str] = (),
) -> Results:
    """`switches` has a 0/1 column per toggle, and `workloads` the columns of text that separate workloads.

    `rows` has `time_us`, NaN where there is none, and may have `target`, `cache` and `role`; `block`, any
    label that the rows of one independent pass share; `failure`, the status of a row that failed; the
    `reason` for an absent time; and `stated_kind`, what the file calls a time that is no measurement.
    `time`, `repeats`, `unused` and `reading` go into the account of how the file was read.
    With `has_alternatives`, toggles that are never on together exclude each other, and leave no gap.
    """
    rows = rows.assign(**{name: value for name, value in _DEFAULTS.items() if name not in rows})
    if rows["time_us"].isna().all():
        reason = rows["reason"].iloc[0]
        raise AnalysisError("No row has a usable time." + (f" The first: {reason}" if reason else ""))
    varying, held_on, held_off = split_toggles(switches)
    if ladder := _is_ladder(varying) and varying.shape[1] >= shortest_ladder:
        varying = varying[varying.drop_duplicates().sum().sort_values(ascending=False).index]
    groups = alternatives(varying) if has_alternatives else []
    excludes = {name: tuple(one for one in group if one != name) for group in groups for name in group}
    rows = _keep_kinds_apart(rows).assign(cell=cell_names(varying), workload=_workload_names(workloads))
    timings = _medians(rows).assign(kind="imported")
    states = varying.groupby(rows["cell"].to_numpy()).first()
    timings = pd.concat([timings, states.loc[timings["cell"]].reset_index(drop=True)], axis=1)
    order = [*SERIES, "kind", "cell", *varying, "role", "block", "status", "time_us", "reason"]
    unstated = [name for name in (*SERIES, "block") if (rows[name] == "").all()]
    apart = [*workloads, *(name for name in ("target", "cache") if rows[name].nunique() > 1)]
    count = len(rows[SERIES].drop_duplicates())
    return Results(
        timings=timings[order].drop(columns=unstated),
        toggles=tuple(ToggleInfo(name, excludes=excludes.get(name, ())) for name in varying),
        held_on=held_on,
        method=method,
        provenance=dict(provenance or {}),
        warnings=(
            *_kind_warnings(rows),
            *warnings,
            *([f"Never on, and so left out: {listed(held_off)}."] if held_off else []),
        ),
        workload_fields=_workload_fields(workloads.set_axis(rows["workload"])),
        ladder=ladder,
        reading=(
            f"Times: {time}.",
            f"Toggles: {listed(varying, 12)}{', each added to those before it' if ladder else ''}.",
            *(f"{listed(group, 12)} are never on together, so they are alternatives." for group in groups),
            f"Workloads: {count}, told apart by {listed(apart)}." if count > 1 else "Workloads: one.",
            f"Repeats: {repeats}.",
            *reading,
            *([f"Not used: {listed(unused)}."] if unused else []),
        ),
    )


def _is_ladder(switches: pd.DataFrame) -> bool:
    cells = switches.drop_duplicates()
    steps = list(range(cells.shape[1] + 1))
    return sorted(cells.sum(axis=1)) == steps and sorted(cells.sum()) == steps[1:]


def stated_kind(text: str) -> str:
    """Empty for a measurement, `estimated` for any word that means an estimate, and else the folded text."""
    folded = fold(text)
    return ESTIMATED if ESTIMATE.match(folded) else "" if folded in _MEASURED else folded


def is_kind(text: str) -> bool:
    return bool(text) and stated_kind(text) in ("", ESTIMATED, "published")


def split_toggles(switches: pd.DataFrame) -> tuple[pd.DataFrame, tuple[str, ...], tuple[str, ...]]:
    """The columns that vary, the names of those always on, and of those always off."""
    varying = switches.loc[:, switches.nunique() > 1]
    if varying.shape[1] == 0:
        raise AnalysisError(
            "This is no grid: no toggle is on in some rows and off in others. It takes at least two cells, "
            f"such as '{BASELINE}' and one with a toggle on, and every toggle has to be named."
        )
    check_toggles(list(varying))
    held = [name for name in switches if name not in varying]
    held_on = tuple(name for name in held if switches[name].iloc[0])
    return varying, held_on, tuple(name for name in held if name not in held_on)


def _workload_names(parts: pd.DataFrame) -> list[str]:
    """`batch=32,dim=2048`. The values of a column named `workload`, `table` or nothing stand alone."""
    starts = ["" if re.fullmatch(r"workload|table|Unnamed: \d+", name) else f"{name}=" for name in parts]
    rows = parts.to_numpy().tolist()
    return [",".join(start + text for start, text in zip(starts, row, strict=True) if text) for row in rows]


def _workload_fields(parts: pd.DataFrame) -> dict[str, dict[str, Level]]:
    """Columns that are always equal, such as the sides of a square matrix, are one field: `M=N=K`."""
    parts = parts[~parts.index.duplicated()]
    if list(parts) in ([], ["workload"], ["table"]) or any(name.startswith("Unnamed: ") for name in parts):
        return {}
    names = {"=".join(other for other in parts if parts[other].equals(parts[name])): name for name in parts}
    return {
        str(workload): {joined: _level(row[name]) for joined, name in names.items() if row[name]}
        for workload, row in parts.iterrows()
    }


def _level(text: str) -> Level:
    """1.024 stays text, since it may stand for 1024."""
    number = re.fullmatch(r"\d{1,18}|(0\.\d+|\d{1,18}\.(?!\d{3}$)\d+)", text, re.ASCII)
    return text if not number else float(text) if number[1] else int(text)


def _keep_kinds_apart(rows: pd.DataFrame) -> pd.DataFrame:
    """Marks the times that the file says are not measurements.

    Their kind goes into the target's name, which every output shows. They lose their blocks, and so get no
    confidence interval.
    """
    stated = rows["stated_kind"] != ""
    labelled = (rows["target"] + " (" + rows["stated_kind"] + ")").where(
        rows["target"] != "", rows["stated_kind"] + " figures"
    )
    return rows.assign(target=rows["target"].mask(stated, labelled), block=rows["block"].mask(stated, ""))


def _kind_warnings(rows: pd.DataFrame) -> list[str]:
    return [
        f"The file calls {'its' if count == len(rows) else 'some'} times {quoted(kind)}. They are not "
        "measurements: each cell's is the median of its rows, and gets no confidence interval."
        for kind, count in rows["stated_kind"].value_counts().items()
        if kind
    ]


def _medians(rows: pd.DataFrame) -> pd.DataFrame:
    """One row per cell and block. If any of its rows failed, it fails, since its other times are doubtful."""
    rows = rows.assign(block=rows.groupby(SERIES, sort=False)["block"].transform(_block_numbers))
    keys = [*SERIES, "cell", "role", "block"]
    rows["time_us"] = rows.groupby(keys, sort=False)["time_us"].transform("median")
    rows = rows[(rows["failure"] != LEFT_OUT) | rows["time_us"].isna()]
    worst_first = rows["failure"].replace(LEFT_OUT, " ").sort_values(ascending=False, kind="stable")
    timings = rows.loc[worst_first.index].drop_duplicates(keys).sort_index()
    failed = timings["failure"] != ""
    timed = timings["time_us"].notna() & ~failed
    return timings.assign(
        status=timed.map({True: "ok", False: "missing"}).mask(failed, timings["failure"]),
        time_us=timings["time_us"].where(timed),
        reason=timings["reason"].mask(timed, ""),
    ).reset_index(drop=True)


def _block_numbers(labels: pd.Series) -> pd.Series:
    """Blocks count from 0 in the order of their labels, with `run 10` after `run 9`."""
    ordered = sorted(labels.unique(), key=lambda label: (len(label), label))
    return labels.map({label: number for number, label in enumerate(ordered)}).astype("int64")
