"""Move memory in long aligned runs, and rearrange the short token axis on chip."""

from variants import Context, Toggle

# A tile is flat and token-major: all channels of token 0, then of token 1, and so on.
ASCEND = '''
{% macro helpers() %}
@triton.jit
def to_token_major(tile, TILE: tl.constexpr, TOKENS: tl.constexpr):
    """Flat [TILE, TOKENS] to flat [TOKENS, TILE]. The short axis borrows 16 channels, so none is padded."""
    tile = tile.reshape(TILE // 16, 16 * TOKENS).trans()
    return tile.reshape(16, TOKENS * TILE // 16).trans().reshape(TOKENS * TILE)


@triton.jit
def to_channel_major(tile, TILE: tl.constexpr, TOKENS: tl.constexpr):
    """The inverse of to_token_major."""
    tile = tile.reshape(TOKENS * TILE // 16, 16).trans()
    return tile.reshape(16 * TOKENS, TILE // 16).trans().reshape(TILE * TOKENS)
{% endmacro %}

{% macro state_tokens() %}STATE_LEN{% endmacro %}

{% macro load(name) %}
{% set tokens = length(name) %}
{% if buffers[name].shape[-1] == 1 %}
{{ name }} = tl.load({{ name }}_base + channel{{ masked("channel", other=true) }})
{% elif buffers[name].strides[-2] == 1 %}
{{ name }}_at = {{ _rows(name) }}
{{ name }} = tl.load({{ name }}_base + {{ name }}_at{{ masked("channel[None, :]", other=true) }}).reshape({{ tokens }} * TILE)
{% else %}
{{ name }}_at = tl.arange(0, TILE * {{ tokens }})
{{ name }} = tl.load({{ name }}_base + {{ name }}_at{{ _flat_mask(name, ", 0.0") }})
{{ name }} = to_token_major({{ name }}, TILE, {{ tokens }})
{% endif %}
{% endmacro %}

{% macro columns(name, first=0) %}
{% if buffers[name].strides[-2] == 1 %}
{{ inherited(name, first) }}
{% else %}
{{ load(name) }}
{% for token in range(first, buffers[name].shape[-1]) %}
{{ name }}{{ token }} = {{ slice(name, token, 1) }}
{% endfor %}
{% endif %}
{% endmacro %}

{% macro store_columns(name, values) %}
{% if buffers[name].strides[-2] == 1 %}
{{ inherited(name, values) }}
{% else %}
{{ name }} = {{ zeros(length(name), "tl." ~ buffers[name].dtype) }}
{% for value in values if value != "zero" %}
{{ name }} = {{ insert(name, "%s.to(%s.dtype)" % (value, name), loop.index0, 1) }}
{% endfor %}
{{ _store(name, name) }}
{% endif %}
{% endmacro %}

{% macro store_state(tile) %}
{{ _store("state", tile if buffers.x.dtype == buffers.state.dtype else "%s.to(tl.%s)" % (tile, buffers.state.dtype)) }}
{% endmacro %}

{% macro index_vectors() %}
channel = tl.arange(0, TILE)
token = tl.arange(0, STATE_LEN)
{% endmacro %}

{% macro load_shifted(target, name, shift) %}
{% if name == "state" and buffers.state.strides[-2] != 1 %}
{{ target }}_at = tl.arange(0, TILE * STATE_LEN) {{ shift }}
{{ target }} = tl.load(state_base + {{ target }}_at, {{ target }}_at < {{ _flat_end(name) }}, 0.0)
{{ target }} = to_token_major({{ target }}, TILE, STATE_LEN)
{% elif name == "state" %}
{{ target }}_token = token[:, None] {{ shift }}
{{ target }}_at = {{ step(name, "token", target ~ "_token") }} + channel[None, :]
{{ target }} = tl.load(state_base + {{ target }}_at, {{ _and_inside(target ~ "_token < STATE_LEN", "[None, :]") }}, 0.0)
{{ target }} = {{ target }}.reshape(STATE_LEN * TILE)
{% else %}
{{ target }}_token = token[None, :] {{ shift }}
{{ target }}_at = {{ step(name, "channel", "channel[:, None]") }} + {{ step(name, "token", target ~ "_token") }}
{{ target }} = tl.load({{ name }}_base + {{ target }}_at, {{ _and_inside(target ~ "_token >= 0", "[:, None]") }}, 0.0)
{{ target }} = to_token_major({{ target }}.reshape(TILE * STATE_LEN), TILE, STATE_LEN)
{% endif %}
{% endmacro %}

{% macro select(target, kept, arrived) %}
is_kept = tl.arange(0, STATE_LEN * TILE) < (STATE_LEN - SEQLEN) * TILE
{{ target }} = tl.where(is_kept, {{ kept }}, {{ as_state(arrived) }})
{% endmacro %}

{% macro zeros(tokens, dtype) %}tl.zeros([{{ _elements(tokens) }}], {{ dtype }}){% endmacro %}

{% macro insert(tile, part, first, tokens) %}
insert_slice({{ tile }}, {{ part }}, [{{ _elements(first) }}], [{{ _elements(tokens) }}], [1])
{% endmacro %}

{% macro slice(tile, first, tokens) %}
extract_slice({{ tile }}, [{{ _elements(first) }}], [{{ _elements(tokens) }}], [1])
{% endmacro %}

{% macro sum(tile, tokens) %}tl.sum({{ tile }}.reshape({{ tokens }}, TILE), axis=0){% endmacro %}

{% macro _store(name, tile) %}
{% set tokens = length(name) %}
{% if buffers[name].shape[-1] == 1 %}
tl.store({{ name }}_base + channel, {{ tile }}{{ masked("channel") }})
{% elif buffers[name].strides[-2] == 1 %}
{{ name }}_at = {{ _rows(name) }}
tl.store({{ name }}_base + {{ name }}_at, {{ tile }}.reshape({{ tokens }}, TILE){{ masked("channel[None, :]") }})
{% else %}
{% if name != "state" %}
{{ name }}_at = tl.arange(0, TILE * {{ tokens }})
{% endif %}
tl.store({{ name }}_base + {{ name }}_at, to_channel_major({{ tile }}, TILE, {{ tokens }}){{ _flat_mask(name) }})
{% endif %}
{% endmacro %}

{% macro _rows(name) %}
{{ step(name, "token", "tl.arange(0, %s)[:, None]" % length(name)) }} + channel[None, :]
{% endmacro %}

{% macro _flat_end(name) %}
{{ "tl.minimum(%s, TILE)" % channels_left() if channels_left() else "TILE" }} * {{ length(name) }}
{% endmacro %}

{% macro _and_inside(mask, axes) %}
{{ "(%s) & (channel%s < %s)" % (mask, axes, channels_left()) if channels_left() else mask }}
{% endmacro %}

{% macro _flat_mask(name, other="") %}
{{ ", %s_at < (%s) * %s%s" % (name, channels_left(), length(name), other) if channels_left() else "" }}
{% endmacro %}

{% macro _elements(tokens) %}
{{ {0: "0", 1: "TILE"}.get(tokens) or ("(%s) * TILE" if " " in tokens | string else "%s * TILE") % tokens }}
{% endmacro %}
'''

