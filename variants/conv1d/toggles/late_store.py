"""Overwrite the state last.

No load may move above a store that might alias it, so weights read after the state's store cost one more
trip to memory. Once the output is stored, every load has also arrived: on an H100, overwriting state that
was still being fetched cost up to 15% in the token-major layout.
"""

from variants import Toggle

CUDA = """
{% macro update_tile() %}
{{ locate(["x", "state", "weight", "bias", "out"]) }}
{% set reading, overwriting = split(join, at="before_overwrite") %}

{{ reading }}
# It is stored last, once every load has arrived.
{{ "" if is_set("out0") else convolve() }}

{{ overwriting }}
{% endmacro %}
"""

TOGGLE = Toggle(
    name="late_store",
    claim="Store the output before the state, so that all of a program's loads are in flight together.",
    dialects=["cuda"],
    cuda=CUDA,
)
