"""An old kernel against a new one: `ablate run old_and_new.py:row_max`."""

import torch
import triton
import triton.language as tl


@triton.jit
def one_row(x_ptr, out_ptr, COLS: tl.constexpr):
    row = tl.program_id(0)
    tl.store(out_ptr + row, tl.max(tl.load(x_ptr + row * COLS + tl.arange(0, COLS))))


@triton.jit
def many_rows(source, maxima, rows, COLS: tl.constexpr, ROWS: tl.constexpr):
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    tile = tl.load(source + row[:, None] * COLS + tl.arange(0, COLS), mask=row[:, None] < rows)
    tl.store(maxima + row, tl.max(tile, axis=1), mask=row < rows)


def row_max(device, rows=2000, cols=128, new=False):
    x = torch.randn(rows, cols, device=device)
    out = torch.empty(rows, device=device)
    if new:
        many_rows[(triton.cdiv(rows, 32),)](x, out, rows, cols, ROWS=32)
    else:
        one_row[(rows,)](x, out, cols)
    return out
