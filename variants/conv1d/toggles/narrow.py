"""Give each thread four channels, or two where its output is then one store of 16 bytes.

With eight, a warp's 16-byte accesses lie 48 bytes apart and each fills half a memory sector; and a small
batch leaves too few threads to hide the wait for memory.
"""

from variants import Context, Toggle

CUDA = """
{% macro thread_channels() %}
{{ 2 if workload.seqlen is even and workload.seqlen * buffers.out.element_bytes > 4 else 4 }}
{% endmacro %}
"""

# On an H100, eight warps gain 3% from here on in the token-major layout, and lose up to 30% in the other.
EIGHT_WARPS_FROM_CHANNELS = 64 * 8192


def channels_per_warp(context: Context) -> int:
    tokens = context.workload.seqlen
    return 32 * (2 if tokens % 2 == 0 and tokens * context.buffers["out"].element_bytes > 4 else 4)


def tiles(context: Context) -> list[int]:
    large = context.workload.batch * context.workload.dim >= EIGHT_WARPS_FROM_CHANNELS
    warps = 8 if large and context.buffers["state"].strides[-2] == 1 else 4
    return [warps * channels_per_warp(context)]


TOGGLE = Toggle(
    name="narrow",
    claim="Give each thread two or four channels instead of 16 bytes' worth, in programs of several warps.",
    dialects=["cuda"],
    requires=["align"],
    excludes=["grid"],
    wins_over=["align"],
    cuda=CUDA,
    tiles=tiles,
    options=lambda context: {"num_warps": min(max(context.tile // channels_per_warp(context), 1), 32)},
)
