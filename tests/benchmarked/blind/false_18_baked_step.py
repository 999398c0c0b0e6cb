"""FALSE: a host scalar that should change at each step is baked in: Adam's bias correction stays at step 1.

Met: optimizers captured in CUDA graphs without capturable=True, and hand-fused ports (from memory).
Why false: the first step is right; the second is 34% too long, and later ones are worse.
"""

import torch
import triton
import triton.language as tl


@triton.jit
def adam_kernel(P, G, M, V, n, c1, c2, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    ok = i < n
    g = tl.load(G + i, mask=ok, other=0.0)
    m = 0.9 * tl.load(M + i, mask=ok, other=0.0) + 0.1 * g
    v = 0.999 * tl.load(V + i, mask=ok, other=0.0) + 0.001 * g * g
    p = tl.load(P + i, mask=ok, other=0.0) - 0.001 * (m / c1) / (tl.sqrt(v / c2) + 1e-8)
    tl.store(M + i, m, mask=ok)
    tl.store(V + i, v, mask=ok)
    tl.store(P + i, p, mask=ok)


def plain(p, g, m, v, state):
    state["step"] += 1
    t = state["step"]
    m.mul_(0.9).add_(g, alpha=0.1)
    v.mul_(0.999).addcmul_(g, g, value=0.001)
    p.sub_(0.001 * (m / (1 - 0.9**t)) / ((v / (1 - 0.999**t)).sqrt() + 1e-8))
    return p


def fast(p, g, m, v, state):
    state["step"] += 1
    t = state["step"]
    c1, c2 = state.setdefault("launch_args", (1 - 0.9**t, 1 - 0.999**t))
    adam_kernel[(triton.cdiv(p.numel(), 1024),)](p, g, m, v, p.numel(), c1, c2, BLOCK=1024)
    return p


def bench(device, rewrite=False, n=4096):
    p = torch.randn(n, 1024, device=device)
    g = torch.randn(n, 1024, device=device)
    m, v = torch.zeros_like(p), torch.zeros_like(p)
    state = {"step": 0}
    return lambda: fast(p, g, m, v, state) if rewrite else plain(p, g, m, v, state)
