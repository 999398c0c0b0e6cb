"""A rehearsal of a run on its two end cells: what would spoil it, and how long it would take."""

import dataclasses
import statistics
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from analysis.formats import micros, printable
from study.folder.manifest import CELL, OK, Outcome, Prepared, read_block
from study.process.watched import WatchedTarget
from study.run.benchmark import run_block
from study.run.blocks import Timer
from study.run.caveats import find_caveats
from study.run.design import Design
from study.run.prepare import prepare
from study.run.progress import say, stage
from study.targets.protocol import Request, Setup
from variants.cells import Cell, cell_name
from variants.toggle import Toggle, Variation

_BLOCK_FILE = "block.json"
_ENDS = 2


@dataclass(frozen=True)
class Checkup:
    setup: Setup
    workload: str
    confounds: tuple[str, ...]
    ends: tuple[Outcome, ...]
    timings: int  # in the whole run
    predicted_s: float

    @property
    def sound(self) -> bool:
        return all(end.status == OK for end in self.ends)


@dataclass(frozen=True)
class _Rehearsal:
    record: Prepared
    outcome: Outcome
    preparing_s: float
    timing_s: float


class _WithoutVariations(Design):
    def variations(self) -> list[tuple[Toggle, Variation]]:
        return []


def check_up(design: Design, folder: Path, timeout_s: float) -> Checkup:
    """Take the end cells of the first workload through a run's own steps. Raw output goes to `folder`."""
    settings, workload = design.settings, next(iter(design.workloads))
    request = Request(settings.chip, settings.device, settings.cache, raw_folder=str(folder))
    started = time.monotonic()
    with WatchedTarget(str(settings.target), request, timeout_s) as target:
        # The first pays for all that is done only once, so the second sets the pace.
        last, first = (_rehearse(design, workload, design.grid.cells[end], target, folder) for end in (-1, 0))
    spent_s = time.monotonic() - started

    records, outcomes = (first.record, last.record), (first.outcome, last.outcome)
    confounds = [
        f"{caveat.toggle}: {caveat.verdict}. {caveat.reason}"
        for caveat in find_caveats(design, target.setup, workload, records, outcomes)
    ]
    confounds += [text for end in (first, last) for text in (*end.record.warnings, *end.outcome.warnings)]

    kernels = len(design.kernels()) * len(design.workloads)
    controls = _ENDS * len(design.workloads) if target.setup.kind == "measured" else 0
    timings = (kernels + controls) * (settings.blocks or 1)
    predicted_s = spent_s + first.preparing_s * (kernels - _ENDS) + first.timing_s * (timings - _ENDS)
    return Checkup(target.setup, workload, tuple(dict.fromkeys(confounds)), outcomes, timings, predicted_s)


def _rehearse(design: Design, workload: str, cell: Cell, target: WatchedTarget, folder: Path) -> _Rehearsal:
    alone = _WithoutVariations(**{**vars(design), "grid": dataclasses.replace(design.grid, cells=(cell,))})
    say(f"Trying {cell_name(design.varied(cell))}.")
    started = time.monotonic()
    [kernel] = prepare(alone, workload, target)
    prepared = time.monotonic()
    with stage(f"{workload}: timing", 1) as advance:
        turns = Timer(target, [kernel], design, workload, (), advance).turns("")
        own = [turn for turn in turns if turn.role == CELL]
        (folder / _BLOCK_FILE).write_bytes(run_block(own, design.grid.varied, {"workload": workload}))
    [outcome] = read_block(folder, _BLOCK_FILE)
    return _Rehearsal(kernel.record, outcome, prepared - started, time.monotonic() - prepared)


def describe(checkup: Checkup) -> Iterator[str]:
    setup = checkup.setup
    yield from _section("Confounds", checkup.confounds or ["none found"])
    about = f"{setup.target}: {setup.device}, {setup.cores} cores, {setup.cache} cache"
    yield from _section("Stack", [about, *(f"{name} {version}" for name, version in setup.versions.items())])
    yield from _section(f"End cells of {checkup.workload}", [_end(end, setup) for end in checkup.ends])
    if checkup.sound:
        seconds = checkup.predicted_s
        length = f"{seconds / 60:.0f} min" if seconds >= 120 else f"{seconds:.0f} s"
        verdict = f"about {length} for up to {checkup.timings:,} timings, at the first cell's pace"
    else:
        verdict = "not predicted, because an end cell failed"
    yield from _section("Length of the run", [verdict])


def _section(title: str, lines: Sequence[str]) -> Iterator[str]:
    yield title
    yield from (f"  {printable(line)}" for line in lines)


def _end(end: Outcome, setup: Setup) -> str:
    if end.status != OK:
        return f"{cell_name(end.on)}: {end.status}: {end.reason}"
    return f"{cell_name(end.on)}: passed the gate, {micros(statistics.median(end.samples_us))} {setup.kind}"
