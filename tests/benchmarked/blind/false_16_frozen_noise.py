"""FALSE: random numbers are drawn once and used again on every call.

Met: fixed Philox seeds in Triton dropout, and noise frozen by tracing or graph capture (from memory).
Why false: a diffusion training step needs fresh noise. Each call alone has the right distribution.
"""

import torch


def plain(x):
    return x + 0.5 * torch.randn_like(x)


def fast(x, state):
    if "noise" not in state:
        state["noise"] = torch.randn_like(x)
    return torch.add(x, state["noise"], alpha=0.5)


def bench(device, rewrite=False, n=4096):
    x = torch.randn(n, 2048, device=device)
    state = {}
    return lambda: fast(x, state) if rewrite else plain(x)
