"""conv1d, cell cat+align+in_order+narrow+token_major, cuda dialect."""

# cat: Join the history and x on chip, instead of merging two shifted, masked loads with a select.
# align: Move memory in long aligned runs and work token-major, so that no short last axis is padded.
# in_order: Number the programs along each row, so that those that run together touch neighbouring memory.
# narrow: Give each thread four channels instead of 16 bytes' worth, in programs of four warps.
# token_major: Store the state as (slots, state_len, dim), so that each token's channels are contiguous.

import triton
import triton.language as tl


@triton.jit
def split_lanes(vector):
    """[groups, 4] as 4 vectors. Every value stays in its thread's registers."""
    even, odd = tl.split(vector.reshape(vector.shape[0], 2, 2))
    v0, v2 = tl.split(even)
    v1, v3 = tl.split(odd)
    return v0, v1, v2, v3


@triton.jit
def join_lanes(v):
    """The inverse of split_lanes."""
    even = tl.join(v[0], v[2])
    odd = tl.join(v[1], v[3])
    return tl.join(even, odd).reshape(v[0].shape[0], 4)


@triton.jit
def load_columns(base, group, lane, TOKENS: tl.constexpr):
    """Read 4 channels of TOKENS each as TOKENS whole vectors, and deal them out by token."""
    values = ()
    for part in tl.static_range(TOKENS):
        at = group * TOKENS + part * 4 + lane
        values += split_lanes(tl.load(base + at))
    columns = ()
    for token in tl.static_range(TOKENS):
        columns += (join_lanes(values[token::TOKENS]),)
    return columns


@triton.jit(do_not_specialize=["slots"])
def conv1d__cat__align__in_order__narrow__token_major(
    x_ptr,
    state_ptr,
    weight_ptr,
    indices_ptr,
    out_ptr,
    slots,
    TILE: tl.constexpr,
    DIM: tl.constexpr,
    WIDTH: tl.constexpr,
    OUT_ROW_STRIDE: tl.constexpr,
    STATE_ROW_STRIDE: tl.constexpr,
    STATE_TOKEN_STRIDE: tl.constexpr,
    WEIGHT_CHANNEL_STRIDE: tl.constexpr,
    X_ROW_STRIDE: tl.constexpr,
):
    TILES: tl.constexpr = (DIM + TILE - 1) // TILE
    row = tl.program_id(0) // TILES
    start = tl.program_id(0) % TILES * TILE
    slot = tl.load(indices_ptr + row).to(tl.int64)
    if (slot >= 0) & (slot < slots):
        x_base = x_ptr + row * X_ROW_STRIDE + start
        state_base = state_ptr + slot * STATE_ROW_STRIDE + start
        weight_base = weight_ptr + start * WEIGHT_CHANNEL_STRIDE
        out_base = out_ptr + row * OUT_ROW_STRIDE + start
        group = tl.arange(0, TILE // 4)[:, None] * 4
        lane = tl.arange(0, 4)[None, :]
        channel = group + lane

        state0 = tl.load(state_base + channel)
        state1 = tl.load(state_base + channel + STATE_TOKEN_STRIDE)
        state2 = tl.load(state_base + channel + 2 * STATE_TOKEN_STRIDE)
        x0 = tl.load(x_base + channel)

        # The new state is the last columns of the history and the new tokens.
        new_state = (state1, state2, x0)
        tl.debug_barrier()  # other threads may still be reading the old state
        tl.store(state_base + channel, new_state[0])
        tl.store(state_base + channel + STATE_TOKEN_STRIDE, new_state[1])
        tl.store(state_base + channel + 2 * STATE_TOKEN_STRIDE, new_state[2])

        weight0, weight1, weight2, weight3 = load_columns(weight_base, group, lane, WIDTH)
        out0 = state0.to(tl.float32) * weight0.to(tl.float32)
        out0 += state1.to(tl.float32) * weight1.to(tl.float32)
        out0 += state2.to(tl.float32) * weight2.to(tl.float32)
        out0 += x0.to(tl.float32) * weight3.to(tl.float32)
        out0 = out0 / (1 + tl.exp(-out0))
        tl.store(out_base + channel, out0)
    else:
        # A padded row has no state, and its output is zero.
        out_base = out_ptr + row * OUT_ROW_STRIDE + start
        group = tl.arange(0, TILE // 4)[:, None] * 4
        lane = tl.arange(0, 4)[None, :]
        channel = group + lane
        zero = tl.zeros([TILE // 4, 4], tl.float32)
        tl.store(out_base + channel, zero)
