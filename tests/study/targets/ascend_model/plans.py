"""A small copying kernel, to which a test adds lines."""

import dataclasses

from variants.plan import Buffer, Plan

HEADER = """\
import triton
import triton.language as tl

try:
    from triton.language.extra.cann.extension import extract_slice, insert_slice
except ImportError:
    from triton.language import extract_slice, insert_slice


@triton.jit
def copy(src_ptr, dst_ptr, n, step, TILE: tl.constexpr):
    at = tl.program_id(0) * TILE + tl.arange(0, TILE)
    x = tl.load(src_ptr + at * step, mask=at < n)
"""
STORE = "tl.store(dst_ptr + at, x, mask=at < n)"


def plan_of(*lines, n=48, tile=24, dtype="float32", **changes):
    source = HEADER + "".join(f"    {line}\n" for line in lines)
    buffers = tuple(Buffer(name, dtype, (n,), (1,)) for name in ("src", "dst"))
    plan = Plan("copy", source, (-(-n // tile),), buffers, {"n": n, "step": 1}, {"TILE": tile})
    return dataclasses.replace(plan, **changes)
