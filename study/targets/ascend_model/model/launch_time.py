"""The time of a traced launch, over draws of the constants, and what that time is made of."""

from __future__ import annotations

import functools
import heapq
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import compress
from typing import get_args

import numpy as np

from study.targets.ascend_model.model.constants import (
    ERROR,
    Chip,
    Draws,
    central,
    constants,
    error_spreads,
    own_errors,
    own_spread,
    weaknesses,
    without_weaknesses,
)
from study.targets.ascend_model.model.events import NarrowTile, Pipe
from study.targets.ascend_model.model.prices import NO_LINE, Prices, TimeCause, Weight
from study.targets.ascend_model.model.timeline import Timeline
from study.targets.ascend_model.model.trace import Trace
from study.targets.ascend_model.model.weaknesses import Weakness, loads_ragged_rows
from study.targets.protocol import Cache

_NUDGE = 1e-6
_UNSURE_CHANGE = 1.25
_COLUMNS_AT_ONCE = 2000


def _unweighted(line: int, cause: TimeCause) -> float:
    return 1.0


@dataclass(frozen=True)
class Breakdown:
    """Relative to the whole time, with every constant at its median."""

    pipes: dict[Pipe, float]  # each pipe's time with all other costs at zero
    scenarios: dict[str, float]  # the time under each what-if
    unmeasured: float


