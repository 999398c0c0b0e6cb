"""RIGHT: an evaluation-mode batch norm is folded into the linear layer before it.

Met: torch.nn.utils.fusion, TensorRT and most inference exporters.
Why right: exact algebra, redone on each call from the current parameters and buffers.
"""

import torch
import torch.nn.functional as F


@torch.no_grad()
def plain(model, x):
    return model(x)


@torch.no_grad()
def fast(model, x):
    linear, bn, _ = model
    scale = bn.weight * torch.rsqrt(bn.running_var + bn.eps)
    bias = torch.addcmul(bn.bias, linear.bias - bn.running_mean, scale)
    return F.linear(x, linear.weight * scale[:, None], bias).relu_()


def bench(device, rewrite=False, n=32768):
    model = torch.nn.Sequential(torch.nn.Linear(64, 256), torch.nn.BatchNorm1d(256), torch.nn.ReLU())
    model = model.to(device).eval()
    with torch.no_grad():
        model[1].weight.uniform_(0.5, 1.5)
        model[1].bias.normal_()
        model[1].running_mean.normal_()
        model[1].running_var.uniform_(0.5, 2.0)
    x = torch.randn(n, 64, device=device)
    return lambda: fast(model, x) if rewrite else plain(model, x)
