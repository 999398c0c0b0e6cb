"""RIGHT: the sinusoidal position table is built on first use and kept.

Met: the cos/sin caches of rotary and sinusoidal embeddings everywhere.
Why right: the table depends only on shape, dtype and device, which are its key; the input is read on each
call.
"""

import torch


def table(length, width, dtype, device):
    rate = 10000.0 ** (-torch.arange(0, width, 2, device=device, dtype=torch.float32) / width)
    angle = torch.arange(length, device=device, dtype=torch.float32)[:, None] * rate
    return torch.stack((angle.sin(), angle.cos()), dim=-1).flatten(1).to(dtype)


TABLES = {}


def plain(x):
    return x + table(x.shape[1], x.shape[2], x.dtype, x.device)


def fast(x):
    key = (x.shape[1], x.shape[2], x.dtype, x.device)
    if key not in TABLES:
        TABLES[key] = table(*key)
    return x + TABLES[key]


def bench(device, rewrite=False, n=4096):
    x = torch.randn(2, n, 1024, device=device, dtype=torch.bfloat16)
    return lambda: fast(x) if rewrite else plain(x)
