"""Checking each implementation, then timing them all in shuffled blocks."""

import dataclasses
import random
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch

from study.peers.floors import COPY, Floor, floors
from study.peers.rows import Record, Row
from study.targets.gate import Expected, WrongResult, expectation, mismatch
from study.targets.memory import copy_to, place
from study.targets.protocol import Setup, Timing
from study.targets.versions import installed_version
from variants.errors import UnsupportedInput
from variants.peer import Contest, Operator, Peer, Tensors
from variants.plan import Buffer
from variants.workloads import declared_buffers, make_inputs


class Timer(Protocol):
    """The cuda target, as far as it is needed here."""

    setup: Setup
    device: torch.device

    def time_call(self, call: Operator, tensors: Tensors) -> Timing: ...


@dataclass
class _Entry:
    """A row while it is being measured. Only an entry that has passed its check has a call."""

    row: Row
    call: Operator | None = None
    tensors: Tensors = field(default_factory=dict)
    timings: list[Timing] = field(default_factory=list)


def hold(
    contest: Contest,
    workloads: Mapping[str, Any],
    timer: Timer,
    blocks: int,
    seed: int,
    progress: Callable[[str], None],
) -> Record:
    family, order = contest.family, random.Random(seed)
    rows = []
    for label, workload in workloads.items():
        inputs = make_inputs(family, workload, seed)
        expected = expectation(family, workload, inputs)
        limits = floors(contest.moved_bytes(workload), timer.device)
        for layout, orders in contest.layouts.items():
            progress(f"Checking and timing {label}, {layout}")
            tensors = {
                b.name: place(Buffer.dense(b.name, b.dtype, b.shape, orders.get(b.name)), inputs[b.name])
                for b in declared_buffers(family, workload)
            }
            blank = Row(label, layout, name="", status="ok")
            entries = [_enter(peer, blank, workload, tensors, expected, timer) for peer in contest.peers]
            entries += [_enter_floor(floor, blank, timer) for floor in limits]
            for _ in range(blocks):
                for entry in order.sample(entries, len(entries)):
                    if entry.call:
                        with _recording_failure(entry):
                            entry.timings.append(timer.time_call(entry.call, entry.tensors))
            rows += _with_ratios([_summarized(entry) for entry in entries])
    return Record(timer.setup, blocks, seed, rows)


def _enter(
    peer: Peer, blank: Row, workload: Any, tensors: Tensors, expected: Expected, timer: Timer
) -> _Entry:
    version = installed_version(peer.package, absent="")
    entry = _Entry(dataclasses.replace(blank, name=peer.name, note=peer.note, version=version))
    with _recording_failure(entry):
        call, adapted = peer.load(workload), peer.adapt(workload, tensors)
        _check(peer.read_back(tensors, _run_once(call, adapted, timer)), expected)
        entry.call, entry.tensors = call, _on_device(adapted, timer)
    return entry


def _enter_floor(floor: Floor, blank: Row, timer: Timer) -> _Entry:
    entry = _Entry(dataclasses.replace(blank, name=floor.name, note=floor.note))
    with _recording_failure(entry):
        _check(
            _run_once(floor.call, floor.tensors, timer), Expected(floor.expected, tuple(floor.expected), 0)
        )
        entry.call, entry.tensors = floor.call, _on_device(floor.tensors, timer)
    return entry


def _on_device(tensors: Tensors, timer: Timer) -> Tensors:
    return {name: copy_to(view, timer.device) for name, view in tensors.items()}


def _run_once(call: Operator, tensors: Tensors, timer: Timer) -> Tensors:
    return {name: written.cpu() for name, written in call(_on_device(tensors, timer)).items()}


def _check(written: Tensors, expected: Expected) -> None:
    if faults := [fault for name in expected.outputs if (fault := mismatch(name, written[name], expected))]:
        raise WrongResult("; ".join(faults))


@contextmanager
def _recording_failure(entry: _Entry) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # another project's code may raise anything, and the others still get a time
        kinds = {ModuleNotFoundError: "missing", UnsupportedInput: "unsupported", WrongResult: "wrong"}
        status = next((name for kind, name in kinds.items() if isinstance(error, kind)), "failed")
        reason = f"{type(error).__name__}: {error}" if status == "failed" else str(error)
        entry.row, entry.call = dataclasses.replace(entry.row, status=status, reason=reason), None


def _summarized(entry: _Entry) -> Row:
    if not entry.call:
        return entry.row
    blocks_us = tuple(round(statistics.median(timing.samples_us), 4) for timing in entry.timings)
    return dataclasses.replace(
        entry.row,
        time_us=statistics.median(blocks_us),
        low_us=min(blocks_us),
        high_us=max(blocks_us),
        blocks_us=blocks_us,
        warnings=tuple(dict.fromkeys(warning for timing in entry.timings for warning in timing.warnings)),
    )


def _with_ratios(rows: Sequence[Row]) -> list[Row]:
    def over(row: Row, other: Row) -> float | None:
        return round(row.time_us / other.time_us, 4) if row.time_us and other.time_us else None

    ours, copy = rows[0], next(row for row in rows if row.name == COPY)
    return [dataclasses.replace(row, over_ours=over(row, ours), over_copy=over(row, copy)) for row in rows]
