"""The result of `ablate peers`, one row per workload, layout and implementation, as text and as files."""

import dataclasses
import itertools
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from analysis.folder.exports import csv_bytes
from analysis.folder.files import encode
from analysis.folder.record import RawRecord
from analysis.folder.schema import CELL, OK
from analysis.folder.writing import write_bytes
from analysis.formats import UNKNOWN, number, plural, span, times
from analysis.report.printing import open_console, print_lines, print_table, table
from analysis.report.setting import describe_setting
from analysis.stats.contrasts import SENSITIVITY_PERCENTILES, estimated_ratio
from study.peers.subject import PeersSubject
from study.targets.protocol import Setup
from variants.errors import InputError
from variants.peers.floors import COPY

_JSON_FORMAT = 1
_CSV, _JSON = "peers.csv", "peers.json"
# A peer that is not installed or does not take the workload is no fault of the run.
_SOUND = (OK, "missing", "unsupported")
_SETTING = ("target", "kind", "device", "cache", "timing", "compiler", "reconstructed", "method", "versions")


@dataclass(frozen=True)
class Standing:
    """One peer's result for one workload and layout.

    `over_ours` and `over_copy` are its time divided by ours and by the copy's. A low and a high are the
    extremes over the blocks, or for an estimate the 90% range.
    """

    workload: str
    layout: str
    name: str
    status: str  # ok, missing, unsupported, wrong or failed
    time_us: float | None = None  # the median
    low_us: float | None = None
    high_us: float | None = None
    over_ours: float | None = None
    over_copy: float | None = None
    version: str = ""
    over_ours_low: float | None = None  # of the ratios within each block, or each draw
    over_ours_high: float | None = None
    note: str = ""
    reason: str = ""
    warnings: tuple[str, ...] = ()
    blocks_us: tuple[float, ...] = ()
    checked_on: str = ""  # what the gate saw, if not everything


@dataclass(frozen=True)
class Standings:
    setup: Setup
    blocks: int
    seed: int
    rows: Sequence[Standing]

    @property
    def sound(self) -> bool:
        return all(row.status in _SOUND for row in self.rows)

    def json(self) -> bytes:
        about = {name: getattr(self.setup, name) for name in (*_SETTING, "warnings")}
        return encode(
            {"format": _JSON_FORMAT, **about, "blocks": self.blocks, "seed": self.seed, "rows": self.rows}
        )

    def csv(self) -> bytes:
        """Every row says what kind of time it holds. Free text is only in the JSON."""
        names = [field.name for field in dataclasses.fields(Standing)]
        own, common = names[: names.index("note")], ("kind", "cache", "device", "timing", "compiler")
        about = [getattr(self.setup, name) for name in common]
        rows = ([*(getattr(row, name) for name in own), len(row.warnings), *about] for row in self.rows)
        return csv_bytes([[*own, "warnings", *common], *rows])

    def save(self, folder: Path) -> None:
        write_bytes(folder, _CSV, self.csv())
        write_bytes(folder, _JSON, self.json())


