"""Launching on NVIDIA GPUs: what this GPU and this Triton can do, and repeating a launch cheaply."""

import os
from collections.abc import Callable, Hashable
from typing import Any

import torch

from variants.errors import UnsupportedInput
from variants.plan import Plan

# Launches a plan again. It takes the addresses of the plan's buffers, in the plan's order.
Repeat = Callable[..., None]
# Triton 3.4 has the functions for dependent launch, but fails to compile a call of them.
_DEPENDENT_LAUNCH_FROM = (3, 5)
# From this release on, a kernel can use tuples, and a compiled kernel's launch is also passed the constants.
_TUPLES_FROM = (3, 3)


def _triton_release() -> tuple[int, ...]:
    try:
        import triton
    except ImportError:  # the launch will say what to install
        return ()
    return tuple(map(int, triton.__version__.split(".")[:2]))


def has_tuples() -> bool:
    return _triton_release() >= _TUPLES_FROM


def has_dependent_launch(device: torch.device) -> bool:
    """Whether a kernel on this device can overlap the one before it."""
    if device.type != "cuda" or torch.version.cuda is None or os.environ.get("TRITON_INTERPRET") == "1":
        return False
    return torch.cuda.get_device_capability(device) >= (9, 0) and _triton_release() >= _DEPENDENT_LAUNCH_FROM


def check_dependent_launch(plan: Plan, device: torch.device) -> None:
    if plan.options.get("launch_pdl") and not has_dependent_launch(device):
        raise UnsupportedInput(
            "Dependent launch needs an NVIDIA GPU of compute capability 9.0 or later, and Triton 3.5 or "
            f"later; {device} lacks one of them. Leave out the toggle that sets launch_pdl."
        )


def signature(tensor: torch.Tensor | None) -> Hashable:
    """Tensors with equal signatures pass the same checks, and get the same plan and the same binary."""
    if tensor is None:
        return None
    return tensor.shape, tensor.stride(), tensor.dtype, tensor.device, tensor.data_ptr() % 16


def repeater(plan: Plan, compiled: Any, device_index: int) -> Repeat:
    """A function that launches the plan again, with no planning and no look-up in Triton's cache.

    `compiled` is what Triton returned for the first launch.
    """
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
