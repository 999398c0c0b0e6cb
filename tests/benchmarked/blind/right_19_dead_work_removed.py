"""RIGHT: only each prompt's last token goes through the final norm and the output head.

Met: logits_to_keep in Hugging Face Transformers; the prefill of every serving engine.
Why right: the baseline throws the other rows away. The gain is large, and most of the input has no effect.
"""

import torch
import torch.nn.functional as F


def head(h, gain, w):
    return F.linear(F.layer_norm(h, h.shape[-1:], gain), w)


def plain(hidden, last, gain, w):
    return head(hidden, gain, w).index_select(0, last)


def fast(hidden, last, gain, w):
    return head(hidden.index_select(0, last), gain, w)


def bench(device, rewrite=False, n=4096):
    hidden = torch.randn(n, 4096, device=device, dtype=torch.bfloat16)
    gain = 1 + 0.1 * torch.randn(4096, device=device, dtype=torch.bfloat16)
    w = torch.randn(4096, 4096, device=device, dtype=torch.bfloat16) / 64
    last = torch.randint(1, n // 16 + 1, (16,), device=device).cumsum(0) - 1
    return lambda: fast(hidden, last, gain, w) if rewrite else plain(hidden, last, gain, w)
