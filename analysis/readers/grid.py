"""The last step of every import: rows of times become one time per cell and block, labelled imported."""

from collections.abc import Mapping, Sequence

import pandas as pd

from analysis.errors import AnalysisError
from analysis.readers.switches import cell_names, check_toggles
from analysis.readers.wording import listed, quoted
from analysis.results import BASELINE, Results, ToggleInfo

SERIES = ["workload", "target", "cache"]
_DEFAULTS = {
    "workload": "",
    "target": "",
    "cache": "",
    "role": "cell",
    "block": "",
    "stated_kind": "",
    "reason": "",
}
NO_INTERVALS = "Each cell's time is the median of its repeats, which are not independent blocks."


def imported_results(
    switches: pd.DataFrame,
    rows: pd.DataFrame,
    *,
    method: str,
    warnings: Sequence[str] = (),
    device: str = "",
    provenance: Mapping[str, str] | None = None,
) -> Results:
    """`switches` has a 0/1 column per toggle. `rows` has `time_us`, NaN where there is none, and may have:

    - `workload`, `target`, `cache`, `role`, and the `reason` for an absent time;
    - `block`, any label that rows from one independent pass share;
    - `stated_kind`, what the file calls the time, if that is not a measurement.
    """
    rows = rows.assign(**{name: value for name, value in _DEFAULTS.items() if name not in rows})
    if rows["time_us"].isna().all():
        reason = rows["reason"].iloc[0]
        raise AnalysisError("No row has a usable time." + (f" The first: {reason}" if reason else ""))
    varying, held_on, held_off = split_toggles(switches)
    rows = _keep_kinds_apart(rows).assign(cell=cell_names(varying))
    timings = _medians(rows).assign(kind="imported")
    states = varying.groupby(rows["cell"].to_numpy()).first()
    timings = pd.concat([timings, states.loc[timings["cell"]].reset_index(drop=True)], axis=1)
    order = [*SERIES, "kind", "cell", *varying, "role", "block", "status", "time_us", "reason"]
    unstated = [name for name in (*SERIES, "block") if (rows[name] == "").all()]
    notes = [*_kind_warnings(rows), *warnings]
    if held_off:
        notes.append(f"Never on, and so left out: {listed(held_off)}.")
    return Results(
        timings=timings[order].drop(columns=unstated),
        toggles=tuple(map(ToggleInfo, varying)),
        held_on=held_on,
        device=device,
        method=method,
        provenance=dict(provenance or {}),
        warnings=tuple(notes),
    )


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


def workload_names(parts: pd.DataFrame) -> pd.Series:
    """`batch=32,dim=2048` from columns of text. The values of a column named `workload` stand alone."""
    pieces = [
        parts[name].map(lambda text, name=name: f"{name}={text}" if text and name != "workload" else text)
        for name in parts
    ]
    names = [",".join(filter(None, row)) for row in zip(*pieces, strict=True)]
    return pd.Series(names, index=parts.index, dtype=object)


def _keep_kinds_apart(rows: pd.DataFrame) -> pd.DataFrame:
    """The kind goes into the target's name, which every output shows; without blocks there is no interval."""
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
    numbered = rows.groupby(SERIES, sort=False)["block"].transform(lambda labels: _block_numbers(labels))
    groups = rows.assign(block=numbered).groupby([*SERIES, "cell", "role", "block"], sort=False)
    timings = groups.agg(time_us=("time_us", "median"), reason=("reason", "first")).reset_index()
    timed = timings["time_us"].notna()
    return timings.assign(
        status=timed.map({True: "ok", False: "missing"}), reason=timings["reason"].mask(timed, "")
    )


def _block_numbers(labels: pd.Series) -> pd.Series:
    """Blocks count from 0 in the order of their labels, with `run 10` after `run 9`."""
    ordered = sorted(labels.unique(), key=lambda label: (len(label), label))
    return labels.map({label: number for number, label in enumerate(ordered)}).astype("int64")
