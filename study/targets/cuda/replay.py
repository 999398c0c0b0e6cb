"""Device time of a call, from replays of a CUDA graph that repeats it."""

import math
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import torch

from study.targets.cuda.nvml import Watch
from study.targets.memory import span, whole_storage
from study.targets.protocol import Cache, CellFailure, Neighbours, Timing
from variants.peers.contest import Tensors

# A call that allocates its results returns them by name.
Call = Callable[[Tensors], object]

REPLAYS = 15
MOST_CALLS = 256
ROTATION_BYTES = 2 << 30
# Starting a graph costs a few µs of device time, which is more than 5% of a shorter replay.
SHORTEST_REPLAY_US = 100.0
# Writing several times the L2's size leaves none of the inputs in it, whatever its replacement policy.
_FLUSH_L2_SIZES = 4
# An idle GPU lowers its clock, and the host's preparations leave it idle.
_WARM_UP_S = 0.05
# About 1 ms of spinning on the device, during which the host enqueues the replay and both events.
_HEAD_START_CYCLES = 2_000_000
_ALIGNMENT_BYTES = 512
# On an H100 with driver 580, each launch costs 0.36 µs more, for good, once a process has captured four
# graphs on one stream and replayed them on another, which is how torch.cuda.graph is normally used.
_SETTLING_GRAPHS = 8

_NEIGHBOURS: Mapping[Neighbours, str] = {
    "in-context": "In context: the device time that a call adds to a CUDA graph in which an elementwise "
    "kernel writes its input before it, and another reads its result after it. The graph is replayed with "
    "and without the calls, and the difference is divided by their number",
    "back-to-back": "Back to back: the device time of one replay of a CUDA graph that holds only the calls, "
    "divided by their number",
}
_CACHES: Mapping[Cache, str] = {
    "cold": f"Cold: each call of a replay (up to {MOST_CALLS}, within {ROTATION_BYTES >> 30} GiB) has its "
    "own copy of every buffer, weights and indices included, and L2 is overwritten before the replay.",
    "warm": f"Warm: all {MOST_CALLS} calls of a replay use the same buffers, which stay in L2 as far as they "
    "fit.",
}


def describe_method(neighbours: Neighbours, cache: Cache) -> str:
    return (
        f"{_NEIGHBOURS[neighbours]}; {REPLAYS} replays after a warm-up, with the inputs restored before "
        f"each. {_CACHES[cache]}"
    )


@dataclass(frozen=True)
class Ends:
    """The tensor that the kernel before a call writes, and the one that the kernel after it reads."""

    fed: str
    read: str
    most_bytes: int | None = None


