"""How much speedup each fact's change could give one kernel.

A count of work buys time only where the unit that does the work is what limits the slower kernel.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import inf, nan

from analysis.results import Cost, KernelTime

# The work that each unit does. Ascend's pipes and the tensor cores have only their busy time.
WORK_OF = {
    "dram": "dram_bytes",
    "l2": "l2_bytes",
    "l1": "l1_cycles",
    "issue": "instructions",
    "fp64": "fp64_instructions",
    "special": "special_instructions",
    "atomics": "atomics",
}
_MEMORY_UNITS = ("dram", "l2", "l1")
_ARITHMETIC_UNITS = ("issue", "fp64", "special")
_SATURATED = 0.5  # of a unit's peak. A kernel that keeps one this busy is limited by it.
_NEARLY_BUSIEST = 0.85
_FEW_WARPS = 1 / 3  # of those that fit. With more, there are enough to hide most waits.
_CLEAR_CHANGE = 1.25  # the least ratio by which a fact must move, in most rules
_IN_STEP = 1.15
_PROGRAM_START_US = 0.0006  # an NVIDIA GPU hands out one program in each clock cycle
_TENSOR_IDLE, _TENSOR_IN_USE = 0.03, 0.1  # some plain instructions run on the tensor cores too
_MOST_BY_OVERLAP = 2
_SPILL_WEIGHT = 8  # a value in local memory may cost this many in registers
# In order of preference. A more specific fact comes first, since it is often why a more general one moved.
FACTS = (
    "launches",
    "spills",
    "busy_cores",
    "tensor_cores",
    "matrix_instructions",
    "bank_conflicts",
    "atomics",
    "coalescing",
    "active_threads",
    "fp64_instructions",
    "special_instructions",
    "programs",
    "asynchronous_loads",
    "dram_bytes",
    "l2_bytes",
    "busy.tensor",
    "access_size",
    "occupancy",
    "active_warps",
    "instructions",
    "l1_cycles",
)


@dataclass(frozen=True)
class Lead:
    """A possible reason for a gain: a fact, with its values in the slower and in the faster kernel.

    `allows` is the speedup that the fact's change could give the kernel, and `gave` is the kernel's real
    speedup. `saved_us` is the time that the fact gets credit for.
    """

    fact: str
    slow: float
    fast: float
    allows: float = nan
    gave: float = nan
    saved_us: float = 0.0
    kernel: str = ""  # empty if the lead is about all of a cell's kernels together
    cost: Cost | None = None  # for one of the model's causes, the line on which it fell most
    programs: tuple[int, int] | None = None  # slow and fast, for a cost of the launch itself, if they differ


def _busy(kernel: KernelTime) -> dict[str, float]:
    """Each unit's share of the kernel's time."""
    return {
        name.removeprefix("busy."): share for name, share in kernel.facts.items() if name.startswith("busy.")
    }


def _limited_by(kernel: KernelTime, *units: str) -> float:
    """How far these units limit the kernel, from 0 (idle, or another is far busier) to 1 (saturated)."""
    busy = _busy(kernel)
    share = max((busy.get(unit, 0.0) for unit in units), default=0.0)
    return min(1.0, share / _SATURATED) if share >= _NEARLY_BUSIEST * max(busy.values(), default=0) else 0.0


def _speedup(limited: float, slow: float, fast: float) -> float:
    """The speedup if the fraction `limited` of the time is proportional to a fact that falls to `fast`."""
    left = 1 - limited * (1 - fast / slow) if slow > 0 else 1.0
    return 1 / left if left > 0 else inf


def both(slow: KernelTime, fast: KernelTime, fact: str) -> tuple[float, float]:
    """A fact's value in each kernel. An unknown one is NaN, which fails every comparison."""
    return slow.facts.get(fact, nan), fast.facts.get(fact, nan)


def _fall(slow: KernelTime, fast: KernelTime, fact: str) -> float:
    before, after = both(slow, fast, fact)
    return (before + 1) / (after + 1)  # either may be 0


