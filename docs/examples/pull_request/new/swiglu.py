import torch
import triton
import triton.language as tl


@triton.jit
def swiglu_kernel(packed, out, total, scale, HALF: tl.constexpr, TILE: tl.constexpr):
    at = tl.program_id(0) * TILE + tl.arange(0, TILE)
    # A tile never crosses the end of a row.
    source = at + tl.program_id(0) * TILE // HALF * HALF
    gate = tl.load(packed + source, at < total)
    value = tl.load(packed + source + HALF, at < total)
    weight = scale / (1 + tl.exp(-gate))
    tl.store(out + at, gate * weight * value, at < total, cache_modifier=".wb")


def swiglu(packed, scale):
    """SiLU of each row's first half, times its second half, scaled. `half` is a power of two."""
    rows, half = packed.shape[0], packed.shape[1] // 2
    out = torch.empty(rows, half, device=packed.device)
    tile = min(half, 2048)
    programs = triton.cdiv(out.numel(), tile)
    swiglu_kernel[(programs,)](packed, out, out.numel(), scale, half, tile)
    return out
