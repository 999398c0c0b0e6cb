"""RMS norm, forward and backward, against eager and compiled torch:
`ablate run norm_step.py:step --vary how=eager,compiled,liger --target cuda`.

It needs `pip install liger-kernel`.
"""

import torch
from liger_kernel.ops.rms_norm import LigerRMSNormFunction


def eager(x, weight):
    wide = x.float()
    return weight * (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


def liger(x, weight):
    in_place = False  # or its backward pass would overwrite dy
    return LigerRMSNormFunction.apply(x, weight, 1e-6, 0.0, "llama", in_place)


NORMS = {"eager": eager, "compiled": torch.compile(eager, dynamic=False), "liger": liger}


def step(device, rows=8192, cols=4096, how="eager"):
    x = torch.randn(rows, cols, dtype=torch.bfloat16, device=device, requires_grad=True)
    weight = torch.randn(cols, dtype=torch.bfloat16, device=device, requires_grad=True)
    dy = torch.randn_like(x)

    def forward_and_backward():
        y = NORMS[how](x, weight)
        y.backward(dy)
        return y

    return forward_and_backward
