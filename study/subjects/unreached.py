"""Finds, by running them, the hunks that seem unreached and still change the device's work."""

from __future__ import annotations

import dataclasses
import math
import statistics
from collections import defaultdict
from collections.abc import Sequence

from study.process.pool import CellProcess
from study.subjects.diff_ends import Ends
from study.subjects.processes import CellProcesses
from study.targets.protocol import CellFailure
from variants.diff.ties import Hunks, Ties
from variants.errors import DefinitionError, InputError
from variants.launcher.order import Call

_MOST_ROUNDS = 8  # of halving
_SAME_TIME = 1.05  # one kernel's time differs by up to 3% between processes

_Observed = list[tuple[str, float]] | None  # for each workload its work's digest and µs, unless it fails


class Work:
    """Compares versions by their launches and torch operations. Other kernels show only `by_time`."""

    def __init__(self, processes: CellProcesses, calls: Sequence[Call], by_time: bool) -> None:
        self._processes, self._calls, self._by_time = processes, calls, by_time
        self._observed: dict[str, _Observed] = {}

    def is_same(self, version: str, other: str) -> bool:
        self.observe([version, other])
        ours, theirs = self._observed[version], self._observed[other]
        if ours is None or theirs is None:
            return ours is theirs
        return all(
            work == their_work and abs(math.log(us / their_us)) <= math.log(_SAME_TIME)
            for (work, us), (their_work, their_us) in zip(ours, theirs, strict=True)
        )

    def observe(self, versions: Sequence[str]) -> None:
        new = [version for version in dict.fromkeys(versions) if version not in self._observed]
        for version, found in zip(new, self._processes.pool.side_by_side(self._run, new), strict=True):
            self._observed[version] = None if isinstance(found, CellFailure) else found

    def _run(self, version: str) -> _Observed:
        try:
            calls = (dataclasses.replace(call, version=version) for call in self._calls)
            return [self._processes.run(call, self._work_and_time) for call in calls]
        except (DefinitionError, InputError):
            return None

    def _work_and_time(self, process: CellProcess) -> tuple[str, float]:
        work = process.ask("call").work
        if self._by_time:
            process.ask("rehearse")
            return work, statistics.median(process.ask("time").samples_us)
        return work, 1.0


def hunks_that_act(ends: Ends, ties: Ties, work: Work) -> Hunks:
    """Those of each function or file without which the new version does other work. Found by halving."""
    places: dict[tuple[str, str], set[int]] = defaultdict(set)
    for number in sorted(ties.unreached):
        places[ends.diff.hunks[number].path, ends.diff.hunks[number].place].add(number)
    suspects, acting = [list(places.values())] if places else [], set[int]()
    for _ in range(_MOST_ROUNDS):
        without = [ends.version(ties.without(set().union(*group))) for group in suspects]
        work.observe([ends.new, *without] if without else [])
        guilty = [
            group
            for group, version in zip(suspects, without, strict=True)
            if not work.is_same(version, ends.new)
        ]
        acting.update(*(group[0] for group in guilty if len(group) == 1))
        suspects = [half for group in guilty if group[1:] for half in _halves(group)]
    return frozenset(acting)


def _halves(group: list[set[int]]) -> tuple[list[set[int]], list[set[int]]]:
    return group[: len(group) // 2], group[len(group) // 2 :]
