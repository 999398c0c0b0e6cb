"""RIGHT: the min-p sampling filter is applied to the logits, without a softmax.

Met: llama.cpp's and later vLLM's min-p samplers (from memory).
Why right: p < min_p * max(p) exactly when logit < max(logit) + log(min_p). The result is mostly -inf.
With float16 logits of ordinary size, none lies within float32 rounding of the threshold.
"""

import math

import torch


def plain(logits):
    p = torch.softmax(logits.float(), dim=-1)
    return logits.masked_fill(p < 0.05 * p.amax(-1, keepdim=True), float("-inf"))


def fast(logits):
    floor = logits.amax(-1, keepdim=True).float() + math.log(0.05)
    return logits.masked_fill(logits < floor, float("-inf"))


def bench(device, rewrite=False, n=256):
    logits = 2 * torch.randn(n, 32000, device=device, dtype=torch.float16)
    return lambda: fast(logits) if rewrite else plain(logits)
