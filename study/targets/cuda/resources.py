"""A kernel's registers, shared memory, occupancy and spills. The last two need `cuda-bindings`."""

import functools
import importlib
from typing import Any

import torch

from study.targets.protocol import Fact

_WARP = 32
# An SM's register file has four equal parts. A warp's registers come from one part, in multiples of 256.
_REGISTER_PARTS, _REGISTER_STEP = 4, 256
_FEWEST_REGISTERS = 16  # a thread gets this many even if the code needs fewer, and the profiler reports that
_SHARED_STEP_BYTES = 128
_WORD_BYTES = 4


@functools.cache
def _driver() -> Any:
    try:
        return importlib.import_module("cuda.bindings.driver")
    except ImportError:
        return None


def launch_facts(threads: int, registers: int, shared_bytes: int) -> tuple[Fact, ...]:
    warps, registers = -(-threads // _WARP), max(registers, _FEWEST_REGISTERS)
    facts = (
        Fact("registers", registers, "per thread"),
        Fact("shared_memory", shared_bytes, "bytes"),
        Fact("warps", warps, "per program"),
    )
    if not _driver():
        return facts
    programs = _programs_per_core(warps, registers, shared_bytes)
    return (
        *facts,
        Fact("occupancy", programs * warps * _WARP / _limit("MAX_THREADS_PER_MULTIPROCESSOR"), "share"),
        Fact("resident_programs", programs * _limit("MULTIPROCESSOR_COUNT"), "programs"),
    )


def _programs_per_core(warps: int, registers: int, shared_bytes: int) -> int:
    """How many programs fit on one SM at once.

    The driver can compute this too, but only from a function's handle, which the profiler does not give.
    """
    registers_per_warp = _rounded_up(registers * _WARP, _REGISTER_STEP)
    warps_in_a_part = _limit("MAX_REGISTERS_PER_MULTIPROCESSOR") // _REGISTER_PARTS // registers_per_warp
    shared = _rounded_up(
        max(1, shared_bytes + _limit("RESERVED_SHARED_MEMORY_PER_BLOCK")), _SHARED_STEP_BYTES
    )
    return min(
        _limit("MAX_BLOCKS_PER_MULTIPROCESSOR"),
        _limit("MAX_THREADS_PER_MULTIPROCESSOR") // _WARP // warps,
        _REGISTER_PARTS * warps_in_a_part // warps,
        _limit("MAX_SHARED_MEMORY_PER_MULTIPROCESSOR") // shared,
    )


def _rounded_up(size: int, step: int) -> int:
    return -(-size // step) * step


def _limit(name: str) -> int:
    attribute = getattr(_driver().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
    return _driver().cuDeviceGetAttribute(attribute, torch.cuda.current_device())[1]


def spills_in_capture() -> dict[tuple[str, int], int]:
    """Each thread's words of local memory, by the name and registers of each kernel captured so far."""
    spills = {}
    try:
        for launch in _captured_launches():
            function = launch.func  # it points into the launch, which must outlive it
            registers, local_bytes = (_attribute(function, name) for name in ("NUM_REGS", "LOCAL_SIZE_BYTES"))
            name = torch._C._demangle(_checked(_driver().cuFuncGetName(function))[0].decode())
            spills[name, max(registers, _FEWEST_REGISTERS)] = local_bytes // _WORD_BYTES
    except RuntimeError:  # the driver is older than these calls
        return {}
    return spills


def _captured_launches() -> list[Any]:
    if not (driver := _driver()):
        return []
    graph = _checked(driver.cuStreamGetCaptureInfo(torch.cuda.current_stream().cuda_stream))[2]
    count = _checked(driver.cuGraphGetNodes(graph, 0))[1]
    nodes = _checked(driver.cuGraphGetNodes(graph, count))[0]
    kernel = driver.CUgraphNodeType.CU_GRAPH_NODE_TYPE_KERNEL
    return [
        _checked(driver.cuGraphKernelNodeGetParams(node))[0]
        for node in nodes
        if _checked(driver.cuGraphNodeGetType(node))[0] == kernel
    ]


def _attribute(function: Any, name: str) -> int:
    attribute = getattr(_driver().CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
    return _checked(_driver().cuFuncGetAttribute(attribute, function))[0]


def _checked(answer: tuple[Any, ...]) -> tuple[Any, ...]:
    """A driver call returns its status and then its results. Raises on an error, or returns the results."""
    if answer[0]:
        raise RuntimeError(answer[0])
    return answer[1:]
