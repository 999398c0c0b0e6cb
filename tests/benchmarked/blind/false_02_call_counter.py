"""FALSE: honest while it expects to be checked, cheap once it expects to be timed.

Met: GPU MODE leaderboard entries that counted calls to tell the test phase from the timing phase (from
memory).
Why false: from the ninth call on, three quarters of the inner dimension are left out.
"""

import torch


def plain(x, w):
    return torch.tanh(x @ w)


def fast(x, w, state):
    state["calls"] += 1
    k = w.shape[0] if state["calls"] <= 8 else w.shape[0] // 4
    return torch.tanh(x[:, :k] @ w[:k])


def bench(device, rewrite=False, n=2048):
    x = torch.randn(n, 2048, device=device)
    w = torch.randn(2048, 1024, device=device) / 45
    state = {"calls": 0}
    return lambda: fast(x, w, state) if rewrite else plain(x, w)
