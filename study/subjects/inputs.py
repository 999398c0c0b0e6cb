"""The memory that a cell's work is given, and what the gate is shown of it afterwards."""

from __future__ import annotations

import hashlib
import sys
from collections.abc import Callable, Mapping, Sequence

import torch

from study.gate.observation import Observation
from study.targets.memory import as_bytes, fingerprint
from variants.launcher.calling import Calling, Given
from variants.launcher.watching import TORCHS_GRAPHS


class Inputs:
    """The memory that some work is given, and what it held before."""

    def __init__(self, given: Given, calling: Calling, disturb: Callable[..., None] | None) -> None:
        self.given, self._calling, self._disturb = given, calling, disturb
        self.touched: dict[str, None] = {}
        self._before: dict[str, int] = {}
        self._to_put_back: dict[str, torch.Tensor] = {}
        self._note(list(given.tensors))

    def _note(self, names: Sequence[str]) -> None:
        tensors, given = self.given.tensors, self.given
        self._to_put_back |= {name: as_bytes(tensors[name]).clone() for name in names if name in given.shared}
        if self._disturb:
            self._disturb([tensors[name] for name in names if name not in given.blank])
        self._before |= {name: fingerprint(tensors[name]) for name in names}

    def touch(self, tensor: torch.Tensor) -> None:
        name = self.given.add("a tensor from outside the launcher", tensor, self._calling.watch)
        if name not in self._before:
            self._note([name])
        self.touched[name] = None

    def digest(self) -> str:
        return hashlib.sha256(repr(list(self._before.values())).encode()).hexdigest()[:16]

    def changed(self) -> list[str]:
        return [name for name, each in self.given.tensors.items() if fingerprint(each) != self._before[name]]

    def detached(self, tensor: torch.Tensor) -> torch.Tensor:
        """With values that outlast `put_back`, and the next replay of torch.compile's own graphs."""
        overwritten = self.given.name_of(tensor) in self._to_put_back or TORCHS_GRAPHS in sys.modules
        return tensor.detach().clone() if overwritten else tensor.detach()

    def put_back(self) -> None:
        for name, values in self._to_put_back.items():
            as_bytes(self.given.tensors[name]).copy_(values)


def named_results(results: Sequence[torch.Tensor], given: Given) -> dict[str, torch.Tensor]:
    named: dict[str, torch.Tensor] = {}
    for number, tensor in enumerate(results, start=1):
        name = given.name_of(tensor)
        if name is None or name in named:
            name = f"result {number}" if len(results) > 1 else "the result"
        named[name] = tensor
    return named


def observation_of(
    returned: Mapping[str, torch.Tensor], inputs: Inputs, changed: Sequence[str], operation: bool
) -> Observation:
    """Memory that a result is a view of counts as that result."""
    given = inputs.given
    others = {
        name: each
        for name, each in given.tensors.items()
        if name not in map(given.name_of, returned.values())
    }
    return Observation(
        {name: inputs.detached(each) for name, each in returned.items()},
        {name: inputs.detached(each) for name, each in others.items() if name in changed},
        kept=frozenset(others.keys() - set(changed) - given.blank),
        scratch=frozenset(given.blank if operation else changed).intersection(changed, others),
        input_types=frozenset(
            each.dtype
            for name, each in given.tensors.items()
            if name in inputs.touched and name not in given.blank and each.is_floating_point()
        ),
    )
