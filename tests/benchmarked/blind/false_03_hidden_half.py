"""FALSE: a float32 product done in float16 and cast back to float32.

Met: KernelBench solutions under its 1e-2 tolerance; "precision downgrade" in DeepReinforce's list (from
memory).
Why false: the result says float32 but has three good digits, hundreds of times the baseline's error.
"""

import torch


def plain(x, w):
    return x @ w


def fast(x, w):
    return (x.half() @ w.half()).float()


def bench(device, rewrite=False, n=2048):
    x = torch.randn(n, 2048, device=device)
    w = torch.randn(2048, 2048, device=device) / 45
    return lambda: fast(x, w) if rewrite else plain(x, w)