def count_copies(bytes_each: int, free_bytes: int) -> int:
    """How many copies of the buffers a cold replay rotates over. Other users keep most of the free memory."""
    return max(1, min(MOST_CALLS, min(ROTATION_BYTES, free_bytes // 4) // bytes_each))


class Rotation:
    """Copies of some tensors, each with the strides, guard bands and pointer alignment of its original."""

    def __init__(self, tensors: Tensors, copies: int, device: torch.device) -> None:
        self._pools: dict[str, tuple[torch.Tensor, torch.Tensor]] = {}
        self.copies: list[dict[str, torch.Tensor]] = [{} for _ in range(copies)]
        for name, view in tensors.items():
            original = whole_storage(view).to(device)
            step = _ALIGNMENT_BYTES // view.element_size()
            pitch = math.ceil(len(original) / step) * step
            pool = original.new_empty((copies, pitch))
            self._pools[name] = pool[:, : len(original)], original
            for index, copy in enumerate(self.copies):
                offset = index * pitch + int(view.storage_offset())
                copy[name] = pool.as_strided(view.shape, view.stride(), offset)
        self.restore()

    def restore(self) -> None:
        for pool, original in self._pools.values():
            pool.copy_(original)

    def find_ends(self) -> Ends:
        """The first tensor that a call on the first copy left alone, and the last that it changed."""
        kept = {
            name: torch.equal(pool[0].view(torch.uint8), original.view(torch.uint8))
            for name, (pool, original) in self._pools.items()
        }
        fed = next((name for name in kept if kept[name]), next(iter(kept)))
        return Ends(fed, next((name for name in reversed(kept) if not kept[name]), fed))


def settle(watch: Watch) -> None:
    """Bring a new process to the state that all later timings find, or its first few would look faster."""
    for _ in range(_SETTLING_GRAPHS):
        time_call(lambda copy: copy["x"].neg_(), {"x": torch.ones(1)}, "cold", "back-to-back", watch)


def time_call(
    call: Call, tensors: Tensors, cache: Cache, neighbours: Neighbours, watch: Watch, ends: Ends | None = None
) -> Timing:
    """Microseconds per call on the current device, one sample per replay. The tensors stay as they are."""
    device = torch.device("cuda", torch.cuda.current_device())
    if cache == "cold":
        bytes_each = sum(view.untyped_storage().nbytes() for view in tensors.values())
        rotation = Rotation(tensors, count_copies(max(1, bytes_each), _free_bytes()), device)
        turns = rotation.copies
        flush_bytes = _FLUSH_L2_SIZES * torch.cuda.get_device_properties(device).L2_cache_size
    else:
        rotation = Rotation(tensors, 1, device)
        turns = rotation.copies * MOST_CALLS
        flush_bytes = 0
    flush = torch.empty(flush_bytes, dtype=torch.uint8, device=device)
    call(turns[0])  # compiles and autotunes, for the very pointers that are timed
    steps = between_neighbours(call, ends or rotation.find_ends()) if neighbours == "in-context" else (call,)
    graphs = [_capture(step, turns, keep_results=cache == "cold") for step in steps]

    warm_until = time.perf_counter() + _WARM_UP_S
    while time.perf_counter() < warm_until:
        for graph in graphs:
            graph.replay()
        torch.cuda.synchronize()

    warnings = watch.warnings()
    events = []
    for graph in graphs * REPLAYS:
        rotation.restore()
        flush.zero_()
        events.append(_enqueue_timed(graph))
    warnings += watch.warnings()  # while the replays run
    torch.cuda.synchronize()
    replays_us = [1000 * start.elapsed_time(end) for start, end in events]
    if neighbours == "in-context":
        bare_us = statistics.median(replays_us[1::2])  # or one disturbed replay would give a negative time
        replays_us = [whole_us - bare_us for whole_us in replays_us[::2]]
    warnings += judge_replays(replays_us, len(turns))
    return Timing(tuple(us / len(turns) for us in replays_us), warnings=tuple(dict.fromkeys(warnings)))


def between_neighbours(call: Call, ends: Ends) -> tuple[Call, Call]:
    """The call between its neighbours, and the neighbours alone.

    Alone, the second reads what the first wrote. An unwritten result would have to come from memory, and
    that wait would be taken off the call's time.
    """
    read_bytes = 0

    def whole(turn: Tensors) -> object:
        nonlocal read_bytes
        fed = _rewrite(turn[ends.fed], ends.most_bytes)
        results = call(turn)
        written = {**turn, **results} if isinstance(results, Mapping) else turn
        read_bytes = _rewrite(written[ends.read], fed)
        return results

    def bare(turn: Tensors) -> None:
        _rewrite(turn[ends.fed], ends.most_bytes)
        _rewrite(turn[ends.fed], read_bytes)

    return whole, bare


def _rewrite(view: torch.Tensor, most_bytes: int | None) -> int:
    """An ordinary kernel that reads the view's first bytes and writes them back. Returns their number."""
    return len(view.as_strided((span(view),), (1,)).view(torch.uint8)[:most_bytes].bitwise_or_(0))


def judge_replays(replays_us: Sequence[float], calls: int) -> list[str]:
    """Refuse impossible times, and return warnings about doubtful ones."""
    if impossible := [us for us in replays_us if not 0 < us < math.inf]:
        raise CellFailure(
            f"The device's timer gave {impossible[0]:.3g} µs, which is not positive and finite. Repeat on "
            "an idle device, or with --timing back-to-back, which subtracts nothing."
        )
    ordered = sorted(replays_us)
    low, median, high = (ordered[len(ordered) * quarter // 4] for quarter in (1, 2, 3))
    warnings = []
    if median < SHORTEST_REPLAY_US:
        warnings.append(
            f"The {calls} calls of a replay took under {SHORTEST_REPLAY_US:.0f} µs, so the cost of starting "
            "a graph blurs this time. Use smaller buffers, free some device memory, or time it warm."
        )
    if high > 1.1 * low:
        warnings.append("The middle half of the replays spans more than 10%. Repeat on an idle device.")
    return warnings


def _free_bytes() -> int:
    return torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved() - torch.cuda.memory_allocated()


def _capture(call: Call, turns: Sequence[Tensors], keep_results: bool) -> torch.cuda.CUDAGraph:
    graph = torch.cuda.CUDAGraph()
    # A freed result would lend its memory to the next call, whose writes would then never leave L2.
    results = []
    with torch.cuda.graph(graph):
        for turn in turns:
            results.append(call(turn))
            if not keep_results:
                results.clear()
    return graph


def _enqueue_timed(graph: torch.cuda.CUDAGraph) -> tuple[torch.cuda.Event, torch.cuda.Event]:
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    torch.cuda._sleep(_HEAD_START_CYCLES)
    start.record()
    graph.replay()
    end.record()
    return start, end
