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

_NUDGE = 1e-6  # the relative step of a numerical derivative
_UNSURE_CHANGE = 1.25
_COLUMNS_AT_ONCE = 2000


def _unweighted(line: int, cause: TimeCause) -> float:
    return 1.0


@dataclass(frozen=True)
class Breakdown:
    """Relative to the whole time, with every constant at its median."""

    pipes: dict[Pipe, float]  # each pipe's time with all other costs at zero
    scenarios: dict[str, float]  # the time with all unpublished costs at one end of their ranges
    unmeasured: float  # the share that rests on constants which nobody has measured on a chip


class PricedLaunch:
    """A trace, priced for one chip.

    Programs are assigned once, with the median constants: each goes, in order, to the core that is free
    first. Launches with the same `seed` share their own error, which is the part that no cause of time
    explains. `medians` overrides the medians of the constants that it names.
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
        # Programs with the same node are of one *kind*, and take equally long.
        self._kinds = {node: index for index, node in enumerate(dict.fromkeys(trace.programs))}
        durations = [(prices.program_start() + timeline.duration_ns(node)).item() for node in self._kinds]
        self._programs_by_core = np.zeros((trace.active_cores, len(self._kinds)))
        self._last_program = np.zeros(len(self._kinds))  # each kind's last program
        dispatch = prices.dispatch().item()
        free = [(0.0, core) for core in range(trace.active_cores)]
        for program, node in enumerate(trace.programs):
            (time, core), kind = free[0], self._kinds[node]
            self._programs_by_core[core, kind] += 1
            self._last_program[kind] = program
            heapq.heapreplace(free, (max(time, (program + 1) * dispatch) + durations[kind], core))
        # Cores start in random order. Among n cores, the last of the k busiest to start has the expected
        # place (n + 1) k / (k + 1). The kth busiest core is given that place.
        rank = 1 + (-self._programs_by_core @ durations).argsort(kind="stable").argsort()
        self._start_places = (trace.active_cores + 1) * rank / (rank + 1)

    def with_constants(self, medians: Mapping[str, float]) -> PricedLaunch:
        return PricedLaunch(self._trace, self._chip, self._cache, self._seed, medians) if medians else self

    def _central(self, columns: int = 1) -> Draws:
        return central(columns) | {name: np.full(columns, value) for name, value in self._medians.items()}

    def time_us(self, draws: Draws, spread: float | None = None) -> np.ndarray:
        """The time in each draw, centred on `central_us`. `spread` replaces that of the own error."""
        priced = self.priced_us(without_weaknesses(draws))
        times = priced * own_errors(len(priced), self._seed, own_spread() if spread is None else spread)
        # Sums and maxima of random costs are biased upward, so the draws are scaled to have the central time
        # as their median. None may fall below the fastest priced draw, which respects the peak rates.
        times = np.maximum(times * self.central_us / np.median(times), priced.min())
        if not self.weaknesses:
            return times
        # A weakness that slows the launch scales only the slow draws, and one that speeds it up only the fast
        # ones. So the median stays where it is.
        stretch, (below, above) = self.priced_us(draws) / priced, np.percentile(times, [45, 55])
        return np.where(np.where(stretch > 1, times > above, times < below), times * stretch, times)

    def priced_us(self, draws: Draws) -> np.ndarray:
        """The time in each draw, without the launch's own error and without centring."""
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
        """The weaknesses that, at their most extreme, would change the time by over `_UNSURE_CHANGE`."""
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
        """Prices all the cases in one pass, with a column for each.

        Column 0 is the central time. In 1, the unmeasured costs are nudged up, and the time's relative growth
        gives their share. In 2 and 3, the unpublished costs are low and high. The rest have one pipe each.
        """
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
        # Two lower bounds on the end. A core waits for its first program's dispatch, and then runs all of its
        # programs. And the last program of each kind runs only after its own dispatch.
        cores, handed_out = np.outer(self._start_places, dispatch), dispatch
        for node, kind in self._kinds.items():
            duration, running = (
                start + timeline.duration_ns(node),
                self._programs_by_core[:, kind].nonzero()[0],
            )
            cores[running] += self._programs_by_core[running, kind, None] * duration
            handed_out = np.maximum(handed_out, (self._last_program[kind] + 1) * dispatch + duration)
        under_lock = sum(times * timeline.duration_ns(node) for node, times in self._trace.locked.items())
        queue_delay, busiest_line = prices.line_queues()
        # Dispatch already staggers the cores, which takes that much off their wait for a shared line.
        queue_delay = np.maximum(queue_delay - (len(cores) - 1) * dispatch, 0)
        one_at_a_time = start + np.maximum(under_lock, busiest_line)
        on_cores = np.max([cores.max(axis=0) + queue_delay, handed_out, one_at_a_time], axis=0)
        slowest = _soft_maximum(on_cores, prices.memory(self._events), draws["memory.knee"])
        return (prices.launch() + slowest) / 1000


def _soft_maximum(first: np.ndarray, second: np.ndarray, knee: np.ndarray) -> np.ndarray:
    """The larger, and a little more where the two are close."""
    larger = np.maximum(first, second)
    return larger * (1 + (np.minimum(first, second) / np.maximum(larger, 1e-9)) ** knee) ** (1 / knee)
