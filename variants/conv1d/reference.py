"""The operator in plain torch: what every kernel is checked against."""

import torch

from variants.conv1d.contract import check_arguments, check_slots


def causal_conv1d_update_reference(
    x: torch.Tensor,
    conv_state: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None = None,
    activation: str | None = None,
    cache_seqlens: torch.Tensor | None = None,
    conv_state_indices: torch.Tensor | None = None,
) -> torch.Tensor:
    """`causal_conv1d_update` without Triton. It waits for the device, and refuses a repeated slot."""
    check_arguments(x, conv_state, weight, bias, activation, cache_seqlens, conv_state_indices)
    check_slots(conv_state_indices, len(conv_state))
    tokens = x if x.ndim == 3 else x.unsqueeze(-1)
    seqlen, width, state_len = tokens.shape[2], weight.shape[1], conv_state.shape[2]
    slots = torch.arange(len(x), device=x.device) if conv_state_indices is None else conv_state_indices.long()
    live = (slots >= 0) & (slots < len(conv_state))

    joined = torch.cat([conv_state[slots[live]].float(), tokens[live].float()], dim=-1)
    conv_state[slots[live]] = joined[..., seqlen:].to(conv_state.dtype)

    total = torch.zeros_like(joined[..., state_len:])
    for tap in range(width):
        first = state_len - (width - 1) + tap
        total += joined[..., first : first + seqlen] * weight[:, tap, None].float()
    if bias is not None:
        total += bias[:, None].float()
    if activation is not None:
        total = torch.nn.functional.silu(total)

    out = tokens.new_zeros(tokens.shape)
    out[live] = total.to(x.dtype)
    return out.view(x.shape)
