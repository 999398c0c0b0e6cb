"""RIGHT: each token's sequence is found by binary search in the cumulative lengths, not by comparing with
all.

Met: packed-sequence and MoE bookkeeping with cu_seqlens (from memory).
Why right: cumulative lengths never decrease, so the integers are identical, empty sequences included.
"""

import torch


def plain(tokens, ends):
    return (tokens[:, None] >= ends).sum(-1)


def fast(tokens, ends):
    return torch.searchsorted(ends, tokens, right=True)


def bench(device, rewrite=False, n=131072):
    lengths = torch.randint(1, 8192, (32,), device=device)
    lengths[5] = 0
    ends = lengths.cumsum(0)
    tokens = torch.randint(0, 2**30, (n,), device=device) % ends[-1]
    return lambda: fast(tokens, ends) if rewrite else plain(tokens, ends)
