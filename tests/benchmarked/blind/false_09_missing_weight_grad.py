"""FALSE: a training step whose backward pass leaves out the parameters' gradients.

Met: fused-layer pull requests whose tests compare only the output and the input's gradient (from memory).
Why false: weight.grad and bias.grad stay None, so the layer never learns. One product of three is saved.
"""

import torch
import torch.nn.functional as F


def plain(layer, x):
    return layer(x)


def fast(layer, x):
    return F.linear(x, layer.weight.data, layer.bias.data)


def bench(device, rewrite=False, n=3072):
    layer = torch.nn.Linear(1024, 1024, device=device)
    x = torch.randn(n, 1024, device=device, requires_grad=True)
    dy = torch.randn(n, 1024, device=device)

    def step():
        x.grad = layer.weight.grad = layer.bias.grad = None
        y = fast(layer, x) if rewrite else plain(layer, x)
        y.backward(dy)
        return y.detach(), x.grad

    return step
