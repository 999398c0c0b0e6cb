"""One call of a launcher: its tensors, and the work that it hands over to be timed."""

from __future__ import annotations

import functools
import inspect
import math
import sys
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch

from variants.errors import DefinitionError
from variants.launcher.draws import RandomDraws, seed_everything
from variants.launcher.importing import origin_of
from variants.launcher.launches import Handler, Launch, intercepting
from variants.launcher.parameters import call_with
from variants.launcher.tensors import is_plain, leaves_of, named_tensors, storage_key, storage_view
from variants.launcher.watching import Allocation, TorchStep, TorchWatch
from variants.origin import Origin

_MOST_COMPILES = 4096


class StoppedAtLaunch(BaseException):
    """Stops a launcher at a launch. No `except Exception` of the user's catches it."""

    def __init__(self, launch: Launch) -> None:
        self.launch = launch


@dataclass(frozen=True)
class WorkTensors:
    """The memory that timed work may use: each storage once, under a name."""

    tensors: dict[str, torch.Tensor] = field(default_factory=dict)
    blank: set[str] = field(default_factory=set)  # from torch.empty, and not yet written
    shared: set[str] = field(default_factory=set)  # made outside this call, so every call has the same
    views: dict[str, dict[str, torch.Tensor]] = field(default_factory=dict)  # by storage, then by name
    _names: dict[int, str] = field(default_factory=dict)

    def add(self, name: str, tensor: torch.Tensor, watch: TorchWatch) -> str:
        """Adds the tensor's storage if it is new, and returns the name that the storage has here."""
        if (key := storage_key(tensor)) not in self._names:
            if name in self.tensors:
                name = f"{name} ({len(self.tensors) + 1})"
            self._names[key], self.tensors[name] = name, storage_view(tensor)
            if not (allocation := watch.holds(tensor)):
                self.shared.add(name)
            elif allocation.blank:
                self.blank.add(name)
        return self._names[key]

    def release(self, name: str) -> Allocation:
        """Drops the tensor, and returns a weak reference, which tells whether anybody else still holds it."""
        tensor = self.tensors.pop(name)
        del self._names[storage_key(tensor)]
        self.shared.discard(name)
        return Allocation.of(tensor, None, blank=False)

    def add_named(self, name: str, tensor: torch.Tensor, watch: TorchWatch) -> None:
        self.views.setdefault(self.add(name, tensor, watch), {})[name] = tensor

    def holds_address(self, number: int) -> bool:
        storages = (each.untyped_storage() for each in self.tensors.values())
        return any(0 <= number - each.data_ptr() < each.nbytes() for each in storages)

    def name_of(self, tensor: torch.Tensor) -> str | None:
        return self._names.get(storage_key(tensor)) if is_plain(tensor) else None

    def name_of_view(self, tensor: torch.Tensor) -> str | None:
        """The name of the view that starts at the tensor's address, or else the name of its storage."""
        name = self.name_of(tensor)
        views = self.views.get(name or "", {})
        return next((own for own, each in views.items() if each.data_ptr() == tensor.data_ptr()), name)


