from variants import Toggle

SOURCE = """
{% macro schedule() %}
TILES: tl.constexpr = (DIM + TILE - 1) // TILE
for task in range(tl.program_id(0), batch * TILES, tl.num_programs(0)):
    row = task // TILES
    start = task % TILES * TILE
    {{ update_row() }}
{% endmacro %}

{% macro each_tile(body) %}
{{ body }}
{% endmacro %}
"""


def launch_grid(context):
    tiles = -(-context.workload.dim // context.tile)
    return (min(context.workload.batch * tiles, context.cores),)


TOGGLE = Toggle(
    name="spread",
    claim="Deal out tiles, not rows, so that a small batch still fills the cores.",
    source=SOURCE,
    launch_grid=launch_grid,
    requires=["grid"],
    wins_over=["grid"],
    dialects=["ascend"],
)