class PricedLaunch:
    """A trace on a chip. Programs go, in order, to the core that is free first at the median constants.

    Launches with the same `seed` share their own error, which is the part that no cause of time explains.
    `medians` replace those of the constants that they name.
    """

    def __init__(
        self,
        trace: Trace,
        chip: Chip,
        cache: Cache,
        seed: int = 0,
        medians: Mapping[str, float] | None = None,
    ) -> None:
        self._trace, self._chip, self._cache, self._seed = trace, chip, cache, seed
        self._medians = medians or {}
        self._events = trace.graph.tally(Counter(trace.programs))
        prices = Prices(self._central(), chip, cache, trace, _unweighted)
        timeline = Timeline(trace.graph, prices)
        self._kinds = {node: index for index, node in enumerate(dict.fromkeys(trace.programs))}
        durations = [(prices.program_start() + timeline.duration_ns(node)).item() for node in self._kinds]
        self._queues = np.zeros((trace.active_cores, len(self._kinds)))
        self._last = np.zeros(len(self._kinds))  # each kind's last program
        dispatch = prices.dispatch().item()
        free = [(0.0, core) for core in range(trace.active_cores)]
        for program, node in enumerate(trace.programs):
            (time, core), kind = free[0], self._kinds[node]
            self._queues[core, kind] += 1
            self._last[kind] = program
            heapq.heapreplace(free, (max(time, (program + 1) * dispatch) + durations[kind], core))
        # Cores start in no fixed order. Of n, the last of the k busiest is expected (n + 1) k / (k + 1)th.
        rank = 1 + (-self._queues @ durations).argsort(kind="stable").argsort()
        self._places = (trace.active_cores + 1) * rank / (rank + 1)

    def with_constants(self, medians: Mapping[str, float]) -> PricedLaunch:
        return PricedLaunch(self._trace, self._chip, self._cache, self._seed, medians) if medians else self

    def _central(self, columns: int = 1) -> Draws:
        return central(columns) | {name: np.full(columns, value) for name, value in self._medians.items()}

    def time_us(self, draws: Draws, spread: float | None = None) -> np.ndarray:
        """Each draw's time. Their median is the central time, and `spread` replaces its own error's."""
        priced = self.priced_us(without_weaknesses(draws))
        times = priced * own_errors(len(priced), self._seed, own_spread() if spread is None else spread)
        # Sums and maxima of uncertain costs lean upward. The fastest draw keeps to the chip's peak rates.
        times = np.maximum(times * self.central_us / np.median(times), priced.min())
        if not self.weaknesses:
            return times
        # A weakness stretches only the tail that it points to.
        stretch, (below, above) = self.priced_us(draws) / priced, np.percentile(times, [45, 55])
        return np.where(np.where(stretch > 1, times > above, times < below), times * stretch, times)

    def priced_us(self, draws: Draws) -> np.ndarray:
        """Each draw's time by its prices alone."""
        starts = range(0, len(draws["launch.base"]), _COLUMNS_AT_ONCE)
        parts = (
            {name: row[start : start + _COLUMNS_AT_ONCE] for name, row in draws.items()} for start in starts
        )
        return np.concatenate([self._price(part, _unweighted) for part in parts])

    @functools.cached_property
    def central_us(self) -> float:
        return self._price(self._central(), _unweighted).item()

    @functools.cached_property
    def weaknesses(self) -> tuple[Weakness, ...]:
        """Each one that, at its furthest, would change the time by a quarter."""
        draws, reaches = self._central(len(Weakness)), weaknesses()
        for column, weakness in enumerate(Weakness):
            draws[weakness.draw][column] = reaches[weakness.draw]
        changes = np.abs(np.log(self._price(draws, _unweighted) / self.central_us))
        return tuple(compress(Weakness, changes > np.log(_UNSURE_CHANGE)))

    @property
    def cautions(self) -> tuple[str, ...]:
        lines = {
            Weakness.WIDE_INTEGERS: self._trace.wide_integer_lines,
            Weakness.SCATTERED_STORES: self._trace.traffic.scattering_lines,
            Weakness.NARROW_ROWS: {event.line for event in self._events if isinstance(event, NarrowTile)},
            Weakness.RAGGED_ROWS: {event.line for event in self._events if loads_ragged_rows(event)},
        }
        return tuple(weakness.caution(sorted(lines.get(weakness, ()))) for weakness in self.weaknesses)

    def breakdown(self) -> Breakdown:
        """The unmeasured share is the fraction by which the time grows when those constants get dearer."""
        pipes: tuple[Pipe, ...] = get_args(Pipe)
        draws = self._central(4 + len(pipes))
        for name, constant in constants().items():
            if constant.error and not constant.measured:
                draws[name][1] *= 1 / (1 + _NUDGE) if constant.unit == "GB/s" else 1 + _NUDGE
            if constant.mark == "U" and constant.unit in ("cycles", "ns", "factor"):
                draws[name][2:4] = constant.low, constant.high
        weights = {cause: np.array([1] * 4 + [cause.pipe == pipe for pipe in pipes]) for cause in TimeCause}
        times = self._price(draws, lambda _, cause: weights[cause])
        nudged, cheap, dear, *alone = (times[1:] / times[0]).tolist()
        scenarios = {"if unpublished costs are low": cheap, "if unpublished costs are high": dear}
        return Breakdown(dict(zip(pipes, alone, strict=True)), scenarios, round((nudged - 1) / _NUDGE, 4))

    def error_shares(self) -> dict[str, float]:
        """The share of the time that each of the draws' error factors scales."""
        causes = list(error_spreads())
        draws = self._central(1 + len(causes))
        for column, cause in enumerate(causes, 1):
            draws[ERROR + cause][column] += _NUDGE
        times = self._price(draws, _unweighted)
        return dict(zip(causes, ((times[1:] / times[0] - 1) / _NUDGE).round(4).tolist(), strict=True))

    def causes(self) -> dict[tuple[int, TimeCause], float]:
        """Each line's and cause's share of the critical path: work that hides behind other work has none."""
        lines = sorted({NO_LINE, *(event.line for event in self._events)})
        columns = {
            pair: 1 + index for index, pair in enumerate((line, c) for line in lines for c in TimeCause)
        }

        def nudged(line: int, cause: TimeCause) -> np.ndarray:
            weight = np.ones(1 + len(columns))
            weight[columns[line, cause]] += _NUDGE
            return weight

        times = self._price(self._central(1 + len(columns)), nudged)
        growth = np.maximum(times - times[0], 0)
        shares = {pair: float(growth[column] / growth.sum()) for pair, column in columns.items()}
        return {pair: share for pair, share in shares.items() if share > 1e-6}

    def _price(self, draws: Draws, weight: Weight) -> np.ndarray:
        prices = Prices(draws, self._chip, self._cache, self._trace, weight)
        timeline, start = Timeline(self._trace.graph, prices), prices.program_start()
        dispatch = prices.dispatch()
        # A core ends after its first program is handed out and all of its own have run. So does each program.
        cores, handed_out = np.outer(self._places, dispatch), dispatch
        for node, kind in self._kinds.items():
            duration, running = start + timeline.duration_ns(node), self._queues[:, kind].nonzero()[0]
            cores[running] += self._queues[running, kind, None] * duration
            handed_out = np.maximum(handed_out, (self._last[kind] + 1) * dispatch + duration)
        under_lock = sum(times * timeline.duration_ns(node) for node, times in self._trace.locked.items())
        setback, busiest_line = prices.line_queues()
        # Cores that start further apart than a turn on a line takes do not queue for it.
        setback = np.maximum(setback - (len(cores) - 1) * dispatch, 0)
        one_at_a_time = start + np.maximum(under_lock, busiest_line)
        on_cores = np.max([cores.max(axis=0) + setback, handed_out, one_at_a_time], axis=0)
        slowest = _soft_maximum(on_cores, prices.memory(self._events), draws["memory.knee"])
        return (prices.launch() + slowest) / 1000


def _soft_maximum(first: np.ndarray, second: np.ndarray, knee: np.ndarray) -> np.ndarray:
    """The larger, and a little more where the two are close."""
    larger = np.maximum(first, second)
    return larger * (1 + (np.minimum(first, second) / np.maximum(larger, 1e-9)) ** knee) ** (1 / knee)
