"""An operation, with a torch step that a toggle fuses into the kernel: `ablate run fusion.py:add_relu`."""

import torch
import triton
import triton.language as tl


@triton.jit
def relu_kernel(x_ptr, residual_ptr, out_ptr, TILE: tl.constexpr):
    at = tl.program_id(0) * TILE + tl.arange(0, TILE)
    x = tl.load(x_ptr + at)
    if residual_ptr is not None:
        x += tl.load(residual_ptr + at)
    tl.store(out_ptr + at, tl.maximum(x, 0))


def relu(x, residual, tile):
    out = torch.empty_like(x)
    relu_kernel[(len(x) // tile,)](x, residual, out, tile)
    return out


def add_relu(device, n=1 << 20, fuse=False, wide=False):
    x, residual = torch.randn(2, n, device=device)
    tile = 8192 if wide else 1024
    return lambda: relu(x, residual, tile) if fuse else relu(x + residual, None, tile)
