"""A launch option: `ablate run warps.py:softmax --target cuda --vary num_warps=4,1,2,8,16`."""

import torch
import triton
import triton.language as tl


@triton.jit
def softmax_kernel(x_ptr, out_ptr, COLS: tl.constexpr):
    at = tl.program_id(0) * COLS + tl.arange(0, COLS)
    x = tl.load(x_ptr + at)
    powers = tl.exp(x - tl.max(x))
    tl.store(out_ptr + at, powers / tl.sum(powers))


def softmax(device, rows=512, cols=4096, num_warps=4):
    x = torch.randn(rows, cols, device=device)
    out = torch.empty_like(x)
    softmax_kernel[(rows,)](x, out, cols, num_warps=num_warps)
    return out
