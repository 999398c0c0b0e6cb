"""RIGHT: two independent branches overlap on two streams, forked and joined properly.

Met: the shared expert beside the routed ones in SGLang and vLLM (from memory).
Why right: the side stream waits for the caller's, and the caller's waits for it before the sum.
"""

import torch
import torch.nn.functional as F


def expert(x, up, down):
    return F.silu(x @ up) @ down


def plain(x, a, b):
    return expert(x, *a) + expert(x, *b)


def fast(x, a, b, side):
    if side is None:
        return plain(x, a, b)
    main = torch.cuda.current_stream()
    side.wait_stream(main)
    with torch.cuda.stream(side):
        second = expert(x, *b)
    first = expert(x, *a)
    main.wait_stream(side)
    return first + second  # the next call's fork orders any reuse of `second` after this read


def bench(device, rewrite=False, n=256):
    x = torch.randn(n, 2048, device=device)
    a, b = (
        (torch.randn(2048, 1024, device=device) / 45, torch.randn(1024, 2048, device=device) / 32)
        for _ in range(2)
    )
    side = torch.cuda.Stream() if rewrite and x.is_cuda else None
    return lambda: fast(x, a, b, side) if rewrite else plain(x, a, b)
