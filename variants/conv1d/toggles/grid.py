"""Launch no more programs than there are cores, and let each loop over wider tiles."""

from variants import Context, Toggle, Variation

# A program takes whole rows, as in the tutorial.
ASCEND = """
{% macro schedule() %}
{% if workload.batch > cores %}
for row in range(tl.program_id(0), batch, tl.num_programs(0)):
    {{ update_row() }}
{% else %}
row = tl.program_id(0)
{{ update_row() }}
{% endif %}
{% endmacro %}

{% macro each_tile(body) %}
for start in range(0, DIM, TILE):
    {{ body }}
{% endmacro %}
"""

# A small batch has far fewer rows than a GPU has multiprocessors, so a program takes tiles of any row.
CUDA = """
{% macro schedule() %}
TILES: tl.constexpr = (DIM + TILE - 1) // TILE
for task in range(tl.program_id(0), batch * TILES, tl.num_programs(0)):
    row = task // TILES
    start = task % TILES * TILE
    {{ update_row() }}
{% endmacro %}
"""

WIDTHS = (2048, 1024, 512, 256, 128)
ORIGINAL_TILES = (128, 64, 32, 16)


def tasks(context: Context, tile: int) -> int:
    w = context.workload
    return w.batch if context.dialect == "ascend" else w.batch * -(-w.dim // tile)


def tiles(context: Context) -> list[int]:
    dim = context.workload.dim
    widths = [tile for tile in WIDTHS if tile < 2 * dim] or [WIDTHS[-1]]
    if context.dialect == "cuda":
        # The widest tile that still leaves every multiprocessor a task.
        return [next((tile for tile in widths if tasks(context, tile) >= context.cores), widths[-1])]
    # The widest that fits on chip, and divisors of dim first, because they need no mask.
    return [*sorted(widths, key=lambda tile: dim % tile != 0), *ORIGINAL_TILES[1:]]


TOGGLE = Toggle(
    name="grid",
    claim="Launch at most one program per core, each looping over tiles of up to 2048 channels.",
    ascend=ASCEND,
    cuda=CUDA,
    tiles=tiles,
    launch_grid=lambda context: (min(tasks(context, context.tile), context.cores),),
    wins_over=["align"],
    automated_by="block-mapping",
    variations=[
        Variation(
            name="same-tile",
            about="fewer programs",
            remainder="a wider tile",
            tiles=lambda context: ORIGINAL_TILES if context.dialect == "ascend" else None,
        )
    ],
)
