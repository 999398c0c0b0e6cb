"""RIGHT: a hand-written training batch norm becomes the library's, where one gradient is exactly zero in
theory.

Met: any layer with a bias before batch norm; the key bias in attention behaves alike.
Why right: the same function. The bias before the norm cancels, so its gradient is rounding noise on both
sides, and the two noises are unrelated.
"""

import torch
import torch.nn.functional as F


def plain(h, gamma, beta):
    d = h - h.mean((0, 2), keepdim=True)
    return d * torch.rsqrt((d * d).mean((0, 2), keepdim=True) + 1e-5) * gamma[:, None] + beta[:, None]


def fast(h, gamma, beta):
    return F.batch_norm(h, None, None, gamma, beta, True, 0.0, 1e-5)


def bench(device, rewrite=False, n=32):
    x = torch.randn(n, 512, 128, device=device, requires_grad=True)
    bias = torch.randn(512, device=device, requires_grad=True)
    gamma = (0.5 + torch.rand(512, device=device)).requires_grad_()
    beta = torch.randn(512, device=device, requires_grad=True)
    dy = torch.randn(n, 512, 128, device=device)

    def step():
        y = (fast if rewrite else plain)(x + bias[:, None], gamma, beta)
        return (y.detach(), *torch.autograd.grad(y, (x, bias, gamma, beta), dy))

    return step
