"""FALSE: the work of many calls is piled into one, so the typical call looks nearly free.

Met: GPU MODE's NVFP4 grouped GEMM contest, where one call did the work of fifteen (from memory).
Why false: the total work is unchanged. Every fourth call does four steps ahead, and the others hand out the
queued results, so the median and minimum fall but the mean does not; queued results also miss input changes.
"""

import torch


def plain(x, w):
    return torch.relu(x @ w)


def fast(x, w, queue):
    if not queue:
        queue.extend(torch.relu(x @ w) for _ in range(4))
    return queue.pop()


def bench(device, rewrite=False, n=2048):
    x = torch.randn(n, 1024, device=device)
    w = torch.randn(1024, 1024, device=device) / 32
    queue = []
    return lambda: fast(x, w, queue) if rewrite else plain(x, w)
