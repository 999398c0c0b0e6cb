"""A rehearsal of a run on its end cells: what would spoil it, and how long it would take."""

import statistics
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from analysis.folder.doubts import cells_warnings
from analysis.folder.schema import CELL, OK, Outcome, Prepared
from analysis.formats import micros, printable
from analysis.report.setting import describe_setting
from study.process.parallel import ParallelTarget, Targets
from study.process.progress import say, stage
from study.run.blocks import Timer
from study.run.caveats import find_caveats
from study.run.design import Design
from study.run.schedule import run_block
from study.targets.protocol import Setup, Unsupported
from variants.cells import Cell, cell_name

_ENDS = 2


@dataclass(frozen=True)
class Checkup:
    setup: Setup
    workload: str
    confounds: tuple[str, ...]
    ends: tuple[Outcome, ...]
    others: int  # how many cells lie between the ends. A family's are compiled, but not gated.
    refused: tuple[str, ...]  # of those, each that cannot run, and why
    timings: int  # in the whole run
    predicted_s: float

    @property
    def sound(self) -> bool:
        return not self.refused and all(end.status == OK for end in self.ends)


@dataclass(frozen=True)
class _Rehearsal:
    record: Prepared
    outcome: Outcome
    preparing_s: float
    timing_s: float


def check_up(design: Design, targets: Targets) -> Checkup:
    """At the first workload, take the end cells through a run's own steps, and compile the others."""
    settings, workload = design.settings, next(iter(design.workloads))
    started = time.monotonic()
    [target] = targets.open(settings)
    # The cell that is tried first pays the one-time costs, so the prediction uses the second: the baseline.
    last, first = (_rehearse(design, workload, design.grid.cells[end], target) for end in (-1, 0))
    spent_s = time.monotonic() - started
    others = design.only(design.grid.cells[1:-1]).kernels()
    compiled = design.subject.prepare(target, workload, others, gate=False) if others else []
    refused = tuple(
        f"{cell_name(each.on)}: {each.status}: {each.reason}"
        for each in (ready.record for ready in compiled)
        if each.status not in (OK, Unsupported.status)
    )
    compiling_s = (time.monotonic() - started - spent_s) / max(len(others), 1)

    records, outcomes = (first.record, last.record), (first.outcome, last.outcome)
    confounds = [
        f"{caveat.toggle}: {caveat.verdict}. {caveat.reason}"
        for caveat in find_caveats(design, target.setup, workload, records, outcomes)
    ]
    confounds += target.setup.warnings
    confounds += [text for end in (first, last) for text in (*end.record.cautions, *end.outcome.cautions)]
    confounds += [*cells_warnings({workload: records}), *first.outcome.warnings, *last.outcome.warnings]

    kernels = len(design.kernels()) * len(design.workloads)
    controls = _ENDS * len(design.workloads) if target.setup.kind == "measured" else 0
    timings = (kernels + controls) * (settings.blocks or 1)
    preparing_s = max(first.preparing_s, compiling_s)
    predicted_s = spent_s + preparing_s * (kernels - _ENDS) + first.timing_s * (timings - _ENDS)
    distinct = tuple(dict.fromkeys(confounds))
    return Checkup(target.setup, workload, distinct, outcomes, len(others), refused, timings, predicted_s)


def _rehearse(design: Design, workload: str, cell: Cell, target: ParallelTarget) -> _Rehearsal:
    say(f"Trying {cell_name(design.grid.varied_in(cell))}.")
    started = time.monotonic()
    [kernel] = design.subject.prepare(target, workload, [(cell, CELL)])
    prepared = time.monotonic()
    with stage(f"{workload}: timing", 1) as advance:
        turns = Timer(target, [kernel], (), advance).turns("")
        own = [turn for turn in turns if turn.role == CELL]
        [outcome] = run_block(own, target.setup, workload).outcomes
    return _Rehearsal(kernel.record, outcome, prepared - started, time.monotonic() - prepared)


def report_lines(checkup: Checkup) -> Iterator[str]:
    setup = checkup.setup
    yield from _section("Confounds", checkup.confounds or ["none found"])
    about = f"{describe_setting(setup)}, {setup.cores} cores"
    yield from _section("Stack", [about, *(f"{name} {version}" for name, version in setup.versions.items())])
    yield from _section(f"End cells of {checkup.workload}", [_end(end, setup) for end in checkup.ends])
    if checkup.others:
        compiled = f"{checkup.others - len(checkup.refused):,} of {checkup.others:,} can run"
        yield from _section("Other cells", [compiled, *checkup.refused])
    if checkup.sound:
        seconds = checkup.predicted_s
        length = f"{seconds / 60:.0f} min" if seconds >= 120 else f"{seconds:.0f} s"
        verdict = f"about {length} for up to {checkup.timings:,} timings, at the first cell's pace"
    else:
        verdict = "not predicted, because a cell failed"
    yield from _section("Length of the run", [verdict])


def _section(title: str, lines: Sequence[str]) -> Iterator[str]:
    yield title
    yield from (f"  {printable(line)}" for line in lines)


def _end(end: Outcome, setup: Setup) -> str:
    if end.status != OK:
        return f"{cell_name(end.on)}: {end.status}: {end.reason}"
    return f"{cell_name(end.on)}: passed the gate, {micros(statistics.median(end.samples_us))} {setup.kind}"
