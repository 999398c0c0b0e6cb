"""The operator as a function of torch tensors."""

import contextlib
import functools
import os
from collections.abc import Collection, Hashable, Mapping

import torch

from variants.conv1d.calls import buffers_of, steps_of, workload_of
from variants.conv1d.contract import check_arguments, check_slots
from variants.conv1d.family import FAMILY
from variants.conv1d.fastest import plans_of_first, preferred_cells
from variants.errors import InputError, MissingRequirement
from variants.family.grid import make_cell
from variants.family.planning import Machine
from variants.nvidia import (
    Repeat,
    check_dependent_launch,
    has_dependent_launch,
    has_tuples,
    repeater,
    signature,
)
from variants.plan import Buffer, Plan
from variants.running import launch

# Few, so that small inputs still exercise the loops of a capped launch grid.
_INTERPRETER_CORES = 2
_REMEMBERED_CALLS = 4096
# Calls that passed the checks and were one CUDA launch, by the signatures of their arguments.
_repeats: dict[Hashable, Repeat] = {}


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
    overlap: bool = False,
) -> torch.Tensor:
    """Convolve new tokens with each row's history, and update that history in place.

    x: (batch, dim) or (batch, dim, seqlen). The result is a new tensor of its shape and type.
    conv_state: (slots, dim, state_len), with state_len at least width - 1.
    weight: (dim, width), oldest tap first. bias: (dim,). activation: None, "silu" or "swish".
    conv_state_indices: each row's slot, all different, which is checked only on the CPU. A row whose index
        is outside the pool gives zeros.
    toggles: the cell to run, such as {"cat", "align"}. None picks the fastest that serves the input.
    overlap: have that cell overlap its launch with its neighbours', on a GPU that can. Whether that pays
        depends on the kernel before it.
    """
    if overlap and toggles is not None:
        raise InputError(
            "overlap=True is for the default cell. Among toggles, name pdl, handoff and prefetch."
        )
    if isinstance(toggles, str):
        raise InputError(f"toggles is the string {toggles!r}; it should be a collection of names.")
    call = (x, conv_state, weight, bias, activation, cache_seqlens, conv_state_indices)
    if torch.compiler.is_compiling():
        # A plain call avoids the custom operator, whose dispatch would double its host time.
        names = None if toggles is None else " ".join(sorted(toggles))
        with torch.no_grad():
            return _operator(*call, names, overlap)
    return _update(*call, toggles, overlap)


@torch.library.custom_op("kernel_ablation::causal_conv1d_update", mutates_args=["conv_state"])
def _operator(
    x: torch.Tensor,
    conv_state: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    activation: str | None,
    cache_seqlens: torch.Tensor | None,
    conv_state_indices: torch.Tensor | None,
    toggles: str | None,
    overlap: bool = False,
) -> torch.Tensor:
    names = None if toggles is None else toggles.split()
    return _update(x, conv_state, weight, bias, activation, cache_seqlens, conv_state_indices, names, overlap)


@_operator.register_fake
def _result_like(x: torch.Tensor, *_: object) -> torch.Tensor:
    return x.new_empty(x.shape)


def _update(
    x: torch.Tensor,
    conv_state: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    activation: str | None,
    cache_seqlens: torch.Tensor | None,
    conv_state_indices: torch.Tensor | None,
    toggles: Collection[str] | None,
    overlap: bool,
) -> torch.Tensor:
    tensors = (x, conv_state, weight, bias, conv_state_indices)
    try:
        toggles = None if toggles is None else frozenset(toggles)
        key: Hashable = (*map(signature, tensors), activation, cache_seqlens is None, toggles, overlap)
        repeat = _repeats.get(key)
    except (AttributeError, RuntimeError, TypeError):  # not a dense tensor, say: the checks will name it
        key = repeat = None
    if repeat is not None:
        out = torch.empty_like(x, memory_format=torch.contiguous_format)
        repeat(*[tensor.data_ptr() for tensor in tensors if tensor is not None], out.data_ptr())
        return out

    check_arguments(x, conv_state, weight, bias, activation, cache_seqlens, conv_state_indices)
    if x.is_cpu:  # elsewhere, reading the indices would wait for the device
        check_slots(conv_state_indices, len(conv_state))
    cell = None if toggles is None else make_cell(FAMILY, toggles)
    _machine(x.device)  # an empty input on a device that cannot run is refused too
    if not x.numel() or not len(conv_state):
        return torch.zeros(x.shape, dtype=x.dtype, device=x.device)
    if cell is None and len(x) > 1 and 0 < x.stride(0) < x.stride(1):
        # Strides are compile-time values, and this layout's would need a new kernel for each batch size.
        x = x.contiguous()
        return _update(x, conv_state, weight, bias, activation, None, conv_state_indices, None, overlap)
    out = torch.empty(x.shape, dtype=x.dtype, device=x.device)
    steps = steps_of(x, conv_state, weight, bias, conv_state_indices, out)
    # Plan every step first, so that a refusal comes before any write.
    plans = [_plans(buffers_of(step), activation, cell, x.device, overlap) for step in steps]
    # Triton launches on the current device.
    with contextlib.nullcontext() if x.is_cpu else getattr(torch, x.device.type).device(x.device.index):
        launched = list(map(_launch_first_that_fits, plans, steps))
    on_cuda = x.device.type == "cuda"  # torch_npu's transfer_to_npu makes `is_cuda` true on Ascend
    if on_cuda and has_tuples() and len(steps) == 1 and key is not None and launched[0] is not None:
        if len(_repeats) >= _REMEMBERED_CALLS:
            _repeats.clear()
        _repeats[key] = repeater(plans[0][0], launched[0], x.device.index)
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
    buffers: tuple[Buffer, ...],
    activation: str | None,
    cell: tuple[str, ...] | None,
    device: torch.device,
    overlap: bool = False,
) -> list[Plan]:
    workload, machine = workload_of(buffers, activation), _machine(device)
    cells = preferred_cells(machine, workload, overlap and has_dependent_launch(device))
    if machine.dialect == "cuda" and not has_tuples():
        cells = [each for each in cells if "align" not in each]
    plans = plans_of_first(cells if cell is None else [cell], workload, buffers, machine)
    check_dependent_launch(plans[0], device)
    return list(plans)


def _launch_first_that_fits(plans: list[Plan], tensors: Mapping[str, torch.Tensor]) -> object:
    """Launches the first plan whose tile fits on chip.

    Those that overflow are removed from `plans`, which is cached. Triton remembers no failure, so it would
    compile them again at every call.
    """
    *wider, last = plans
    for number, plan in enumerate(wider, start=1):
        try:
            return launch(plan, tensors)
        except Exception as error:
            if "ub overflow" not in str(error).lower():
                raise
            plans[:] = [*wider[number:], last]
    return launch(last, tensors)
