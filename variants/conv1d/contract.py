"""What the operator accepts. Everything else is refused before any memory is written."""

import torch

from variants.conv1d.workloads import FLOAT_TYPES, INDEX_TYPES, MAX_STATE_LEN, WIDTHS
from variants.errors import InputError


def check_arguments(
    x: torch.Tensor,
    conv_state: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    activation: str | None,
    cache_seqlens: torch.Tensor | None,
    conv_state_indices: torch.Tensor | None,
) -> None:
    """Looks at shapes, types and strides only, so it never waits for a device."""
    if cache_seqlens is not None:
        raise InputError(
            "cache_seqlens was given, but the ring-buffer state is not supported; it should be None. "
            "If these are slot indices, pass them as conv_state_indices=."
        )
    if activation not in (None, "silu", "swish"):
        raise InputError(f'activation is {activation!r}; it should be None, "silu" or "swish".')
    _check_tensor("x", x, FLOAT_TYPES, x)
    _expect_shape("x", x, x.ndim in (2, 3), "(batch, dim) or (batch, dim, seqlen)")
    batch, dim = x.shape[:2]

    _check_tensor("weight", weight, FLOAT_TYPES, x)
    fits = weight.ndim == 2 and weight.shape[0] == dim and weight.shape[1] in WIDTHS
    _expect_shape("weight", weight, fits, f"({dim}, width) with a width from {WIDTHS[0]} to {WIDTHS[-1]}")
    least = weight.shape[1] - 1

    _check_tensor("conv_state", conv_state, FLOAT_TYPES, x)
    fits = (
        conv_state.ndim == 3 and conv_state.shape[1] == dim and least <= conv_state.shape[2] <= MAX_STATE_LEN
    )
    expected = f"(slots, {dim}, state_len) with a state_len from {least} to {MAX_STATE_LEN}"
    _expect_shape("conv_state", conv_state, fits, expected)
    if _overlaps_itself(conv_state):
        raise InputError(
            f"conv_state has shape {tuple(conv_state.shape)} and strides {conv_state.stride()}, so its "
            "elements may share memory. It is updated in place, and should be a view in which they do not."
        )

    if bias is not None:
        _check_tensor("bias", bias, FLOAT_TYPES, x)
        _expect_shape("bias", bias, bias.shape == (dim,), f"({dim},)")
    if conv_state_indices is not None:
        _check_tensor("conv_state_indices", conv_state_indices, INDEX_TYPES, x)
        _expect_shape(
            "conv_state_indices", conv_state_indices, conv_state_indices.shape == (batch,), f"({batch},)"
        )
    else:
        expected = f"at least {batch} slots long, one for each row of x, or come with conv_state_indices"
        _expect_shape("conv_state", conv_state, conv_state.shape[0] >= batch, expected)


def check_slots(conv_state_indices: torch.Tensor | None, slots: int) -> None:
    """Two rows would race for one slot's state. This reads the indices, so it waits for their device."""
    if conv_state_indices is None:
        return
    rows: dict[int, int] = {}
    for row, slot in enumerate(conv_state_indices.tolist()):
        if 0 <= slot < slots and rows.setdefault(slot, row) != row:
            raise InputError(
                f"conv_state_indices has slot {slot} in rows {rows[slot]} and {row}; it should have no slot "
                "twice. Mark a padded row with a negative index."
            )


def type_name(tensor: torch.Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def _check_tensor(name: str, tensor: object, types: tuple[str, ...], x: torch.Tensor) -> None:
    if not isinstance(tensor, torch.Tensor) or tensor.layout != torch.strided:
        raise InputError(f"{name} is a {type(tensor).__name__}; it should be a dense torch.Tensor.")
    if type_name(tensor) not in types:
        raise InputError(f"{name} has type {type_name(tensor)}; it should be one of {', '.join(types)}.")
    if tensor.device != x.device:
        raise InputError(f"{name} is on {tensor.device}; it should be on {x.device}, with x.")


def _expect_shape(name: str, tensor: torch.Tensor, holds: bool, expected: str) -> None:
    if not holds:
        raise InputError(f"{name} has shape {tuple(tensor.shape)}; it should be {expected}.")


def _overlaps_itself(tensor: torch.Tensor) -> bool:
    reach = 0
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and stride <= reach:
            return tensor.numel() > 0
        reach += (size - 1) * stride
    return False
