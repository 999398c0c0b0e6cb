"""The model's one error."""

from study.targets.protocol import CellFailure


class NotModelled(CellFailure):
    """The kernel uses something that the model cannot price. The message names it."""
