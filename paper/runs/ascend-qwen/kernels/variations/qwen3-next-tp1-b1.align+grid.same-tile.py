"""conv1d, cell align+grid, ascend dialect."""

# align: Move memory in long aligned runs and work token-major, so that no short last axis is padded.
# grid: Launch at most one program per core, each looping over tiles of up to 2048 channels.

import triton
import triton.language as tl

try:
    from triton.language.extra.cann.extension import extract_slice
except ImportError:  # triton-ascend 3.2.0
    from triton.language import extract_slice


@triton.jit
def to_token_major(tile, TILE: tl.constexpr, TOKENS: tl.constexpr):
    """Flat [TILE, TOKENS] to flat [TOKENS, TILE]. The short axis borrows 16 channels, so none is padded."""
    tile = tile.reshape(TILE // 16, 16 * TOKENS).trans()
    return tile.reshape(16, TOKENS * TILE // 16).trans().reshape(TOKENS * TILE)


@triton.jit
def to_channel_major(tile, TILE: tl.constexpr, TOKENS: tl.constexpr):
    """The inverse of to_token_major."""
    tile = tile.reshape(TOKENS * TILE // 16, 16).trans()
    return tile.reshape(16 * TOKENS, TILE // 16).trans().reshape(TILE * TOKENS)


@triton.jit
def conv1d__align__grid(
    x_ptr,
    state_ptr,
    weight_ptr,
    indices_ptr,
    out_ptr,
    slots,
    TILE: tl.constexpr,
    DIM: tl.constexpr,
    SEQLEN: tl.constexpr,
    STATE_LEN: tl.constexpr,
    WIDTH: tl.constexpr,
    OUT_ROW_STRIDE: tl.constexpr,
    STATE_CHANNEL_STRIDE: tl.constexpr,
    STATE_ROW_STRIDE: tl.constexpr,
    WEIGHT_CHANNEL_STRIDE: tl.constexpr,
    X_ROW_STRIDE: tl.constexpr,
):
    row = tl.program_id(0)
    slot = tl.load(indices_ptr + row).to(tl.int64)
    if (slot >= 0) & (slot < slots):
        for start in range(0, DIM, TILE):
            x_base = x_ptr + row * X_ROW_STRIDE + start
            state_base = state_ptr + slot * STATE_ROW_STRIDE + start * STATE_CHANNEL_STRIDE
            weight_base = weight_ptr + start * WEIGHT_CHANNEL_STRIDE
            out_base = out_ptr + row * OUT_ROW_STRIDE + start
            channel = tl.arange(0, TILE)
            token = tl.arange(0, STATE_LEN)

            state_at = tl.arange(0, TILE * STATE_LEN)
            state = tl.load(state_base + state_at)
            state = to_token_major(state, TILE, STATE_LEN)
            state0 = extract_slice(state, [0], [TILE], [1])
            state1 = extract_slice(state, [TILE], [TILE], [1])
            state2 = extract_slice(state, [2 * TILE], [TILE], [1])

            # The new state is the old one moved left, merged with x moved right.
            kept_at = tl.arange(0, TILE * STATE_LEN) + SEQLEN
            kept = tl.load(state_base + kept_at, kept_at < TILE * STATE_LEN, 0.0)
            kept = to_token_major(kept, TILE, STATE_LEN)
            arrived_token = token[None, :] - (STATE_LEN - SEQLEN)
            arrived_at = channel[:, None] + arrived_token
            arrived = tl.load(x_base + arrived_at, arrived_token >= 0, 0.0)
            arrived = to_token_major(arrived.reshape(TILE * STATE_LEN), TILE, STATE_LEN)
            is_kept = tl.arange(0, STATE_LEN * TILE) < (STATE_LEN - SEQLEN) * TILE
            new_state = tl.where(is_kept, kept, arrived)
            tl.store(state_base + state_at, to_channel_major(new_state, TILE, STATE_LEN))

            x0 = tl.load(x_base + channel)
            weight_at = tl.arange(0, TILE * WIDTH)
            weight = tl.load(weight_base + weight_at)
            weight = to_token_major(weight, TILE, WIDTH)
            weight0 = extract_slice(weight, [0], [TILE], [1])
            weight1 = extract_slice(weight, [TILE], [TILE], [1])
            weight2 = extract_slice(weight, [2 * TILE], [TILE], [1])
            weight3 = extract_slice(weight, [3 * TILE], [TILE], [1])
            out0 = state0.to(tl.float32) * weight0.to(tl.float32)
            out0 += state1.to(tl.float32) * weight1.to(tl.float32)
            out0 += state2.to(tl.float32) * weight2.to(tl.float32)
            out0 += x0.to(tl.float32) * weight3.to(tl.float32)
            out0 = out0 / (1 + tl.exp(-out0))
            tl.store(out_base + channel, out0)
    else:
        # A padded row has no state, and its output is zero.
        for start in range(0, DIM, TILE):
            out_base = out_ptr + row * OUT_ROW_STRIDE + start
            channel = tl.arange(0, TILE)
            zero = tl.zeros([TILE], tl.float32)
            tl.store(out_base + channel, zero)
