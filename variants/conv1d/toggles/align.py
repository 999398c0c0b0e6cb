"""Move memory in long aligned runs, and rearrange the short token axis on chip."""

from pathlib import Path

from variants import Context, Toggle

BORROWED_CHANNELS = 16
MAX_TOKENS = 16
WARP_BYTES = 32 * 16
MAX_WARPS = 8


def channels_per_warp(context: Context) -> int:
    return WARP_BYTES // max(context.buffers[name].element_bytes for name in ("x", "state"))


def tiles(context: Context) -> list[int] | None:
    return [channels_per_warp(context)] if context.dialect == "cuda" else None


def options(context: Context) -> dict[str, int]:
    if context.dialect != "cuda":
        return {}
    return {"num_warps": min(max(context.tile // channels_per_warp(context), 1), MAX_WARPS)}


def refuses(context: Context) -> str | None:
    if context.tile % BORROWED_CHANNELS:
        return f"the tile is {context.tile} channels, and should be a multiple of {BORROWED_CHANNELS}."
    if context.workload.history > MAX_TOKENS:
        return f"it unrolls the state's columns, which limits state_len to {MAX_TOKENS}."
    for buffer in (buffer for buffer in context.buffers.values() if buffer.name != "indices"):
        tokens, (channel_stride, token_stride) = buffer.shape[-1], buffer.strides[-2:]
        if channel_stride != 1 and (channel_stride, token_stride) != (tokens, 1):
            return (
                f"{buffer.name} has strides {buffer.strides}, and either its channels or its "
                "whole [channel, token] block should be contiguous."
            )
    return None


TOGGLE = Toggle(
    name="align",
    claim="Move memory in long aligned runs and work token-major, so that no short last axis is padded.",
    ascend=Path(__file__).with_name("align.ascend.jinja"),
    cuda=Path(__file__).with_name("align.cuda.jinja"),
    tiles=tiles,
    options=options,
    refuses=refuses,
)
