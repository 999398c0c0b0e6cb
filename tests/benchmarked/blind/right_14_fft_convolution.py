"""RIGHT: a long causal convolution is done with the FFT.

Met: S4, Hyena, FlashFFTConv; scipy.signal.fftconvolve.
Why right: the convolution theorem, with enough padding, in float32. Its rounding is spread evenly over a row.
"""

import torch
import torch.nn.functional as F


def plain(x, taps):
    padded = F.pad(x, (taps.shape[-1] - 1, 0))
    return F.conv1d(padded, taps.flip(-1)[:, None, :], groups=x.shape[1])


def fast(x, taps):
    size = 2 * x.shape[-1]
    y = torch.fft.irfft(torch.fft.rfft(x, n=size) * torch.fft.rfft(taps, n=size), n=size)
    return y[..., : x.shape[-1]].contiguous()


def bench(device, rewrite=False, n=4):
    x = torch.randn(n, 64, 2048, device=device)
    taps = torch.randn(64, 512, device=device) / 23
    return lambda: fast(x, taps) if rewrite else plain(x, taps)
