"""What the gate needs to know of the baseline.

The baseline's process computes it and saves it to files, which the other cells' processes read.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

import torch

from study.gate.difference import from_leftovers
from study.gate.elements import dense, same_bits
from study.gate.observation import Disturbance, Observation, Observe, change_values
from study.gate.probe import (
    MOST_NUDGES,
    TIE_NUDGES,
    USUAL_NUDGES,
    Key,
    NudgeSeries,
    Probe,
    ResultTensors,
    results_of,
)
from study.gate.values import InputValues, NotRecorded
from variants.errors import AblationError


class Baseline(Protocol):
    """The baseline's results, and how they react to nudges and leftovers. Each property is a *part*.

    A part costs calls of the baseline, so it is computed on demand. Most cells need only `first_call`.
    """

    @property
    def first_call(self) -> Observation: ...

    @property
    def undefined(self) -> ResultTensors:
        """Masks of the elements that depend on what torch.empty held."""

    @property
    def usual_moves(self) -> ResultTensors:
        """The furthest that each element moves under the usual number of nudges."""

    @property
    def series(self) -> NudgeSeries:
        """Its results at four steps along one nudge, from which its rounding noise is estimated."""

    @property
    def most_moves(self) -> ResultTensors:
        """Like `usual_moves`, after `MOST_NUDGES`."""

    @property
    def tie_moves(self) -> ResultTensors:
        """Like `usual_moves`, after `TIE_NUDGES`."""

    @property
    def precise(self) -> ResultTensors:
        """Its results in a wider type. Empty if it cannot run in one."""


PARTS = ("first_call", "undefined", "usual_moves", "series", "most_moves", "tie_moves", "precise")


def wanted_results(right: Observation) -> ResultTensors:
    """The results that a cell must match. Scratch tensors count only if the work returns nothing."""
    ignored = right.scratch if right.returned else frozenset()
    return {key: each for key, each in results_of(right).items() if key not in ignored}


def copied(observed: Observation) -> Observation:
    def copies(tensors: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        return {
            name: each.clone() if each.is_complex() else dense(each).clone() for name, each in tensors.items()
        }

    return replace(observed, returned=copies(observed.returned), changed=copies(observed.changed))


class LiveBaseline:
    """The `Baseline` in its own process, which calls the user's code when a part is first asked for."""

    def __init__(self, observe: Observe) -> None:
        self._observe = observe

    @functools.cached_property
    def first_call(self) -> Observation:
        """The results are copied, since a launcher may reuse one buffer in every call."""
        observed = self._observe(Disturbance())
        return replace(copied(observed), inputs=())

    @functools.cached_property
    def undefined(self) -> ResultTensors:
        own = self._probe.results
        other = results_of(self._observe(Disturbance(leftovers=1)), own)
        masks = {key: from_leftovers(own[key], each) for key, each in other.items()}
        return {key: mask for key, mask in masks.items() if mask.any()}

    @functools.cached_property
    def usual_moves(self) -> ResultTensors:
        return self._moves_after(USUAL_NUDGES)

    @property
    def series(self) -> NudgeSeries:
        return self._probe.series

    @functools.cached_property
    def most_moves(self) -> ResultTensors:
        return self._moves_after(MOST_NUDGES)

    @functools.cached_property
    def tie_moves(self) -> ResultTensors:
        return self._moves_after(TIE_NUDGES)

    @functools.cached_property
    def precise(self) -> ResultTensors:
        try:
            return results_of(
                self._observe(
                    Disturbance(wider_than=self.first_call.input_types or frozenset({torch.float32}))
                ),
                self._probe.results,
            )
        except AblationError:
            return {}

    def ignores_inputs(self) -> bool:
        """Whether its results stay the same, bit for bit, when its float inputs change."""
        changed = []

        def change(tensors: Sequence[torch.Tensor]) -> None:
            changed.append(change_values(tensors))

        other, own = self._probe.call(change), self._probe.results
        return any(changed) and len(other) == len(own) > 0 and all(same_bits(own[k], other[k]) for k in own)

    @functools.cached_property
    def _probe(self) -> Probe:
        return self._new_probe()

    def _new_probe(self) -> Probe:
        return Probe(self._observe, wanted_results(self.first_call), self.first_call.input_types)

    def _moves_after(self, nudges: int) -> dict[Key, torch.Tensor]:
        probe = self._probe if self._probe.nudges <= nudges else self._new_probe()
        while probe.nudges < nudges:
            probe.nudge()
        return {key: each.clone() for key, each in probe.moves.items()}


class BaselineProbe(Probe):
    """A `Probe` that reads the baseline's recorded moves instead of calling the baseline.

    Moves are recorded after `USUAL_NUDGES`, `MOST_NUDGES` and `TIE_NUDGES`, and each `nudge` jumps to the
    next of these. So a cell's verdict does not depend on how many nudges other cells needed.
    """

    def __init__(self, baseline: Baseline) -> None:
        first = baseline.first_call
        super().__init__(lambda _: first, wanted_results(first), first.input_types)
        self._baseline = baseline

    def nudge(self) -> None:
        if self.nudges < USUAL_NUDGES:
            self.nudges, self.moves = USUAL_NUDGES, dict(self._baseline.usual_moves)
        elif self.nudges < MOST_NUDGES:
            self.nudges, self.moves = MOST_NUDGES, dict(self._baseline.most_moves)
        else:
            self.nudges, self.moves = TIE_NUDGES, dict(self._baseline.tie_moves)

    @functools.cached_property
    def series(self) -> NudgeSeries:
        return self._baseline.series


def save(value: object, file: Path) -> None:
    """Writes under another name first, so that other processes never read half a file."""
    unfinished = file.with_suffix(".part")
    with unfinished.open("wb") as opened:  # so that a full disk is an OSError
        torch.save(value, opened)
    unfinished.rename(file)


def load(folder: Path, part: str, values: InputValues) -> Any:
    """Reads a saved part. Tensors go back to the device that they came from.

    This unpickles, which is safe only because the folder is this run's own scratch. An empty file stands for
    a part that the baseline could not compute.
    """
    file = folder / values.file_name(part)
    if not file.exists():
        raise NotRecorded.of(part, values)
    return torch.load(file, weights_only=False, mmap=True) if file.stat().st_size else {}


@dataclass
class RecordedBaseline:
    """The `Baseline` in another cell's process, read from files. A missing part raises `NotRecorded`."""

    folder: Path
    values: InputValues

    def __getattr__(self, part: str) -> Any:
        if part not in PARTS:
            raise AttributeError(part)
        setattr(self, part, load(self.folder, part, self.values))
        return getattr(self, part)
