"""Decides whether rounding explains a cell's differences, with as few further calls as that takes."""

from __future__ import annotations

import math

import torch

from study.targets.difference import Difference, Pair, beyond_rounding
from study.targets.elements import all_whole, dense, sample
from study.targets.observation import Disturbance, Observation, Observe
from study.targets.rounding import COARSEST_ARITHMETIC, Results, Rounding, Swing, unit_of

_USUAL_NUDGES, _MOST_NUDGES = 4, 16
# A cell may round this many times as coarsely as its result's type, as a long chain of atomics does.
_MOST_NOISE = 16
_TF32_UNIT = 2.0**-10
_NEAR_MISS = 4


def results_of(seen: Observation, like: Results | None = None) -> dict[int | str, torch.Tensor]:
    """All that may be a result, or only what has a counterpart of its size."""
    found: dict[int | str, torch.Tensor] = dict(enumerate(seen.returned.values()))
    found.update(seen.changed.items())
    found = {key: dense(each) for key, each in found.items() if like is None or key in like}
    return {key: each for key, each in found.items() if like is None or each.numel() == like[key].numel()}


class Probe:
    """A cell that is called again on nudged inputs, and what that has shown."""

    def __init__(self, observe: Observe, results: Results, input_types: frozenset[torch.dtype]) -> None:
        self._observe, self.input_types = observe, input_types
        self.swing = Swing(results, input_types)
        self._lines: dict[int | str, list[torch.Tensor]] | None = None

    def call(self, disturbance: Disturbance) -> Results:
        try:
            return results_of(self._observe(disturbance), self.swing.results)
        except Exception:  # the user's code may refuse other inputs, which only leaves less allowed
            return {}

    def nudge_again(self) -> None:
        self.swing.add(self.call(self.swing.next_nudge()))

    def noise(self, key: int | str, swing: Swing) -> float:
        """The rounding unit that this cell shows in a result."""
        if self._lines is None:
            self._lines = {key: [] for key in self.swing.results}
            for distance in (-1, 0, 1, 2):
                results = self.call(self.swing.nudge(0, distance)) if distance else self.swing.results
                for each, result in results.items():
                    self._lines[each].append(sample(result))
        line = self._lines[key]
        return swing.noise(key, line) if len(line) == 4 and key in swing.moves else 0.0


class Trial:
    """Without a `baseline`, the right values are a reference's, and the cell's own swing serves."""

    def __init__(
        self,
        pairs: dict[int | str, Pair],
        cell: Probe,
        baseline: Probe | None,
        right_types: frozenset[torch.dtype],
    ) -> None:
        self._pairs, self._cell, self._baseline = pairs, cell, baseline
        self._probe = baseline or cell
        # Where one cell has a coarser type than the other, the inputs themselves differ by its rounding.
        ours, theirs = unit_of(cell.input_types), unit_of(right_types)
        self._least_unit = max(ours, theirs) if ours != theirs else 0.0
        self._whole = {key: _whole(pair) for key, pair in pairs.items()}
        self._units = {key: self._unit(pair) for key, pair in pairs.items()}
        self._found: dict[int | str, Difference] = {}
        self.near_misses: set[int | str] = set()

    def differences(self) -> dict[int | str, Difference]:
        self._found = {key: each for key in self._pairs if (each := self._compare(key, self._units[key]))}
        while self._open() and self._probe.swing.nudges < _USUAL_NUDGES:
            self._nudge()
        for key in self._open():
            if not self._whole[key]:
                self._allow_noise(key)
        while self._found and all(each.rare for each in self._found.values()):
            if self._probe.swing.nudges >= _MOST_NUDGES:
                break
            self._nudge()
        self.near_misses |= {
            key for key, each in self._found.items() if each.excess <= _NEAR_MISS and not each.lean
        }
        return self._found

    def measures(self, key: int | str) -> bool:
        """Whether the difference is some number of times what is allowed."""
        return not self._whole[key] and self._found[key].excess < math.inf

    def _open(self) -> list[int | str]:
        """No nudge explains a NaN."""
        return [key for key, each in self._found.items() if each.gap < math.inf]

    def _unit(self, pair: Pair) -> float:
        unit = min(unit_of((pair.got.dtype, pair.want.dtype)), COARSEST_ARITHMETIC)
        if pair.got.is_cuda and unit_of(self._cell.input_types) > COARSEST_ARITHMETIC:
            unit = COARSEST_ARITHMETIC  # tensor cores add up float8 products in few bits, and truncate
        return max(unit, self._least_unit)

    def _compare(self, key: int | str, unit: float) -> Difference | None:
        pair, swing = self._pairs[key], self._probe.swing
        dtype = max(pair.got.dtype, pair.want.dtype, key=_last_place)
        return beyond_rounding(
            pair, Rounding(unit, dtype, self._whole[key], swing.step), swing.moves.get(key)
        )

    def _update(self, key: int | str) -> None:
        if found := self._compare(key, self._units[key]):
            self._found[key] = found
        else:
            del self._found[key]

    def _nudge(self) -> None:
        self._probe.nudge_again()
        for key in list(self._found):
            self._update(key)

    def _allow_noise(self, key: int | str) -> None:
        """Work may round more coarsely inside than its result's type shows, as attention does its weights."""
        unit, swing = self._units[key], self._probe.swing
        most = max(_MOST_NOISE * unit, unit_of(self._cell.input_types))
        if self._found[key].excess * unit > _NEAR_MISS * max(most, COARSEST_ARITHMETIC):
            return
        theirs = min(self._baseline.noise(key, swing), max(most, _TF32_UNIT)) if self._baseline else 0.0
        self._units[key] = max(unit, theirs)
        self._update(key)
        if key not in self._found:
            return
        ours = self._cell.noise(key, swing)
        self._units[key] = max(unit, math.hypot(theirs, min(ours, most)))
        self._update(key)
        if key in self._found and ours > most and not self._compare(key, min(2 * ours, COARSEST_ARITHMETIC)):
            self.near_misses.add(key)


def _whole(pair: Pair) -> bool:
    return all_whole(pair.want) and all_whole(pair.got)


def _last_place(dtype: torch.dtype) -> float:
    return torch.finfo(dtype).eps if dtype.is_floating_point else 0.0
