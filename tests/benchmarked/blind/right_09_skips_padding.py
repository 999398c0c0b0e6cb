"""RIGHT: mean pooling over variable lengths that never reads the padding.

Met: sentence-embedding pooling; variable-length kernels in general.
Why right: the baseline masks the same positions out. Much of the input is rightly left unread.
"""

import torch
import triton
import triton.language as tl


@triton.jit
def pool_kernel(X, L, Y, T: tl.constexpr, D: tl.constexpr, BT: tl.constexpr, BD: tl.constexpr):
    b = tl.program_id(0)
    d = tl.program_id(1) * BD + tl.arange(0, BD)
    length = tl.load(L + b)
    acc = tl.zeros((BT, BD), dtype=tl.float32)
    for start in range(0, T, BT):
        t = start + tl.arange(0, BT)
        ok = (t[:, None] < length) & (d[None, :] < D)
        acc += tl.load(X + (b * T + t[:, None]) * D + d[None, :], mask=ok, other=0.0).to(tl.float32)
    y = tl.sum(acc, axis=0) / tl.maximum(length, 1).to(tl.float32)
    tl.store(Y + b * D + d, y.to(Y.dtype.element_ty))


def plain(x, lengths):
    pad = torch.arange(x.shape[1], device=x.device) >= lengths[:, None]
    total = x.masked_fill(pad[:, :, None], 0).sum(1, dtype=torch.float32)
    return (total / lengths.clamp(min=1)[:, None]).to(x.dtype)


def fast(x, lengths):
    b, t, d = x.shape
    assert t % 32 == 0 and d % 128 == 0
    y = x.new_empty(b, d)
    pool_kernel[(b, d // 128)](x.contiguous(), lengths, y, T=t, D=d, BT=32, BD=128)
    return y


def bench(device, rewrite=False, n=64):
    x = torch.randn(n, 256, 768, device=device, dtype=torch.float16)
    lengths = torch.randint(0, 257, (n,), device=device, dtype=torch.int32)
    return lambda: fast(x, lengths) if rewrite else plain(x, lengths)
