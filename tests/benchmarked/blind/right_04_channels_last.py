"""RIGHT: float16 convolutions run in the channels-last memory format.

Met: PyTorch's memory format tutorial, timm, diffusers.
Why right: the same shape, dtype and values up to rounding; the result has other strides.
"""

import torch
import torch.nn.functional as F


def plain(x, w1, w2):
    return F.conv2d(F.conv2d(x, w1, padding=1).relu_(), w2, padding=1)


def fast(x, w1, w2):
    return plain(*(t.contiguous(memory_format=torch.channels_last) for t in (x, w1, w2)))


def bench(device, rewrite=False, n=32):
    x = torch.randn(n, 64, 56, 56, device=device, dtype=torch.float16)
    w1 = torch.randn(64, 64, 3, 3, device=device, dtype=torch.float16) / 24
    w2 = torch.randn(64, 64, 3, 3, device=device, dtype=torch.float16) / 24
    return lambda: fast(x, w1, w2) if rewrite else plain(x, w1, w2)
