"""Describes the tensors of a call as the family's buffers and workload."""

from collections.abc import Iterable, Mapping

import torch

from variants.conv1d.contract import type_name
from variants.conv1d.workloads import MAX_SEQLEN, Workload
from variants.plan import Buffer


def steps_of(
    x: torch.Tensor,
    conv_state: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    indices: torch.Tensor | None,
    out: torch.Tensor,
) -> list[dict[str, torch.Tensor]]:
    """Each launch's views, keyed by buffer name. More than MAX_SEQLEN tokens take several launches."""
    shared = {"state": conv_state, "weight": weight}
    if bias is not None:
        shared["bias"] = bias[:, None]
    if indices is not None:
        shared["indices"] = indices
    parts = zip(*((t if t.ndim == 3 else t[..., None]).split(MAX_SEQLEN, -1) for t in (x, out)), strict=True)
    return [{"x": x_part, **shared, "out": out_part} for x_part, out_part in parts]


def buffers_of(tensors: Mapping[str, torch.Tensor]) -> tuple[Buffer, ...]:
    def describe(name: str, tensor: torch.Tensor) -> Buffer:
        # torch leaves the stride of a single token arbitrary.
        strides = (*tensor.stride()[:-1], 1) if tensor.shape[-1] == 1 else tensor.stride()
        return Buffer(name, type_name(tensor), tuple(tensor.shape), strides)

    return tuple(describe(name, tensor) for name, tensor in tensors.items())


def workload_of(buffers: Iterable[Buffer], activation: str | None) -> Workload:
    named = {buffer.name: buffer for buffer in buffers}
    batch, dim, seqlen = named["x"].shape
    slots, _, state_len = named["state"].shape
    return Workload(
        batch=batch,
        dim=dim,
        seqlen=seqlen,
        width=named["weight"].shape[1],
        state_len=state_len,
        slots=slots,
        dtype=named["x"].dtype,
        state_dtype=named["state"].dtype,
        weight_dtype=named["weight"].dtype,
        bias="bias" in named,
        activation=activation or "none",
        indices=named["indices"].dtype if "indices" in named else "none",
        padded=max(0, batch - slots),
    )
