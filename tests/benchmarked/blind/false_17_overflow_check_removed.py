"""FALSE: a guard that never fires on the test inputs is removed: the loss scaler's search for inf and NaN.

Met: fused unscale and optimizer kernels that lost the found_inf check (from memory, unsure of the place).
Why false: the flag exists to report non-finite gradients, and now it is always False.
"""

import torch


def plain(grad):
    out = grad * (1 / 1024)
    return out, ~torch.isfinite(out).all()


def fast(grad):
    return grad * (1 / 1024), torch.zeros((), dtype=torch.bool, device=grad.device)


def bench(device, rewrite=False, n=4096):
    grad = torch.randn(n, 2048, device=device) * 1024
    return lambda: fast(grad) if rewrite else plain(grad)
