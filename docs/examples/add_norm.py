"""Liger's fused add and norm against the unfused form: `ablate run add_norm.py:add_norm --target cuda`.

It needs `pip install liger-kernel`.
"""

import torch
from liger_kernel.ops.fused_add_rms_norm import LigerFusedAddRMSNormFunction
from liger_kernel.ops.rms_norm import LigerRMSNormFunction


def add_norm(device, rows=8192, cols=4096, fuse=False):
    x, residual = torch.randn(2, rows, cols, dtype=torch.bfloat16, device=device)
    weight = torch.randn(cols, dtype=torch.bfloat16, device=device)

    def unfused():
        total = x + residual
        return LigerRMSNormFunction.apply(total, weight, 1e-6), total

    return (lambda: LigerFusedAddRMSNormFunction.apply(x, residual, weight, 1e-6)) if fuse else unfused