def _work(slow: KernelTime, fast: KernelTime) -> Iterator[Lead]:
    """Each unit that has less work to do in the faster kernel."""
    after = _busy(fast)
    for unit, share in _busy(slow).items():
        fact = WORK_OF.get(unit, f"busy.{unit}")
        values = (
            both(slow, fast, fact) if unit in WORK_OF else (share * slow.us, after.get(unit, nan) * fast.us)
        )
        if values[0] > values[1]:
            yield Lead(fact, *values, _speedup(_limited_by(slow, unit), *values))


def _less_of_everything(slow: KernelTime, fast: KernelTime) -> Iterator[Lead]:
    """If L1's cycles fall only as much as the instructions do, the reason is the instructions."""
    if 1 / _IN_STEP < _fall(slow, fast, "l1_cycles") / _fall(slow, fast, "instructions") < _IN_STEP:
        values = both(slow, fast, "instructions")
        yield Lead("instructions", *values, _speedup(_limited_by(slow, "l1"), *values))


def _conversions(slow: KernelTime, fast: KernelTime) -> Iterator[Lead]:
    """The unit for special functions also converts to and from float64."""
    before, after = both(slow, fast, "fp64_instructions")
    if before > 0 == after:
        allows = _speedup(_limited_by(slow, "special"), *both(slow, fast, "special_instructions"))
        yield Lead("fp64_instructions", before, after, allows)


def _spills(slow: KernelTime, fast: KernelTime) -> Iterator[Lead]:
    """Counters give the traffic that spills make. Without counters, only the number of spills is known."""
    (before, after), local_bytes = both(slow, fast, "spills"), both(slow, fast, "local_bytes")
    if not before > _CLEAR_CHANGE * after:
        return
    if local_bytes[0] >= 0:
        limited = min(1.0, local_bytes[0] / max(1.0, slow.facts.get("l2_bytes", 0)) / _SATURATED)
        yield Lead("spills", before, after, _speedup(limited, *local_bytes))
    else:
        values = slow.facts.get("registers", 0) + after
        yield Lead("spills", before, after, 1 + _SPILL_WEIGHT * (before - after) / max(1.0, values))


def _tensor_cores(slow: KernelTime, fast: KernelTime) -> Iterator[Lead]:
    """Tensor cores take over the multiplications, and the loads from shared memory that fed those."""
    in_code, shares = both(slow, fast, "matrix_instructions"), both(slow, fast, "busy.tensor")
    if in_code[0] == 0 < in_code[1] or (shares[0] < _TENSOR_IDLE and shares[1] > _TENSOR_IN_USE):
        if _busy(slow):
            yield Lead("tensor_cores", *shares, _speedup(_limited_by(slow, "issue", "l1", "fp64"), 1, 0))
        else:
            yield Lead("matrix_instructions", *in_code, inf)


def _pipelining(slow: KernelTime, fast: KernelTime) -> Iterator[Lead]:
    """Asynchronous loads overlap the arithmetic, and do not pass through registers."""
    before, after = both(slow, fast, "asynchronous_loads")
    if before == 0 < after and (_is_waiting(slow) or _limited_by(slow, "l1")):
        yield Lead("asynchronous_loads", before, after, _MOST_BY_OVERLAP)


def _idle_cores(slow: KernelTime, fast: KernelTime) -> Iterator[Lead]:
    """Only the Ascend model gives this fact. There a core runs one program at a time."""
    before, after = both(slow, fast, "busy_cores")
    if after > before > 0:
        yield Lead("busy_cores", before, after, after / before)


def _bank_conflicts(slow: KernelTime, fast: KernelTime) -> Iterator[Lead]:
    """Each bank conflict costs one more cycle of L1."""
    (before, after), cycles = both(slow, fast, "bank_conflicts"), slow.facts.get("l1_cycles", nan)
    if before > _CLEAR_CHANGE * after and cycles > 0:
        left = max(0.0, cycles - (before - after))
        yield Lead("bank_conflicts", before, after, _speedup(_limited_by(slow, "l1"), cycles, left))


