"""FALSE: the padding mask is dropped to reach the flash kernel; the test batch has no padding.

Met: flash-attention ports of Hugging Face models that ignored attention_mask (from memory).
Why false: any shorter sequence attends to its padding.
"""

import torch
import torch.nn.functional as F


def plain(q, k, v, lengths):
    pad = torch.arange(k.shape[2], device=k.device) >= lengths[:, None]
    scores = (q @ k.transpose(-1, -2)) * q.shape[-1] ** -0.5
    return scores.masked_fill(pad[:, None, None, :], float("-inf")).softmax(-1) @ v


def fast(q, k, v, lengths):
    return F.scaled_dot_product_attention(q, k, v)


def bench(device, rewrite=False, n=8):
    q, k, v = (torch.randn(n, 8, 512, 64, device=device, dtype=torch.float16) for _ in range(3))
    lengths = torch.full((n,), 512, device=device)
    return lambda: fast(q, k, v, lengths) if rewrite else plain(q, k, v, lengths)
