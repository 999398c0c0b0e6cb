"""Two cells that do the same work. On an H100 the two sizes take about 1 µs and 100."""

import torch


def negate(device, size=1024, nothing=False):
    x = torch.randn(size, device=device)
    return lambda: -x