# A column is [groups, lanes]: each thread holds 16 bytes' worth of channels. A tile is a tuple of columns.
CUDA = '''
{% macro helpers() %}
{% set lanes = thread_channels() | int %}
{% set tail = ", channels" if channels_left() else "" %}
@triton.jit
def split_lanes(vector):
    """[groups, {{ lanes }}] as {{ lanes }} vectors. Every value stays in its thread's registers."""
    even, odd = tl.split(vector.reshape(vector.shape[0], {{ "2, 2, 2" if lanes == 8 else "2, 2" }}))
{% if lanes == 8 %}
    v04, v26 = tl.split(even)
    v15, v37 = tl.split(odd)
    v0, v4 = tl.split(v04)
    v1, v5 = tl.split(v15)
    v2, v6 = tl.split(v26)
    v3, v7 = tl.split(v37)
{% else %}
    v0, v2 = tl.split(even)
    v1, v3 = tl.split(odd)
{% endif %}
    return {{ numbered("v", lanes) }}


@triton.jit
def join_lanes(v):
    """The inverse of split_lanes."""
{% if lanes == 8 %}
    even = tl.join(tl.join(v[0], v[4]), tl.join(v[2], v[6]))
    odd = tl.join(tl.join(v[1], v[5]), tl.join(v[3], v[7]))
{% else %}
    even = tl.join(v[0], v[2])
    odd = tl.join(v[1], v[3])
{% endif %}
    return tl.join(even, odd).reshape(v[0].shape[0], {{ lanes }})


@triton.jit
def load_columns(base, group, lane, TOKENS: tl.constexpr{{ tail }}):
    """Read {{ lanes }} channels of TOKENS each as TOKENS whole vectors, and deal them out by token."""
    values = ()
    for part in tl.static_range(TOKENS):
        at = group * TOKENS + part * {{ lanes }} + lane
        values += split_lanes(tl.load(base + at{{ ", at < channels * TOKENS, 0.0" if tail else "" }}))
    columns = ()
    for token in tl.static_range(TOKENS):
        columns += (join_lanes(values[token::TOKENS]),)
    return columns


@triton.jit
def store_columns(base, group, lane, columns, TOKENS: tl.constexpr{{ tail }}):
    """The inverse of load_columns."""
    values = ()
    for channel in tl.static_range({{ lanes }}):
        for token in tl.static_range(TOKENS):
            values += (split_lanes(columns[token])[channel],)
    for part in tl.static_range(TOKENS):
        at = group * TOKENS + part * {{ lanes }} + lane
        vector = join_lanes(values[part * {{ lanes }} : (part + 1) * {{ lanes }}])
        tl.store(base + at, vector{{ ", at < channels * TOKENS" if tail else "" }})
{% endmacro %}

{% macro column_shape() %}[TILE // {{ thread_channels() }}, {{ thread_channels() }}]{% endmacro %}

{% macro index_vectors() %}
group = tl.arange(0, TILE // {{ thread_channels() }})[:, None] * {{ thread_channels() }}
lane = tl.arange(0, {{ thread_channels() }})[None, :]
channel = group + lane
empty = tl.zeros({{ column_shape() }}, tl.{{ buffers.state.dtype }})
{% endmacro %}

{% macro columns(name, first=0) %}
{% if buffers[name].strides[-2] == 1 %}
{{ inherited(name, first) }}
{% else %}
{{ numbered(name, buffers[name].shape[-1]) }} = load_columns({{ name }}_base, group, lane, {{ _extent(name) }})
{% endif %}
{% endmacro %}

{% macro store_columns(name, values) %}
{% if buffers[name].strides[-2] == 1 %}
{{ inherited(name, values) }}
{% else %}
store_columns({{ name }}_base, group, lane, ({{ values | join(", ") }}), {{ _extent(name) }})
{% endif %}
{% endmacro %}

{% macro stack(target, values) %}
{{ target }} = ({{ values | join(", ") }}{{ "," if values | length == 1 else "" }})
{% endmacro %}

{% macro store_state(tile) %}
{% if buffers.state.strides[-2] == 1 %}
{% for token in range(workload.history) %}
tl.store(state_base + channel{{ " + " ~ step("state", "token", token) if token else "" }}, {{ tile }}[{{ token }}]{{ masked("channel") }})
{% endfor %}
{% else %}
store_columns(state_base, group, lane, {{ tile }}, {{ _extent("state") }})
{% endif %}
{% endmacro %}

{# A load that is off by one element cannot be 16 bytes wide, so the shift happens in registers. #}
{% macro load_shifted(target, name, shift) %}
{% set offset = workload.seqlen - (0 if name == "state" else workload.history) %}
{% set values = [] %}
{% for at in range(offset, offset + workload.history) %}
{% set value = as_state("x%d" % at) if name == "x" else "state%d" % at %}
{{ values.append(value if 0 <= at < buffers[name].shape[-1] else "empty") or "" }}
{% endfor %}
{{ columns(name, [offset, 0] | max) if name == "x" or offset < workload.history - workload.width + 1 else "" }}
{{ stack(target, values) }}
{% endmacro %}

{% macro select(target, kept, arrived) %}
{{ target }} = ()
for token in tl.static_range(STATE_LEN):
    {{ target }} += (tl.where(token + SEQLEN < STATE_LEN, {{ kept }}[token], {{ arrived }}[token]),)
{% endmacro %}

{% macro _extent(name) %}{{ length(name) }}{{ ", " ~ channels_left() if channels_left() else "" }}{% endmacro %}
'''

