"""Mask a padded row's state instead of branching around the row.

Behind a branch, the loads of x and the weights wait for the slot's index, which they do not need. Loading
them above the branch does not help, because the assembler moves them back down.
"""

from variants import Toggle

CUDA = """
{% macro update_row() %}
{% if "indices" in buffers %}
{{ before_reading() }}
slot = tl.load(indices_ptr + {{ step("indices", "token", "row") }}).to(tl.int64)
live = (slot >= 0) & (slot < slots)
state_channels = tl.where(live, {{ channels_left() or "TILE" }}, 0)  # a padded row has no state
{{ each_tile(update_tile()) }}
{% else %}
{{ inherited() }}
{% endif %}
{% endmacro %}

{% macro channels_of(name) %}{{ "state_channels" if name == "state" and "indices" in buffers else inherited(name) }}{% endmacro %}

{% macro activate(value) %}
{{ inherited(value) }}
{{ "%s = tl.where(live, %s, 0.0)" % (value, value) if "indices" in buffers else "" }}
{% endmacro %}
"""

TOGGLE = Toggle(
    name="branchless",
    claim="Mask a padded row instead of branching, so that x and the weights load with the slot's index.",
    dialects=["cuda"],
    requires=["align"],
    cuda=CUDA,
)
