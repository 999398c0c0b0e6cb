"""Gives each timing's tensors new random addresses, so that confidence intervals cover their effect.

A kernel with atomics can take twice as long when two small buffers have other addresses. If addresses were
the same in every block, a toggle that merely moves a buffer would seem to have a real effect (see Curtsinger
and Berger, Stabilizer, ASPLOS 2013).
"""

import random

import torch

_ALLOCATIONS = 384
_UNIT_BYTES, _DOUBLINGS = 512, 8  # sizes run from 512 bytes, the allocator's granularity, to 128 KiB
_MOST_MIB = 32


def scatter(device: torch.device) -> list[torch.Tensor]:
    """Fragments the allocator's free memory, and returns the tensors that keep it so.

    While the caller holds them, new tensors on the current stream land in the random holes between them.
    """
    chance = random.Random()  # not from the run's seed, which every block shares
    sizes = [_UNIT_BYTES * round(2 ** chance.uniform(0, _DOUBLINGS)) for _ in range(_ALLOCATIONS)]
    blocks = [torch.empty(size, dtype=torch.uint8, device=device) for size in sizes]
    large = torch.empty(chance.randint(2, _MOST_MIB) << 20, dtype=torch.uint8, device=device)
    return [large, *chance.sample(blocks, _ALLOCATIONS // 2)]
