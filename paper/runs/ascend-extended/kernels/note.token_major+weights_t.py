"""conv1d, cell cat+align+grid+token_major+weights_t, ascend dialect."""

# cat: Join the history and x on chip, instead of merging two shifted, masked loads with a select.
# align: Move memory in long aligned runs and work token-major, so that no short last axis is padded.
# grid: Launch at most one program per core, each looping over tiles of up to 2048 channels.
# token_major: Store the state as (slots, state_len, dim), so that each token's channels are contiguous.
# weights_t: Store the weights as (width, dim), transposed once ahead of time.

import triton
import triton.language as tl

try:
    from triton.language.extra.cann.extension import extract_slice, insert_slice
except ImportError:  # triton-ascend 3.2.0
    from triton.language import extract_slice, insert_slice


@triton.jit
def conv1d__cat__align__grid__token_major__weights_t(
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
    STATE_ROW_STRIDE: tl.constexpr,
    STATE_TOKEN_STRIDE: tl.constexpr,
    WEIGHT_TOKEN_STRIDE: tl.constexpr,
    X_ROW_STRIDE: tl.constexpr,
):
    row = tl.program_id(0)
    slot = tl.load(indices_ptr + row).to(tl.int64)
    if (slot >= 0) & (slot < slots):
        for start in range(0, DIM, TILE):
            x_base = x_ptr + row * X_ROW_STRIDE + start
            state_base = state_ptr + slot * STATE_ROW_STRIDE + start
            weight_base = weight_ptr + start
            out_base = out_ptr + row * OUT_ROW_STRIDE + start
            channel = tl.arange(0, TILE)

            state_at = tl.arange(0, STATE_LEN)[:, None] * STATE_TOKEN_STRIDE + channel[None, :]
            state = tl.load(state_base + state_at).reshape(STATE_LEN * TILE)
            x = tl.load(x_base + channel)

            # Lay the history and the new tokens end to end; the new state is a slice of that.
            joined = tl.zeros([(SEQLEN + STATE_LEN) * TILE], x.dtype)
            joined = insert_slice(joined, state, [0], [STATE_LEN * TILE], [1])
            joined = insert_slice(joined, x, [STATE_LEN * TILE], [SEQLEN * TILE], [1])
            new_state = extract_slice(joined, [SEQLEN * TILE], [STATE_LEN * TILE], [1])
            state_at = tl.arange(0, STATE_LEN)[:, None] * STATE_TOKEN_STRIDE + channel[None, :]
            tl.store(state_base + state_at, new_state.reshape(STATE_LEN, TILE))

            weight_at = tl.arange(0, WIDTH)[:, None] * WEIGHT_TOKEN_STRIDE + channel[None, :]
            weight = tl.load(weight_base + weight_at).reshape(WIDTH * TILE)
            window = extract_slice(joined, [(STATE_LEN - WIDTH + 1) * TILE], [WIDTH * TILE], [1])
            products = window.to(tl.float32) * weight.to(tl.float32)
            out0 = tl.sum(products.reshape(WIDTH, TILE), axis=0)
            out0 = out0 / (1 + tl.exp(-out0))
            tl.store(out_base + channel, out0)
    else:
        # A padded row has no state, and its output is zero.
        for start in range(0, DIM, TILE):
            out_base = out_ptr + row * OUT_ROW_STRIDE + start
            channel = tl.arange(0, TILE)
            zero = tl.zeros([TILE], tl.float32)
            tl.store(out_base + channel, zero)
