"""Rotary position embedding, ported from a GPU to Ascend. Which of three changes made it fast?

ablate run rotary.py:rotate --reference rotary.py:reference
"""

import torch
import triton
import triton.language as tl


@triton.jit
def rotary_kernel(
    q_ptr,
    table_ptr,
    positions_ptr,
    items,
    heads,
    HALF: tl.constexpr,
    HEADS: tl.constexpr,
    PAIRED: tl.constexpr,
):
    """An item is HEADS heads of one token. A head's two halves are either interleaved or side by side."""
    lanes = tl.arange(0, HALF)
    for item in range(tl.program_id(0), items, tl.num_programs(0)):
        angles_ptr = table_ptr + tl.load(positions_ptr + item * HEADS // heads) * 2 * HALF
        cos, sin = tl.load(angles_ptr + lanes), tl.load(angles_ptr + HALF + lanes)
        head_ptr = q_ptr + (item * HEADS + tl.arange(0, HEADS)[:, None]) * 2 * HALF
        if PAIRED:
            first_ptr, second_ptr = head_ptr + 2 * lanes, head_ptr + 2 * lanes + 1
        else:
            first_ptr, second_ptr = head_ptr + lanes, head_ptr + HALF + lanes
        first, second = tl.load(first_ptr), tl.load(second_ptr)
        tl.store(first_ptr, first * cos - second * sin)
        tl.store(second_ptr, second * cos + first * sin)


def make_batch(device, tokens, heads, dim):
    q = torch.randn(tokens, heads, 2, dim // 2, device=device)
    angles = torch.arange(4096, device=device)[:, None] * torch.logspace(0, -4, dim // 2, device=device)
    table = torch.stack([angles.cos(), angles.sin()], dim=1)
    return q, table, torch.randint(4096, (tokens,), dtype=torch.int32, device=device)


def rotate(device, cores, tokens=128, heads=16, dim=128, halves=False, all_heads=False, per_core=False):
    q, table, positions = make_batch(device, tokens, heads, dim)
    if not halves:
        q = q.mT.contiguous().mT  # the same values, with each pair side by side in memory
    at_once = heads if all_heads else 1
    items = tokens * heads // at_once
    programs = min(items, cores) if per_core else items

    def operation():  # the change of layout is not timed
        rotary_kernel[(programs,)](q, table, positions, items, heads, dim // 2, at_once, PAIRED=not halves)
        return q

    return operation


def reference(device, tokens, heads, dim):
    q, table, positions = make_batch(device, tokens, heads, dim)
    (first, second), (cos, sin) = q.unbind(2), table[positions, None].unbind(2)
    return torch.stack([first * cos - second * sin, second * cos + first * sin], dim=2)
