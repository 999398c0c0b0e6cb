"""How long a sequence of events takes on the pipes of one core.

The scalar unit issues everything in order; the other pipes work through their queues side by side, and only
barriers and flags make one wait for another. So every clock is the latest of some earlier clocks plus
delays, and the effect of a whole sequence is a small max-plus matrix that is worked out once and reused.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable

import numpy as np

from study.targets.ascend_model.model.events import (
    Barrier,
    Event,
    Graph,
    NarrowTile,
    OneElementLoop,
    Pipe,
    PipeFlag,
    ScalarWork,
)
from study.targets.ascend_model.model.prices import Prices

# A point in time, relative to the start of a sequence: the maximum over its keys of that clock's starting
# value plus the delay.
Moment = dict[Hashable, np.ndarray | float]
_QUEUES: tuple[Pipe, ...] = ("vector", "load", "store")
_SCALAR = "scalar"
_EFFECT_CACHE_BYTES = 200 << 20


class _Clocks(dict[Hashable, Moment]):
    """The clocks of a core.

    "scalar" is the scalar unit's time. ("free", pipe) is when a pipe can start its next instruction, and
    ("done", pipe) is when its results have arrived. (source, target, number) is when that flag is set.
    """

    def __init__(self, initial: Callable[[Hashable], Moment]) -> None:
        self._initial = initial

    def __missing__(self, clock: Hashable) -> Moment:
        return self._initial(clock)


def _latest(first: Moment, *others: Moment) -> Moment:
    latest = dict(first)
    for other in others:
        for clock, delay in other.items():
            latest[clock] = np.maximum(latest[clock], delay) if clock in latest else delay
    return latest


def _after(moment: Moment, delay: np.ndarray | float) -> Moment:
    return {clock: earlier + delay for clock, earlier in moment.items()}


class Timeline:
    def __init__(self, graph: Graph, prices: Prices) -> None:
        self._graph, self._prices = graph, prices
        self._seen: set[int] = set()
        self._effects: OrderedDict[int, _Clocks] = OrderedDict()
        self._most_effects = _EFFECT_CACHE_BYTES // (32 * prices.launch().nbytes)

    def duration_ns(self, node: int) -> np.ndarray:
        """From an idle core until all its pipes have drained."""
        clocks = _Clocks(lambda _: {"start": 0.0})
        self._advance(clocks, node)
        return np.asarray(_latest(clocks[_SCALAR], *(clocks["done", pipe] for pipe in _QUEUES))["start"])

    def _advance(self, clocks: _Clocks, number: int) -> None:
        node = self._graph.nodes[number]
        if not isinstance(node, tuple):
            self._step(clocks, node)
        elif number not in self._seen:
            # Building a matrix is worthwhile only for a sequence that repeats, so the first time is run
            # directly.
            self._seen.add(number)
            for child in node:
                self._advance(clocks, child)
        else:
            effect = self._effect(number, node)
            moved = {
                clock: _latest(*(_after(clocks[origin], delay) for origin, delay in moment.items()))
                for clock, moment in effect.items()
            }
            clocks.update(moved)

    def _effect(self, number: int, children: tuple[int, ...]) -> _Clocks:
        """The sequence's max-plus matrix: each clock after it, in terms of the clocks before it."""
        effect = self._effects.pop(number, None)
        if effect is None:
            effect = _Clocks(lambda clock: {clock: 0.0})
            for child in children:
                self._advance(effect, child)
        self._effects[number] = effect
        if len(self._effects) > self._most_effects:
            self._effects.popitem(last=False)
        return effect

    def _step(self, clocks: _Clocks, event: Event) -> None:
        if isinstance(event, OneElementLoop):
            return
        if isinstance(event, ScalarWork):
            clocks[_SCALAR] = _after(clocks[_SCALAR], self._prices.scalar(event))
        elif isinstance(event, NarrowTile):
            clocks[_SCALAR] = _after(clocks[_SCALAR], self._prices.narrow_tile(event))
        elif isinstance(event, Barrier | PipeFlag):
            clocks[_SCALAR] = _after(
                clocks[_SCALAR], self._prices.scalar(ScalarWork(event.line, "operation"))
            )
            self._synchronize(clocks, event)
        else:
            work = self._prices.work(event)
            clocks[_SCALAR] = _after(clocks[_SCALAR], self._prices.issue(event.line))
            free = _after(_latest(clocks[_SCALAR], clocks["free", work.pipe]), work.busy)
            clocks["free", work.pipe] = free
            clocks["done", work.pipe] = _latest(clocks["done", work.pipe], _after(free, work.latency))

    def _synchronize(self, clocks: _Clocks, event: Barrier | PipeFlag) -> None:
        def drained(pipe: Pipe) -> Moment:
            return {} if pipe == _SCALAR else _latest(clocks["done", pipe], clocks["free", pipe])

        if isinstance(event, Barrier):
            if event.pipe == "all":
                clocks[_SCALAR] = _latest(clocks[_SCALAR], *map(drained, _QUEUES))
            elif event.pipe != _SCALAR:
                clocks["free", event.pipe] = drained(event.pipe)
            return
        flag = (event.source, event.target, event.number)
        if event.action == "set":
            clocks[flag] = _latest(clocks[_SCALAR], drained(event.source))
            if _SCALAR in flag:
                clocks[flag] = _after(clocks[flag], self._prices.flag(event.line))
        else:
            waiting = _SCALAR if event.target == _SCALAR else ("free", event.target)
            clocks[waiting] = _latest(clocks[waiting], clocks[flag])
            clocks.pop(flag, None)
