"""The result of `ablate peers`, one row per workload, layout and implementation, as text and as files."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table

from analysis.folder.files import encode
from analysis.folder.recorder import csv_bytes
from analysis.folder.writing import write_bytes
from analysis.formats import UNKNOWN, number, plural, printable, span, times
from analysis.report.setting import describe_setting
from study.targets.protocol import Setup
from variants.errors import InputError

FORMAT = 1
COPY, EMPTY = "copy", "empty kernel"
_CSV, _JSON = "peers.csv", "peers.json"
# A peer that is not installed or does not take the workload is no fault of the run.
_FAULTS = ("wrong", "failed")


@dataclass(frozen=True)
class Row:
    """`low_us` and `high_us` are the quickest and slowest block, or bound nine tenths of the draws."""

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
    rows: Sequence[Row]

    @property
    def sound(self) -> bool:
        return not any(row.status in _FAULTS for row in self.rows)

    def json(self) -> bytes:
        kept = (
            "target",
            "kind",
            "device",
            "cache",
            "timing",
            "compiler",
            "reconstructed",
            "method",
            "versions",
        )
        about = {name: getattr(self.setup, name) for name in (*kept, "warnings")}
        return encode(
            {"format": FORMAT, **about, "blocks": self.blocks, "seed": self.seed, "rows": self.rows}
        )

    def csv(self) -> bytes:
        """Every row says what kind of time it holds. Free text is only in the JSON."""
        names = [field.name for field in dataclasses.fields(Row)]
        own, common = names[: names.index("note")], ("kind", "cache", "device", "timing", "compiler")
        about = [getattr(self.setup, name) for name in common]
        rows = ([*(getattr(row, name) for name in own), len(row.warnings), *about] for row in self.rows)
        return csv_bytes([[*own, "warnings", *common], *rows])

    def save(self, folder: Path) -> None:
        write_bytes(folder, _CSV, self.csv())
        write_bytes(folder, _JSON, self.json())


def reserve_folder(folder: Path) -> None:
    """Fail before the timing, not after it."""
    if taken := [name for name in (_CSV, _JSON) if (folder / name).exists()]:
        raise InputError(f"{folder / taken[0]} exists and is never overwritten. Choose another --out.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot make the folder {folder}: {error.strerror}. Choose another --out."
        ) from error


def print_standings(standings: Standings) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    say = functools.partial(console.print, soft_wrap=True)
    setup, rows = standings.setup, standings.rows
    measured = setup.kind == "measured"
    basis = (
        f"Medians of {plural(standings.blocks, 'block')}" if measured else "A prediction: no card ran these"
    )
    say(f"{describe_setting(setup)}. {basis}.")
    for (workload, layout), heat in itertools.groupby(rows, lambda row: (row.workload, row.layout)):
        table = Table(box=box.SIMPLE_HEAD if console.is_terminal else None, show_edge=False, pad_edge=False)
        table.add_column("")
        spread = ("µs", "over blocks") if measured else ("estimated µs", "90% range")
        for heading in (*spread, "time / ours", "time / copy"):
            table.add_column(heading, justify="right")
        for row in heat:
            table.add_row(row.name, *_figures(row))
        say(f"\n{printable(workload)}, {layout}")
        console.print(table)
    lines = [f"{' '.join(filter(None, [row.name, row.version]))}: {row.note}." for row in rows]
    lines += [f"{row.name} is {row.status}: {row.reason}" for row in rows if row.reason]
    if any(row.checked_on for row in rows):
        lines.append("Large launches were checked on some of their programs; peers.json says on which.")
    lines += [f"Warning: {warning}" for warning in setup.warnings]
    lines += [f"Warning for times marked *: {warning}" for row in rows for warning in row.warnings]
    say()
    for line in dict.fromkeys(lines):
        say(printable(line))


def _figures(row: Row) -> list[str]:
    if row.time_us is None or row.low_us is None or row.high_us is None:
        return [row.status]
    ratios = [UNKNOWN if ratio is None else times(ratio) for ratio in (row.over_ours, row.over_copy)]
    time = number(row.time_us) + ("*" if row.warnings else "")
    return [time, span(number(row.low_us), number(row.high_us)), *ratios]
