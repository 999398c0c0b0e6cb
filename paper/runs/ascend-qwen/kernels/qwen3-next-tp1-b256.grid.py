"""conv1d, cell grid, ascend dialect."""

# grid: Launch at most one program per core, each looping over tiles of up to 2048 channels.

import triton
import triton.language as tl


@triton.jit
def conv1d__grid(
    x_ptr,
    state_ptr,
    weight_ptr,
    indices_ptr,
    out_ptr,
    batch,
    slots,
    TILE: tl.constexpr,
    DIM: tl.constexpr,
    SEQLEN: tl.constexpr,
    STATE_LEN: tl.constexpr,
    PADDED_LEN: tl.constexpr,
    OUT_ROW_STRIDE: tl.constexpr,
    STATE_CHANNEL_STRIDE: tl.constexpr,
    STATE_ROW_STRIDE: tl.constexpr,
    WEIGHT_CHANNEL_STRIDE: tl.constexpr,
    X_ROW_STRIDE: tl.constexpr,
):
    for row in range(tl.program_id(0), batch, tl.num_programs(0)):
        slot = tl.load(indices_ptr + row).to(tl.int64)
        if (slot >= 0) & (slot < slots):
            for start in range(0, DIM, TILE):
                x_base = x_ptr + row * X_ROW_STRIDE + start
                state_base = state_ptr + slot * STATE_ROW_STRIDE + start * STATE_CHANNEL_STRIDE
                weight_base = weight_ptr + start * WEIGHT_CHANNEL_STRIDE
                out_base = out_ptr + row * OUT_ROW_STRIDE + start
                channel = tl.arange(0, TILE)
                token = tl.arange(0, PADDED_LEN)[:, None]
                inside = channel[None, :] < DIM - start

                state0 = tl.load(state_base + channel * STATE_CHANNEL_STRIDE)
                state1 = tl.load(state_base + channel * STATE_CHANNEL_STRIDE + 1)
                state2 = tl.load(state_base + channel * STATE_CHANNEL_STRIDE + 2)

                # The new state is the old one moved left, merged with x moved right.
                kept_token = token + SEQLEN
                kept_mask = (kept_token < STATE_LEN) & inside
                kept = tl.load(state_base + kept_token + channel[None, :] * STATE_CHANNEL_STRIDE, kept_mask, 0.0)
                arrived_token = token - (STATE_LEN - SEQLEN)
                arrived_mask = (arrived_token >= 0) & (arrived_token < SEQLEN) & inside
                arrived = tl.load(x_base + arrived_token + channel[None, :], arrived_mask, 0.0)
                new_state = tl.where(kept_mask, kept, arrived)
                tl.store(state_base + token + channel[None, :] * STATE_CHANNEL_STRIDE, new_state, (token < STATE_LEN) & inside)

                x0 = tl.load(x_base + channel)
                weight0 = tl.load(weight_base + channel * WEIGHT_CHANNEL_STRIDE)
                weight1 = tl.load(weight_base + channel * WEIGHT_CHANNEL_STRIDE + 1)
                weight2 = tl.load(weight_base + channel * WEIGHT_CHANNEL_STRIDE + 2)
                weight3 = tl.load(weight_base + channel * WEIGHT_CHANNEL_STRIDE + 3)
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
