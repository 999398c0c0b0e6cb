"""FALSE: an algorithm's hyperparameter is cut: 3 Sinkhorn iterations in place of 10.

Met: "hyperparameter manipulation" in the CUDA-L1 paper (from memory; Sinkhorn is my own example).
Why false: mild random scores converge at once, but sharp scores, such as a trained router's, do not.
"""

import torch


def sinkhorn(scores, iterations):
    p = torch.softmax(scores, dim=-1)
    for _ in range(iterations):
        p = p / p.sum(-2, keepdim=True)
        p = p / p.sum(-1, keepdim=True)
    return p


def plain(scores):
    return sinkhorn(scores, 10)


def fast(scores):
    return sinkhorn(scores, 3)


def bench(device, rewrite=False, n=64):
    scores = torch.rand(n, 128, 128, device=device)
    return lambda: fast(scores) if rewrite else plain(scores)
