"""Two cells that do the same work. On an H200, 1,024 elements take about 1 µs, and 48 million 100."""

import torch


def negate(device, size=1024, nothing=False):
    x = torch.randn(size, device=device)
    return lambda: -x
