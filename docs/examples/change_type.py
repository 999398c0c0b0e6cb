"""A change of type: `ablate run change_type.py:advance --vary dtype=int64,int32`."""

import torch
import triton
import triton.language as tl


@triton.jit
def advance_kernel(positions_ptr, steps_ptr, n, TILE: tl.constexpr):
    at = tl.program_id(0) * TILE + tl.arange(0, TILE)
    moved = tl.load(positions_ptr + at, mask=at < n) + tl.load(steps_ptr + at, mask=at < n)
    tl.store(positions_ptr + at, moved, mask=at < n)


def advance(device, n=100_000, dtype=torch.int64):
    positions = torch.randint(0, 1 << 20, (n,), dtype=dtype, device=device)
    steps = torch.randint(1, 8, (n,), dtype=dtype, device=device)
    advance_kernel[(triton.cdiv(n, 2048),)](positions, steps, n, TILE=2048)
    return positions  # updated in place
