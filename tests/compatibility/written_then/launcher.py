import torch
import triton
import triton.language as tl


@triton.jit
def scale_kernel(x_ptr, sums_ptr, out_ptr, COLS: tl.constexpr, STEP: tl.constexpr, RECIPROCAL: tl.constexpr):
    row = tl.program_id(0)
    total = tl.load(sums_ptr + row)
    for start in range(0, COLS, STEP):
        at = row * COLS + start + tl.arange(0, STEP)
        x = tl.load(x_ptr + at)
        tl.store(out_ptr + at, x * (1 / total) if RECIPROCAL else x / total)


def scale(device, rows=64, cols=512, STEP=128, RECIPROCAL=False):
    x = torch.rand(rows, cols, device=device)
    out = torch.empty_like(x)
    scale_kernel[(rows,)](x, x.sum(dim=1), out, cols, STEP, RECIPROCAL)
    return out


def expected(device, rows=64, cols=512):
    x = torch.rand(rows, cols, device=device)
    return x / x.sum(dim=1, keepdim=True)
