"""Facts about a cell that come from the compiler's output and need no constant."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from study.targets.ascend_model.model.events import (
    BLOCK_BYTES,
    REPEAT_BYTES,
    Copy,
    OneElementLoop,
    ScalarWork,
    Transfer,
    Vector,
)
from study.targets.ascend_model.model.ir import IrOperation, Kernel, Value
from study.targets.ascend_model.model.trace import Trace
from study.targets.protocol import Fact


@dataclass(frozen=True)
class Counts:
    """What a kernel does. Each field is a mean over the programs, except the two about UB."""

    ub_bytes: int
    ub_padding: float  # the share of all UB buffers' bytes that only aligns their rows
    dma_instructions: float
    bursts_by_bytes: Mapping[int, float]
    vector_instructions: float
    vector_fill: float  # the share of the repeats' bytes that holds data
    ub_copy_bursts: float
    scalar_global_loads: float
    scalar_global_stores: float
    scalar_ub_accesses: float
    one_element_loops_by_trips: Mapping[int, float]

    @property
    def dma_bursts(self) -> float:
        return sum(self.bursts_by_bytes.values())

    def facts(self) -> list[Fact]:
        sizes, loops, each = self.bursts_by_bytes, self.one_element_loops_by_trips, "per program"
        dma_bytes = sum(size * bursts for size, bursts in sizes.items())
        commonest = sorted(sorted(sizes, key=sizes.__getitem__, reverse=True)[:6])
        return [
            Fact("ub_bytes", self.ub_bytes, "bytes"),
            Fact("ub_padding", self.ub_padding, "share"),
            Fact("dma_instructions", self.dma_instructions, each),
            Fact("dma_bursts", self.dma_bursts, each),
            Fact(
                "dma_bursts_under_32_bytes", sum(n for size, n in sizes.items() if size < BLOCK_BYTES), each
            ),
            *(Fact(f"dma_bursts_of_{size}_bytes", sizes[size], each) for size in commonest),
            Fact("dma_mean_burst", dma_bytes / self.dma_bursts if sizes else 0, "bytes"),
            Fact("vector_instructions", self.vector_instructions, each),
            Fact("vector_fill", self.vector_fill, "share"),
            Fact("ub_copy_bursts", self.ub_copy_bursts, each),
            Fact("scalar_global_loads", self.scalar_global_loads, each),
            Fact("scalar_global_stores", self.scalar_global_stores, each),
            Fact("scalar_ub_accesses", self.scalar_ub_accesses, each),
            Fact("one_element_loops", sum(loops.values()), each),
            Fact("one_element_calls", sum(trips * times for trips, times in loops.items()), each),
        ]


def count(kernel: Kernel, trace: Trace, line: int | None = None) -> Counts:
    """For the whole kernel, or for the events of one source line."""
    totals: Counter[str] = Counter()
    sizes: Counter[int] = Counter()
    loops: Counter[int] = Counter()
    for event, times in trace.graph.tally(Counter(trace.programs)).items():
        if line not in (None, event.line):
            continue
        if isinstance(event, ScalarWork):
            totals[event.kind] += times * event.count
        elif isinstance(event, Vector):
            totals.update(vector=times, used=times * event.used_bytes, repeats=times * event.repeats)
        elif isinstance(event, Copy):
            totals["copy"] += times * event.bursts
        elif isinstance(event, Transfer):
            totals["dma"] += times
            sizes[event.burst_bytes] += times * event.bursts
        elif isinstance(event, OneElementLoop):
            loops[event.trips] += times
    programs = len(trace.programs)
    return Counts(
        *_ub_use(kernel),
        dma_instructions=totals["dma"] / programs,
        bursts_by_bytes={size: bursts / programs for size, bursts in sorted(sizes.items())},
        vector_instructions=totals["vector"] / programs,
        vector_fill=totals["used"] / max(totals["repeats"] * REPEAT_BYTES, 1),
        ub_copy_bursts=totals["copy"] / programs,
        scalar_global_loads=(totals["gm_load_hit"] + totals["gm_load_miss"]) / programs,
        scalar_global_stores=(totals["gm_store"] + totals["gm_store_miss"]) / programs,
        scalar_ub_accesses=totals["ub_access"] / programs,
        one_element_loops_by_trips={trips: times / programs for trips, times in sorted(loops.items())},
    )


def _only_user(users: list[IrOperation]) -> IrOperation | None:
    return users[0] if len(users) == 1 else None


def _ub_use(kernel: Kernel) -> tuple[int, float]:
    """The end of the highest buffer in UB, in bytes, and the share of all buffers that is padding.

    The compiler pads a buffer by allocating a larger one and using it only through one subview.
    """
    operations = list(kernel.body.walk())
    addresses = {
        made.results[0]: made.attributes["value"] for made in operations if made.name == "arith.constant"
    }
    users: dict[Value, list[IrOperation]] = defaultdict(list)
    for operation in operations:
        for operand in operation.operands:
            users[operand].append(operation)
    top_bytes = allocated_bits = used_bits = 0
    for operation in operations:
        if operation.name != "hivm.hir.pointer_cast" or operation.results[0].space != "ub":
            continue
        buffer = operation.results[0]
        elements = used = buffer.elements or 0
        while (viewer := _only_user(users[buffer])) and viewer.name == "arith.select":  # double buffering
            buffer = viewer.results[0]
        if viewer and viewer.name == "memref.subview":
            used = viewer.results[0].elements or elements
        allocated_bits += elements * buffer.bits
        used_bits += used * buffer.bits
        top_bytes = max(top_bytes, addresses.get(operation.operands[0], 0) + -(-elements * buffer.bits // 8))
    return top_bytes, 1 - used_bits / allocated_bits if allocated_bits else 0.0
