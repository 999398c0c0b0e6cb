"""Checking each implementation, then timing them all in shuffled blocks."""

import dataclasses
import functools
import random
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from analysis.folder.schema import CELL, OK, Outcome
from analysis.folder.writing import without_user_paths
from analysis.stats.contrasts import SENSITIVITY_PERCENTILES
from study.peers.sources import Source, Sources
from study.peers.standings import COPY, Row, Standings
from study.run.schedule import Turn, run_block
from study.targets.gate import Checked, Expected, WrongResult, expectation
from study.targets.memory import place
from study.targets.protocol import Setup, Timing
from variants.errors import UnsupportedInput
from variants.family.workloads import declared_buffers, make_inputs
from variants.peers.contest import Contest, Operator, OwnCell, Peer, Tensors
from variants.plan import Buffer

_STATUSES = {ModuleNotFoundError: "missing", UnsupportedInput: "unsupported", WrongResult: "wrong"}


@dataclass(frozen=True)
class Heat:
    """One workload in one layout. The tensors are on the CPU."""

    contest: Contest
    workload: Any
    buffers: Sequence[Buffer]
    tensors: Tensors
    expected: Expected

    def operators(self, peer: Peer, source: Source) -> Sequence[Operator]:
        return peer.load(self.workload, source.path()) if peer.file else peer.load(self.workload)

    def expected_of(self, peer: Peer) -> Expected:
        return dataclasses.replace(self.expected, tolerance=max(self.expected.tolerance, peer.tolerance))


@dataclass(frozen=True)
class Runner:
    """One configuration of an implementation. `check` raises `WrongResult`."""

    check: Callable[[], Checked]
    time: Callable[[], Timing]


@dataclass(frozen=True)
class Floor:
    """What no implementation can beat by much: a launch, or a copy of the same bytes."""

    name: str
    note: str
    runners: Callable[[], Sequence[Runner]]


class Track(Protocol):
    """How implementations are run on one kind of target."""

    setup: Setup

    def runners(self, peer: Peer | OwnCell, source: Source, heat: Heat) -> Sequence[Runner]: ...

    def floors(self, heat: Heat) -> Sequence[Floor]: ...


@dataclass
class _Entrant:
    """A row while it is being timed. Only one that has passed its check has a runner."""

    row: Row
    runner: Runner | None = None
    outcomes: list[Outcome] = field(default_factory=list)


def hold(
    contest: Contest,
    workloads: Mapping[str, Any],
    track: Track,
    sources: Sources,
    blocks: int,
    seed: int,
    progress: Callable[[str], None],
) -> Standings:
    order, rows = random.Random(seed), []
    for label, workload in workloads.items():
        for layout, heat in _heats(contest, workload, seed):
            progress(f"Checking and timing {label}, {layout}")
            entries = _entries(heat, track, sources, functools.partial(Row, label, layout, status=OK))
            for block in range(1, blocks + 1):
                racing = [entry for entry in order.sample(entries, len(entries)) if entry.runner]
                turns = [Turn((each.row.name,), CELL, functools.partial(_take, each)) for each in racing]
                outcomes = run_block(turns, track.setup, label, block=block).outcomes if turns else ()
                for entry, outcome in zip(racing, outcomes, strict=True):
                    entry.outcomes.append(outcome)
            rows += _with_ratios([_summarized(entry, track.setup) for entry in entries])
    return Standings(track.setup, blocks, seed, rows)


def _heats(contest: Contest, workload: Any, seed: int) -> Iterator[tuple[str, Heat]]:
    inputs = make_inputs(contest.family, workload, seed)
    expected = expectation(contest.family, workload, inputs)
    for layout, orders in contest.layouts.items():
        declared = declared_buffers(contest.family, workload)
        buffers = [Buffer.dense(b.name, b.dtype, b.shape, _order(b, orders)) for b in declared]
        tensors = {buffer.name: place(buffer, inputs[buffer.name]) for buffer in buffers}
        yield layout, Heat(contest, workload, buffers, tensors, expected)


def _order(buffer: Buffer, orders: Mapping[str, Sequence[int]]) -> Sequence[int] | None:
    """Moving a last axis of length 1 would change no address, only the stride that a kernel is told."""
    return orders.get(buffer.name) if buffer.shape[-1] > 1 else None


def _entries(heat: Heat, track: Track, sources: Sources, row: Callable[..., Row]) -> list[_Entrant]:
    entries = []
    for peer in heat.contest.peers:
        source = sources[peer.name]
        runners = functools.partial(track.runners, peer, source, heat)
        entries.append(_enter(row(peer.name, note=peer.note, version=source.version), runners))
    return entries + [_enter(row(floor.name, note=floor.note), floor.runners) for floor in track.floors(heat)]


def _enter(row: Row, runners: Callable[[], Sequence[Runner]]) -> _Entrant:
    entry = _Entrant(row)
    with _recording_failure(entry):
        fastest, *others = runners()
        if others:
            fastest = min([fastest, *others], key=lambda runner: statistics.median(runner.time().samples_us))
        checked = fastest.check()
        entry.row = dataclasses.replace(row, checked_on=checked.part, warnings=checked.warnings)
        entry.runner = fastest
    return entry


def _take(entry: _Entrant) -> Outcome:
    assert entry.runner
    with _recording_failure(entry):
        timing = entry.runner.time()
        return Outcome((entry.row.name,), CELL, samples_us=timing.samples_us, warnings=timing.warnings)
    return Outcome((entry.row.name,), CELL, entry.row.status, entry.row.reason)


@contextmanager
def _recording_failure(entry: _Entrant) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # another project's code may raise anything, and the others still get a time
        status = next((name for kind, name in _STATUSES.items() if isinstance(error, kind)), "failed")
        reason = without_user_paths(f"{type(error).__name__}: {error}" if status == "failed" else str(error))
        entry.row, entry.runner = dataclasses.replace(entry.row, status=status, reason=reason), None


def _summarized(entry: _Entrant, setup: Setup) -> Row:
    if not entry.runner:
        return entry.row
    medians_us = tuple(round(statistics.median(outcome.samples_us), 4) for outcome in entry.outcomes)
    if setup.kind == "measured":
        blocks_us, (low_us, high_us) = medians_us, (min(medians_us), max(medians_us))
    else:
        draws_us = entry.outcomes[0].samples_us
        blocks_us, (low_us, high_us) = (), np.percentile(draws_us, SENSITIVITY_PERCENTILES).round(4).tolist()
    warnings = (*entry.row.warnings, *(warning for outcome in entry.outcomes for warning in outcome.warnings))
    return dataclasses.replace(
        entry.row,
        time_us=statistics.median(medians_us),
        low_us=low_us,
        high_us=high_us,
        blocks_us=blocks_us,
        warnings=tuple(dict.fromkeys(warnings)),
    )


def _with_ratios(rows: Sequence[Row]) -> list[Row]:
    def over(row: Row, other: Row) -> float | None:
        return round(row.time_us / other.time_us, 4) if row.time_us and other.time_us else None

    ours, copy = rows[0], next(row for row in rows if row.name == COPY)
    return [dataclasses.replace(row, over_ours=over(row, ours), over_copy=over(row, copy)) for row in rows]
