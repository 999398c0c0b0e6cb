"""Moves the tensors of each timing to other addresses, so that an interval covers what placement does.

A kernel with atomics can take twice as long because two small buffers lie elsewhere. If they lay alike in
every block, a toggle that merely moves them would get a sure factor (see Curtsinger and Berger,
Stabilizer, ASPLOS 2013).
"""

import random

import torch

_BLOCKS = 384
_UNIT_BYTES, _DOUBLINGS = 512, 8  # torch's allocator rounds to the first, so blocks go up to 128 KiB
_MOST_MIB = 32


def scatter(device: torch.device) -> list[torch.Tensor]:
    """While these are kept, the current stream's next tensors fall into random holes between them."""
    chance = random.Random()  # not from the run's seed, which every block shares
    sizes = [_UNIT_BYTES * round(2 ** chance.uniform(0, _DOUBLINGS)) for _ in range(_BLOCKS)]
    blocks = [torch.empty(size, dtype=torch.uint8, device=device) for size in sizes]
    large = torch.empty(chance.randint(2, _MOST_MIB) << 20, dtype=torch.uint8, device=device)
    return [large, *chance.sample(blocks, _BLOCKS // 2)]
