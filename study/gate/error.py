"""How far a result that passed the gate is from the right one."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch

from study.gate.elements import dense, sample
from study.targets.protocol import Fact

# Summing float32 in another order changes the result by many last places. A narrower result is rounded once
# at the end, which hides that.
_PLACES_IN_A_WIDE_TYPE = 16


@dataclass(frozen=True, order=True)
class RelativeError:
    """`size` is a result's error, and `rounding` is the error that its type alone may explain.

    Both are relative to the right values' root mean square.
    """

    size: float
    rounding: float


def error_of(
    got: torch.Tensor, want: torch.Tensor, unjudged: torch.Tensor | None = None
) -> RelativeError | None:
    """The root mean square of the differences over that of the right values, for floats."""
    if not (got.is_floating_point() and want.is_floating_point() and got.numel() == want.numel()):
        return None
    ours, right = sample(dense(got)), sample(dense(want))
    judged = ours.isfinite() & right.isfinite()
    if unjudged is not None:
        judged &= sample(dense(unjudged)) == 0
    if not (size := float(right[judged].norm())):
        return None
    rounding = torch.finfo(got.dtype).eps * (_PLACES_IN_A_WIDE_TYPE if got.element_size() > 2 else 1 / 2)
    return RelativeError(float((ours - right)[judged].norm()) / size, rounding)


def error_facts(errors: Iterable[RelativeError | None], source: str) -> tuple[Fact, ...]:
    """The error of the worst result, for the report. `source` names what gave the right results."""
    if not (worst := max(filter(None, errors), default=None)):
        return ()
    return Fact("error", worst.size, f"against {source}"), Fact("rounding", worst.rounding, "")
