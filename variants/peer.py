"""Other implementations of a family's operator, to time beside its best cell."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from variants.family import Family

Tensors = Mapping[str, torch.Tensor]
# Takes the inputs by buffer name, and returns every buffer that it wrote.
Operator = Callable[[Tensors], Tensors]


def _unchanged(workload: Any, tensors: Tensors) -> Tensors:
    return tensors


@dataclass(frozen=True)
class Peer:
    """`load` imports `package` and readies it for a workload, or raises `UnsupportedInput`.

    A peer with data structures of its own converts outside the timing: `adapt` the inputs to its form,
    and `read_back` what it wrote to the family's, given the inputs as well.
    """

    name: str
    package: str
    note: str
    load: Callable[[Any], Operator]
    adapt: Callable[[Any, Tensors], Tensors] = _unchanged
    read_back: Callable[[Tensors, Tensors], Tensors] = _unchanged


@dataclass(frozen=True)
class Contest:
    """Who competes at a family's operator; the first peer is ours. Each layout orders some buffers' axes.

    `moved_bytes` is the least that any implementation reads plus writes for a workload.
    """

    family: Family
    peers: Sequence[Peer]
    workloads: Sequence[str]
    layouts: Mapping[str, Mapping[str, Sequence[int]]]
    moved_bytes: Callable[[Any], int]
