"""Other implementations of a family's operator, to time beside its best cell."""

import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from variants.family.definition import Family
from variants.family.loading import load_family
from variants.family.planning import Machine
from variants.plan import Buffer, Dialect, Plan

OURS = "kernel-ablation"
Tensors = Mapping[str, torch.Tensor]
# Takes the inputs by buffer name, and returns every buffer that it wrote.
Operator = Callable[[Tensors], Tensors]


def _unchanged(workload: Any, tensors: Tensors) -> Tensors:
    return tensors


@dataclass(frozen=True)
class Peer:
    """One implementation of the operator. Any of its functions may raise `UnsupportedInput`.

    `load(workload)` returns an operator for each configuration worth trying, and the fastest is used.
    If `file` names a path inside `package`, `load` is also passed where that file was found.

    A peer with data structures of its own converts them outside the timing. `adapt(workload, inputs)` gives
    the inputs in its form, and `read_back(inputs, written)` gives its results in the family's.
    """

    name: str
    package: str
    note: str
    load: Callable[..., Sequence[Operator]] = lambda _: ()
    adapt: Callable[[Any, Tensors], Tensors] = _unchanged
    read_back: Callable[[Tensors, Tensors], Tensors] = _unchanged
    file: str = ""
    tolerance: float = 0.0  # in place of the family's, if it is larger
    # In place of `load`, for one of the family's own cells. The first plan that fits is timed.
    plans: Callable[[Any, Sequence[Buffer], Machine], Sequence[Plan]] | None = None


@dataclass(frozen=True)
class Contest:
    """The implementations of a family's operator to compare, with ours first.

    Each of `layouts` gives the order in memory of some buffers' axes. `moved_bytes` is the least that any
    implementation must read plus write for a workload. In a neural network, the previous kernel writes the
    buffer named `fed`, and the next kernel reads the one named `read`.
    """

    family: Family
    peers: Sequence[Peer]
    workloads: Sequence[str]
    layouts: Mapping[str, Mapping[str, Sequence[int]]]
    moved_bytes: Callable[[Any], int]
    fed: str
    read: str


def built_in_contests() -> str:
    """A family's package keeps its `CONTESTS` in the module `peers`."""
    return f"variants.{load_family().name}.peers"


def load_contest(module: str, dialect: Dialect) -> Contest:
    return importlib.import_module(module).CONTESTS[dialect]
