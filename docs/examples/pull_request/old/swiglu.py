import torch
import triton
import triton.language as tl


@triton.jit
def swiglu_kernel(packed, out, total, HALF: tl.constexpr, TILE: tl.constexpr):
    at = tl.program_id(0) * TILE + tl.arange(0, TILE)
    source = at // HALF * 2 * HALF + at % HALF
    gate = tl.load(packed + source, at < total)
    value = tl.load(packed + source + HALF, at < total)
    weight = 1 / (1 + tl.exp(-gate))
    tl.store(out + at, gate * weight * value, at < total)


def swiglu(packed, scale):
    rows, half = packed.shape[0], packed.shape[1] // 2
    out = torch.empty(rows, half, device=packed.device)
    tile = 128
    programs = triton.cdiv(out.numel(), tile)
    swiglu_kernel[(programs,)](packed, out, out.numel(), half, tile)
    return out * scale
