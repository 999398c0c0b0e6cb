"""RIGHT: a ring KV cache is updated by writing one slot per sequence, not by rewriting all of it.

Met: one-hot cache updates in T5X-style code, against the indexed writes of gpt-fast (from memory).
Why right: the cache and the positions are the same, bit for bit, after every call. Nothing is returned.
"""

import torch


def plain(cache, new, position):
    slots = torch.arange(cache.shape[1], device=cache.device)
    hit = slots == (position % cache.shape[1])[:, None]
    cache.copy_(torch.where(hit[:, :, None], new[:, None, :], cache))
    position.add_(1)


def fast(cache, new, position):
    slot = (position % cache.shape[1])[:, None, None].expand(-1, 1, cache.shape[2])
    cache.scatter_(1, slot, new[:, None, :])
    position.add_(1)


def bench(device, rewrite=False, n=32):
    cache = torch.randn(n, 512, 1024, device=device, dtype=torch.bfloat16)
    new = torch.randn(n, 1024, device=device, dtype=torch.bfloat16)
    position = torch.randint(0, 512, (n,), device=device)
    return lambda: fast(cache, new, position) if rewrite else plain(cache, new, position)
