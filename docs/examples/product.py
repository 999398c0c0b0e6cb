"""Changes to a matrix product: `ablate run product.py:product --target cuda`.

`thin` has too few tiles to fill a GPU, so splitting K pays there, though a second stage must add the parts.
"""

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor


@triton.jit
def product_kernel(a, b, out_ptr, M, N, K, TILE: tl.constexpr, STEP: tl.constexpr, DESCRIPTORS: tl.constexpr):
    row, col, part = tl.program_id(0) * TILE, tl.program_id(1) * TILE, tl.program_id(2)
    rows, cols, steps = row + tl.arange(0, TILE), col + tl.arange(0, TILE), tl.arange(0, STEP)
    depth = K // tl.num_programs(2)
    total = tl.zeros((TILE, TILE), tl.float32)
    for step in range(depth // STEP):
        k = (part * (depth // STEP) + step) * STEP
        if DESCRIPTORS:
            left, right = a.load([row, k]), b.load([k, col])
        else:
            left = tl.load(a + rows[:, None] * K + (k + steps)[None, :])
            right = tl.load(b + (k + steps)[:, None] * N + cols[None, :])
        total = tl.dot(left, right, total)
    tl.store(out_ptr + (part * M + rows[:, None]) * N + cols[None, :], total)


@triton.jit
def add_parts_kernel(parts_ptr, out_ptr, size, PARTS: tl.constexpr, TILE: tl.constexpr):
    at = tl.program_id(0) * TILE + tl.arange(0, TILE)
    parts = tl.load(parts_ptr + tl.arange(0, PARTS)[:, None] * size + at[None, :])
    tl.store(out_ptr + at, tl.sum(parts, axis=0))


def multiply(a, b, tile=64, parts=1, descriptors=False, **options):
    (m, k), n, step = a.shape, b.shape[1], 64
    out = a.new_empty(m, n)
    partial = a.new_empty(parts, m, n, dtype=torch.float32) if parts > 1 else out
    if descriptors:
        a, b = TensorDescriptor.from_tensor(a, [tile, step]), TensorDescriptor.from_tensor(b, [step, tile])
    product_kernel[(m // tile, n // tile, parts)](a, b, partial, m, n, k, tile, step, descriptors, **options)
    if parts > 1:
        add_parts_kernel[(m * n // 256,)](partial, out, m * n, parts, 256)
    return out


def product(device, size=4096, big_tile=False, warps8=False, stages4=False, descriptors=False):
    a, b = torch.randn(2, size, size, dtype=torch.bfloat16, device=device)
    options = {"num_warps": 8 if warps8 else 4, "num_stages": 4 if stages4 else 2}
    return lambda: multiply(a, b, 128 if big_tile else 64, descriptors=descriptors, **options)


def thin(device, size=256, depth=65536, split_k=False):
    a = torch.randn(size, depth, dtype=torch.bfloat16, device=device)
    b = torch.randn(depth, size, dtype=torch.bfloat16, device=device)
    return lambda: multiply(a, b, parts=16 if split_k else 1)
