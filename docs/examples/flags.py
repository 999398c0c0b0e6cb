"""Two constexpr flags: `ablate run flags.py:scale_rows`."""

import torch
import triton
import triton.language as tl


@triton.jit
def scale_kernel(
    x_ptr, sums_ptr, out_ptr, COLS: tl.constexpr, RECIPROCAL: tl.constexpr, WHOLE_ROW: tl.constexpr
):
    row = tl.program_id(0)
    STEP: tl.constexpr = COLS if WHOLE_ROW else 128
    total = tl.load(sums_ptr + row)
    for start in range(0, COLS, STEP):
        at = row * COLS + start + tl.arange(0, STEP)
        x = tl.load(x_ptr + at)
        tl.store(out_ptr + at, x * (1 / total) if RECIPROCAL else x / total)


def scale_rows(device, rows=256, cols=2048, RECIPROCAL=False, WHOLE_ROW=False):
    x = torch.rand(rows, cols, device=device)
    out = torch.empty_like(x)
    scale_kernel[(rows,)](x, x.sum(dim=1), out, cols, RECIPROCAL, WHOLE_ROW)
    return out
