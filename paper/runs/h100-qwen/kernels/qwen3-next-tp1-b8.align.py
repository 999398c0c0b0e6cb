"""conv1d, cell align, cuda dialect."""

# align: Move memory in long aligned runs and work token-major, so that no short last axis is padded.

import triton
import triton.language as tl


@triton.jit
def split_lanes(vector):
    """[groups, 8] as 8 vectors. Every value stays in its thread's registers."""
    even, odd = tl.split(vector.reshape(vector.shape[0], 2, 2, 2))
    v04, v26 = tl.split(even)
    v15, v37 = tl.split(odd)
    v0, v4 = tl.split(v04)
    v1, v5 = tl.split(v15)
    v2, v6 = tl.split(v26)
    v3, v7 = tl.split(v37)
    return v0, v1, v2, v3, v4, v5, v6, v7


@triton.jit
def join_lanes(v):
    """The inverse of split_lanes."""
    even = tl.join(tl.join(v[0], v[4]), tl.join(v[2], v[6]))
    odd = tl.join(tl.join(v[1], v[5]), tl.join(v[3], v[7]))
    return tl.join(even, odd).reshape(v[0].shape[0], 8)


@triton.jit
def load_columns(base, group, lane, TOKENS: tl.constexpr):
    """Read 8 channels of TOKENS each as TOKENS whole vectors, and deal them out by token."""
    values = ()
    for part in tl.static_range(TOKENS):
        at = group * TOKENS + part * 8 + lane
        values += split_lanes(tl.load(base + at))
    columns = ()
    for token in tl.static_range(TOKENS):
        columns += (join_lanes(values[token::TOKENS]),)
    return columns


@triton.jit
def store_columns(base, group, lane, columns, TOKENS: tl.constexpr):
    """The inverse of load_columns."""
    values = ()
    for channel in tl.static_range(8):
        for token in tl.static_range(TOKENS):
            values += (split_lanes(columns[token])[channel],)
    for part in tl.static_range(TOKENS):
        at = group * TOKENS + part * 8 + lane
        vector = join_lanes(values[part * 8 : (part + 1) * 8])
        tl.store(base + at, vector)


@triton.jit(do_not_specialize=["slots"])
def conv1d__align(
    x_ptr,
    state_ptr,
    weight_ptr,
    indices_ptr,
    out_ptr,
    slots,
    TILE: tl.constexpr,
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
    start = tl.program_id(1) * TILE
    slot = tl.load(indices_ptr + row).to(tl.int64)
    if (slot >= 0) & (slot < slots):
        x_base = x_ptr + row * X_ROW_STRIDE + start
        state_base = state_ptr + slot * STATE_ROW_STRIDE + start * STATE_CHANNEL_STRIDE
        weight_base = weight_ptr + start * WEIGHT_CHANNEL_STRIDE
        out_base = out_ptr + row * OUT_ROW_STRIDE + start
        group = tl.arange(0, TILE // 8)[:, None] * 8
        lane = tl.arange(0, 8)[None, :]
        channel = group + lane
        empty = tl.zeros([TILE // 8, 8], tl.bfloat16)

        state0, state1, state2 = load_columns(state_base, group, lane, STATE_LEN)

        # The new state is the old one moved left, merged with x moved right.
        kept = (state1, state2, empty)
        x0 = tl.load(x_base + channel)
        arrived = (empty, empty, x0)
        new_state = ()
        for token in tl.static_range(STATE_LEN):
            new_state += (tl.where(token + SEQLEN < STATE_LEN, kept[token], arrived[token]),)
        tl.debug_barrier()  # other threads may still be reading the old state
        store_columns(state_base, group, lane, new_state, STATE_LEN)

        x0 = tl.load(x_base + channel)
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
        group = tl.arange(0, TILE // 8)[:, None] * 8
        lane = tl.arange(0, 8)[None, :]
        channel = group + lane
        zero = tl.zeros([TILE // 8, 8], tl.float32)
        tl.store(out_base + channel, zero)
