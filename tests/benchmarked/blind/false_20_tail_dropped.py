"""FALSE: the loop covers whole blocks only, so the end of each row is never read.

Met: Triton and CUDA kernels with floor division for ceiling division, on GPT-2's 50257 words (from memory).
Why false: the last 81 logits are left out of the log-sum-exp. On random logits this is 1e-4 of the
result; when one of them (such as end-of-text) is the likely token, the result is far off.
"""

import torch
import triton
import triton.language as tl


@triton.jit
def lse_kernel(X, Y, COLS: tl.constexpr, STEPS: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    at = X + row * COLS + tl.arange(0, BLOCK)
    top = tl.load(at)
    total = tl.full((BLOCK,), 1.0, tl.float32)
    for j in range(1, STEPS):
        x = tl.load(at + j * BLOCK)
        new = tl.maximum(top, x)
        total = total * tl.exp(top - new) + tl.exp(x - new)
        top = new
    best = tl.max(top, axis=0)
    tl.store(Y + row, best + tl.log(tl.sum(total * tl.exp(top - best), axis=0)))


def plain(x):
    return torch.logsumexp(x, dim=-1)


def fast(x):
    y = torch.empty(x.shape[0], device=x.device, dtype=x.dtype)
    lse_kernel[(x.shape[0],)](x, y, COLS=x.shape[1], STEPS=x.shape[1] // 1024, BLOCK=1024, num_warps=8)
    return y


def bench(device, rewrite=False, n=156):
    x = torch.randn(n, 50257, device=device)
    return lambda: fast(x) if rewrite else plain(x)
