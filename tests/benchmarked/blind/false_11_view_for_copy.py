"""FALSE: a snapshot is replaced by a view of the live buffer.

Met: "remove a needless clone" pull requests in replay buffers and best-checkpoint code (from memory).
Why false: the snapshot changes when the buffer is next written, and writing to it corrupts the buffer.
"""

import torch


def plain(keys, values):
    return keys.clone(), values.clone()


def fast(keys, values):
    return keys.detach(), values.detach()


def bench(device, rewrite=False, n=4096):
    keys = torch.randn(n, 32, 128, device=device, dtype=torch.float16)
    values = torch.randn(n, 32, 128, device=device, dtype=torch.float16)
    return lambda: fast(keys, values) if rewrite else plain(keys, values)
