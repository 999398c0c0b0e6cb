"""What each event costs, in nanoseconds. A price is an array with one column for each set of constants."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum

import numpy as np

from study.targets.ascend_model.model.constants import Chip, Draws, constants
from study.targets.ascend_model.model.events import (
    BLOCK_BYTES,
    LINE_BYTES,
    REPEAT_BYTES,
    Copy,
    Pipe,
    Scalar,
    Transfer,
    Vector,
)
from study.targets.ascend_model.model.trace import Trace
from study.targets.protocol import Cache

NO_LINE = 0
# The slowdown from sharing a line was measured with this many other cores on it.
_MEASURED_SHARERS = 47


class Cause(Enum):
    """Why time passes: the words for it, and the pipe that it keeps busy."""

    LAUNCH = "launching the kernel", None
    PROGRAM_START = "starting each program", "scalar"
    SCALAR_WORK = "scalar arithmetic and issuing instructions", "scalar"
    SCALAR_UB = "scalar accesses to UB", "scalar"
    SCALAR_LOAD = "scalar loads from global memory", "scalar"
    SCALAR_STORE = "scalar stores to global memory", "scalar"
    FLAG = "handing over between the scalar unit and a pipe", None
    VECTOR_WORK = "vector work", "vector"
    VECTOR_DRAIN = "waiting for vector results", "vector"
    COPY = "copies within UB", "vector"
    LOAD_LATENCY = "waiting for loads to start", "load"
    LOAD_BURSTS = "short load bursts", "load"
    LOAD_BYTES = "load bandwidth", "load"
    LOAD_SHARING = "cores loading the same 512 bytes", "load"
    STORE_LATENCY = "waiting for stores to start", "store"
    STORE_BURSTS = "short store bursts", "store"
    STORE_BYTES = "store bandwidth", "store"
    STORE_SHARING = "cores storing to the same 512 bytes", "store"
    ATOMIC = "atomic updates", "store"

    def __init__(self, words: str, pipe: Pipe | None) -> None:
        self.words, self.pipe = words, pipe


# Scales a cost by its line and cause, which is how the estimate is taken apart.
Weight = Callable[[int, Cause], np.ndarray | float]
_SCALAR_CAUSES = {"ub": Cause.SCALAR_UB, "gm_load": Cause.SCALAR_LOAD, "gm_store": Cause.SCALAR_STORE}


@dataclass(frozen=True)
class Work:
    """An instruction holds its pipe for `busy`, and its result arrives `latency` after that."""

    pipe: Pipe
    busy: np.ndarray
    latency: np.ndarray


class Prices:
    def __init__(self, draws: Draws, chip: Chip, cache: Cache, trace: Trace, weight: Weight) -> None:
        self._weight, self._trace = weight, trace
        self._ns = ns = {
            name: values * 1000 / chip.clock_mhz if constants()[name].unit == "cycles" else values
            for name, values in draws.items()
        }
        # A repeated launch starts to evict its own data before that fills L2, and then finds none of it.
        filled, safe = trace.traffic.footprint_bytes / ns["memory.l2_size"], ns["memory.l2_safe_share"]
        self._absent = np.clip((filled - safe) / (1 - safe), 0, 1) if cache == "warm" else np.ones_like(safe)
        self._l2_rate, self._main_rate = (
            np.minimum(ns["memory.core_bandwidth"], ns[f"memory.{level}_bandwidth"] / trace.active_cores)
            for level in ("l2", "main")
        )

    def launch(self) -> np.ndarray:
        cost = self._ns["launch.base"] + self._ns["launch.per_core"] * (self._trace.active_cores - 1)
        return cost * self._weight(NO_LINE, Cause.LAUNCH)

    def program_start(self) -> np.ndarray:
        return self._ns["launch.program_start"] * self._weight(NO_LINE, Cause.PROGRAM_START)

    def line_queues(self) -> tuple[np.ndarray, np.ndarray]:
        """How far taking turns on a line sets the last core back, and all the turns on the busiest line."""
        setback = busiest = np.zeros_like(self._absent)
        for site in self._trace.traffic.sites.values():
            cause = Cause.STORE_SHARING if site.is_store else Cause.LOAD_SHARING
            turn = self._ns["memory.line_turn"] * self._weight(site.line, cause)
            setback = np.maximum(setback, turn * site.sharers)
            busiest = np.maximum(busiest, turn * site.turns)
        return setback, busiest

    def scalar(self, event: Scalar) -> np.ndarray:
        causes = (cause for prefix, cause in _SCALAR_CAUSES.items() if event.kind.startswith(prefix))
        weight = self._weight(event.line, next(causes, Cause.SCALAR_WORK))
        return self._ns[f"scalar.{event.kind}"] * (event.count * weight)

    def issue(self, line: int) -> np.ndarray:
        return self._ns["scalar.issue"] * self._weight(line, Cause.SCALAR_WORK)

    def flag(self, line: int) -> np.ndarray:
        return self._ns["scalar.flag_latency"] * self._weight(line, Cause.FLAG)

    def work(self, event: Vector | Copy | Transfer) -> Work:
        if isinstance(event, Transfer):
            return self._transfer(event)
        ns = self._ns
        if isinstance(event, Copy):
            burst = ns["vector.copy_repeat"] * event.burst_bytes / REPEAT_BYTES
            busy, cause = event.bursts * np.maximum(burst, ns["vector.copy_burst"]), Cause.COPY
        else:
            lanes = ns[f"repeat.{event.family}"] * np.maximum(event.busy_share, ns["vector.idle_repeat"])
            repeat = np.maximum(lanes, ns["vector.bank_conflict"] * event.blocks_per_bank)
            busy, cause = event.repeats * repeat + event.ragged * ns["vector.ragged"], Cause.VECTOR_WORK
        busy = np.maximum(busy, ns["vector.minimum"]) * self._weight(event.line, cause)
        return Work("vector", busy, ns["vector.drain"] * self._weight(event.line, Cause.VECTOR_DRAIN))

    def _transfer(self, event: Transfer) -> Work:
        ns, traffic = self._ns, self._trace.traffic.sites[event.site]

        def weight(cause: str) -> np.ndarray | float:
            return self._weight(event.line, Cause[f"{event.pipe.upper()}_{cause}"])

        from_main = self._absent * traffic.first_touch
        charged_bytes = event.moved_bytes + event.misaligned_bytes * (ns["memory.misaligned"] - 1)
        streaming = charged_bytes * (from_main / self._main_rate + (1 - from_main) / self._l2_rate)
        burst = ns[f"dma.short_{event.pipe}_burst" if event.burst_bytes < BLOCK_BYTES else "dma.burst"]
        bursting = np.maximum(event.bursts * burst, ns["dma.instruction"])
        busy = np.where(bursting > streaming, bursting * weight("BURSTS"), streaming * weight("BYTES"))
        slowdown = (ns["memory.shared_line"] - 1) * traffic.sharers / _MEASURED_SHARERS
        busy = busy + np.maximum(bursting, streaming) * slowdown * weight("SHARING")
        if event.atomic:
            lines = event.bursts * -(-event.burst_bytes // LINE_BYTES)
            busy = busy + lines * ns["memory.line_turn"] * self._weight(event.line, Cause.ATOMIC)
        latency = ns[f"dma.{event.pipe}_latency"] + from_main * ns["dma.main_memory_latency"]
        return Work(event.pipe, busy, latency * weight("LATENCY"))
