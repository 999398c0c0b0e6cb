"""Running the user's code on a card, with their own Triton."""

import contextlib
import math
import statistics
from typing import Any, Protocol

import torch

from analysis.results import KernelTime
from study.targets.operations import Operation, Work
from study.targets.protocol import CellFailure, Compiled, Ran, Recording, Timing
from variants.errors import DefinitionError
from variants.launcher.launches import Launch, shown
from variants.launcher.order import TUNED
from variants.plan import Plan


class Card(Protocol):
    """What a target that measures has beside `Target`."""

    device: torch.device

    def described(self, kernel: Any) -> Compiled:
        """Of what a launch returned."""

    def launch_failure(self, error: Exception) -> CellFailure: ...

    def rehearse(self, operation: Operation) -> tuple[KernelTime, ...]: ...

    def time_operation(self, operation: Operation) -> Timing: ...


class OnCard:
    max_bytes = math.inf

    def __init__(self, card: Card) -> None:
        self._card, self.device = card, card.device
        self.failure, self.rehearse, self.time = card.launch_failure, card.rehearse, card.time_operation

    def surroundings(self) -> contextlib.AbstractContextManager[Any]:
        import triton  # noqa: F401 (its kernels are hooked before the user's file launches any)

        return contextlib.nullcontext()

    def launch(self, launch: Launch, recording: Recording | None) -> Any:
        made, kernel = launch.run()
        if recording:
            added = {name: value for name, value in made.keywords.items() if name not in launch.keywords}
            chosen = ", ".join(f"{name}={shown(value)}" for name, value in added.items())
            tuned = launch.config == TUNED and len(launch.offers()) > 1
            with contextlib.suppress(DefinitionError):  # Triton took it, so it is only not described
                recording.launches.append(
                    Ran(made.plan()[0], self._card.described(kernel), chosen if tuned else "")
                )
        return kernel

    def plan_ahead(self, launch: Launch) -> list[Plan]:
        return []

    def finish(self) -> None:
        torch.get_device_module(self.device).synchronize()

    def copy_us(self, moved_bytes: int, fed_bytes: int) -> float:
        def make() -> Work:
            source = torch.randint(256, (-(-moved_bytes // 2),), dtype=torch.uint8, device=self.device)
            target = torch.empty_like(source)
            return Work(lambda: [target.copy_(source)], {"source": source, "target": target})

        copy = Operation(make, fed="source", most_fed_bytes=fed_bytes)
        return statistics.median(self.time(copy).samples_us)


open_executor = OnCard
