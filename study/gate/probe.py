"""Measures how a cell rounds, by calling it again on nudged inputs."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Mapping

import torch

from study.gate.elements import dense, gaps, in_rows, last_place, sample
from study.gate.observation import Disturbance, InputEdit, Nudge, Observation, Observe
from study.targets.protocol import OutOfMemory

# No unit is taken to be finer than this, because in float32 a reordered sum, or a fast exp or log, is off by
# several last places.
_FINEST_UNIT = 2.0**-20
# The unit of bfloat16. It serves float8 results too, as they are computed in a wider type and rounded once.
COARSEST_UNIT = 2.0**-8
_FINEST_STEP = 2.0**-12
# The limits on nudges: for any difference; if only a few elements are still off; and for results of whole
# numbers, where it can take many nudges to break every tie both ways.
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
        # Where other inputs are narrow, float32 ones need their precision (angles, say), and get a smaller
        # step.
        wide_step = self.step * _FINEST_UNIT / unit if self.input_unit >= unit else self.step
        self._nudge = functools.partial(Nudge, self.step, wide_step)

    def call(self, inputs: InputEdit) -> ResultTensors:
        """The results on changed inputs. Empty if the user's code refuses those."""
        try:
            return results_of(self._observe(Disturbance(inputs=inputs)), self.results)
        except OutOfMemory:
            raise
        except Exception:  # safe to ignore: without moves, the gate allows less
            return {}

    def first_nudge(self) -> InputEdit:
        return self._nudge(0, 1)

    def nudge(self) -> None:
        """Makes one more nudged call, and updates `moves`.

        Nudges come in rounds of eight: four random directions, and then their opposites. If two values nearly
        tie, a direction or its opposite is likely to swap them.
        """
        turn, place = divmod(self.nudges, 8)
        nudge = self._nudge(4 * turn + place % 4, 1 if place < 4 else -1, self.nudges >= MOST_NUDGES)
        self.nudges += 1
        for key, result in self.call(nudge).items():
            if key not in self.moves:
                self.moves[key] = torch.zeros_like(self.results[key], dtype=torch.bfloat16)
            for _, (before, after, move) in in_rows(self.results[key], result, self.moves[key]):
                # A result that became NaN or infinite says nothing about rounding, so its move counts as 0.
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
        # The weights 1, 3, 3 and 1 multiply the variance of independent errors by 20.
        rough = (rough - 2 * last_place(line[1], self.results[key].dtype)).clamp(min=0) / math.sqrt(20)
        if not (judged := (sensitivity > 0) & rough.isfinite()).any():
            return 0.0
        size = sensitivity.maximum(line[1].abs())[judged]
        # A quantile ignores the few outliers at kinks, such as a relu's. Of normal errors, 90% lie within
        # 1.64 standard deviations.
        return float((rough[judged] / size.clamp(min=size.median())).quantile(0.9)) / 1.64
