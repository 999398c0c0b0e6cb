"""How far rounding can move each element of a result, measured by running the work on nudged inputs."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import torch

from study.targets.elements import gaps, in_rows, sample
from study.targets.observation import Disturbance, Nudge

# Sums of float32 in another order, and its fast exp and log, differ by several last places.
FINEST_UNIT = 2.0**-20
# That of bfloat16. Results of float8 are computed in a wider type, and rounded once.
COARSEST_ARITHMETIC = 2.0**-8
_FINEST_STEP = 2.0**-12
_UNITS_ALLOWED = 4
# Rounding stays within this share of a row's values, or of what a nudge does. A race does not.
_MOST_SHARE = 0.25
_ROW_SAMPLES = 128

Results = Mapping[int | str, torch.Tensor]  # by position if returned, and else by name


def unit_of(types: Iterable[torch.dtype]) -> float:
    """The largest relative error of one rounding to the coarsest of the types."""
    return max([FINEST_UNIT, *(torch.finfo(each).eps / 2 for each in types if each.is_floating_point)])


def last_place(values: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    limits = torch.finfo(dtype)
    size = values.abs().nan_to_num(0, 0).clamp(min=limits.tiny)
    return size / size.frexp().mantissa * (limits.eps / 2)


class Swing:
    """The furthest that each element of the results has moved under the nudges tried so far."""

    def __init__(self, results: Results, input_types: frozenset[torch.dtype]) -> None:
        self.results = results
        self.moves: dict[int | str, torch.Tensor] = {}
        self.nudges = 0
        inputs = unit_of(input_types)
        outputs = min(unit_of(each.dtype for each in results.values()), COARSEST_ARITHMETIC)
        self.step = max(2 * inputs, 2 * outputs, _FINEST_STEP)
        # Beside narrow data, float32 holds what must be precise, such as angles, so it is nudged less.
        self._wide_step = self.step * FINEST_UNIT / outputs if inputs >= outputs else self.step

    def nudge(self, seed: int, distance: int) -> Disturbance:
        return Disturbance(inputs=Nudge(self.step, seed, distance, self._wide_step))

    def next_nudge(self) -> Disturbance:
        """Four directions, then their opposites, and so on: one of each pair flips a near tie."""
        turn, place = divmod(self.nudges, 8)
        self.nudges += 1
        return self.nudge(4 * turn + place % 4, 1 if place < 4 else -1)

    def add(self, nudged: Results) -> None:
        for key, result in nudged.items():
            if key not in self.moves:
                self.moves[key] = torch.zeros_like(self.results[key], dtype=torch.bfloat16)
            for _, (before, after, move) in in_rows(self.results[key], result, self.moves[key]):
                # An input that left its domain says nothing about rounding.
                move.copy_(move.maximum(gaps(before, after).bfloat16().nan_to_num(0, 0).to(move.device)))

    def noise(self, key: int | str, line: list[torch.Tensor]) -> float:
        """The rounding unit that a result shows, from its samples at -1, 0, 1 and 2 steps along one nudge.

        A third difference cancels what is smooth, and leaves the rounding of four runs (Moré and Wild,
        Estimating computational noise, 2011).
        """
        move = sample(self.moves[key])
        size = (move / self.step).maximum(line[1].abs())
        rough = (line[3] - 3 * line[2] + 3 * line[1] - line[0]).abs() / math.sqrt(20)
        judged = (move > 0) & rough.isfinite()
        if not judged.any():
            return 0.0
        shares = rough[judged] / size[judged].clamp(min=size[judged].median())
        # Nine in ten are within 1.64 deviations, so this allows ten deviations.
        return float(shares.quantile(0.9)) / 1.64 * 10 / _UNITS_ALLOWED


@dataclass(frozen=True)
class Rounding:
    """What is allowed in one result."""

    unit: float
    dtype: torch.dtype  # the coarser of the two results' types
    whole: bool  # integers, or floats that hold them
    step: float

    def allowed(self, want: torch.Tensor, move: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """For each element of some rows: the most that any may differ, and what nearly all stay within.

        The first takes in the row's swing, since nudges can cancel in one element. The second does not, so
        that large neighbours hide nothing.
        """
        if self.whole:
            reach = move * (1 + torch.finfo(torch.bfloat16).eps)
            return reach, reach
        value = want.abs().nan_to_num(0, 0)
        size = value.maximum(move / self.step)
        place = last_place(value, self.dtype)
        share = _UNITS_ALLOWED * self.unit
        most = max(_MOST_SHARE, 4 * share) * value.maximum(move).maximum(_row_median(value, move))
        return (
            place + most.minimum(share * size.maximum(_row_median(size, move))),
            place + most.minimum(share * size),
        )


def _row_median(values: torch.Tensor, move: torch.Tensor) -> torch.Tensor:
    """Among the elements that moved, which leaves out a mask's constants."""
    some = slice(None, None, values.shape[1] // _ROW_SAMPLES | 1)
    moved = values[:, some].masked_fill(move[:, some] == 0, torch.nan)
    return moved.nanquantile(0.5, dim=1, keepdim=True, interpolation="lower").nan_to_num(0)


def lean(got: torch.Tensor, want: torch.Tensor, ignored: torch.Tensor | None) -> float:
    """By what share the values are surely larger. Rounding errs both ways, but a wrong scale does not."""
    ours, theirs = sample(got), sample(want)
    if got.is_floating_point():
        theirs = theirs.to(got.dtype).double()
    judged = (theirs != 0) & theirs.isfinite() & ours.isfinite()
    if ignored is not None:
        judged &= sample(ignored) == 0
    if judged.sum() < 16:
        return 0.0
    # The small ones may be noise around zero, and a value that fills the result is a mask's.
    common = theirs == theirs[judged].mode().values
    if (judged & ~common).sum() >= 16:
        judged &= ~common
    judged &= theirs.abs() >= theirs[judged].abs().median()
    shares = ours[judged] / theirs[judged] - 1
    mean = float(shares.mean())
    return mean if abs(mean) > 5 * float(shares.std()) / math.sqrt(len(shares)) else 0.0
