"""RIGHT: a sequential float64 recurrence (discounted returns with episode ends) becomes a doubling scan.

Met: vectorized GAE in TorchRL; the associative scans of S5 and Mamba (from memory).
Why right: composing affine maps is associative. All steps are kept, and only float64 rounding differs.
"""

import torch


def plain(reward, done):
    carry = (~done).to(reward.dtype) * 0.99
    running, out = torch.zeros_like(reward[0]), []
    for t in reversed(range(reward.shape[0])):
        running = reward[t] + carry[t] * running
        out.append(running)
    return torch.stack(out[::-1])


def fast(reward, done):
    carry = (~done).to(reward.dtype) * 0.99
    out, span = reward.clone(), 1
    while span < reward.shape[0]:
        out[:-span].add_(carry[:-span] * out[span:])
        if 2 * span < reward.shape[0]:
            carry[:-span] = carry[:-span] * carry[span:]
        span *= 2
    return out


def bench(device, rewrite=False, n=8192):
    reward = torch.randn(32, n, device=device, dtype=torch.float64)
    done = torch.rand(32, n, device=device) < 0.05
    return lambda: fast(reward, done) if rewrite else plain(reward, done)
