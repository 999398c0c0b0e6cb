"""Running the user's code on a card, with their own Triton."""

import contextlib
import dataclasses
import math
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

import torch

from analysis.results import KernelTime
from study.targets.host_loop import host_facts
from study.targets.memory import held_bytes
from study.targets.operations import Operation, Restorer, Work
from study.targets.protocol import CellFailure, Compiled, Fact, RecordedLaunch, Recording, Timing
from study.targets.tuning import ConfigTimer, Tuning
from variants.errors import DefinitionError
from variants.launcher.launches import Launch
from variants.launcher.options import TUNED
from variants.launcher.source import shown

OWN_PROCESSES = " Each timing is taken in a process of its own."


class Card(Protocol):
    """What `OnCard` needs from a target that measures, beyond the methods of `Target`.

    The methods without a docstring are described in `operations.Executor`, where `time_operation` is `time`.
    """

    device: torch.device

    def described(self, kernel: Any) -> Compiled:
        """The hash and the facts of the compiled kernel that a launch returned."""

    def listing(self, kernel: Any) -> str:
        """The compiled kernel as text, for `ablate show`."""

    def launch_failure(self, error: Exception) -> CellFailure:
        """The `CellFailure` that stands for an error from compiling or launching."""

    def rehearse(self, operation: Operation) -> tuple[KernelTime, ...]: ...

    def peak_bytes(self, call: Callable[[], object]) -> int:
        """The peak of the device memory that the call allocates."""

    def spoil_on_chip_memory(self) -> None: ...

    def warm_up(self) -> None: ...

    def time_operation(self, operation: Operation) -> Timing: ...

    def room_bytes(self) -> int:
        """The device memory that all cells' processes may take. 0 if the card serves one at a time."""

    def device_bytes(self, tensor_bytes: int) -> int: ...


class OnCard:
    """The `Executor` for a card. `kept_choices` is the folder in which autotuners' choices are saved."""

    max_bytes = math.inf

    def __init__(self, card: Card, kept_choices: Path, config_timer: ConfigTimer | None = None) -> None:
        self._card, self.device = card, card.device
        self.failure, self.time = card.launch_failure, card.time_operation
        self.warm_up, self.device_bytes = card.warm_up, card.device_bytes
        self.spoil_on_chip_memory = card.spoil_on_chip_memory
        self._tuning = Tuning(kept_choices, self.finish, config_timer)
        self.choices = self._tuning.chosen
        self.first_use = self._tuning.first_use

    def surroundings(self) -> contextlib.AbstractContextManager[Any]:
        """Imports Triton and hooks its compiler, before the user's file can launch a kernel."""
        return self._tuning.compiling_off_the_device()

    def launch(self, launch: Launch, recording: Recording | None) -> Any:
        if pinned := launch.config == TUNED and launch.overridden():
            launch = dataclasses.replace(launch, config=1)
        with self._tuning.around(launch):
            made, kernel = launch.run()
        if recording:
            added = {name: value for name, value in made.keywords.items() if name not in launch.keywords}
            chosen = ", ".join(f"{name}={shown(value)}" for name, value in added.items())
            several = len({repr(each) for each in launch.offers()}) > 1
            untuned = f"{launch.name} takes its first config, as its launch passes what the configs set"
            with contextlib.suppress(DefinitionError):  # the launch ran; it just goes unrecorded
                recording.launches.append(
                    RecordedLaunch(
                        made.plan()[0],
                        self._card.described(kernel),
                        chosen if several and launch.config == TUNED else "",
                        (untuned,) if several and pinned else (),
                        explanation=self._card.listing(kernel) if recording.explain else "",
                    )
                )
        return kernel

    def rehearse(self, operation: Operation) -> tuple[KernelTime, ...]:
        if operation.check:
            work = operation.make()
            restorer = Restorer(operation, work)
            work.call()
            operation.check(work, restorer, work.call)
            del work, restorer
        return self._card.rehearse(operation)

    def memory_facts(self, operation: Operation) -> tuple[Fact, ...]:
        work = operation.make()
        restorer = Restorer(operation, work)
        peak = held_bytes(work.tensors.values()) + self._card.peak_bytes(work.call)
        restorer.restore(work)  # later copies may share a tensor that was made outside the launcher
        return (Fact("peak_bytes", peak, "bytes"),)

    def time_on_host(self, operation: Operation) -> tuple[Fact, ...]:
        return host_facts(operation, self.device)

    def finish(self) -> None:
        torch.get_device_module(self.device).synchronize()

    def copy_us(self, moved_bytes: int, fed_bytes: int) -> float:
        def make() -> Work:
            source = torch.randint(256, (-(-moved_bytes // 2),), dtype=torch.uint8, device=self.device)
            target = torch.empty_like(source)
            return Work(lambda: [target.copy_(source)], {"source": source, "target": target})

        copy = Operation(make, fed="source", most_fed_bytes=fed_bytes)
        return statistics.median(self.time(copy).samples_us)
