"""Device time of an operation, from replays of a CUDA graph that repeats it.

A *turn* is one call in the graph, with the kernels around it. Timed in context, those are its *neighbours*:
one writes the call's input before it, and one reads its result after it. With a cold cache, the turns
*rotate*: each has its own copy of the tensors.
"""

import contextlib
import functools
import math
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence

import torch

from study.targets.cuda.nvml import GpuWatch
from study.targets.memory import as_bytes, span
from study.targets.operations import MOST_COPIES, Check, Operation, Restorer, Work
from study.targets.placement import scatter
from study.targets.protocol import Cache, CellFailure, Neighbours, Timing
from study.targets.sharing import SLOW_AFTER_FREE_S
from variants.launcher.draws import default_generator

GraphPart = Callable[[Work], object]

MOST_REPLAYS, FEWEST_REPLAYS = 15, 5
ROTATION_BYTES = 2 << 30
FREE_FOR_ROTATION_BYTES = 4 * ROTATION_BYTES
# Starting a graph costs a few µs of device time, which is more than 5% of a shorter replay.
SHORTEST_REPLAY_US = 100.0
_WANTED_REPLAY_US = 1000.0
_ALL_REPLAYS_US = 12_000.0
_LONGEST_COPYING_S = 0.5  # limits the time spent on making copies, since a launcher may be slow
# Writing several times the L2's size leaves none of the inputs in it, whatever its replacement policy.
_FLUSH_L2_SIZES = 4
# An idle GPU lowers its clock, and the host's preparations leave it idle.
_WARM_UP_S = 0.01
# About 0.4 ms of spinning on the device, during which the host enqueues the replay and both events.
HEAD_START_CYCLES = 800_000
# On an H100 with driver 580, each launch costs 0.36 µs more, for good, once a process has captured four
# graphs on one stream and replayed them on another, which is how torch.cuda.graph is normally used.
_SETTLING_GRAPHS, _SETTLING_CALLS = 8, 16
# All graphs allocate from one memory pool, which lives only as long as some graph does.
_latest_graph: list[torch.cuda.CUDAGraph] = []

_NEIGHBOURS: Mapping[Neighbours, str] = {
    "in-context": "In context: the device time that a call adds to a CUDA graph in which an elementwise "
    "kernel writes its input before it, and another reads its result after it. The graph is replayed with "
    "and without the calls, and the difference is divided by their number",
    "back-to-back": "Back to back: the device time of one replay of a CUDA graph that holds only the calls, "
    "divided by their number",
}
_CACHES: Mapping[Cache, str] = {
    "cold": "Cold: each call has its own copy of every tensor, weights and indices included, and L2 is "
    "overwritten before the replay.",
    "warm": "Warm: all calls use the same tensors, which stay in L2 as far as they fit. An input that a call "
    "changes is restored before the next, and that time is taken off.",
}


def describe_method(neighbours: Neighbours, cache: Cache) -> str:
    return (
        f"{_NEIGHBOURS[neighbours]}. A replay has up to {MOST_COPIES} calls, to last about "
        f"{_WANTED_REPLAY_US / 1000:g} ms, and {FEWEST_REPLAYS} to {MOST_REPLAYS} replays follow a warm-up, "
        f"with the inputs restored before each. {_CACHES[cache]}"
    )


def count_calls(call_us: float, most: int) -> int:
    """How many calls a graph should hold. A power of two, so that noise in `call_us` seldom changes it."""
    return min(most, 2 ** max(0, math.ceil(math.log2(_WANTED_REPLAY_US / call_us))))


