"""Rearrange the token axis without a reshape from one matrix to another.

Released compilers push such a reshape back into the load or the store, which then makes one short burst for
each channel. A strided slice picks the same elements, and the transfer stays one flat run.
"""

from variants import Toggle

ASCEND = '''
{% macro helpers() %}
@triton.jit
def take_column(lanes, TOKEN: tl.constexpr, TOKENS: tl.constexpr, TILE: tl.constexpr):
    """One token's channels. Row lane * TOKENS + token of `lanes` holds every 16th, from channel `lane` on."""
    return extract_slice(lanes, [TOKEN, 0], [16, TILE // 16], [TOKENS, 1]).trans().reshape(TILE)


@triton.jit
def put_column(lanes, column, TOKEN: tl.constexpr, TOKENS: tl.constexpr, TILE: tl.constexpr):
    """The inverse of take_column."""
    rows = column.to(lanes.dtype).reshape(TILE // 16, 16).trans()
    return insert_slice(lanes, rows, [TOKEN, 0], [16, TILE // 16], [TOKENS, 1])
{% endmacro %}

{% macro columns(name, first=0) %}
{% set tokens = length(name) %}
{% if buffers[name].strides[-2] == 1 %}
{{ inherited(name, first) }}
{% else %}
{{ name }}_at = tl.arange(0, TILE * {{ tokens }})
{{ name }}_lanes = tl.load({{ name }}_base + {{ name }}_at{{ _mask(name, ", 0.0") }})
{{ name }}_lanes = {{ name }}_lanes.reshape(TILE // 16, 16 * {{ tokens }}).trans()
{% for token in range(first, buffers[name].shape[-1]) %}
{{ name }}{{ token }} = take_column({{ name }}_lanes, {{ token }}, {{ tokens }}, TILE)
{% endfor %}
{% endif %}
{% endmacro %}

{% macro store_columns(name, values) %}
{% set tokens = length(name) %}
{% if buffers[name].strides[-2] == 1 %}
{{ inherited(name, values) }}
{% else %}
{{ name }}_lanes = tl.zeros([16 * {{ tokens }}, TILE // 16], tl.{{ buffers[name].dtype }})
{% for value in values if value != "zero" %}
{{ name }}_lanes = put_column({{ name }}_lanes, {{ value }}, {{ loop.index0 }}, {{ tokens }}, TILE)
{% endfor %}
{{ name }}_at = tl.arange(0, TILE * {{ tokens }})
tl.store({{ name }}_base + {{ name }}_at, {{ name }}_lanes.trans().reshape(TILE * {{ tokens }}){{ _mask(name) }})
{% endif %}
{% endmacro %}

{% macro _mask(name, other="") %}
{{ ", %s_at < (%s) * %s%s" % (name, channels_left(), length(name), other) if channels_left() else "" }}
{% endmacro %}
'''

TOGGLE = Toggle(
    name="trans_2d",
    claim="Take columns with plain transposes and strided slices, which leave each load and store flat.",
    ascend=ASCEND,
    requires=["cat", "align", "by_column"],
    wins_over=["align"],
    dialects=["ascend"],
)
