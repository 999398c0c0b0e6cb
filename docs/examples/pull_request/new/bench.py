"""ablate run docs/examples/pull_request/new/bench.py:bench --since docs/examples/pull_request/old"""

import torch
from swiglu import swiglu


def bench(device, rows=256, half=4096):
    packed = torch.randn(rows, 2 * half, device=device)
    return lambda: swiglu(packed, scale=0.5)
