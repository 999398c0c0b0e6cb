"""Checks a launcher that returns tensors. Only its one Triton launch is timed, so that must do the work."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from study.subjects.inputs import Outputs
from study.targets.protocol import Recording
from variants.errors import DefinitionError
from variants.launcher.calling import WorkTensors
from variants.launcher.importing import origin_of
from variants.launcher.launches import Launch
from variants.launcher.options import Call

_AS_OPERATION = "To time all of it, return a function that does it, as in `return lambda: op(x)`"


def check_one_launch(
    function: Any,
    call: Call,
    launches: Sequence[Launch],
    results: Sequence[torch.Tensor],
    recording: Recording,
) -> None:
    who = f"{origin_of(function)}: {function.__name__}"
    if not (launches and recording.launches):
        raise DefinitionError(
            f"{who} returns without launching a Triton kernel (in {call}). {_AS_OPERATION}."
        )
    if len(launches) > 1:
        first, second = launches[:2]
        # Name the outermost lines at which the two call stacks differ, since both may end in one helper.
        pairs = zip(reversed(first.callers), reversed(second.callers), strict=False)
        before, where = next((pair for pair in pairs if pair[0] != pair[1]), (first.where, second.where))
        raise DefinitionError(
            f"{where}: {second.name} is a second launch, after {first.name} at {before} "
            f"(in {call}), and a launcher that returns tensors has one timed. {_AS_OPERATION}."
        )
    if not any(tensor.numel() for tensor in results):
        raise DefinitionError(
            f"{who} returns no tensor, so nothing could be checked. Return those that "
            f"{launches[0].name} writes, also if it updates them in place."
        )


def check_written(function: Any, call: Call, launch: Launch, outputs: Outputs, given: WorkTensors) -> None:
    who = f"{origin_of(function)}: {function.__name__}"
    for (name, tensor), kind in zip(outputs.named(given).items(), outputs.returned.kinds, strict=True):
        if kind == "tensor" and given.name_of(tensor) is None and tensor.numel():
            raise DefinitionError(
                f"{who} returns a tensor that {launch.name} did not write ({name}, in {call}): a "
                f"copy, a cast or a sum is more work than the launch. {_AS_OPERATION}."
            )