BORROWED_CHANNELS = 16
MAX_TOKENS = 16
WARP_BYTES = 32 * 16
MAX_WARPS = 8


def channels_per_warp(context: Context) -> int:
    return WARP_BYTES // max(context.buffers[name].element_bytes for name in ("x", "state"))


def tiles(context: Context) -> list[int] | None:
    return [channels_per_warp(context)] if context.dialect == "cuda" else None


def options(context: Context) -> dict[str, int]:
    if context.dialect != "cuda":
        return {}
    return {"num_warps": min(max(context.tile // channels_per_warp(context), 1), MAX_WARPS)}


def refuses(context: Context) -> str | None:
    if context.tile % BORROWED_CHANNELS:
        return f"the tile is {context.tile} channels, and should be a multiple of {BORROWED_CHANNELS}."
    if context.workload.history > MAX_TOKENS:
        return f"it unrolls the state's columns, which limits state_len to {MAX_TOKENS}."
    for buffer in (buffer for buffer in context.buffers.values() if buffer.name != "indices"):
        tokens, (channel_stride, token_stride) = buffer.shape[-1], buffer.strides[-2:]
        if channel_stride != 1 and (channel_stride, token_stride) != (tokens, 1):
            return (
                f"{buffer.name} has strides {buffer.strides}, and either its channels or its "
                "whole [channel, token] block should be contiguous."
            )
    return None


TOGGLE = Toggle(
    name="align",
    claim="Move memory in long aligned runs and work token-major, so that no short last axis is padded.",
    ascend=ASCEND,
    cuda=CUDA,
    tiles=tiles,
    options=options,
    refuses=refuses,
)
