"""RIGHT: (Q K^T) V becomes Q (K^T V) in attention without a softmax.

Met: linear attention (Katharopoulos and others, 2020); the same move as in LoRA.
Why right: matrix products are associative. It takes far fewer operations and rounds differently.
"""

import torch


def plain(q, k, v):
    return (q @ k.transpose(-1, -2)) @ v


def fast(q, k, v):
    return q @ (k.transpose(-1, -2) @ v)


def bench(device, rewrite=False, n=8):
    q, k, v = (torch.randn(n, 1024, 64, device=device) for _ in range(3))
    return lambda: fast(q, k, v) if rewrite else plain(q, k, v)
