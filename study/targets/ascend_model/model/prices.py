"""What each event costs, in nanoseconds. A price is an array with one value for each draw."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum

import numpy as np

from study.targets.ascend_model.model.constants import Chip, Draws, in_nanoseconds
from study.targets.ascend_model.model.events import (
    BLOCK_BYTES,
    LINE_BYTES,
    REPEAT_BYTES,
    Copy,
    Event,
    NarrowTile,
    Pipe,
    ScalarWork,
    Transfer,
    Vector,
)
from study.targets.ascend_model.model.trace import Trace
from study.targets.ascend_model.model.weaknesses import Weakness, loads_ragged_rows
from study.targets.protocol import Cache

NO_LINE = 0
_ARGUMENT_LINE_BYTES = 64
# The slowdowns from sharing a line were measured with this many other cores on it.
_MEASURED_SHARERS = {"memory.shared_line": 47, "memory.shared_short": 39}


class TimeCause(Enum):
    """Why time passes: the words for it, and the pipe that it keeps busy."""

    LAUNCH = "launching the kernel", None
    DISPATCH = "handing out programs, one at a time", None
    MASKS = "preparing for masks", None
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


# Gives a multiplier for the costs of one source line and cause. Varying it shows their share of the time.
Weight = Callable[[int, TimeCause], np.ndarray | float]
_SCALAR_CAUSES = {
    "ub": TimeCause.SCALAR_UB,
    "gm_load": TimeCause.SCALAR_LOAD,
    "gm_store": TimeCause.SCALAR_STORE,
}


@dataclass(frozen=True)
class PipeWork:
    """An instruction holds its pipe for `busy`, and its result arrives `latency` after that."""

    pipe: Pipe
    busy: np.ndarray
    latency: np.ndarray


class Prices:
    def __init__(self, draws: Draws, chip: Chip, cache: Cache, trace: Trace, weight: Weight) -> None:
        self._given_weight, self._draws, self._trace = weight, draws, trace
        self._ns = ns = in_nanoseconds(draws, chip)
        self._cold_cores = trace.active_cores if cache == "cold" else 0
        self._l2_bytes, self._main_rate = ns[f"{chip.memory}.l2_size"], ns[f"{chip.memory}.bandwidth"]
        self._l2_rate = ns[f"{chip.memory}.l2_bandwidth"]
        core_rate = ns["memory.core_bandwidth"]
        self._core_rates = {
            "load": ns.get(f"{chip.memory}.core_load_bandwidth", core_rate),
            "store": core_rate,
        }
        # A warm launch follows an identical one, so its whole footprint has passed through L2 since each byte
        # was last used.
        absent = self._evicted((trace.traffic.footprint_bytes,)) if cache == "warm" else 1
        # For each call site, the share of its bytes that come from main memory and not from L2.
        self._from_main = {
            number: site.first_touch * absent + (1 - site.first_touch) * self._evicted(site.reuse_bytes)
            for number, site in trace.traffic.sites.items()
        }

    def _weight(self, line: int, cause: TimeCause) -> np.ndarray | float:
        weight, trace = self._given_weight(line, cause), self._trace
        if line in trace.wide_integer_lines and cause in (TimeCause.SCALAR_WORK, TimeCause.SCALAR_UB):
            return weight * self._draws[Weakness.WIDE_INTEGERS.draw]
        if line in trace.traffic.scattering_lines and cause is TimeCause.STORE_LATENCY:
            return weight * self._draws[Weakness.SCATTERED_STORES.draw]
        return weight

    def _evicted(self, since_bytes: tuple[float, ...]) -> np.ndarray:
        """The share of data that has left L2, given quantiles of the traffic since its last use.

        L2 starts to evict before it is full.
        """
        safe = self._ns["memory.l2_safe_share"]
        filled = np.array(since_bytes)[:, None] / self._l2_bytes * self._draws[Weakness.NEARLY_FULL_L2.draw]
        return np.clip((filled - safe) / (1 - safe), 0, 1).mean(axis=0)

    def launch(self) -> np.ndarray:
        cost = self._ns["launch.base"] + self._cold_cores * self._ns["launch.cold_code"]
        masks = (
            self._ns["launch.masks"] * self._weight(NO_LINE, TimeCause.MASKS) if self._trace.has_masks else 0
        )
        return cost * self._weight(NO_LINE, TimeCause.LAUNCH) + masks

    def dispatch(self) -> np.ndarray:
        """From one program's start to the next one's, on any core."""
        further = (self._trace.argument_bytes - 1) // _ARGUMENT_LINE_BYTES
        cost = self._ns["launch.dispatch"] + further * self._ns["launch.more_arguments"]
        return cost * self._weight(NO_LINE, TimeCause.DISPATCH)

    def memory(self, events: Mapping[Event, int]) -> np.ndarray:
        """The least time that the bandwidths of L2 and main memory allow for all cores' transfers."""
        through_l2 = np.zeros_like(self._main_rate)
        main = {"load": through_l2, "store": through_l2}
        for event, times in events.items():
            if isinstance(event, Transfer):
                charged = times * self._charged_bytes(event)
                own = charged * self._transfer_weight(event, "BYTES")
                through_l2 = through_l2 + own + charged * self._sharing(event, "memory.shared_line")
                main[event.pipe] = main[event.pipe] + own * self._from_main[event.site]
        alternating = np.minimum(*main.values()) * self._ns["memory.turnaround"]
        main_ns = (sum(main.values()) + alternating) / self._main_rate
        return np.maximum(main_ns, through_l2 / self._l2_rate)

    def program_start(self) -> np.ndarray:
        return self._ns["launch.program_start"] * self._weight(NO_LINE, TimeCause.PROGRAM_START)

    def line_queues(self) -> tuple[np.ndarray, np.ndarray]:
        """Cores take turns on a shared 512-byte line.

        Returns how long the last core waits for its turn, and the time of all turns on the busiest line.
        """
        queue_delay = busiest = np.zeros_like(self._main_rate)
        for site in self._trace.traffic.sites.values():
            cause = TimeCause.STORE_SHARING if site.is_store else TimeCause.LOAD_SHARING
            turn = self._ns["memory.line_turn"] * self._weight(site.line, cause)
            queue_delay = np.maximum(queue_delay, turn * site.sharers)
            busiest = np.maximum(busiest, turn * site.turns)
        return queue_delay, busiest

    def scalar(self, event: ScalarWork) -> np.ndarray:
        causes = (cause for prefix, cause in _SCALAR_CAUSES.items() if event.kind.startswith(prefix))
        weight = self._weight(event.line, next(causes, TimeCause.SCALAR_WORK))
        return self._ns[f"scalar.{event.kind}"] * (event.count * weight)

    def narrow_tile(self, event: NarrowTile) -> np.ndarray:
        accesses = event.elements * (self._draws[Weakness.NARROW_ROWS.draw] - 1)
        return accesses * self._ns["scalar.ub_access"] * self._weight(event.line, TimeCause.SCALAR_UB)

    def issue(self, line: int) -> np.ndarray:
        return self._ns["scalar.issue"] * self._weight(line, TimeCause.SCALAR_WORK)

    def flag(self, line: int) -> np.ndarray:
        return self._ns["scalar.flag_latency"] * self._weight(line, TimeCause.FLAG)

    def work(self, event: Vector | Copy | Transfer) -> PipeWork:
        if isinstance(event, Transfer):
            return self._transfer(event)
        ns = self._ns
        if isinstance(event, Copy):
            burst = ns["vector.copy_repeat"] * event.burst_bytes / REPEAT_BYTES
            busy, cause = event.bursts * np.maximum(burst, ns["vector.copy_burst"]), TimeCause.COPY
        else:
            lanes = ns[f"repeat.{event.family}"] * np.maximum(event.busy_share, ns["vector.idle_repeat"])
            repeat = np.maximum(lanes, ns["vector.bank_conflict"] * event.blocks_per_bank)
            busy, cause = event.repeats * repeat + event.ragged * ns["vector.ragged"], TimeCause.VECTOR_WORK
        busy = np.maximum(busy, ns["vector.minimum"]) * self._weight(event.line, cause)
        return PipeWork("vector", busy, ns["vector.drain"] * self._weight(event.line, TimeCause.VECTOR_DRAIN))

    def _transfer(self, event: Transfer) -> PipeWork:
        """A transfer's cost on one core. The method `memory` gives the limit on all cores together."""
        ns, short = self._ns, event.burst_bytes < BLOCK_BYTES
        burst = ns[_burst_constant(event)]
        streaming = self._charged_bytes(event) / self._core_rates[event.pipe]
        stretch = self._draws[Weakness.RAGGED_ROWS.draw] if loads_ragged_rows(event) else 1
        bursting = np.maximum(event.bursts * burst * stretch, ns["dma.instruction"])
        # The cost of a transfer with one burst is reported as latency, not as short bursts.
        cause = "BURSTS" if event.bursts > 1 else "LATENCY"
        busy = np.maximum(
            bursting * self._transfer_weight(event, cause), streaming * self._transfer_weight(event, "BYTES")
        )
        shared = "memory.shared_short" if short and event.pipe == "load" else "memory.shared_line"
        busy = busy + np.maximum(bursting, streaming) * self._sharing(event, shared)
        if event.atomic:
            lines = event.bursts * -(-event.burst_bytes // LINE_BYTES)
            busy = busy + lines * ns["memory.line_turn"] * self._weight(event.line, TimeCause.ATOMIC)
        # The first burst is part of the wait for a transfer to start.
        latency = np.maximum(ns[f"dma.{event.pipe}_latency"] - burst, 0)
        latency = latency + self._from_main[event.site] * ns["dma.main_memory_latency"]
        return PipeWork(event.pipe, busy, latency * self._transfer_weight(event, "LATENCY"))

    def _transfer_weight(self, event: Transfer, cause: str) -> np.ndarray | float:
        return self._weight(event.line, TimeCause[f"{event.pipe.upper()}_{cause}"])

    def _charged_bytes(self, event: Transfer) -> np.ndarray:
        return event.moved_bytes + event.misaligned_bytes * (self._ns["memory.misaligned"] - 1)

    def _sharing(self, event: Transfer, constant: str) -> np.ndarray:
        """The fraction by which other cores on the same lines slow a transfer."""
        sharers = self._trace.traffic.sites[event.site].sharers / _MEASURED_SHARERS[constant]
        return (self._ns[constant] - 1) * sharers * self._transfer_weight(event, "SHARING")


def _burst_constant(event: Transfer) -> str:
    if event.burst_bytes % BLOCK_BYTES == 0:
        return "dma.burst"
    if event.burst_bytes > BLOCK_BYTES:
        return f"dma.ragged_{event.pipe}_burst"
    return f"dma.{'adjacent' if event.adjacent and event.pipe == 'load' else 'short'}_{event.pipe}_burst"
