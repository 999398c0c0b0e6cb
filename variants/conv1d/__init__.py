"""The built-in family: one decoding step of a causal depthwise convolution."""

from variants.conv1d.family import FAMILY

__all__ = ["FAMILY"]
