"""Transpose the weights when the model is loaded. The caller must keep them that way."""

from variants import Toggle

TOGGLE = Toggle(
    name="weights_t",
    claim="Store the weights as (width, dim), transposed once ahead of time.",
    layouts={"weight": (1, 0)},
)
