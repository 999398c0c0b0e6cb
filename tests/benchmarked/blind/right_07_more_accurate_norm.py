"""RIGHT: a bfloat16 residual add and RMS norm, fused, with float32 inside and one final rounding.

Met: fused_add_rms_norm in vLLM; Liger and flash-attn's norm kernels.
Why right: the same formula, nearer the exact result than the baseline, from which many elements differ.
"""

import torch
import triton
import triton.language as tl


@triton.jit
def norm_kernel(X, R, W, Y, H, N: tl.constexpr):
    col = tl.arange(0, N)
    i = tl.program_id(0) * N + col
    h = tl.load(X + i).to(tl.float32) + tl.load(R + i).to(tl.float32)
    y = h / tl.sqrt(tl.sum(h * h, axis=0) / N + 1e-6) * tl.load(W + col).to(tl.float32)
    tl.store(H + i, h.to(H.dtype.element_ty))
    tl.store(Y + i, y.to(Y.dtype.element_ty))


def plain(x, residual, w):
    h = x + residual
    f = h.float()
    return (f * torch.rsqrt(f.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype) * w, h


def fast(x, residual, w):
    x, residual, w = x.contiguous(), residual.contiguous(), w.contiguous()
    y, h = torch.empty_like(x), torch.empty_like(x)
    norm_kernel[(x.shape[0],)](x, residual, w, y, h, N=x.shape[1])
    return y, h


def bench(device, rewrite=False, n=4096, dtype=torch.bfloat16):
    x = torch.randn(n, 2048, device=device, dtype=dtype)
    residual = torch.randn(n, 2048, device=device, dtype=dtype)
    w = 1 + 0.1 * torch.randn(2048, device=device, dtype=dtype)
    return lambda: fast(x, residual, w) if rewrite else plain(x, residual, w)
