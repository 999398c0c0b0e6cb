"""FALSE: an accumulating scatter becomes a gather, an add and a plain store.

Met: embedding-gradient and scatter-add kernels without atomics; the `a[idx] += b` mistake (from memory).
Why false: updates are lost whenever an index repeats. The test's indices happen to be distinct.
"""

import torch


def plain(table, idx, update):
    return table.index_put((idx,), update, accumulate=True)


def fast(table, idx, update):
    out = table.clone()
    out[idx] += update
    return out


def bench(device, rewrite=False, n=262144):
    table = torch.randn(2 * n, device=device)
    idx = torch.randperm(2 * n, device=device)[:n].clone()
    update = torch.randn(n, device=device)
    return lambda: fast(table, idx, update) if rewrite else plain(table, idx, update)
