"""Repeating a CUDA launch without checking, planning or asking Triton which binary to run."""

from collections.abc import Callable, Hashable
from typing import Any

import torch

from variants.plan import Plan

# Takes the addresses of the plan's buffers, in the plan's order.
Repeat = Callable[..., None]


def signature(tensor: torch.Tensor | None) -> Hashable:
    """All that the checks, the plan and Triton's choice of binary depend on."""
    if tensor is None:
        return None
    return tensor.shape, tensor.stride(), tensor.dtype, tensor.device, tensor.data_ptr() % 16


def repeater(plan: Plan, compiled: Any, device_index: int) -> Repeat:
    """`compiled` is what the plan's first launch returned."""
    values = {**plan.scalars, **plan.constants}
    rest = tuple(values[name] for name in compiled.src.fn.arg_names[len(plan.buffers) :])
    with torch.cuda.device(device_index):
        run = compiled[(*plan.launch_grid, 1, 1)[:3]]

    def repeat(*addresses: int) -> None:
        if torch.cuda.current_device() == device_index:
            run(*addresses, *rest)
        else:
            with torch.cuda.device(device_index):
                run(*addresses, *rest)

    return repeat
