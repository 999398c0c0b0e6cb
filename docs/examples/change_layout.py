"""A change of layout: `ablate run change_layout.py:add_bias`."""

import torch
import triton
import triton.language as tl


@triton.jit
def bias_kernel(x_ptr, bias_ptr, out_ptr, row_stride, col_stride, COLS: tl.constexpr):
    cols = tl.arange(0, COLS)
    at = tl.program_id(0) * row_stride + cols * col_stride
    tl.store(out_ptr + at, tl.load(x_ptr + at) + tl.load(bias_ptr + cols))


def add_bias(device, rows=256, cols=1024, row_major=False):
    x, bias = torch.randn(rows, cols, device=device), torch.randn(cols, device=device)
    if not row_major:
        x = x.T.contiguous().T  # the same values, stored column by column
    out = torch.empty_like(x)
    return lambda: bias_kernel[(rows,)](x, bias, out, *x.stride(), COLS=cols)  # the transpose is not timed
