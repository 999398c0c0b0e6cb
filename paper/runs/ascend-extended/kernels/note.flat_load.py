"""conv1d, cell cat+align+grid+flat_load, ascend dialect."""

# cat: Join the history and x on chip, instead of merging two shifted, masked loads with a select.
# align: Move memory in long aligned runs and work token-major, so that no short last axis is padded.
# grid: Launch at most one program per core, each looping over tiles of up to 2048 channels.
# flat_load: Mask every access by a run-time dim, so that the compiler leaves it one flat transfer.

import triton
import triton.language as tl

try:
    from triton.language.extra.cann.extension import extract_slice, insert_slice
except ImportError:  # triton-ascend 3.2.0
    from triton.language import extract_slice, insert_slice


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
def conv1d__cat__align__grid__flat_load(
    x_ptr,
    state_ptr,
    weight_ptr,
    indices_ptr,
    out_ptr,
    dim,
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

            state_at = tl.arange(0, TILE * STATE_LEN)
            state = tl.load(state_base + state_at, state_at < (dim - start) * STATE_LEN, 0.0)
            state = to_token_major(state, TILE, STATE_LEN)
            x = tl.load(x_base + channel, channel < dim - start, 0.0)

            # Lay the history and the new tokens end to end; the new state is a slice of that.
            joined = tl.zeros([(SEQLEN + STATE_LEN) * TILE], x.dtype)
            joined = insert_slice(joined, state, [0], [STATE_LEN * TILE], [1])
            joined = insert_slice(joined, x, [STATE_LEN * TILE], [SEQLEN * TILE], [1])
            new_state = extract_slice(joined, [SEQLEN * TILE], [STATE_LEN * TILE], [1])
            tl.store(state_base + state_at, to_channel_major(new_state, TILE, STATE_LEN), state_at < (dim - start) * STATE_LEN)

            weight_at = tl.arange(0, TILE * WIDTH)
            weight = tl.load(weight_base + weight_at, weight_at < (dim - start) * WIDTH, 0.0)
            weight = to_token_major(weight, TILE, WIDTH)
            window = extract_slice(joined, [(STATE_LEN - WIDTH + 1) * TILE], [WIDTH * TILE], [1])
            products = window.to(tl.float32) * weight.to(tl.float32)
            out0 = tl.sum(products.reshape(WIDTH, TILE), axis=0)
            out0 = out0 / (1 + tl.exp(-out0))
            tl.store(out_base + channel, out0, channel < dim - start)
    else:
        # A padded row has no state, and its output is zero.
        for start in range(0, DIM, TILE):
            out_base = out_ptr + row * OUT_ROW_STRIDE + start
            channel = tl.arange(0, TILE)
            zero = tl.zeros([TILE], tl.float32)
            tl.store(out_base + channel, zero, channel < dim - start)
