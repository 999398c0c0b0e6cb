"""The *floors*, which no implementation can beat by much: a copy of as many bytes, and an empty launch."""

import torch

from variants.errors import UnsupportedInput
from variants.nvidia import has_dependent_launch
from variants.peers.contest import Contest, Operator, Peer, Tensors
from variants.plan import Dialect

COPY = "copy"
# The quickest of 2 to 16 KiB and 4 or 8 warps on an H100, from 1 to 134 MB.
_BLOCK_BYTES = 8192
_WARPS = 8


def floors(contest: Contest, dialect: Dialect) -> list[Peer]:
    """The floors as peers. Each must return a tensor `target` that equals its input `source`."""

    def floor(name: str, note: str, call: Operator) -> Peer:
        def tensors(workload: object, _: Tensors) -> Tensors:
            size = _BLOCK_BYTES if call is _empty else contest.moved_bytes(workload) // 2
            source = torch.randint(256, [size], dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
            return {"source": source, "target": torch.zeros_like(source)}

        return Peer(name, "", note, lambda _: [call], adapt=tensors)

    copier = "torch's copy_" if dialect == "cuda" else "the model's quickest copy"
    copies = [floor(COPY, f"{copier} of the least bytes that the operator moves", _copy)]
    if dialect == "cuda":
        note = "a Triton copy with dependent launch, early release and prefetch"
        copies.append(floor("copy, overlapped", note, _overlapped_copy))
    return [*copies, floor("empty kernel", "one program", _empty)]


def _copy(tensors: Tensors) -> Tensors:
    return {"target": tensors["target"].copy_(tensors["source"])}


def _overlapped_copy(tensors: Tensors) -> Tensors:
    from variants.peers.kernels import overlapped_copy

    source, target = tensors["source"], tensors["target"]
    if not has_dependent_launch(source.device):
        raise UnsupportedInput("dependent launch needs compute capability 9.0 and Triton 3.5, or later")
    launch_grid = (-(-len(source) // _BLOCK_BYTES),)
    overlapped_copy[launch_grid](source, target, len(source), _BLOCK_BYTES, num_warps=_WARPS, launch_pdl=True)
    return {"target": target}


def _empty(tensors: Tensors) -> Tensors:
    from variants.peers.kernels import empty

    empty[(1,)](tensors["source"])
    return {"target": tensors["source"]}
