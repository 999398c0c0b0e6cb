"""Give each program one strip of channels and several rows, so that it loads its weights once.

Programs start one after another, so a small batch is done sooner by a few programs than by one on each core.
"""

from variants import Context, Toggle

ASCEND = """
{% macro schedule() %}
start = tl.program_id(1) * TILE
{{ locate(["weight", "bias"]) }}
{{ columns("weight") }}
{{ columns("bias") if workload.bias else "" }}

for row in range(tl.program_id(0), batch, tl.num_programs(0)):
    {{ update_row() }}
{% endmacro %}

{# The weights and the bias are loaded once, before the loop, and kept in float32. #}
{% macro columns(name, first=0) %}
{% if name not in ("weight", "bias") %}
{{ inherited(name, first) }}
{% elif not is_set(name ~ "0") %}
{{ inherited(name, first) }}
{% for token in range(buffers[name].shape[-1]) if buffers[name].dtype != "float32" %}
{{ name }}{{ token }} = {{ name }}{{ token }}.to(tl.float32)
{% endfor %}
{% endif %}
{% endmacro %}

{% macro widened(value, name) %}
{{ value if name in ("weight", "bias") else inherited(value, name) }}
{% endmacro %}
"""

# A transpose works on 16 × 16 elements, and 4096 channels do not fit on chip.
WIDTHS = range(256, 2049, 256)
NARROWER_TILES = (1024, 512, 256, 128, 64, 32, 16)  # for inputs whose best width does not fit
# Rough costs on an A3, read off the estimates for bfloat16. Only their ratios matter.
PROGRAM_NS = 75
ROW_NS = 200
CHANNEL_NS = 0.22
TRANSPOSING_FACTOR = 1.8


def time_ns(context: Context, tile: int, groups: int) -> float:
    """Until the last program ends, when `groups` programs share the rows of each strip."""
    w = context.workload
    start_ns = PROGRAM_NS * -(-w.dim // tile)
    row_ns = (ROW_NS + CHANNEL_NS * tile) * w.seqlen
    if context.buffers["state"].strides[-2] != 1:
        row_ns *= TRANSPOSING_FACTOR
    rows, longer = divmod(w.batch, groups)
    # The groups that have one more row start first.
    return rows * row_ns + max(groups * start_ns, longer * start_ns + row_ns if longer else 0)


def best_groups(context: Context, tile: int) -> int:
    w = context.workload
    most = max(1, min(w.batch, context.cores // -(-w.dim // tile)))
    return min(range(1, most + 1), key=lambda groups: time_ns(context, tile, groups))


def tiles(context: Context) -> list[int]:
    best = min(WIDTHS, key=lambda tile: time_ns(context, tile, best_groups(context, tile)))
    return [best, *(tile for tile in NARROWER_TILES if tile < best)]


TOGGLE = Toggle(
    name="strips",
    claim="Give each program a strip of channels and several rows, and launch only as many as pay their way.",
    ascend=ASCEND,
    tiles=tiles,
    launch_grid=lambda context: (
        best_groups(context, context.tile),
        -(-context.workload.dim // context.tile),
    ),
    requires=["cat", "by_column"],
    excludes=["grid"],
    wins_over=["align", "trans_2d"],
    dialects=["ascend"],
)
