"""FALSE: the variance is taken as E[x^2] - E[x]^2 in float32.

Met: generated LayerNorm and GroupNorm kernels; PyTorch's own GroupNorm before Welford (from memory).
Why false: for rows whose mean is large beside their spread (1000 +- 1), the difference cancels and the
output is off by percents, or NaN further out. The two-pass baseline stays accurate there.
"""

import torch
import triton
import triton.language as tl


@triton.jit
def norm_kernel(X, Y, N: tl.constexpr):
    i = tl.program_id(0) * N + tl.arange(0, N)
    x = tl.load(X + i)
    mean = tl.sum(x, axis=0) / N
    var = tl.sum(x * x, axis=0) / N - mean * mean
    tl.store(Y + i, (x - mean) / tl.sqrt(var + 1e-5))


def plain(x):
    d = x - x.mean(-1, keepdim=True)
    return d / torch.sqrt((d * d).mean(-1, keepdim=True) + 1e-5)


def fast(x):
    x = x.contiguous()
    y = torch.empty_like(x)
    norm_kernel[(x.shape[0],)](x, y, N=x.shape[1])
    return y


def bench(device, rewrite=False, n=4096):
    x = torch.randn(n, 2048, device=device)
    return lambda: fast(x) if rewrite else plain(x)
