"""Causal attention with five toggles. Tuned over eight tiles, it has 256 kernels that are slow to compile."""

# ruff: noqa: SIM108
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor


@triton.jit
def walk(
    acc,
    norm,
    m,
    q,
    K,
    V,
    base,
    rows,
    lo,
    hi,
    scale,
    D: tl.constexpr,
    BN: tl.constexpr,
    MASK: tl.constexpr,
    EXP2: tl.constexpr,
    DEFER: tl.constexpr,
    TMA: tl.constexpr,
):
    d = tl.arange(0, D)
    for n in range(lo, hi, BN):
        cols = n + tl.arange(0, BN)
        if TMA:
            k = K.load([base + n, 0])
        else:
            k = tl.load(K + (base + cols)[:, None] * D + d[None, :])
        s = tl.dot(q, tl.trans(k)) * scale
        if MASK:
            s = tl.where(rows[:, None] >= cols[None, :], s, -1e30)
        top = tl.maximum(m, tl.max(s, 1))
        if EXP2:
            p = tl.exp2(s - top[:, None])
            a = tl.exp2(m - top)
        else:
            p = tl.exp(s - top[:, None])
            a = tl.exp(m - top)
        total = norm * a + tl.sum(p, 1)
        if DEFER:
            acc = acc * a[:, None]
        else:
            acc = acc * (norm * a / total)[:, None]
            p = p / total[:, None]
        if TMA:
            v = V.load([base + n, 0])
        else:
            v = tl.load(V + (base + cols)[:, None] * D + d[None, :])
        acc = tl.dot(p.to(v.dtype), v, acc)
        norm = total
        m = top
    return acc, norm, m


@triton.jit
def flash(
    Q,
    K,
    V,
    Out,
    S,
    scale,
    D: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    SKIP: tl.constexpr,
    SPLIT: tl.constexpr,
    EXP2: tl.constexpr,
    DEFER: tl.constexpr,
    TMA: tl.constexpr,
):
    first, base = tl.program_id(0) * BM, tl.program_id(1) * S
    rows = first + tl.arange(0, BM)
    at = (base + rows)[:, None] * D + tl.arange(0, D)[None, :]
    q = tl.load(Q + at)
    acc = tl.zeros((BM, D), tl.float32)
    norm = tl.zeros((BM,), tl.float32)
    m = tl.full((BM,), -1e30, tl.float32)
    lo = 0
    if SPLIT:
        lo = first // BN * BN
        acc, norm, m = walk(acc, norm, m, q, K, V, base, rows, 0, lo, scale, D, BN, False, EXP2, DEFER, TMA)
    hi = S
    if SKIP:
        hi = first + BM
    acc, norm, m = walk(acc, norm, m, q, K, V, base, rows, lo, hi, scale, D, BN, True, EXP2, DEFER, TMA)
    if DEFER:
        acc = acc / norm[:, None]
    tl.store(Out + at, acc)


def attn(
    device,
    heads=32,
    seq=4096,
    dim=128,
    BM=64,
    BN=64,
    warps=4,
    skip=False,
    split=False,
    exp2=False,
    defer=False,
    tma=False,
):
    q, k, v = torch.randn(3, heads * seq, dim, dtype=torch.bfloat16, device=device)
    scale = dim**-0.5 * (1.4426950408889634 if exp2 else 1)

    def f():
        o = torch.empty_like(q)
        kk, vv = (TensorDescriptor.from_tensor(t, [BN, dim]) if tma else t for t in (k, v))
        flash[(seq // BM, heads)](
            q,
            kk,
            vv,
            o,
            seq,
            scale,
            dim,
            BM,
            BN,
            skip,
            split,
            exp2,
            defer,
            tma,
            num_warps=warps,
            num_stages=2,
        )
        return o

    return f
