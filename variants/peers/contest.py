"""Other implementations of a family's operator, to time beside its best cell."""

import hashlib
import importlib
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import torch

from variants.family.definition import Family
from variants.family.loading import load_family
from variants.family.planning import Machine
from variants.plan import Buffer, Dialect, Plan

Tensors = Mapping[str, torch.Tensor]
# Takes the inputs by buffer name, and returns every buffer that it wrote.
Operator = Callable[[Tensors], Tensors]


def _unchanged(workload: Any, tensors: Tensors) -> Tensors:
    return tensors


@dataclass(frozen=True)
class Peer:
    """`load` readies it for a workload, once for each configuration worth trying; the fastest is raced.

    With a `file`, which is a path inside `package`, `load` is also given where that file was found.
    A peer with data structures of its own converts outside the timing: `adapt` the inputs to its form,
    and `read_back` what it wrote to the family's, given the inputs as well. Any may raise `UnsupportedInput`.
    """

    name: str
    package: str
    note: str
    load: Callable[..., Sequence[Operator]]
    adapt: Callable[[Any, Tensors], Tensors] = _unchanged
    read_back: Callable[[Tensors, Tensors], Tensors] = _unchanged
    file: str = ""
    tolerance: float = 0.0  # in place of the family's, if it is larger


@dataclass(frozen=True)
class OwnCell:
    """One of the family's cells, for a target that takes only plans. The first plan that fits is raced."""

    name: str
    note: str
    plans: Callable[[Any, Sequence[Buffer], Machine], Sequence[Plan]]
    package: str = "kernel-ablation"
    file: str = ""


@dataclass(frozen=True)
class Contest:
    """Who competes at a family's operator; the first is ours. Each layout orders some buffers' axes.

    `moved_bytes` is the least that any implementation reads plus writes for a workload. In a model, the
    kernel before writes the buffer `fed`, and the kernel after reads the buffer `read`.
    """

    family: Family
    peers: Sequence[Peer | OwnCell]
    workloads: Sequence[str]
    layouts: Mapping[str, Mapping[str, Sequence[int]]]
    moved_bytes: Callable[[Any], int]
    fed: str
    read: str


def import_alone(file: Path, stand_ins: Mapping[str, Mapping[str, object]]) -> ModuleType:
    """Import one file of a large package. `stand_ins` has the names that it takes from the other modules."""
    name = f"ablate_peer_{hashlib.sha256(bytes(file)).hexdigest()[:16]}"
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(file)
    hidden = {home: sys.modules[home] for home in stand_ins if home in sys.modules}
    lent: Any = {home: SimpleNamespace(**names) for home, names in stand_ins.items()}
    sys.modules.update(lent)
    try:
        exec(compile(file.read_bytes(), file, "exec", dont_inherit=True), vars(module))
    finally:
        for home in stand_ins:
            del sys.modules[home]
        sys.modules.update(hidden)
    return module


def built_in_contest(dialect: Dialect) -> Contest:
    """A family's package keeps its contests in the module `peers`."""
    return importlib.import_module(f"variants.{load_family().name}.peers").CONTESTS[dialect]
