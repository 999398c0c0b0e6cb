"""Give each thread four channels, and each program four warps.

With eight, a warp's 16-byte accesses lie 48 bytes apart and each fills half a memory sector; and a small
batch leaves too few threads to hide the wait for memory.
"""

from variants import Toggle

# On an H100, with bfloat16, the best single shape from 32 × 2048 to 1024 × 8192 among 1 to 16 warps.
WARPS = 4
CHANNELS_PER_WARP = 32 * 4

TOGGLE = Toggle(
    name="narrow",
    claim="Give each thread four channels instead of 16 bytes' worth, in programs of four warps.",
    dialects=["cuda"],
    requires=["align"],
    excludes=["grid"],
    wins_over=["align"],
    cuda="{% macro thread_channels() %}4{% endmacro %}",
    tiles=[WARPS * CHANNELS_PER_WARP],
    options=lambda context: {"num_warps": min(max(context.tile // CHANNELS_PER_WARP, 1), 32)},
)
