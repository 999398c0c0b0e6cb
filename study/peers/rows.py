"""The peer table: one row per workload, layout and implementation."""

import csv
import dataclasses
import io
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from study.targets.protocol import Setup
from variants.errors import InputError

FORMAT = 1
FILES = ("peers.csv", "peers.json")
# A peer that is not installed or does not take the workload is no fault of the run.
_FAULTS = ("wrong", "failed")


@dataclass(frozen=True)
class Row:
    """`time_us` is the median over blocks; `low_us` and `high_us` are the quickest and slowest block."""

    workload: str
    layout: str
    name: str
    status: str  # ok, missing, unsupported, wrong or failed
    time_us: float | None = None
    low_us: float | None = None
    high_us: float | None = None
    over_ours: float | None = None
    over_copy: float | None = None
    version: str = ""
    note: str = ""
    reason: str = ""
    warnings: tuple[str, ...] = ()
    blocks_us: tuple[float, ...] = ()


@dataclass(frozen=True)
class Record:
    setup: Setup
    blocks: int
    seed: int
    rows: Sequence[Row]

    @property
    def sound(self) -> bool:
        return not any(row.status in _FAULTS for row in self.rows)


def as_json(record: Record) -> str:
    kept = ("target", "kind", "device", "cache", "method", "versions")
    document = {
        "format": FORMAT,
        **{name: getattr(record.setup, name) for name in kept},
        "blocks": record.blocks,
        "seed": record.seed,
        "rows": [dataclasses.asdict(row) for row in record.rows],
    }
    return json.dumps(document, indent=1, ensure_ascii=False) + "\n"


def as_csv(record: Record) -> str:
    """Every row says what kind of time it holds. Free text, which may come from a peer, is in the JSON."""
    columns = [
        "workload",
        "layout",
        "name",
        "status",
        "time_us",
        "low_us",
        "high_us",
        "over_ours",
        "over_copy",
    ]
    setup = record.setup
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow([*columns, "version", "warnings", "kind", "cache", "device"])
    for row in record.rows:
        values = [getattr(row, column) for column in columns]
        writer.writerow([*values, row.version, len(row.warnings), setup.kind, setup.cache, setup.device])
    return text.getvalue()


def claim_folder(folder: Path) -> None:
    """Fail before the timing, not after it."""
    if taken := [name for name in FILES if (folder / name).exists()]:
        raise InputError(f"{folder / taken[0]} exists and is never overwritten. Choose another --out.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot make the folder {folder}: {error.strerror}. Choose another --out."
        ) from error


def save(record: Record, folder: Path) -> None:
    try:
        for name, render in zip(FILES, (as_csv, as_json), strict=True):
            with (folder / name).open("x", encoding="utf-8") as file:
                file.write(render(record))
    except OSError as error:
        raise InputError(f"Cannot write {error.filename or folder}: {error.strerror}.") from error
