"""Keep align's flat loads and stores flat, in the tutorial's own layout."""

from variants import Toggle

# The compiler pushes a reshape back into an unmasked access, which makes one short burst per channel. It
# cannot do that through a mask, and it cannot fold away a mask that depends on a run-time value.
ASCEND = """
{% macro channels_left() %}dim - start{% endmacro %}
"""

TOGGLE = Toggle(
    name="flat_load",
    claim="Mask every access by a run-time dim, so that the compiler leaves it one flat transfer.",
    ascend=ASCEND,
    requires=["align"],
    dialects=["ascend"],
)
