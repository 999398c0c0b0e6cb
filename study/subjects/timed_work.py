"""A cell's work as a target times it: unwatched copies, each made by one call of the launcher."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch

from study.gate.observation import Observation
from study.subjects.cell_code import CellCode
from study.subjects.inputs import TrackedInputs
from study.subjects.watched_call import WatchedCall
from study.targets.operations import Operation, Work
from variants.launcher.calling import LauncherCall, WorkTensors
from variants.launcher.launches import intercepting
from variants.launcher.tensors import is_plain, tensors_in

_MOST_COPIES = 64  # each takes a call of the launcher


@dataclass(frozen=True, kw_only=True)
class OperationCopy(Work):
    """One copy of an operation, on tensors of its own, which the gate can look at after a timing.

    `latest` holds what the latest call returned. A graph's replay writes into those same tensors.
    """

    code: CellCode
    watched: WatchedCall
    launcher_call: LauncherCall
    given: WorkTensors
    latest: list[Any]

    def observe(self, prepare: Callable[[], None], again: Callable[[], object]) -> Observation:
        """What the work gives when it is run `again`, once its tensors are prepared."""
        inputs = TrackedInputs(self.given, self.launcher_call, lambda _: prepare())
        inputs.touched = dict.fromkeys(self.watched.touched)
        if again is self.plain_call:
            self.latest[:] = [again()]
        else:
            again()
        self.code.executor.finish()
        # A tensor may be overwritten with the values that it had, so checksums alone would miss it.
        changed = {*inputs.changed(), *self.watched.written}
        observation = inputs.observation(self.code.results(self.launcher_call, self.latest[0]), changed, True)
        inputs.put_back()
        return observation


def timed_operation(code: CellCode, watched: WatchedCall) -> Operation:
    is_operation = watched.report.operation
    # The copies share one place for the latest results, so that the others' memory is free.
    make = (
        functools.partial(_whole_operation, code, watched, [])
        if is_operation
        else functools.partial(_one_launch, code, watched)
    )
    return Operation(
        make,
        watched.changed,
        watched.fed,
        most_copies=1 if watched.shared else _MOST_COPIES,  # copies would find shared tensors still in L2
        one_launch=not is_operation,
    )


def _one_launch(code: CellCode, watched: WatchedCall) -> Work:
    launch, given = code.before_launch()
    results = [each for name, each in reversed(given.tensors.items()) if name in watched.written]
    plain = launch.with_config(max(1, launch.config)) if watched.pinned else launch

    def call() -> list[torch.Tensor]:
        code.launch(launch)
        return results

    return Work(call, given.tensors, lambda: plain.kernel[plain.grid](*plain.arguments, **plain.keywords))


def _whole_operation(code: CellCode, watched: WatchedCall, latest: list[Any]) -> Work:
    launcher_call = code.called()
    given = launcher_call.given_to_operation()
    for name, tensor in watched.shared.items():
        given.add(name, tensor, launcher_call.watch)
    changed = [each for name, each in given.tensors.items() if name in watched.written]

    def call() -> list[torch.Tensor]:
        latest.clear()  # so that this call may take the memory of the last one's results
        with intercepting(code.launch, code.config):
            latest.append(launcher_call.operate())
        found = [*tensors_in(latest), *(gradient for _, gradient in launcher_call.gradients()), *changed]
        return [each for each in found if is_plain(each) and each.numel()]

    copy = OperationCopy(
        call,
        given.tensors,
        code=code,
        watched=watched,
        launcher_call=launcher_call,
        given=given,
        latest=latest,
    )
    # If we choose the autotuner's config, the host's time would be mostly our own code's, so none is taken.
    return copy if watched.pinned else replace(copy, plain_call=launcher_call.bare_operation())
