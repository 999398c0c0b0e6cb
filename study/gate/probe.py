"""Measures how a cell rounds, by calling it again on nudged inputs."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Mapping

import torch

from study.gate.elements import dense, gaps, in_rows, last_place, sample
from study.gate.observation import Disturbance, InputEdit, Nudge, Observation, Observe
from study.targets.protocol import OutOfMemory

# Sums of float32 in another order, and its fast exp and log, differ by several last places.
_FINEST_UNIT = 2.0**-20
# That of bfloat16. Results of float8 are computed in a wider type, and rounded once.
COARSEST_UNIT = 2.0**-8
_FINEST_STEP = 2.0**-12
# How many nudges are tried: for any difference, for a few stray elements, and for results of whole numbers,
# where it can take long until every tie has been broken both ways.
USUAL_NUDGES, MOST_NUDGES, TIE_NUDGES = 4, 16, 64

Key = int | str  # a result's position if it is returned, and else its name
ResultTensors = Mapping[Key, torch.Tensor]
NudgeSeries = Mapping[Key, list[torch.Tensor]]


def unit_of(types: Iterable[torch.dtype]) -> float:
    """The largest relative error of one rounding to the coarsest of the types."""
    return max([_FINEST_UNIT, *(torch.finfo(each).eps / 2 for each in types if each.is_floating_point)])


def results_of(observed: Observation, like: ResultTensors | None = None) -> ResultTensors:
    """The returned and the changed tensors. With `like`, only those that it has too, at the same size."""
    found: list[tuple[Key, torch.Tensor]] = [
        *enumerate(observed.returned.values()),
        *observed.changed.items(),
    ]
    results = {key: dense(each) for key, each in found if like is None or key in like}
    return {key: each for key, each in results.items() if like is None or each.numel() == like[key].numel()}


class Probe:
    """Calls a cell on nudged inputs. `moves` has the furthest that each result's elements have moved."""

    def __init__(self, observe: Observe, results: ResultTensors, input_types: frozenset[torch.dtype]) -> None:
        self._observe, self.results = observe, results
        self.moves: dict[Key, torch.Tensor] = {}
        self.nudges = 0
        self.input_unit = unit_of(input_types)
        unit = min(unit_of(each.dtype for each in results.values()), COARSEST_UNIT)
        self.step = max(2 * self.input_unit, 2 * unit, _FINEST_STEP)
        # Beside narrow data, float32 holds what must be precise, such as angles, so it is nudged less.
        wide_step = self.step * _FINEST_UNIT / unit if self.input_unit >= unit else self.step
        self._nudge = functools.partial(Nudge, self.step, wide_step)

    def call(self, inputs: InputEdit) -> ResultTensors:
        """The results on changed inputs. Empty if the user's code refuses those."""
        try:
            return results_of(self._observe(Disturbance(inputs=inputs)), self.results)
        except OutOfMemory:
            raise
        except Exception:  # with no moves to go by, the gate is only stricter
            return {}

    def first_nudge(self) -> InputEdit:
        return self._nudge(0, 1)

    def nudge(self) -> None:
        """Makes one more nudged call, and updates `moves`.

        Four random directions are followed by their opposites, since one of each such pair flips a near tie.
        """
        turn, place = divmod(self.nudges, 8)
        nudge = self._nudge(4 * turn + place % 4, 1 if place < 4 else -1, self.nudges >= MOST_NUDGES)
        self.nudges += 1
        for key, result in self.call(nudge).items():
            if key not in self.moves:
                self.moves[key] = torch.zeros_like(self.results[key], dtype=torch.bfloat16)
            for _, (before, after, move) in in_rows(self.results[key], result, self.moves[key]):
                # An input that left its domain says nothing about rounding.
                move.copy_(move.maximum(gaps(before, after).bfloat16().nan_to_num(0, 0).to(move.device)))

    @functools.cached_property
    def series(self) -> NudgeSeries:
        """Samples of each result at -1, 0, 1 and 2 steps along one nudge."""
        series: dict[Key, list[torch.Tensor]] = {key: [] for key in self.results}
        for distance in (-1, 0, 1, 2):
            for key, result in (self.call(self._nudge(0, distance)) if distance else self.results).items():
                series[key].append(sample(result))
        return series

    def noise(self, key: Key, sensitivity: torch.Tensor) -> float:
        """The standard deviation of the rounding inside the work, as a share of the sampled sensitivity.

        The third difference of `series` cancels the smooth part of the result, and leaves the rounding errors
        of four calls (Moré and Wild, Estimating computational noise, 2011).
        """
        if len(line := self.series.get(key, [])) < 4:
            return 0.0
        rough = (line[3] - 3 * line[2] + 3 * line[1] - line[0]).abs()
        rough = (rough - 2 * last_place(line[1], self.results[key].dtype)).clamp(min=0) / math.sqrt(20)
        if not (judged := (sensitivity > 0) & rough.isfinite()).any():
            return 0.0
        size = sensitivity.maximum(line[1].abs())[judged]
        # Kinks, such as a relu's, spoil a few. Nine in ten of the others are within 1.64 deviations.
        return float((rough[judged] / size.clamp(min=size.median())).quantile(0.9)) / 1.64
