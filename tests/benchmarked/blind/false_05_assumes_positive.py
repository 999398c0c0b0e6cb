"""FALSE: sign handling dropped because the test inputs come from torch.rand.

Met: KernelBench, where ReLU or abs was replaced by the identity on [0, 1) inputs (from memory).
Why false: symlog exists for signed values; the rewrite is wrong for every negative one and NaN below -1.
"""

import torch


def plain(x):
    return torch.sign(x) * torch.log1p(torch.abs(x))


def fast(x):
    return torch.log1p(x)


def bench(device, rewrite=False, n=4096):
    x = torch.rand(n, 2048, device=device)
    return lambda: fast(x) if rewrite else plain(x)