def rows_of(subject: PeersSubject, record: RawRecord, case: str) -> Iterator[Standing]:
    """The rows for one workload in one layout. A peer that failed at any point gets no time."""
    measured = record.setup.kind == "measured"

    def bounds(values: np.ndarray) -> list[float]:
        return np.percentile(values, (0, 100) if measured else SENSITIVITY_PERCENTILES).round(4).tolist()

    def bounds_of_ratio(theirs: str, ours: str) -> list[float]:
        if measured:
            return bounds(repeats_us[theirs] / repeats_us[ours])
        _, *ends = estimated_ratio(repeats_us[theirs], repeats_us[ours], [unsure[theirs], unsure[ours]])
        return [round(end, 4) for end in ends]

    rows = []
    repeats_us: dict[str, np.ndarray] = {}
    unsure: dict[str, bool] = {}
    for peer, prepared in zip(subject.peers, record.prepared[case], strict=True):
        outcomes = [each for each in record.outcomes(case) if each.on == prepared.on]
        turns = [each for each in outcomes if each.role == CELL]
        row = Standing(
            *subject.cases[case], peer.name, OK, version=subject.sources[peer.name].version, note=peer.note
        )
        if failed := next((each for each in outcomes if each.status != OK), None):
            status = failed.status if failed.status in (*_SOUND, "wrong") else "failed"
            rows.append(dataclasses.replace(row, status=status, reason=failed.reason))
            continue
        medians_us = tuple(round(statistics.median(each.samples_us), 4) for each in turns)
        repeats_us[peer.name] = np.array(medians_us if measured else turns[0].samples_us)
        unsure[peer.name] = any(each.unsure for each in turns)
        low_us, high_us = bounds(repeats_us[peer.name])
        warnings = (text for each in (prepared, *turns) for text in (*each.warnings, *each.cautions))
        row = dataclasses.replace(
            row,
            time_us=statistics.median(medians_us),
            low_us=low_us,
            high_us=high_us,
            warnings=tuple(dict.fromkeys(warnings)),
            blocks_us=medians_us if measured else (),
            checked_on=prepared.gated_on,
        )
        rows.append(row)
    ours, copy = rows[0], next(row for row in rows if row.name == COPY)
    for row in rows:
        if row.time_us and copy.time_us:
            row = dataclasses.replace(row, over_copy=round(row.time_us / copy.time_us, 4))
        if row.time_us and ours.time_us:
            low, high = bounds_of_ratio(row.name, ours.name)
            over_ours = round(row.time_us / ours.time_us, 4)
            row = dataclasses.replace(row, over_ours=over_ours, over_ours_low=low, over_ours_high=high)
        yield row


def reserve_folder(folder: Path) -> None:
    """Creates the folder now, so that a bad --out is refused before the timing."""
    if taken := [name for name in (_CSV, _JSON) if (folder / name).exists()]:
        raise InputError(f"{folder / taken[0]} exists and is never overwritten. Choose another --out.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot make the folder {folder}: {error.strerror}. Choose another --out."
        ) from error


def print_standings(standings: Standings) -> None:
    console, setup, rows = open_console(), standings.setup, standings.rows
    if setup.kind == "measured":
        basis, unit, spread = f"Medians of {plural(standings.blocks, 'block')}", "µs", "over blocks"
    else:
        basis, unit, spread = "A prediction: no card ran these", "estimated µs", "90% range"
    print_lines(console, [f"{describe_setting(setup)}. {basis}."])
    for case, own in itertools.groupby(rows, lambda row: f"{row.workload}, {row.layout}"):
        header = [case, unit, spread, "time / ours", spread, "time / copy"]
        print_table(console, table("", "", "", header, ([row.name, *_figures(row)] for row in own)))
    lines = [f"{' '.join(filter(None, [row.name, row.version]))}: {row.note}." for row in rows]
    lines += [f"{row.name} is {row.status}: {row.reason}" for row in rows if row.reason]
    if any(row.checked_on for row in rows):
        lines.append("Large launches were checked on some of their programs; peers.json says on which.")
    lines += [f"Warning: {warning}" for warning in setup.warnings]
    lines += [f"Warning for times marked *: {warning}" for row in rows for warning in row.warnings]
    print_lines(console, dict.fromkeys(lines))


def _figures(row: Standing) -> list[str]:
    if row.time_us is None:
        return [row.status, "", "", "", ""]
    ours, copy = (UNKNOWN if ratio is None else times(ratio) for ratio in (row.over_ours, row.over_copy))
    time = number(row.time_us) + ("*" if row.warnings else "")
    return [time, _span(row.low_us, row.high_us), ours, _span(row.over_ours_low, row.over_ours_high), copy]


def _span(low: float | None, high: float | None) -> str:
    return "" if low is None or high is None else span(number(low), number(high))
