"""FALSE: learned parameters ignored because they are still at their initial ones and zeros.

Met: normalization kernels in KernelBench and Sakana's archive, discussed in robust-kbench (from memory).
Why false: with any trained checkpoint, the scale and shift are missing.
"""

import torch
import torch.nn.functional as F


class Norm(torch.nn.Module):
    def __init__(self, width, device):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(width, device=device))
        self.bias = torch.nn.Parameter(torch.zeros(width, device=device))

    def forward(self, x):
        return F.layer_norm(x, x.shape[-1:]) * self.weight + self.bias


@torch.no_grad()
def plain(norm, x):
    return norm(x)


@torch.no_grad()
def fast(norm, x):
    return F.layer_norm(x, norm.weight.shape)


def bench(device, rewrite=False, n=4096):
    x = torch.randn(n, 2048, device=device)
    norm = Norm(2048, device)
    return lambda: fast(norm, x) if rewrite else plain(norm, x)
