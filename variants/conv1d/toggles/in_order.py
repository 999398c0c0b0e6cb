"""Start programs in the order in which their tiles lie in memory."""

from variants import Toggle

# One axis, because CUDA's second one ends at 65,535 and the batch need not.
CUDA = """
{% macro schedule() %}
TILES: tl.constexpr = (DIM + TILE - 1) // TILE
row = tl.program_id(0) // TILES
start = tl.program_id(0) % TILES * TILE
{{ update_row() }}
{% endmacro %}
"""

TOGGLE = Toggle(
    name="in_order",
    claim="Number the programs along each row, so that those that run together touch neighbouring memory.",
    dialects=["cuda"],
    excludes=["grid"],
    cuda=CUDA,
    launch_grid=lambda context: (context.workload.batch * -(-context.workload.dim // context.tile),),
)
