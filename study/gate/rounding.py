"""Decides whether rounding explains how a result differs from the right one, in as few calls as it can.

A right kernel returns what the baseline would for inputs that are a few last places off. So an element may
differ in proportion to its *sensitivity*: how far it moves under a nudge, over the nudge's size.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch

from study.gate.difference import Difference, TensorPair
from study.gate.elements import all_whole, largest, last_place, on_nvidia, sample
from study.gate.probe import COARSEST_UNIT, MOST_NUDGES, TIE_NUDGES, USUAL_NUDGES, Key, Probe, unit_of

_UNITS_ALLOWED = 4  # an element may differ by this many roundings, times its sensitivity
_DEVIATIONS_ALLOWED = 32  # standard deviations of measured noise; so many, because its tails are long
# A cell may round this many times as coarsely as its result's type, as a long chain of atomics does.
_MOST_NOISE = 16
_TF32_UNIT = 2.0**-9  # TF32 truncates both factors of a product
# Tensor cores truncate their running sums, and keep fewer bits for float8.
_TENSOR_CORE_UNIT = 2.0**-15
# A value that a nudge changes entirely is only rounding noise around zero. It may differ by this share of the
# result's median magnitude.
_AS_GOOD_AS_ZERO = 2.0**-11
# Caps an element's allowance at this share of its value, its move or its row's typical value, whichever is
# largest. Rounding stays below that, and an error from a race does not.
_MOST_SHARE = 0.25
_MOST_EXCUSED_BY_ROW = 0.02  # the share of elements that may pass only by their row's sensitivity
_RARE = 0.002  # if at most this share of the elements is off, more nudges are tried
# If ties cause all the differences, at most these shares of them are still unexplained before and after
# `MOST_NUDGES`. If more are, nudging stops.
_LEFT_BY_FEW_NUDGES, _LEFT_BY_MORE_NUDGES = 0.7, 0.35
_ROUNDED_GAP = 3  # integers that differ by at most this are taken for rounded floats, and others for indices
_MOST_HALFWAY = 0.02  # the share of rounded values that may lie halfway between two integers
_NEAR_MISS = 4  # up to this many times the allowance, the message suggests --tolerance
_LEAST_BIAS = 1e-4  # a mean relative difference below this always passes
_FEWEST_FOR_BIAS = 16  # elements
_ROW_SAMPLES = 128


@dataclass(frozen=True)
class Probes:
    """The probes of a cell and of the baseline, with what decides how much rounding to allow."""

    cell: Probe
    baseline: Probe
    right_unit: float  # the unit of the coarsest input from which the right values were computed
    has_reference: bool  # the right values are a reference's, so the baseline may be wrong
    multiplies_matrices: bool

    @property
    def nudged(self) -> Probe:
        """The probe that measures sensitivity: the baseline's, or the cell's if there is a reference."""
        return self.cell if self.has_reference else self.baseline


class Rounding:
    """Judges one result. It starts strict, and measures more only while a difference is unexplained."""

    def __init__(self, key: Key, pair: TensorPair, probes: Probes) -> None:
        self._key, self._pair, self._probes, self._nudged = key, pair, probes, probes.nudged
        self._whole = all_whole(pair.want) and all_whole(pair.got)  # integers, or floats that hold them
        self._dtype = max(pair.got.dtype, pair.want.dtype, key=lambda each: unit_of([each]))
        self._bias = 0.0 if self._whole else _bias(pair)
        self._unit, inputs = min(unit_of([self._dtype]), COARSEST_UNIT), probes.cell.input_unit
        if inputs != probes.right_unit:  # the inputs themselves differ, by the coarser type's rounding
            self._unit = max(self._unit, inputs, probes.right_unit)
        # A nudge of float8 is so large that a function's curvature looks like noise. So for float8 the noise
        # is measured only in matrix products, which need it.
        self._measurable = inputs <= COARSEST_UNIT or probes.multiplies_matrices
        self._most_noise = max(_MOST_NOISE * self._unit, inputs)
        if on_nvidia(pair.got) and probes.multiplies_matrices:
            self._unit = max(self._unit, COARSEST_UNIT if inputs > COARSEST_UNIT else _TENSOR_CORE_UNIT)
        self._noise = 0.0  # the measured rounding, as a unit. The larger of this and `_unit` counts.

    def unexplained(self) -> Difference | None:
        """The difference that is left after all measuring, or None if the result passes."""
        found = self._compare()
        while found and found.gap < math.inf and self._nudged.nudges < USUAL_NUDGES:
            found = self._after_a_nudge()
        coarse = False
        if found and self._measurable and not self._whole and self._key in self._nudged.moves:
            found, coarse = self._with_noise(found)
        rare = max(USUAL_NUDGES, _RARE * self._pair.got.numel())  # nudges may cancel in so many elements
        while (
            found and 0 < found.count <= rare and found.gap < math.inf and self._nudged.nudges < MOST_NUDGES
        ):
            found = self._after_a_nudge()
        if found and self._whole and found.gap < math.inf:
            found = self._after_breaking_ties(found)
        if found and not self._whole and found.excess < math.inf:
            times = f"{found.excess:,.{int(found.excess < 10)}f}" if found.excess < 1e6 else "over a million"
            found.size = f", {times} times what rounding explains"
            if coarse or (found.excess <= _NEAR_MISS and abs(self._bias) <= self._most_bias()):
                found.size += f". If it trades accuracy for speed, set --tolerance {2 * found.share():.1g}"
        return found

    def _after_breaking_ties(self, found: Difference | None) -> Difference | None:
        """For whole numbers: keeps nudging while that explains more differences, as it does at ties."""
        unequal = Difference(self._pair)
        for start, gap, _, _ in self._pair.unequal_pieces(None):
            unequal.add(start, gap, torch.zeros_like(gap))
        if unequal.gap <= _ROUNDED_GAP and unequal.count > _MOST_HALFWAY * self._pair.got.numel():
            return found  # too many to lie halfway between two integers: the scale may be wrong
        while found and (nudges := self._nudged.nudges) < TIE_NUDGES:
            left = _LEFT_BY_FEW_NUDGES if nudges < MOST_NUDGES else _LEFT_BY_MORE_NUDGES
            if found.count > max(USUAL_NUDGES, left * unequal.count):
                break
            found = self._after_a_nudge()
        return found

    def _after_a_nudge(self) -> Difference | None:
        self._nudged.nudge()
        return self._compare()

    def _with_noise(self, found: Difference) -> tuple[Difference | None, bool]:
        """Compares again, allowing for the rounding that is measured inside the work.

        That can be coarser than the result's type, as when attention rounds its weights to 16 bits. The
        second value is true if the cell's own rounding explains the difference, but is too coarse to allow.
        """
        probes, most = self._probes, self._most_noise
        too_large = found.excess * self._unit > _NEAR_MISS * max(most, COARSEST_UNIT)
        if too_large or abs(self._bias) > max(2 * self._unit, _TF32_UNIT):
            return found, False
        sensitivity, units = (
            sample(self._nudged.moves[self._key]) / self._nudged.step,
            _DEVIATIONS_ALLOWED / _UNITS_ALLOWED,
        )
        trusted = on_nvidia(self._pair.got) or not probes.has_reference  # NVIDIA's default is TF32
        theirs = min(
            units * probes.baseline.noise(self._key, sensitivity), max(most, _TF32_UNIT) if trusted else most
        )
        self._noise = theirs
        if not self._compare():
            return None, False
        ours = units * probes.cell.noise(self._key, sensitivity)
        self._noise = min(ours, 2 * COARSEST_UNIT)
        coarse = ours > most and not self._compare()
        self._noise = max(theirs, min(ours, most))
        return self._compare(), coarse

    def _most_bias(self) -> float:
        """The mean relative difference that passes. Truncation causes some, though less than a last place."""
        return max(2 * self._unit, min(4 * self._noise, _TF32_UNIT), _LEAST_BIAS)

    def _compare(self) -> Difference | None:
        """Compares every element with its allowance, given the nudges and the noise measured so far."""
        pair, moves, zero = self._pair, self._nudged.moves.get(self._key), 0.0
        if moves is not None:
            zero = _AS_GOOD_AS_ZERO * float(
                sample(pair.want)[sample(moves) > 0].abs().nanmedian().nan_to_num(0, 0)
            )
        # Two tallies: elements beyond the allowance of their row's sensitivity, and beyond that of their own.
        beyond_row, beyond_own = Difference(pair), Difference(pair)
        for start, gap, want, move in pair.unequal_pieces(moves):
            if self._whole:
                if self._nudged.nudges >= TIE_NUDGES:  # in a three-way tie, nudges may miss an outcome
                    move = move.amax(1, keepdim=True).where(move > 0, 0)
                beyond_row.add(start, gap, move * (1 + 2 * COARSEST_UNIT))  # moves are rounded to bfloat16
                continue
            value, share = want.abs().nan_to_num(0, 0), _UNITS_ALLOWED * max(self._unit, self._noise)
            place = last_place(value, self._dtype)
            flip = last_place(value, self._nudged.results[self._key].dtype)  # smaller moves are only rounding
            size = value.maximum(move.where(move > flip, 0) / self._nudged.step)
            most = max(_MOST_SHARE, 4 * _UNITS_ALLOWED * self._unit) * value.maximum(move).maximum(
                _typical_in_row(value, move)
            )
            place += zero * (value <= 4 * move)
            # Nudges can cancel in one element, so its row's sensitivity counts too.
            beyond_row.add(
                start, gap, place + most.minimum(share * size.maximum(_typical_in_row(size, move)))
            )
            # But large neighbours must not hide a fault in many values that are merely small.
            beyond_own.add(start, gap.where((move > 0) & (size <= 1.5 * value), 0), place + share * size)
        if beyond_row.count or beyond_own.count > _MOST_EXCUSED_BY_ROW * pair.got.numel():
            return beyond_row if beyond_row.count else beyond_own
        if (excess := abs(self._bias) / self._most_bias()) > 1:
            return Difference(pair, excess=excess, gap=abs(self._bias) * largest(pair.want), bias=self._bias)
        return None


def _typical_in_row(values: torch.Tensor, move: torch.Tensor) -> torch.Tensor:
    """Each row's upper quartile. Only elements that moved count, which leaves out a mask's constants."""
    some = slice(None, None, values.shape[1] // _ROW_SAMPLES | 1)
    moved = values[:, some].masked_fill(move[:, some] == 0, torch.nan)
    return moved.nanquantile(0.75, dim=1, keepdim=True, interpolation="lower").nan_to_num(0)


def _bias(pair: TensorPair) -> float:
    """The mean relative difference, which a wrong scale causes. It is 0 if chance can explain it."""
    got, want = sample(pair.got), sample(pair.want)
    if pair.got.is_floating_point():
        want = want.to(pair.got.dtype).double()
    judged = (want != 0) & want.isfinite() & got.isfinite()
    if pair.undefined is not None:
        judged &= sample(pair.undefined) == 0
    if judged.sum() < _FEWEST_FOR_BIAS:
        return 0.0
    # Leave out the commonest value, which may be a mask's constant, and the smaller half, which may be noise.
    if (others := judged & (want != want[judged].mode().values)).sum() >= _FEWEST_FOR_BIAS:
        judged = others
    judged &= want.abs() >= want[judged].abs().median()
    shares = got[judged] / want[judged] - 1
    mean, error = float(shares.mean()), float(shares.std()) / math.sqrt(len(shares))
    return mean if abs(mean) > 5 * error else 0.0
