"""Times the kernels of a *block*: one pass over all cells. It sets their order, and records failures."""

from __future__ import annotations

import functools
import math
import random
from collections.abc import Callable, Sequence

from analysis.folder.schema import CELL, CONTROL, OK, Outcome, Prepared
from analysis.folder.writing import without_user_paths
from study.process.blame import attempt, label, reason
from study.process.parallel import ParallelTarget
from study.run.schedule import Turn
from study.subjects.protocol import PreparedCell
from study.targets.protocol import CellFailure, Setup, Timing


class Timer:
    """Times one workload's kernels. One that has failed is not launched again."""

    def __init__(
        self,
        target: ParallelTarget,
        kernels: Sequence[PreparedCell],
        earlier: Sequence[Outcome],
        advance: Callable[[], None],
    ) -> None:
        self._target, self._advance = target, advance
        self._kernels_and_roles = kernels_of_block(kernels, target.setup)
        records: list[Prepared | Outcome] = [*(kernel.record for kernel in kernels), *earlier]
        self._failed = {
            (each.on, CELL if each.role == CONTROL else each.role): (each.status, each.reason)
            for each in records
            if each.status != OK
        }

    def turns(self, shuffle_seed: str) -> list[Turn]:
        """One block's turns, shuffled if the target measures.

        It calls `announce` on each kernel that will be timed, so that its process can be started early.
        """
        order = list(self._kernels_and_roles)
        if self._target.setup.kind == "measured":
            random.Random(shuffle_seed).shuffle(order)
        for kernel, _ in order:
            if (kernel.record.on, kernel.record.role) not in self._failed:
                kernel.announce()
        return [Turn(k.record.on, role, functools.partial(self._take, k, role)) for k, role in order]

    def _take(self, kernel: PreparedCell, role: str) -> Outcome:
        on, key = kernel.record.on, (kernel.record.on, kernel.record.role)
        try:
            if key not in self._failed:
                return self._time(kernel, role)
        except CellFailure as failure:
            self._failed[key] = failure.status, reason(failure)
        finally:
            self._advance()
        return Outcome(on, role, *self._failed[key])

    def _time(self, kernel: PreparedCell, role: str) -> Outcome:
        assert kernel.time
        on, time = kernel.record.on, functools.partial(self._target.do, kernel.time)
        timing, warnings = attempt(self._target, label(on, role), time)
        _check_samples(timing, self._target.setup)
        return Outcome(
            on,
            role,
            samples_us=timing.samples_us,
            facts=timing.facts,
            warnings=tuple(map(reason, (*warnings, *timing.warnings))),
            forced=timing.forced,
            cautions=tuple(map(without_user_paths, timing.cautions)),
            unsure=timing.unsure,
            kernels=timing.kernels,
            tuned=kernel.record.tuned,
        )


def kernels_of_block(kernels: Sequence[PreparedCell], setup: Setup) -> list[tuple[PreparedCell, str]]:
    """What one block times, as pairs of a kernel and its role.

    Every kernel comes once. A measurement times both end cells again as controls, to show its noise.
    """
    cells = [kernel for kernel in kernels if kernel.record.role == CELL]
    ends = (cells[0], cells[-1]) if setup.kind == "measured" else ()
    controls = [(kernel, CONTROL) for kernel in ends if kernel.record.status == OK]
    return [*((kernel, kernel.record.role) for kernel in kernels), *controls]


def _check_samples(timing: Timing, setup: Setup) -> None:
    samples = timing.samples_us
    if impossible := [us for us in samples if not 0 < us < math.inf]:
        raise CellFailure(f"the target gave a time that is not positive and finite: {impossible[0]} µs")
    if not samples or any(len(values) != len(samples) for values in setup.draws.values()):
        raise CellFailure(f"the target gave {len(samples)} times, which is not one per repeat or draw")
