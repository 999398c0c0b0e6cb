"""The *host's time*: the wall clock of a call in a plain Python loop, with the host's work and waits."""

import math
from collections.abc import Callable
from time import perf_counter

import torch

from analysis.results import HOST_TIME
from study.targets.operations import Operation, Restorer, Work
from study.targets.placement import scatter
from study.targets.protocol import Fact
from variants.launcher.launches import unhooked

_LOOP_S = 0.002  # a loop lasts at least this long, so that its final synchronize is under 1% of it
_FEWEST_LOOPS, _ALL_LOOPS_S = 3, 0.03
_FEWEST_CALLS = 2

METHOD = (
    " The host's time is the wall clock of a Python loop of calls on the same tensors, with one wait at its "
    "end, divided by their number: the lower quartile of such loops. "
    "Allocations move at random from one timing to the next."
)


def host_facts(operation: Operation, device: torch.device) -> tuple[Fact, ...]:
    """Measures the host's time. Call it before any profiler starts, as that slows every later launch."""
    host_us = _host_us(operation, device)
    return (Fact(HOST_TIME, host_us, "us"),) if host_us else ()


def _host_us(operation: Operation, device: torch.device) -> float | None:
    holes, work = scatter(device), operation.make()
    if not work.plain_call:
        return None
    restorer = Restorer(operation, work)
    work.call()  # the first call may compile and tune
    with unhooked():
        loop = _Loop(work, restorer, torch.get_device_module(device).synchronize)
        loop.seconds_each(1)
        calls = max(_FEWEST_CALLS, math.ceil(_LOOP_S / loop.seconds_each(_FEWEST_CALLS)))
        times_s, until = list[float](), perf_counter() + _ALL_LOOPS_S
        while len(times_s) < _FEWEST_LOOPS or perf_counter() < until:
            times_s.append(loop.seconds_each(calls))
            calls = max(calls, math.ceil(_LOOP_S / times_s[-1]))
        restorer.restore(work)
        if operation.check:
            operation.check(work, restorer, work.plain_call)
    del holes
    return 1e6 * sorted(times_s)[len(times_s) // 4]  # the lower quartile, as noise only ever adds time


class _Loop:
    """Times a loop of calls on the same tensors.

    Float inputs that a call changes keep their new values, as they would in the user's own loop. Other inputs
    are restored before each call, since they may be indices.
    """

    def __init__(self, work: Work, restorer: Restorer, wait: Callable[[], None]) -> None:
        assert work.plain_call
        self._call, self._wait, self._restore_all = work.plain_call, wait, lambda: restorer.restore(work)
        self._pairs = [
            pair
            for name, pair in zip(restorer.names, restorer.pairs(work), strict=True)
            if not work.tensors[name].is_floating_point()
        ]

    def seconds_each(self, calls: int) -> float:
        """The time per call, without the time to restore inputs.

        Either the host or the device may be the bottleneck. So it is the larger of the host's time inside the
        calls, and what the calls add to a loop that only restores.
        """
        if not self._pairs:
            return self._wall_s(self._call, calls) / calls
        in_calls_s = 0.0

        def restored_call() -> None:
            nonlocal in_calls_s
            self._restore()
            start = perf_counter()
            self._call()
            in_calls_s += perf_counter() - start

        added_s = self._wall_s(restored_call, calls) - self._wall_s(self._restore, calls)
        return max(in_calls_s, added_s) / calls

    def _restore(self) -> None:
        torch._foreach_copy_([memory for memory, _ in self._pairs], [values for _, values in self._pairs])

    def _wall_s(self, call: Callable[[], object], calls: int) -> float:
        self._restore_all()
        self._wait()
        start = perf_counter()
        for _ in range(calls):
            call()
        self._wait()
        return perf_counter() - start
