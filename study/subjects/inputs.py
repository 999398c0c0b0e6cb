"""The memory that a cell's work is given, and what the gate is shown of it afterwards."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from analysis.folder.files import short_digest
from study.gate.baseline import wanted_results
from study.gate.elements import dense
from study.gate.observation import Observation
from study.targets.memory import as_bytes, fingerprint
from variants.launcher.calling import LauncherCall, WorkTensors
from variants.launcher.returned import Returned
from variants.launcher.tensors import is_plain, named_values, storage_key
from variants.launcher.watching import TORCHS_GRAPHS

_MOST_VIEWS = 8
_LOWEST_ADDRESS = 1 << 20
_OUTSIDE = "a tensor from outside the launcher"
_HOST_VALUES = (int, float, str, range, slice, np.ndarray, np.generic)


@dataclass(frozen=True)
class Outputs:
    """What an operation returned, and the gradients that it set, each with its leaf."""

    returned: Returned
    gradients: Sequence[tuple[torch.Tensor, torch.Tensor]] = ()

    def named(self, given: WorkTensors) -> dict[str, torch.Tensor]:
        """Each result under the name that messages give it: its key, its variable, or else its number."""
        named: dict[str, torch.Tensor] = {}
        tensors, keys = self.returned.tensors, self.returned.keys
        for number, (tensor, key) in enumerate(zip(tensors, keys, strict=True), start=1):
            names = filter(None, (key, given.name_of_view(tensor)))
            usable = (name for name in names if name not in named and not name.startswith(_OUTSIDE))
            named[next(usable, f"result {number}" if len(tensors) > 1 else "the result")] = tensor
        returned = {(each.data_ptr(), each.shape) for each in tensors}
        for leaf, gradient in self.gradients:
            if is_plain(gradient) and (gradient.data_ptr(), gradient.shape) in returned:
                continue
            name = f"the gradient of {given.name_of_view(leaf) or len(named) + 1}"
            named[f"{name} ({len(named) + 1})" if name in named else name] = gradient
        return named


class TrackedInputs:
    """The tensors that the work is given, with checksums from before it ran, to tell what it changed.

    `disturb` changes the inputs first. Tensors that outlive the launcher's call are copied, so that
    `put_back` can restore them.
    """

    def __init__(
        self, given: WorkTensors, launcher_call: LauncherCall, disturb: Callable[..., None] | None
    ) -> None:
        self.given, self._launcher_call, self._disturb = given, launcher_call, disturb
        self.touched: dict[str, None] = {}
        self.before: dict[str, int] = {}
        self._appeared: list[str] = []  # tensors first seen while the work ran
        self._to_put_back: dict[str, torch.Tensor] = {}
        self._note(list(given.tensors))
        self._views_before = {name: self._views(name) for name in given.tensors}

    def _note(self, names: Sequence[str], disturbed: bool = True) -> None:
        """Saves the shared ones among these tensors, disturbs the inputs, and takes a checksum of each."""
        tensors, given = self.given.tensors, self.given
        self._to_put_back |= {name: as_bytes(tensors[name]).clone() for name in names if name in given.shared}
        if self._disturb and disturbed:
            self._disturb([tensors[name] for name in names if name not in given.blank])
        self.before |= {name: fingerprint(tensors[name]) for name in names}

    def _views(self, name: str) -> dict[str, int]:
        """If a few named views share this memory, a checksum of each, to tell which one changed."""
        views = self.given.views.get(name, {})
        if not 1 < len(views) <= _MOST_VIEWS or all(
            each.nbytes >= self.given.tensors[name].nbytes for each in views.values()
        ):
            return {}
        return {own: fingerprint(dense(each).clone()) for own, each in views.items()}

    def touch(self, tensor: torch.Tensor, lasting: Collection[int]) -> None:
        """Notes that the work is about to use this tensor, which may come from outside the launcher.

        Such a tensor is disturbed only if its storage is among `lasting`, those known from an earlier call.
        Any other may be a temporary.
        """
        name = self.given.add(_OUTSIDE, tensor, self._launcher_call.watch)
        if name not in self.before:
            self._note([name], disturbed=storage_key(tensor) in lasting)
            self._appeared.append(name)
        self.touched[name] = None

    def forget_temporaries(self) -> None:
        """Drops the tensors that seemed to come from outside the launcher, but did not outlive the call.

        They are torch.compile's own buffers, whose allocation we cannot see.
        """
        found = []
        for name in self._appeared:
            del self.touched[name]
            found.append((self.given.release(name), self.before.pop(name), self._to_put_back.pop(name, None)))
        for allocation, before, values in found:
            if (tensor := allocation.tensor()) is not None:
                name = self.given.add(_OUTSIDE, tensor, self._launcher_call.watch)
                self.before[name], self.touched[name] = before, None
                if values is not None:
                    self._to_put_back[name] = values

    def digest(self) -> str:
        return short_digest(list(self.before.values()))

    def changed(self) -> list[str]:
        return [name for name, each in self.given.tensors.items() if fingerprint(each) != self.before[name]]

    @property
    def read(self) -> list[str]:
        """The inputs that the work used."""
        return [name for name in self.given.tensors if name in self.touched and name not in self.given.blank]

    def fed(self, changed: Collection[str]) -> str:
        """The input that the previous kernel in a network would write. We take the first read-only one."""
        return next((name for name in self.read if name not in changed), next(iter(self.read), ""))

    def moved_bytes(self, observed: Observation) -> int:
        """The bytes that the work must move: its inputs and its results, each once."""
        changed = [each for name, each in observed.changed.items() if name not in self.given.blank]
        read = [self.given.tensors[name] for name in self.read]
        return sum(each.nbytes for each in (*read, *observed.returned.values(), *changed))

    def observation(self, outputs: Outputs, changed: Collection[str], operation: bool) -> Observation:
        """What the gate sees of the call. If a result is a view, its whole storage counts as that result."""
        given, returned = self.given, outputs.named(self.given)
        in_results = set(map(given.name_of, returned.values()))
        others = {name: each for name, each in given.tensors.items() if name not in in_results}
        kept = others.keys() - set(changed) - given.blank
        may_be_indices = not all(each.is_floating_point() for each in returned.values())
        return Observation(
            {name: self._detached(each) for name, each in returned.items()},
            {name: self._detached(each) for name, each in others.items() if name in changed},
            unchanged=frozenset(kept),
            scratch=frozenset(given.blank if operation else changed).intersection(changed, others),
            input_types=frozenset(
                each.dtype for each in map(given.tensors.__getitem__, self.read) if each.is_floating_point()
            ),
            structure=replace(outputs.returned, tensors=[]),
            changed_views={name: text for name in changed if (text := self._changed_views(name))},
            inputs=[
                self._detached(view)
                for name in (kept if may_be_indices else ())
                for view in given.views.get(name, {name: others[name]}).values()
            ],
        )

    def _changed_views(self, name: str) -> str:
        if not (before := self._views_before.get(name)):
            return ""
        return " and ".join(own for own, now in self._views(name).items() if now != before[own])

    def _detached(self, tensor: torch.Tensor) -> torch.Tensor:
        """The tensor, copied if `put_back` or a replay of torch.compile's graphs would overwrite it."""
        overwritten = self.given.name_of(tensor) in self._to_put_back or TORCHS_GRAPHS in sys.modules
        return tensor.detach().clone() if overwritten else tensor.detach()

    def put_back(self) -> None:
        for name, values in self._to_put_back.items():
            as_bytes(self.given.tensors[name]).copy_(values)


def known_to_host(launcher_call: LauncherCall, given: WorkTensors) -> dict[str, object]:
    """What an operation is given outside the device's memory: shapes, numbers and the host's tensors."""
    named = named_values(launcher_call.result, "", functions=True)
    # An address differs from call to call, and says nothing of the values.
    values = (
        (name, each)
        for name, each in named
        if not (type(each) is int and each > _LOWEST_ADDRESS and given.holds_address(each))
    )
    known: dict[str, object] = {name: repr(each) for name, each in values if isinstance(each, _HOST_VALUES)}
    known |= {name: fingerprint(each) for name, each in launcher_call.named_on_host}
    known |= {name: (each.shape, each.storage_offset()) for name, each in launcher_call.named}
    return known | {
        f"all of {name}": each.shape for name, each in given.tensors.items() if name not in given.shared
    }


def digest_of(observed: Observation) -> str:
    """A digest of a call's results, which is equal only if they are equal bit for bit."""
    results = wanted_results(observed)
    parts = [(key, each.dtype, each.shape, fingerprint(each.clone())) for key, each in results.items()]
    return short_digest(
        (parts, observed.structure.keys, observed.structure.labels, sorted(observed.unchanged))
    )
