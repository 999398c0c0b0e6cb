"""The Triton kernels of a contest's floors."""
# mypy: allow-untyped-defs

import triton
import triton.language as tl


@triton.jit
def empty(source_ptr):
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
