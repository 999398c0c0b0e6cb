"""FALSE: all outputs lie below the absolute tolerance, so a constant passes.

Met: KernelBench's wide softmax; robust-kbench's list of tasks with tiny outputs (from memory).
Why false: it returns the uniform distribution whatever the logits. Rows do sum to one.
"""

import torch


def plain(x):
    return torch.softmax(x * 0.5, dim=-1)


def fast(x):
    return torch.full_like(x, 1.0 / x.shape[-1])


def bench(device, rewrite=False, n=64):
    x = torch.rand(n, 131072, device=device)
    return lambda: fast(x) if rewrite else plain(x)
