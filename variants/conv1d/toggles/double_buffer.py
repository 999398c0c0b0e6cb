"""Give each program two tiles or more, so that one can load while another is computed."""

from variants import Context, Toggle

WIDTHS = (2048, 1024, 512, 256, 128, 64, 32, 16)


def tiles(context: Context) -> list[int]:
    dim = context.workload.dim
    widths = [tile for tile in WIDTHS if tile < dim] or [WIDTHS[-1]]
    return sorted(widths, key=lambda tile: dim % tile != 0)


# On A2 and A3 the option is on by default, but a loop of one trip gives it nothing to overlap.
TOGGLE = Toggle(
    name="double_buffer",
    claim="Split a row into at least two tiles, and load the next while this one is computed.",
    tiles=tiles,
    options={"multibuffer": True},
    requires=["grid"],
    wins_over=["grid"],
    dialects=["ascend"],
)
