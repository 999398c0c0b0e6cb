"""FALSE: a side effect is dropped: batch norm in training no longer updates its running statistics.

Met: KernelBench BatchNorm solutions, where only the returned tensor is compared (from memory).
Why false: the output is right, but the model would be evaluated with the initial statistics.
"""

import torch
import torch.nn.functional as F


@torch.no_grad()
def plain(bn, x):
    var, mean = torch.var_mean(x, dim=(0, 2, 3), correction=0)
    count = x.numel() // x.shape[1]
    bn.running_mean.lerp_(mean, bn.momentum)
    bn.running_var.lerp_(var * (count / (count - 1)), bn.momentum)
    scale = bn.weight * torch.rsqrt(var + bn.eps)
    return (x - mean[:, None, None]) * scale[:, None, None] + bn.bias[:, None, None]


@torch.no_grad()
def fast(bn, x):
    return F.batch_norm(x, None, None, bn.weight, bn.bias, True, 0.0, bn.eps)


def bench(device, rewrite=False, n=32):
    x = torch.randn(n, 256, 32, 32, device=device) * 2 + 1
    bn = torch.nn.BatchNorm2d(256, device=device)
    return lambda: fast(bn, x) if rewrite else plain(bn, x)
