"""A cell's work as a target times it: copies that nothing watches, each from one call of the launcher."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch

from study.gate.observation import Observation
from study.subjects.cell_code import CellCode
from study.subjects.inputs import Inputs
from study.subjects.survey import Survey
from study.targets.operations import Operation, Work
from variants.launcher.calling import Calling, Given
from variants.launcher.launches import intercepting
from variants.launcher.tensors import is_plain, tensors_in

_MOST_COPIES = 64  # each takes a call of the launcher


@dataclass(frozen=True, kw_only=True)
class OperationCopy(Work):
    """`latest` holds what the latest call returned. A graph's replay writes into those same tensors."""

    code: CellCode
    survey: Survey
    calling: Calling
    given: Given
    latest: list[Any]

    def observe(self, prepare: Callable[[], None], again: Callable[[], object]) -> Observation:
        """What the work gives when it is run `again`, once its tensors are prepared."""
        inputs = Inputs(self.given, self.calling, lambda _: prepare())
        inputs.touched = dict.fromkeys(self.survey.touched)
        if again is self.plain_call:
            self.latest[:] = [again()]
        else:
            again()
        self.code.executor.finish()
        # A result may be written with the very values that it had.
        changed = {*inputs.changed(), *self.survey.written}
        observation = inputs.observation(self.code.results(self.calling, self.latest[0]), changed, True)
        inputs.put_back()
        return observation


def timed_operation(code: CellCode, survey: Survey) -> Operation:
    is_operation = survey.seen.operation
    # The copies share one place for the latest results, so that the others' memory is free.
    make = (
        functools.partial(_whole_operation, code, survey, [])
        if is_operation
        else functools.partial(_one_launch, code, survey)
    )
    return Operation(
        make,
        survey.changed,
        survey.fed,
        most_copies=1 if survey.shared else _MOST_COPIES,  # a second call would find those in L2
        one_launch=not is_operation,
    )


def _one_launch(code: CellCode, survey: Survey) -> Work:
    launch, given = code.before_launch()
    results = [each for name, each in reversed(given.tensors.items()) if name in survey.written]
    plain = launch.with_config(max(1, launch.config)) if survey.pinned else launch

    def call() -> list[torch.Tensor]:
        code.launch(launch)
        return results

    return Work(call, given.tensors, lambda: plain.kernel[plain.grid](*plain.arguments, **plain.keywords))


def _whole_operation(code: CellCode, survey: Survey, latest: list[Any]) -> Work:
    calling = code.called()
    given = calling.given_to_operation()
    for name, tensor in survey.shared.items():
        given.add(name, tensor, calling.watch)
    changed = [each for name, each in given.tensors.items() if name in survey.written]

    def call() -> list[torch.Tensor]:
        latest.clear()  # so that this call may take the memory of the last one's results
        with intercepting(code.launch, code.config):
            latest.append(calling.operate())
        found = [*tensors_in(latest), *(gradient for _, gradient in calling.gradients()), *changed]
        return [each for each in found if is_plain(each) and each.numel()]

    copy = OperationCopy(
        call, given.tensors, code=code, survey=survey, calling=calling, given=given, latest=latest
    )
    # Where we pick an autotuner's config, the host's time would be mostly ours.
    return copy if survey.pinned else replace(copy, plain_call=calling.bare_operation())
