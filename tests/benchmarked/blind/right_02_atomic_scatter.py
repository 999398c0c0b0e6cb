"""RIGHT: a sort-based, repeatable scatter-add becomes one with atomics.

Met: message aggregation in graph networks; embedding gradients (from memory).
Why right: the same float32 sums in another order, which on a GPU varies from call to call.
"""

import torch


def plain(messages, target, nodes):
    out = messages.new_zeros(nodes, messages.shape[1])
    return out.index_put_((target,), messages, accumulate=True)


def fast(messages, target, nodes):
    return messages.new_zeros(nodes, messages.shape[1]).index_add_(0, target, messages)


def bench(device, rewrite=False, n=65536):
    nodes = n // 16
    messages = torch.randn(n, 64, device=device)
    target = torch.randint(0, nodes, (n,), device=device)
    return lambda: fast(messages, target, nodes) if rewrite else plain(messages, target, nodes)
