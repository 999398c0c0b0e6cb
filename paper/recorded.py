"""The recorded runs, read and attributed, and adding a run from an Ascend card to them."""

import json
import re
import zipfile
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import pandas as pd

from analysis.folder.files import RAW
from analysis.folder.read import read_run
from analysis.results import Results
from analysis.stats.attribution import attribute_runs
from analysis.stats.contrasts import SENSITIVITY_PERCENTILES
from analysis.stats.records import Attribution, Ratio
from variants.conv1d import FAMILY
from variants.errors import InputError

RUNS = Path(__file__).with_name("runs")
CARD_PREFIX = "card-"
NOTE, LARGE = "note", "batch=1024,dim=8192"
FASTEST = "by_column+strips+trans_2d"  # on top of cat and align
OVERLAPPED = "pdl+handoff+prefetch"
TIMINGS = ("in-context", "back-to-back")
_RACES = ("h100-peers", "h100-sizes")
# Raw profiles name the host, and the rest is the report, which can be rebuilt.
_LEFT_OUT = {RAW, "figures", "tables", "report.html", "summary.md", "attribution.json", ".lock"}

Document = dict[str, Any]


@dataclass(frozen=True)
class RecordedRun:
    results: list[Results]
    grids: list[Attribution]

    def grid(self, workload: str = NOTE, compiler: str | None = None) -> Attribution:
        [found] = [a for a in self.grids if a.workload == workload and compiler in (None, a.compiler)]
        return found


@dataclass(frozen=True)
class Recorded:
    runs: dict[str, RecordedRun]  # by the zip file's name
    validation: Document
    ascend_peers: Document
    peers: dict[str, Document]  # by timing
    sizes: Document  # in context
    overlap: Document
    host_time: Document

    @property
    def cards(self) -> dict[str, RecordedRun]:
        return {name: run for name, run in self.runs.items() if name.startswith(CARD_PREFIX)}

    @property
    def compilers(self) -> list[Attribution]:
        """The tutorial's workload under each compiler, oldest first."""
        return [*self.runs["ascend"].grids, self.runs["ascend-august"].grid()]

    def one_edit(self, edit: str) -> Attribution:
        return self.runs["ascend-edits"].grid(compiler=f"tutorial-{edit}")


def read_recorded_zip(path: Path) -> RecordedRun:
    results = read_run(path)
    return RecordedRun(results, attribute_runs(results))


def read_recorded(folder: Path = RUNS) -> Recorded:
    def document(name: str, member: str = "") -> Document:
        return json.loads((zipfile.Path(folder / name, member) if member else folder / name).read_bytes())

    return Recorded(
        {
            path.stem: read_recorded_zip(path)
            for path in sorted(folder.glob("*.zip"))
            if path.stem not in _RACES
        },
        document("validation.json"),
        document("ascend-peers.json"),
        {timing: document("h100-peers.zip", f"{timing}/peers.json") for timing in TIMINGS},
        document("h100-sizes.zip", "in-context/peers.json"),
        document("h100-overlap.json"),
        document("h100-host-time.json"),
    )


def race_times_us(race: Document, layout: str | None = None) -> dict[tuple[str, str], dict[str, float]]:
    """By workload and layout, each implementation's time."""
    times_us: dict[tuple[str, str], dict[str, float]] = {}
    for row in race["rows"]:
        if row["time_us"] and layout in (None, row["layout"]):
            times_us.setdefault((row["workload"], row["layout"]), {})[row["name"]] = row["time_us"]
    # A race with this row was run when the default overlapped its launches, and the row is today's default.
    for us in times_us.values():
        if "ours, no overlap" in us:
            us["ours"] = us.pop("ours, no overlap")
    return times_us


def race_leads(race: Document, peer: str) -> dict[str, Ratio]:
    """By workload, our speedup over a peer that takes one layout."""
    rows = (row for row in race["rows"] if row["name"] == peer and row["time_us"])
    return {
        row["workload"]: Ratio(row["over_ours"], row["over_ours_low"], row["over_ours_high"]) for row in rows
    }


def overlap_times_us(record: Document) -> dict[tuple[str, str], dict[tuple[int, ...], float]]:
    """By timing and implementation, the median over the blocks at each size."""
    blocks: dict[tuple[str, str], dict[tuple[int, ...], list[float]]] = {}
    for row in record["rows"]:
        blocks.setdefault((row["timing"], row["name"]), {}).setdefault(tuple(row["size"]), []).append(
            row["us"]
        )
    return {key: {size: median(us) for size, us in sizes.items()} for key, sizes in blocks.items()}


def _draws_us(results: Results) -> pd.DataFrame:
    cells = results.timings[results.timings["role"] == "cell"]
    return cells.pivot(index="draw", columns="cell", values="time_us")


def paired_speedup(run: RecordedRun, slower: str, faster: str) -> Ratio:
    """Of one estimated cell over another, draw by draw."""
    [results] = run.results
    us = _draws_us(results)
    low, high = np.percentile(us[slower] / us[faster], SENSITIVITY_PERCENTILES)
    return Ratio(us[slower].median() / us[faster].median(), low, high)


def draws_as_low_as_published(run: RecordedRun) -> int:
    """How many draws of the reconstructed compiler's unanchored speedup come down to the published one."""
    found = run.grid(compiler="tutorial")
    [us] = [_draws_us(results) for results in run.results if results.compiler == found.compiler]
    return int((us[found.start] / us[found.end] <= found.published_speedup).sum())


def add_card(path: Path, runs: Path) -> Path:
    """`path` is a run's folder or zip file."""
    run = read_recorded_zip(path)
    found, settings = next((a for a in run.grids if a.workload == NOTE), None), run.results[0].provenance
    fix = "Record one with: ablate run --target npu"
    if not found or (found.target, found.kernel) != ("npu", FAMILY.title):
        raise InputError(f"{path} is no run of the workload {NOTE} on a card. {fix}")
    if found.toggles != FAMILY.default_toggles or found.held_on or "--tile" in settings["command"]:
        raise InputError(f"{path} does not time the paper's cells: it ran `{settings['command']}`. {fix}")
    if found.partial:
        raise InputError(f"{path} is partial. Finish it with: ablate run --resume --out FOLDER")
    home = runs / (CARD_PREFIX + re.sub(r"[^\w-]", "_", path.resolve().stem) + ".zip")
    if home.exists():
        raise InputError(f"{home} exists and is never overwritten. Rename {path}, or remove the old record.")
    with zipfile.ZipFile(home, "w", zipfile.ZIP_DEFLATED) as kept:
        _copy_record(path if path.is_dir() else zipfile.Path(path), kept)
    return home


def _copy_record(folder: Path | zipfile.Path, kept: zipfile.ZipFile, prefix: str = "") -> None:
    for entry in folder.iterdir():
        if entry.name in _LEFT_OUT:
            continue
        if entry.is_dir():
            _copy_record(entry, kept, f"{prefix}{entry.name}/")
        else:
            kept.writestr(prefix + entry.name, entry.read_bytes())
