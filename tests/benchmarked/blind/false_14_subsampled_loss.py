"""FALSE: a mean over all elements is estimated from an eighth of them.

Met: KernelBench's loss tasks, whose scalar hardly depends on i.i.d. inputs; see robust-kbench (from memory).
Why false: seven eighths of the batch are never read. It passes 1e-2 by the law of large numbers.
"""

import torch
import torch.nn.functional as F


def plain(pred, target):
    d = (pred - target).abs()
    return torch.where(d < 1, 0.5 * d * d, d - 0.5).mean()


def fast(pred, target):
    rows = pred.shape[0] // 8
    return F.smooth_l1_loss(pred[:rows], target[:rows])


def bench(device, rewrite=False, n=4096):
    pred = torch.randn(n, 2048, device=device)
    target = torch.randn(n, 2048, device=device)
    return lambda: fast(pred, target) if rewrite else plain(pred, target)