def count_copies(bytes_each: int, free_bytes: int) -> int:
    """How many copies a cold replay may rotate over. They take at most a quarter of the free memory."""
    return max(1, min(MOST_COPIES, min(ROTATION_BYTES, free_bytes // 4) // max(1, bytes_each)))


def most_rotated_bytes(bytes_each: int) -> int:
    return min(ROTATION_BYTES, MOST_COPIES * bytes_each)


@functools.cache
def _side_stream(device: int) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


@contextlib.contextmanager
def on_side_stream() -> Iterator[None]:
    """Switches to the stream that graphs are captured on.

    Launchers are called on it too, because autograd runs a backward pass on the stream of its forward pass.
    """
    stream = _side_stream(torch.cuda.current_device())
    torch.cuda.synchronize()
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.cuda.stream(stream))
        if cupy := sys.modules.get("cupy"):  # it has a current stream of its own
            stack.enter_context(cupy.cuda.ExternalStream(stream.cuda_stream))
        yield
    torch.cuda.synchronize()


def new_flush(cache: Cache) -> torch.Tensor:
    """A buffer whose `zero_()` flushes L2. It is empty for a warm cache."""
    size = _FLUSH_L2_SIZES * torch.cuda.get_device_properties(torch.cuda.current_device()).L2_cache_size
    return torch.empty(size if cache == "cold" else 0, dtype=torch.uint8, device="cuda")


def settle() -> None:
    """Captures and replays a few graphs, so that a new process's first timings do not look too fast.

    See `_SETTLING_GRAPHS` for the cause. Nothing is timed here, as other processes may be using the device.
    """
    x = torch.ones(1, dtype=torch.uint8, device="cuda")
    work = Work(lambda: [x.bitwise_or_(0)], {"x": x})
    for _ in range(_SETTLING_GRAPHS):
        graph = capture(lambda work: work.call(), [work] * _SETTLING_CALLS, keep_results=False)
        _enqueue_timed(graph)
    torch.cuda.synchronize()


def time_operation(operation: Operation, cache: Cache, neighbours: Neighbours, watch: GpuWatch) -> Timing:
    """Microseconds per call on the current device, one sample per replay."""
    with on_side_stream():
        holes, first = scatter(torch.device("cuda")), operation.make()
        restorer = Restorer(operation, first)
        made_bytes = sum(each.nbytes for each in first.call())  # the first call compiles and tunes
        restorer.restore(first)
    calls = count_calls(_rough_us(first, holes), MOST_COPIES)
    if cache == "cold":
        bytes_each = made_bytes + sum(each.untyped_storage().nbytes() for each in first.tensors.values())
        works = _copies(
            operation, first, min(calls, operation.most_copies, count_copies(bytes_each, _free_bytes()))
        )
        turns, between = works, None
    else:
        works, turns, between = [first], [first] * calls, restorer.restore if restorer else None
    pairs = [pair for work in works for pair in restorer.pairs(work)]

    def restore() -> None:
        if pairs:
            torch._foreach_copy_([memory for memory, _ in pairs], [values for _, values in pairs])

    whole, bare = turns_of(operation, between, in_context=neighbours == "in-context")
    graphs = [capture(turn, turns, keep_results=cache == "cold") for turn in (whole, bare) if turn]
    replays_us, warnings = _replayed(graphs, restore, new_flush(cache), watch)
    restore()  # later copies may share a tensor that was made outside the launcher
    if operation.check:
        _check_last_call(operation.check, graphs[0], turns, restorer, restore, cache == "warm")
    if bare:
        bare_us = statistics.median(replays_us[1::2])  # a single slow one would give a negative time
        replays_us = [whole_us - bare_us for whole_us in replays_us[::2]]
    warnings += judge_replays(replays_us, len(turns))
    return Timing(tuple(us / len(turns) for us in replays_us), warnings=tuple(dict.fromkeys(warnings)))


def _check_last_call(
    check: Check,
    graph: torch.cuda.CUDAGraph,
    turns: Sequence[Work],
    restorer: Restorer,
    restore: Callable[[], None],
    warm: bool,
) -> None:
    """Checks the graph's last call, as later calls may overwrite the results of an earlier one."""
    generator = default_generator(torch.device("cuda"))
    start = generator.get_offset()
    graph.replay()
    drawn = generator.get_offset() - start
    restore()

    def again() -> None:
        if warm:  # the graph itself restores the inputs
            restorer.keep(turns[-1])
        # Rewind the generator, so that the last call draws the numbers that a single call would draw now.
        generator.set_offset((generator.get_offset() - drawn // len(turns) * (len(turns) - 1)) % (1 << 64))
        graph.replay()

    check(turns[-1], restorer, again)


def _rough_us(work: Work, holes: list[torch.Tensor]) -> float:
    """A rough time for one call. It also scatters the graphs' memory pool, and adds to `holes` for that."""

    def turn(work: Work) -> None:
        holes.extend(scatter(torch.device("cuda")))
        work.call()

    graph = capture(turn, [work], keep_results=False)
    start, end = _enqueue_timed(graph)
    torch.cuda.synchronize()
    start_up_us = 3.0
    return max(1.0, 1000 * start.elapsed_time(end) - start_up_us)


def _copies(operation: Operation, first: Work, count: int) -> list[Work]:
    works, until = [first], time.perf_counter() + _LONGEST_COPYING_S
    with on_side_stream():
        while len(works) < count and time.perf_counter() < until:
            works.append(operation.make())
            works[-1].call()  # what it sets up on its first call is not timed
    return works


def turns_of(
    operation: Operation, between: GraphPart | None, in_context: bool
) -> tuple[GraphPart, GraphPart | None]:
    """Two functions to capture: a whole turn, and a bare one without the call, whose time is subtracted.

    The bare one is None if nothing surrounds the call. `between` restores the inputs before each call.

    In a bare turn, the second neighbour reads the input that the first one wrote. The result was not written
    there, so it would miss L2, and too much would be subtracted.
    """
    in_context, read_bytes = in_context and bool(operation.fed), 0

    def before(work: Work) -> int:
        if between:
            between(work)
        return _run_neighbour(work.tensors[operation.fed], operation.most_fed_bytes) if in_context else 0

    def whole(work: Work) -> object:
        nonlocal read_bytes
        fed_bytes, results = before(work), work.call()
        if in_context and results and results[0].is_cuda == work.tensors[operation.fed].is_cuda:
            read_bytes = _run_neighbour(results[0], fed_bytes)
        return results

    def bare(work: Work) -> None:
        before(work)
        if read_bytes:
            _run_neighbour(work.tensors[operation.fed], read_bytes)

    return whole, bare if in_context or between else None


def _run_neighbour(view: torch.Tensor, most_bytes: int | None) -> int:
    """Launches a kernel that reads the view's first bytes and writes them back. Returns their number."""
    start, size = int(view.storage_offset()), view.element_size()
    return len(as_bytes(view)[start * size : (start + span(view)) * size][:most_bytes].bitwise_or_(0))


def _replayed(
    graphs: Sequence[torch.cuda.CUDAGraph], restore: Callable[[], None], flush: torch.Tensor, watch: GpuWatch
) -> tuple[list[float], list[str]]:
    """Replays the graphs alternately. Returns their times in µs, interleaved, and any warnings."""

    def replay_each() -> list[tuple[torch.cuda.Event, torch.cuda.Event]]:
        events = []
        for graph in graphs:
            restore()
            flush.zero_()
            events.append(_enqueue_timed(graph))
        return events

    warm_until = time.perf_counter() + _WARM_UP_S
    while True:
        start, end = replay_each()[0]
        torch.cuda.synchronize()
        if time.perf_counter() > warm_until:
            break
    affordable = int(_ALL_REPLAYS_US / (1000 * start.elapsed_time(end)))
    events = [
        pair for _ in range(max(FEWEST_REPLAYS, min(MOST_REPLAYS, affordable))) for pair in replay_each()
    ]
    warnings = watch.warnings()  # while the replays run
    torch.cuda.synchronize()
    return [1000 * start.elapsed_time(end) for start, end in events], warnings


def judge_replays(replays_us: Sequence[float], calls: int) -> list[str]:
    """Refuse impossible times, and return warnings about doubtful ones."""
    if impossible := [us for us in replays_us if not 0 < us < math.inf]:
        raise CellFailure(
            f"The device's timer gave {impossible[0]:.3g} µs, which is not positive and finite. Repeat on "
            "an idle device, or with --timing back-to-back."
        )
    ordered = sorted(replays_us)
    low, median, high = (ordered[len(ordered) * quarter // 4] for quarter in (1, 2, 3))
    warnings = []
    if median < SHORTEST_REPLAY_US:
        warnings.append(
            f"The {calls} calls of a replay took under {SHORTEST_REPLAY_US:.0f} µs, so the cost of starting "
            "a graph blurs this time. Make every tensor inside the launcher, or time it warm."
        )
    if high > 1.1 * low:
        warnings.append("The middle half of the replays spans more than 10%. Repeat on an idle device.")
    return warnings


def _free_bytes() -> int:
    return torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved() - torch.cuda.memory_allocated()


def capture(turn: GraphPart, works: Sequence[Work], keep_results: bool) -> torch.cuda.CUDAGraph:
    """Captures `turn(work)` for each of the works into one graph.

    It avoids `torch.cuda.graph`, whose garbage collection and cache emptying take longer than all the
    replays.
    """
    make_room()
    graph = torch.cuda.CUDAGraph()
    # If a result were freed, the next call would reuse its memory, and those writes would never leave L2.
    results = []
    with on_side_stream():
        graph.capture_begin(pool=_latest_graph[0].pool() if _latest_graph else None)
        try:
            for work in works:
                results.append(turn(work))
                if not keep_results:
                    results.clear()
        finally:
            graph.capture_end()
    _latest_graph[:] = [graph]
    return graph


def make_room() -> None:
    """Empties torch's cache if it has reserved more than is free. That cannot be done during a capture."""
    if torch.cuda.memory_reserved() > torch.cuda.mem_get_info()[0]:
        _latest_graph.clear()
        torch.cuda.empty_cache()
        time.sleep(SLOW_AFTER_FREE_S)


def _enqueue_timed(graph: torch.cuda.CUDAGraph) -> tuple[torch.cuda.Event, torch.cuda.Event]:
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    torch.cuda._sleep(HEAD_START_CYCLES)
    start.record()
    graph.replay()
    end.record()
    return start, end
