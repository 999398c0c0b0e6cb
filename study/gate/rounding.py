"""Whether rounding explains how a result differs from the right one, with as few calls as that takes.

A right kernel returns what the baseline would for inputs that are a few last places off. So an element may
differ in proportion to its *swing*: how far it moves under a nudge, over the nudge's size.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch

from study.gate.difference import Difference, Pair
from study.gate.elements import all_whole, largest, last_place, on_nvidia, sample
from study.gate.probe import COARSEST_UNIT, MOST_NUDGES, TIE_NUDGES, USUAL_NUDGES, Key, Probe, unit_of

_UNITS_ALLOWED = 4
_DEVIATIONS_ALLOWED = 32  # of measured noise, whose tails are long
# A cell may round this many times as coarsely as its result's type, as a long chain of atomics does.
_MOST_NOISE = 16
_TF32_UNIT = 2.0**-9  # it truncates both factors
# Tensor cores truncate their running sums, and keep fewer bits for float8.
_TENSOR_CORE_UNIT = 2.0**-15
# A value that a nudge changes entirely is zero but for rounding. It may be this share of a usual one.
_AS_GOOD_AS_ZERO = 2.0**-11
# Rounding stays within this share of a row's values, or of what a nudge does. A race does not.
_MOST_SHARE = 0.25
_MOST_HELPED = 0.02  # the share of elements that may pass only by their row's swing
_RARE = 0.002
_LEFT_BY_FEW_NUDGES, _LEFT_BY_MORE_NUDGES = 0.7, 0.35  # the most of the differences, if all are at ties
_ROUNDED_GAP, _MOST_HALFWAY = 3, 0.02  # larger gaps are those of indices
_NEAR_MISS = 4
_LEAST_LEAN, _FEWEST_THAT_LEAN = 1e-4, 16
_ROW_SAMPLES = 128


@dataclass(frozen=True)
class Probes:
    """`right_unit` is that of the coarsest input from which the right values were computed."""

    cell: Probe
    baseline: Probe
    right_unit: float
    referred: bool  # the right values are a reference's, so the baseline may be wrong
    multiplies_matrices: bool

    @property
    def swing(self) -> Probe:
        return self.cell if self.referred else self.baseline


class Rounding:
    def __init__(self, key: Key, pair: Pair, probes: Probes) -> None:
        self._key, self._pair, self._probes, self._swing = key, pair, probes, probes.swing
        self._whole = all_whole(pair.want) and all_whole(pair.got)  # integers, or floats that hold them
        self._dtype = max(pair.got.dtype, pair.want.dtype, key=lambda each: unit_of([each]))
        self._lean = 0.0 if self._whole else _lean(pair)
        self._unit, inputs = min(unit_of([self._dtype]), COARSEST_UNIT), probes.cell.input_unit
        if inputs != probes.right_unit:  # the inputs themselves differ, by the coarser type's rounding
            self._unit = max(self._unit, inputs, probes.right_unit)
        # The nudges of float8 are so large that a curve passes for noise. Only products need that measured.
        self._measurable = inputs <= COARSEST_UNIT or probes.multiplies_matrices
        self._most_noise = max(_MOST_NOISE * self._unit, inputs)
        if on_nvidia(pair.got) and probes.multiplies_matrices:
            self._unit = max(self._unit, COARSEST_UNIT if inputs > COARSEST_UNIT else _TENSOR_CORE_UNIT)
        self._noise = 0.0  # a coarser unit that was measured

    def unexplained(self) -> Difference | None:
        found = self._compare()
        while found and found.gap < math.inf and self._swing.nudges < USUAL_NUDGES:
            found = self._after_a_nudge()
        coarse = False
        if found and self._measurable and not self._whole and self._key in self._swing.moves:
            found, coarse = self._with_noise(found)
        rare = max(USUAL_NUDGES, _RARE * self._pair.got.numel())  # in so many, the nudges may have cancelled
        while found and 0 < found.count <= rare and found.gap < math.inf and self._swing.nudges < MOST_NUDGES:
            found = self._after_a_nudge()
        if found and self._whole and found.gap < math.inf:
            found = self._apart_from_ties(found)
        if found and not self._whole and found.excess < math.inf:
            times = f"{found.excess:,.{int(found.excess < 10)}f}" if found.excess < 1e6 else "over a million"
            found.size = f", {times} times what rounding explains"
            if coarse or (found.excess <= _NEAR_MISS and abs(self._lean) <= self._most_lean()):
                found.size += f". If it trades accuracy for speed, set --tolerance {2 * found.share():.1g}"
        return found

    def _apart_from_ties(self, found: Difference | None) -> Difference | None:
        """At ties, a few nudges explain many of the differences, and more explain more."""
        unequal = Difference(self._pair)
        for start, gap, _, _ in self._pair.unequal_pieces(None):
            unequal.add(start, gap, torch.zeros_like(gap))
        if unequal.gap <= _ROUNDED_GAP and unequal.count > _MOST_HALFWAY * self._pair.got.numel():
            return found  # too many to lie halfway between two integers: the scale may be wrong
        while found and (nudges := self._swing.nudges) < TIE_NUDGES:
            left = _LEFT_BY_FEW_NUDGES if nudges < MOST_NUDGES else _LEFT_BY_MORE_NUDGES
            if found.count > max(USUAL_NUDGES, left * unequal.count):
                break
            found = self._after_a_nudge()
        return found

    def _after_a_nudge(self) -> Difference | None:
        self._swing.nudge()
        return self._compare()

    def _with_noise(self, found: Difference) -> tuple[Difference | None, bool]:
        """Work may round more coarsely inside than its result's type shows, as attention does its weights.

        Also returns whether the cell's own rounding would explain the rest, were it not too coarse.
        """
        probes, most = self._probes, self._most_noise
        too_large = found.excess * self._unit > _NEAR_MISS * max(most, COARSEST_UNIT)
        if too_large or abs(self._lean) > max(2 * self._unit, _TF32_UNIT):
            return found, False
        swing, units = (
            sample(self._swing.moves[self._key]) / self._swing.step,
            _DEVIATIONS_ALLOWED / _UNITS_ALLOWED,
        )
        trusted = on_nvidia(self._pair.got) or not probes.referred  # there, TF32 is Triton's default
        theirs = min(
            units * probes.baseline.noise(self._key, swing), max(most, _TF32_UNIT) if trusted else most
        )
        self._noise = theirs
        if not self._compare():
            return None, False
        ours = units * probes.cell.noise(self._key, swing)
        self._noise = min(ours, 2 * COARSEST_UNIT)
        coarse = ours > most and not self._compare()
        self._noise = max(theirs, min(ours, most))
        return self._compare(), coarse

    def _most_lean(self) -> float:
        """Truncation does lean, by less than a last place."""
        return max(2 * self._unit, min(4 * self._noise, _TF32_UNIT), _LEAST_LEAN)

    def _compare(self) -> Difference | None:
        pair, moves, zero = self._pair, self._swing.moves.get(self._key), 0.0
        if moves is not None:
            zero = _AS_GOOD_AS_ZERO * float(
                sample(pair.want)[sample(moves) > 0].abs().nanmedian().nan_to_num(0, 0)
            )
        strays, helped = Difference(pair), Difference(pair)
        for start, gap, want, move in pair.unequal_pieces(moves):
            if self._whole:
                if self._swing.nudges >= TIE_NUDGES:  # where three tie, not every choice may have been seen
                    move = move.amax(1, keepdim=True).where(move > 0, 0)
                strays.add(start, gap, move * (1 + 2 * COARSEST_UNIT))  # a move is kept in bfloat16
                continue
            value, share = want.abs().nan_to_num(0, 0), _UNITS_ALLOWED * max(self._unit, self._noise)
            place = last_place(value, self._dtype)
            flip = last_place(value, self._swing.results[self._key].dtype)  # so small a move says nothing
            size = value.maximum(move.where(move > flip, 0) / self._swing.step)
            most = max(_MOST_SHARE, 4 * _UNITS_ALLOWED * self._unit) * value.maximum(move).maximum(
                _usual(value, move)
            )
            place += zero * (value <= 4 * move)
            # Nudges can cancel in one element, so its row's swing counts too.
            strays.add(start, gap, place + most.minimum(share * size.maximum(_usual(size, move))))
            # But large neighbours must not hide a fault in many values that are merely small.
            helped.add(start, gap.where((move > 0) & (size <= 1.5 * value), 0), place + share * size)
        if strays.count or helped.count > _MOST_HELPED * pair.got.numel():
            return strays if strays.count else helped
        if (excess := abs(self._lean) / self._most_lean()) > 1:
            return Difference(pair, excess=excess, gap=abs(self._lean) * largest(pair.want), lean=self._lean)
        return None


def _usual(values: torch.Tensor, move: torch.Tensor) -> torch.Tensor:
    """Each row's upper quartile among the elements that moved, which leaves out a mask's constants."""
    some = slice(None, None, values.shape[1] // _ROW_SAMPLES | 1)
    moved = values[:, some].masked_fill(move[:, some] == 0, torch.nan)
    return moved.nanquantile(0.75, dim=1, keepdim=True, interpolation="lower").nan_to_num(0)


def _lean(pair: Pair) -> float:
    """By what share the values are surely larger. Rounding errs both ways, but a wrong scale does not."""
    got, want = sample(pair.got), sample(pair.want)
    if pair.got.is_floating_point():
        want = want.to(pair.got.dtype).double()
    judged = (want != 0) & want.isfinite() & got.isfinite()
    if pair.undefined is not None:
        judged &= sample(pair.undefined) == 0
    if judged.sum() < _FEWEST_THAT_LEAN:
        return 0.0
    # A value that fills the result is a mask's, and the small ones may be noise around zero.
    if (others := judged & (want != want[judged].mode().values)).sum() >= _FEWEST_THAT_LEAN:
        judged = others
    judged &= want.abs() >= want[judged].abs().median()
    shares = got[judged] / want[judged] - 1
    mean, error = float(shares.mean()), float(shares.std()) / math.sqrt(len(shares))
    return mean if abs(mean) > 5 * error else 0.0
