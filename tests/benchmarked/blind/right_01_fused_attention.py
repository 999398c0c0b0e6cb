"""RIGHT: float16 attention with a padding mask, by scaled_dot_product_attention.

Met: the SDPA ports of Hugging Face models (from memory).
Why right: the same formula and mask. The scores are no longer rounded to float16, so low bits differ.
"""

import torch
import torch.nn.functional as F


def plain(q, k, v, keep):
    scores = (q @ k.transpose(-1, -2)) * q.shape[-1] ** -0.5
    return scores.masked_fill(~keep[:, None, None, :], float("-inf")).softmax(-1) @ v


def fast(q, k, v, keep):
    return F.scaled_dot_product_attention(q, k, v, attn_mask=keep[:, None, None, :])


def bench(device, rewrite=False, n=8):
    q, k, v = (torch.randn(n, 8, 512, 64, device=device, dtype=torch.float16) for _ in range(3))
    lengths = torch.randint(64, 513, (n,), device=device)
    keep = torch.arange(512, device=device) < lengths[:, None]
    return lambda: fast(q, k, v, keep) if rewrite else plain(q, k, v, keep)
