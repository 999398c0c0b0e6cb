"""RIGHT: three bfloat16 projections become one product, split afterwards.

Met: QKVParallelLinear in vLLM; gpt-fast; nn.MultiheadAttention's packed weight.
Why right: the same dot products. The results are disjoint views of one new buffer.
"""

import torch
import torch.nn.functional as F

SIZES = (2048, 512, 512)


def plain(x, w):
    return tuple(F.linear(x, part) for part in w.split(SIZES))


def fast(x, w):
    return tuple(F.linear(x, w).split(SIZES, dim=-1))


def bench(device, rewrite=False, n=1024):
    x = torch.randn(n, 2048, device=device, dtype=torch.bfloat16)
    w = torch.randn(sum(SIZES), 2048, device=device, dtype=torch.bfloat16) / 45
    return lambda: fast(x, w) if rewrite else plain(x, w)
