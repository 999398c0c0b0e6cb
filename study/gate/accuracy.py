"""Passes a result that differs from the baseline's, if it is no less accurate.

Both are measured against `precise`: the baseline's result when it runs in a wider type.
"""

import torch

from study.gate.difference import TensorPair
from study.gate.elements import gaps, in_rows, largest, last_place, numbers, sample
from study.gate.probe import USUAL_NUDGES, Key, Probe, unit_of

_MOST_SHARE = 0.25  # rounding cannot explain a relative difference above this
# A cell's total and worst errors may be this many times the baseline's, since rounding errors vary by chance.
_TOTAL_ERROR_RATIO, _WORST_ERROR_RATIO = 1.5, 2.0
_NOISE_RATIO = 16  # two amounts of rounding noise may differ by this factor
_AS_GOOD_AS_ZERO = 0.01  # a precise result below this share of the rounded one counts as zero
_QUANTILES = (0.5, 0.9, 0.99)
_ROW_QUANTILE = 0.9
_FEWEST_FOR_QUANTILES = 1000


def is_near(got: torch.Tensor, want: torch.Tensor) -> bool:
    """Whether the two are close enough that rounding could explain the difference."""
    ours, theirs = sample(got), sample(want)
    judged = theirs.isfinite()
    return bool((ours - theirs)[judged].norm() <= _MOST_SHARE * theirs[judged].norm())


def may_be_noise(pair: TensorPair, moves: torch.Tensor | None) -> bool:
    """Whether both results may be only rounding noise.

    That is so if a nudge moves the right values by half their size or more, and the cell's values are not
    much larger than they are.
    """
    if moves is None or not largest(pair.got) <= _NOISE_RATIO * largest(pair.want):
        return False
    return bool(sample(moves).median() >= sample(pair.want).abs().median() / 2)


def is_noise(pair: TensorPair, precise: torch.Tensor) -> bool:
    """Whether the exact result is zero, as is the gradient of a bias that is added before a norm."""
    return bool(sample(precise).norm() <= _AS_GOOD_AS_ZERO * sample(pair.want).norm())


def is_noise_around_zero(key: Key, got: torch.Tensor, cell: Probe) -> bool:
    """For a right result of all zeros: whether the cell's values are only rounding noise.

    They must be tiny, and a nudge must move them by half their size or more.
    """
    if not largest(got) <= _NOISE_RATIO * unit_of([got.dtype]):
        return False
    while cell.nudges < USUAL_NUDGES:
        cell.nudge()
    return key in cell.moves and bool(sample(cell.moves[key]).norm() >= sample(got).norm() / 2)


def is_no_less_accurate(pair: TensorPair, precise: torch.Tensor, moves: torch.Tensor) -> bool:
    """Whether the cell is about as close to `precise` as the baseline is.

    If the baseline is far from `precise`, its code did not work in the wider type, and nothing passes.
    """
    if pair.undefined is not None or not is_near(pair.want, precise):
        return False
    if not (sample(pair.want) - sample(precise)).nan_to_num(0).norm() <= _NOISE_RATIO * sample(moves).norm():
        return False  # the wider type changed the result far more than a nudge does: that is not rounding
    return _is_as_accurate_overall(pair, precise) and _is_as_accurate_by_row(pair, precise)


def _is_as_accurate_overall(pair: TensorPair, precise: torch.Tensor) -> bool:
    """Compares the total error, and then quantiles of the relative error.

    The total alone would miss a fault in small values that lie among large ones.
    """
    judged = sample(precise).isfinite() & sample(pair.want).isfinite()
    exact, got, want = (sample(each)[judged] for each in (precise, pair.got, pair.want))
    ours, theirs = (got - exact).abs(), (want - exact).abs()
    if not ours.norm() <= _TOTAL_ERROR_RATIO * theirs.norm():
        return False
    if (nonzero := exact != 0).sum() < _FEWEST_FOR_QUANTILES:
        return True
    quantiles = torch.tensor(_QUANTILES, dtype=torch.float64)
    our_shares, their_shares = (
        (errors / exact.abs())[nonzero].quantile(quantiles) for errors in (ours, theirs)
    )
    return bool(
        (our_shares <= _WORST_ERROR_RATIO * their_shares + torch.finfo(pair.want.dtype).eps / 2).all()
    )


def _is_as_accurate_by_row(pair: TensorPair, precise: torch.Tensor) -> bool:
    """Whether no error of the cell is far above the baseline's worst in the same row."""
    for _, (got, want, exact) in in_rows(pair.got, pair.want, precise):
        worst = gaps(want, exact).nan_to_num(0, 0).amax(1, keepdim=True)
        # The baseline may be nearly exact in one row by luck, so allow the relative error of most rows too.
        size = numbers(want)[0].abs().nan_to_num(0, 0).amax(1, keepdim=True).to(worst.dtype)
        worst = worst.maximum(
            size * (worst / size).nan_to_num(0, 0).quantile(_ROW_QUANTILE).clamp(max=_MOST_SHARE)
        )
        allowed = _WORST_ERROR_RATIO * worst + last_place(numbers(want)[0], want.dtype)
        if ((gaps(got, exact) > allowed) & (gaps(got, want) > 0)).any():
            return False
    return True
