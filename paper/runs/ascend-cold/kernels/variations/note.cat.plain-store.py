"""conv1d, cell cat, ascend dialect."""

# cat: Join the history and x on chip, instead of merging two shifted, masked loads with a select.

import triton
import triton.language as tl

try:
    from triton.language.extra.cann.extension import extract_slice, insert_slice
except ImportError:  # triton-ascend 3.2.0
    from triton.language import extract_slice, insert_slice


@triton.jit
def conv1d__cat(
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
        channel = tl.arange(0, TILE)

        state0 = tl.load(state_base + channel * STATE_CHANNEL_STRIDE)
        state1 = tl.load(state_base + channel * STATE_CHANNEL_STRIDE + 1)
        state2 = tl.load(state_base + channel * STATE_CHANNEL_STRIDE + 2)
        state = tl.zeros([STATE_LEN, TILE], state0.dtype)
        state = insert_slice(state, state0[None, :], [0, 0], [1, TILE], [1, 1])
        state = insert_slice(state, state1[None, :], [1, 0], [1, TILE], [1, 1])
        state = insert_slice(state, state2[None, :], [2, 0], [1, TILE], [1, 1])
        x0 = tl.load(x_base + channel)
        x = x0[None, :]

        # Lay the history and the new tokens end to end; the new state is a slice of that.
        joined = tl.zeros([SEQLEN + STATE_LEN, TILE], x.dtype)
        joined = insert_slice(joined, state, [0, 0], [STATE_LEN, TILE], [1, 1])
        joined = insert_slice(joined, x, [STATE_LEN, 0], [SEQLEN, TILE], [1, 1])
        new_state = extract_slice(joined, [SEQLEN, 0], [STATE_LEN, TILE], [1, 1])
        new_token = tl.arange(0, STATE_LEN)[None, :]
        state_at = channel[:, None] * STATE_CHANNEL_STRIDE + new_token
        tl.store(state_base + state_at, new_state.trans())

        weight0 = tl.load(weight_base + channel * WEIGHT_CHANNEL_STRIDE)
        weight1 = tl.load(weight_base + channel * WEIGHT_CHANNEL_STRIDE + 1)
        weight2 = tl.load(weight_base + channel * WEIGHT_CHANNEL_STRIDE + 2)
        weight3 = tl.load(weight_base + channel * WEIGHT_CHANNEL_STRIDE + 3)
        weight = tl.zeros([WIDTH, TILE], weight0.dtype)
        weight = insert_slice(weight, weight0[None, :], [0, 0], [1, TILE], [1, 1])
        weight = insert_slice(weight, weight1[None, :], [1, 0], [1, TILE], [1, 1])
        weight = insert_slice(weight, weight2[None, :], [2, 0], [1, TILE], [1, 1])
        weight = insert_slice(weight, weight3[None, :], [3, 0], [1, TILE], [1, 1])
        window = extract_slice(joined, [STATE_LEN - WIDTH + 1, 0], [WIDTH, TILE], [1, 1])
        products = window.to(tl.float32) * weight.to(tl.float32)
        out0 = tl.sum(products, axis=0)
        out0 = out0 / (1 + tl.exp(-out0))
        tl.store(out_base + channel, out0)
    else:
        # A padded row has no state, and its output is zero.
        out_base = out_ptr + row * OUT_ROW_STRIDE + start
        channel = tl.arange(0, TILE)
        zero = tl.zeros([TILE], tl.float32)
        tl.store(out_base + channel, zero)