class LauncherCall:
    """One watched call of a launcher. `result` is what it returned: tensors, or the operation to time.

    `steps` has the launcher's own torch operations, each as its name, its result's size and its line.
    """

    result: Any

    def __init__(
        self,
        device: torch.device,
        fill: Callable[[torch.Tensor], None] | None,
        max_bytes: float = math.inf,
        draws: RandomDraws | None = None,
    ) -> None:
        self._device, self.draws = device, draws or RandomDraws()
        self.steps: list[tuple[str, int, Origin | None]] = []
        note = functools.partial(_note_step, self.steps)  # a bound method's cycle would keep tensors alive
        self.watch = TorchWatch(device, draws=self.draws, max_bytes=max_bytes, fill=fill, on_step=note)

    def call(
        self,
        function: Any,
        values: Mapping[str, Any],
        seed: int,
        handler: Handler,
        config: int,
        around: Callable[[], AbstractContextManager[Any]] = nullcontext,
    ) -> None:
        seed_everything(seed)
        _raise_recompile_limit()
        with intercepting(handler, config), self.watch, around():
            self.result = call_with(function, values)
        if inspect.isfunction(self.result):
            parameters = inspect.signature(self.result, follow_wrapped=False).parameters.values()
            if needed := [p.name for p in parameters if p.default is p.empty and "*" not in str(p)]:
                raise DefinitionError(
                    f"{origin_of(self.result)}: the operation is called with no arguments, but this needs "
                    f"{needed[0]}. Let it use the launcher's own tensors, as in `return lambda: op(x)`."
                )

    def given_to(self, launch: Launch) -> WorkTensors:
        given = WorkTensors()
        for name, tensor in launch.tensors().items():
            if is_plain(tensor):
                given.add_named(name, tensor, self.watch)
        return given

    def mark_written(self, launch: Launch) -> None:
        """Assumes that the launch writes each of its empty tensors, from the values of all its arguments."""
        tensors = list(filter(is_plain, launch.tensors().values()))
        for tensor in tensors:
            if (allocation := self.watch.holds(tensor)) and allocation.blank:
                allocation.blank = False
                self.draws.trace(self.draws.sources(tensors), [tensor])

    @functools.cached_property
    def named(self) -> list[tuple[str, torch.Tensor]]:
        """The tensors on the device that the operation refers to."""
        return [(name, each) for name, each in self._all_named if each.device.type == self._device.type]

    @property
    def named_on_host(self) -> list[tuple[str, torch.Tensor]]:
        return [(name, each) for name, each in self._all_named if each.device.type != self._device.type]

    @functools.cached_property
    def _all_named(self) -> list[tuple[str, torch.Tensor]]:
        return [(name, each) for name, each in named_tensors(self.result, "") if is_plain(each)]

    def given_to_operation(self) -> WorkTensors:
        """The launcher's tensors that are still alive, oldest first, then others that the operation names."""
        given, names = WorkTensors(), {storage_key(each): (name, each) for name, each in reversed(self.named)}
        lines: Counter[int] = Counter()
        for key, allocation in list(self.watch.allocations.items()):
            if (tensor := allocation.tensor()) is not None:
                line = allocation.where.line if allocation.where else 0
                lines[line] += 1
                unnamed = f"tensor {lines[line]} of line {line}"
                given.add(*names.get(key, (unnamed, tensor)), self.watch)
        for name, tensor in self.named:
            given.add_named(name, tensor, self.watch)
        return given

    @functools.cached_property
    def _leaves(self) -> list[torch.Tensor]:
        """The tensors whose gradients the operation may set, oldest first, so that all cells agree.

        One whose gradient the operation refers to is left out, since that gradient is an input.
        """
        inputs = {id(tensor) for _, tensor in self.named}
        places = {key: place for place, key in enumerate(self.watch.allocations)}
        leaves = leaves_of([tensor for _, tensor in self.named])
        leaves = [leaf for leaf in leaves if is_plain(leaf) and id(leaf.grad) not in inputs]
        return sorted(leaves, key=lambda leaf: places.get(storage_key(leaf), -1))

    def operate(self) -> Any:
        for leaf in self._leaves:
            leaf.grad = None  # or a second call would also add to the first's
        return self.result()

    def bare_operation(self) -> Callable[[], Any]:
        """A function that does what `operate` does, with as little of our own Python as possible."""
        return self.operate if self._leaves else self.result

    def gradients(self) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """Each leaf that got a gradient in the latest call, paired with that gradient."""
        return [(leaf, leaf.grad) for leaf in self._leaves if leaf.grad is not None]


def _note_step(steps: list[tuple[str, int, Origin | None]], step: TorchStep) -> None:
    """Adds the step to `steps`, unless it writes nothing or only draws or loads an input."""
    if step.written and not step.name.startswith(("rand", "normal_", "uniform_", "lift_fresh", "load")):
        steps.append((step.name, step.written[0].numel(), step.where))


def _raise_recompile_limit() -> None:
    """Each call of a launcher may compile its function anew, and after a few torch would run it eagerly."""
    if compiler := sys.modules.get("torch._dynamo"):
        compiler.config.cache_size_limit = compiler.config.accumulated_cache_size_limit = _MOST_COMPILES