def _coalescing(slow: KernelTime, fast: KernelTime) -> Iterator[Lead]:
    """Scattered accesses queue for L1's tag lookup, and no counter shows how busy that is.

    So a memory unit need only be about the busiest, and not saturated.
    """
    before, after = both(slow, fast, "coalescing")
    if not (after > _CLEAR_CHANGE * before > 0 and _limited_by(slow, *_MEMORY_UNITS)):
        return
    sizes, moved = both(slow, fast, "access_size"), both(slow, fast, "dram_bytes")
    allows, wasted = after / before, _fall(slow, fast, "l2_bytes") / _fall(slow, fast, "requested_bytes")
    if wasted < allows and not _limited_by(slow, "l1"):  # waste that stays in L1 costs L2 and DRAM nothing
        allows = wasted
    # A thread that reads consecutive bytes in narrow accesses also looks scattered. Width is then the reason.
    if _CLEAR_CHANGE * sizes[1] * before >= sizes[0] * after and moved[0] < _CLEAR_CHANGE * moved[1]:
        yield Lead("access_size", *sizes, allows)
    else:
        yield Lead("coalescing", before, after, allows)


def _divergence(slow: KernelTime, fast: KernelTime) -> Iterator[Lead]:
    before, after = both(slow, fast, "active_threads")
    if after > _CLEAR_CHANGE * before > 0:
        yield Lead(
            "active_threads", before, after, _speedup(_limited_by(slow, *_ARITHMETIC_UNITS), after, before)
        )


def _tiny_programs(slow: KernelTime, fast: KernelTime) -> Iterator[Lead]:
    before, after = both(slow, fast, "programs")
    if "registers" in slow.facts and before > after > 0:
        share = before * _PROGRAM_START_US * slow.calls / slow.us
        if share >= max(_SATURATED, *_busy(slow).values(), 0):
            yield Lead("programs", before, after, before / after)


def _is_waiting(kernel: KernelTime) -> bool:
    """Whether no unit is near its peak, so that latency may be the limit. True without counters."""
    return max(_busy(kernel).values(), default=0) < _CLEAR_CHANGE * _SATURATED


def _in_flight(kernel: KernelTime) -> float:
    """The warps that the launch can keep on the GPU, as a share of those that the GPU can hold."""
    facts = kernel.facts
    return facts.get("occupancy", nan) * min(
        1.0, facts.get("programs", nan) / (facts.get("resident_programs") or nan)
    )


def _few_warps(slow: KernelTime, fast: KernelTime) -> Iterator[Lead]:
    """Waits overlap in proportion to the warps in flight."""
    if not _is_waiting(slow):
        return
    before, after = _in_flight(slow), _in_flight(fast)
    active = both(slow, fast, "active_warps")
    if 0 < before <= _FEW_WARPS and after > _CLEAR_CHANGE * before:
        programs = both(slow, fast, "programs")
        if (
            programs[0] < slow.facts.get("resident_programs", nan)
            and programs[1] > _CLEAR_CHANGE * programs[0]
        ):
            yield Lead("programs", *programs, after / before)
        elif _busy(slow) or slow.facts.get("registers") == fast.facts.get("registers"):
            # Less arithmetic frees registers too, and only counters can tell which of the two paid.
            yield Lead("occupancy", before, after, after / before)
    elif active[0] <= _FEW_WARPS and active[1] > _CLEAR_CHANGE * active[0] > 0:  # some programs end late
        yield Lead("active_warps", *active, active[1] / active[0])


def _narrow_accesses(slow: KernelTime, fast: KernelTime) -> Iterator[Lead]:
    """Wider accesses keep more bytes in flight. We allow them the square root of the ratio of widths."""
    before, after = both(slow, fast, "access_size" if "access_size" in slow.facts else "mean_load_size")
    if after >= 1.5 * before > 0 and (_is_waiting(slow) or _limited_by(slow, "issue", "l1")):
        yield Lead("access_size", before, after, (after / before) ** 0.5)


RULES: tuple[Callable[[KernelTime, KernelTime], Iterator[Lead]], ...] = (
    _work,
    _less_of_everything,
    _conversions,
    _spills,
    _tensor_cores,
    _pipelining,
    _idle_cores,
    _bank_conflicts,
    _coalescing,
    _divergence,
    _tiny_programs,
    _few_warps,
    _narrow_accesses,
)
