"""The operator as a function of torch tensors."""

import functools
import os
from collections.abc import Collection, Iterator, Mapping

import torch

from variants.cells import make_cell
from variants.conv1d.calls import buffers_of, steps_of, workload_of
from variants.conv1d.contract import check_arguments
from variants.conv1d.family import FAMILY
from variants.errors import InputError, MissingRequirement, UnsupportedInput
from variants.launch import launch
from variants.plan import Buffer, Dialect, Plan
from variants.planning import Machine, candidate_plans

# Fastest first. The baseline serves every input.
_PREFERRED: Mapping[Dialect, tuple[tuple[str, ...], ...]] = {
    "cuda": (("cat", "align"), ("cat",), ()),
    "ascend": (("cat", "align", "grid"), ("grid",)),
}
# Few, so that small inputs still exercise the loops of a capped launch grid.
_INTERPRETER_CORES = 2


def causal_conv1d_update(
    x: torch.Tensor,
    conv_state: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None = None,
    activation: str | None = None,
    cache_seqlens: torch.Tensor | None = None,
    conv_state_indices: torch.Tensor | None = None,
    *,
    toggles: Collection[str] | None = None,
) -> torch.Tensor:
    """Convolve new tokens with each row's history, and move that history on in place.

    x: (batch, dim) or (batch, dim, seqlen). The result is a new tensor of its shape and type.
    conv_state: (slots, dim, state_len), with state_len at least width - 1.
    weight: (dim, width), oldest tap first. bias: (dim,). activation: None, "silu" or "swish".
    conv_state_indices: each row's slot, all different. A row whose index is outside the pool gives zeros.
    toggles: the cell to run, such as {"cat", "align"}. None picks the fastest that serves the input.
    """
    check_arguments(x, conv_state, weight, bias, activation, cache_seqlens, conv_state_indices)
    if isinstance(toggles, str):
        raise InputError(f"toggles is the string {toggles!r}; it should be a collection of names.")
    cell = None if toggles is None else make_cell(FAMILY, toggles)
    machine = _machine(x.device)
    if not x.numel() or not len(conv_state):
        return torch.zeros(x.shape, dtype=x.dtype, device=x.device)
    out = torch.empty(x.shape, dtype=x.dtype, device=x.device)
    steps = steps_of(x, conv_state, weight, bias, conv_state_indices, out)
    # Plan every step first, so that a refusal comes before any write.
    plans = [_plans(buffers_of(step), activation, cell, machine) for step in steps]
    for step, candidates in zip(steps, plans, strict=True):
        _launch_first_that_fits(candidates, step)
    return out


@functools.cache
def _machine(device: torch.device) -> Machine:
    if device.type == "cuda":
        return Machine("cuda", torch.cuda.get_device_properties(device).multi_processor_count)
    if device.type == "npu":
        return Machine("ascend", torch.npu.get_device_properties(device).vector_core_num)  # type: ignore[attr-defined]
    if device.type != "cpu" or os.environ.get("TRITON_INTERPRET") != "1":
        raise MissingRequirement(
            f"x is on {device}; it should be on a CUDA or Ascend device. To run CPU tensors in Triton's "
            "interpreter, set TRITON_INTERPRET=1 before Python starts."
        )
    return Machine("cuda", _INTERPRETER_CORES)


@functools.lru_cache(maxsize=1024)
def _plans(
    buffers: tuple[Buffer, ...], activation: str | None, cell: tuple[str, ...] | None, machine: Machine
) -> tuple[Plan, ...]:
    workload = workload_of(buffers, activation)

    def of(cell: tuple[str, ...]) -> Iterator[Plan]:
        return candidate_plans(FAMILY, workload, cell, machine, buffers=buffers)

    *preferred, last = _PREFERRED[machine.dialect] if cell is None else (cell,)
    for choice in preferred:
        try:
            return tuple(of(choice))
        except UnsupportedInput:
            continue
    return tuple(of(last))


def _launch_first_that_fits(plans: tuple[Plan, ...], tensors: Mapping[str, torch.Tensor]) -> None:
    for plan in plans:
        try:
            launch(plan, tensors)
            return
        except Exception as error:
            if plan is plans[-1] or "ub overflow" not in str(error).lower():
                raise
