"""What no implementation can beat by much: a launch, and a copy of the same bytes."""

from dataclasses import dataclass

import torch

from variants.launch import launch
from variants.nvidia import check_dependent_launch
from variants.peer import Operator, Tensors
from variants.plan import Buffer, Plan

COPY = "copy"

_KERNELS = """\
import triton
import triton.language as tl


@triton.jit
def empty():
    pass


@triton.jit
def overlapped_copy(source_ptr, target_ptr, SIZE: tl.constexpr, BLOCK: tl.constexpr):
    start = tl.program_id(0).to(tl.int64) * BLOCK
    sectors = source_ptr + tl.minimum(start + tl.arange(0, BLOCK // 32) * 32, SIZE - 1)
    tl.inline_asm_elementwise("prefetch.global.L2 [$1]; // $0", "=r,l", [sectors], tl.int32, False, 1)
    tl.extra.cuda.gdc_wait()
    tl.extra.cuda.gdc_launch_dependents()
    at = start + tl.arange(0, BLOCK)
    tl.store(target_ptr + at, tl.load(source_ptr + at, at < SIZE), at < SIZE)
"""
# The quickest of 2 to 16 KiB and 4 or 8 warps on an H100, from 1 to 134 MB.
_BLOCK_BYTES = 8192
_WARPS = 8


@dataclass(frozen=True)
class Floor:
    name: str
    note: str
    call: Operator
    tensors: Tensors
    expected: Tensors


def floors(moved_bytes: int, device: torch.device) -> list[Floor]:
    size = moved_bytes // 2
    source = torch.randint(256, (size,), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    tensors, expected = {"source": source, "target": torch.zeros_like(source)}, {"target": source}
    overlapped = Plan(
        "overlapped_copy",
        _KERNELS,
        (-(-size // _BLOCK_BYTES),),
        tuple(Buffer(name, "uint8", (size,), (1,)) for name in tensors),
        constants={"SIZE": size, "BLOCK": _BLOCK_BYTES},
        options={"num_warps": _WARPS, "launch_pdl": True},
    )
    return [
        Floor(
            COPY,
            "torch's copy_, with as many bytes read and written as the operator's least",
            _copy,
            tensors,
            expected,
        ),
        Floor(
            "copy, overlapped",
            "a Triton copy with dependent launch, early release and prefetch",
            _launcher(overlapped, device),
            tensors,
            expected,
        ),
        Floor("empty kernel", "one program", _launcher(Plan("empty", _KERNELS, (1,), ()), device), {}, {}),
    ]


def _copy(tensors: Tensors) -> Tensors:
    return {"target": tensors["target"].copy_(tensors["source"])}


def _launcher(plan: Plan, device: torch.device) -> Operator:
    def call(tensors: Tensors) -> Tensors:
        check_dependent_launch(plan, device)
        launch(plan, tensors)
        return tensors

    return call
