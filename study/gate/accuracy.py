"""Passes a result that differs from the baseline's, if it is no less accurate.

The yardstick, `precise`, is the baseline's result when it runs in a wider type.
"""

import torch

from study.gate.difference import TensorPair
from study.gate.elements import gaps, in_rows, largest, last_place, numbers, sample
from study.gate.probe import USUAL_NUDGES, Key, Probe, unit_of

_MOST_SHARE = 0.25  # of the values' size. A larger difference is no rounding.
# A cell's errors may be this many times the baseline's, since both are partly luck.
_TYPICAL, _WORST = 1.5, 2.0
_MORE_NOISE = 16  # two amounts of rounding noise may differ by this factor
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
    """Whether a nudge changes the right values entirely, and the cell's are about as small."""
    if moves is None or not largest(pair.got) <= _MORE_NOISE * largest(pair.want):
        return False
    return bool(sample(moves).median() >= sample(pair.want).abs().median() / 2)


def is_noise(pair: TensorPair, precise: torch.Tensor) -> bool:
    """Whether the result is zero but for rounding, as the gradient of a bias before a norm is."""
    return bool(sample(precise).norm() <= _AS_GOOD_AS_ZERO * sample(pair.want).norm())


def is_noise_around_zero(key: Key, got: torch.Tensor, cell: Probe) -> bool:
    """Where the right values are all 0: the cell's are tiny, and a nudge changes them entirely."""
    if not largest(got) <= _MORE_NOISE * unit_of([got.dtype]):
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
    if not (sample(pair.want) - sample(precise)).nan_to_num(0).norm() <= _MORE_NOISE * sample(moves).norm():
        return False  # the wider type changed far more than a nudge does, so more than the rounding
    return _overall(pair, precise) and _in_every_row(pair, precise)


def _overall(pair: TensorPair, precise: torch.Tensor) -> bool:
    """Compares the total error, and then the relative errors, so that large values hide no fault."""
    judged = sample(precise).isfinite() & sample(pair.want).isfinite()
    exact, got, want = (sample(each)[judged] for each in (precise, pair.got, pair.want))
    ours, theirs = (got - exact).abs(), (want - exact).abs()
    if not ours.norm() <= _TYPICAL * theirs.norm():
        return False
    if (sized := exact != 0).sum() < _FEWEST_FOR_QUANTILES:
        return True
    quantiles = torch.tensor(_QUANTILES, dtype=torch.float64)
    our_shares, their_shares = (
        (errors / exact.abs())[sized].quantile(quantiles) for errors in (ours, theirs)
    )
    return bool((our_shares <= _WORST * their_shares + torch.finfo(pair.want.dtype).eps / 2).all())


def _in_every_row(pair: TensorPair, precise: torch.Tensor) -> bool:
    """Whether no error of the cell is far above the baseline's worst in the same row."""
    for _, (got, want, exact) in in_rows(pair.got, pair.want, precise):
        worst = gaps(want, exact).nan_to_num(0, 0).amax(1, keepdim=True)
        # The baseline may be nearly exact in one row by luck, so allow the relative error of most rows too.
        size = numbers(want)[0].abs().nan_to_num(0, 0).amax(1, keepdim=True).to(worst.dtype)
        worst = worst.maximum(
            size * (worst / size).nan_to_num(0, 0).quantile(_ROW_QUANTILE).clamp(max=_MOST_SHARE)
        )
        allowed = _WORST * worst + last_place(numbers(want)[0], want.dtype)
        if ((gaps(got, exact) > allowed) & (gaps(got, want) > 0)).any():
            return False
    return True
