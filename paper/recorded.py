"""The recorded runs, read and attributed."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from analysis.results import Results
from analysis.stats.attribution import attribute
from analysis.stats.records import Attribution
from analysis.stats.timed_grid import split_grids
from study.folder.read import read_results

RUNS = Path(__file__).with_name("runs")
CARD_PREFIX = "card-"
NOTE, LARGE = "note", "batch=1024,dim=8192"


@dataclass(frozen=True)
class Run:
    results: Results
    grids: dict[str, Attribution]  # by workload

    @property
    def note(self) -> Attribution:
        return self.grids[NOTE]


@dataclass(frozen=True)
class Recorded:
    runs: dict[str, Run]  # by folder
    validation: dict[str, Any]
    peers: dict[str, Any]
    host_time: dict[str, Any]

    @property
    def cards(self) -> dict[str, Run]:
        return {name: run for name, run in self.runs.items() if name.startswith(CARD_PREFIX)}


def read_run(folder: Path) -> Run:
    results = read_results(folder)
    return Run(results, {grid.workload: attribute(grid) for grid in split_grids(results)})


def read_recorded(folder: Path = RUNS) -> Recorded:
    def document(name: str) -> dict[str, Any]:
        return json.loads((folder / name).read_text(encoding="utf-8"))

    return Recorded(
        {path.parent.name: read_run(path.parent) for path in sorted(folder.glob("*/manifest.json"))},
        document("validation.json"),
        document("h100-peers/peers.json"),
        document("h100-peers/host-time.json"),
    )


def draws_faster(run: Run, cell: str) -> float:
    """The fraction of draws in which a cell beats the run's baseline."""
    timings = run.results.timings.query("role == 'cell'")
    times_us = timings.pivot(index="draw", columns="cell", values="time_us")
    return float((times_us[cell] < times_us[run.note.start]).mean())
