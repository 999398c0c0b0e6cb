"""What the gate needs to know of the baseline. Its own process finds that out, and the others read it."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

import torch

from study.gate.difference import from_leftovers
from study.gate.elements import dense, same_bits
from study.gate.observation import Disturbance, Observation, Observe, redraw
from study.gate.probe import MOST_NUDGES, TIE_NUDGES, USUAL_NUDGES, Key, Lines, Probe, Results, results_of
from study.gate.values import NotRecorded, Values
from variants.errors import AblationError


class Baseline(Protocol):
    """Each part costs calls of the baseline, and most cells need only the first."""

    @property
    def first_call(self) -> Observation: ...

    @property
    def undefined(self) -> Results:
        """Where its results depend on what torch.empty held."""

    @property
    def usual_moves(self) -> Results:
        """The furthest that each element moves under the usual number of nudges."""

    @property
    def lines(self) -> Lines: ...

    @property
    def most_moves(self) -> Results: ...

    @property
    def tie_moves(self) -> Results: ...

    @property
    def precise(self) -> Results:
        """Its results in a wider type. Empty if it cannot run so."""


PARTS = ("first_call", "undefined", "usual_moves", "lines", "most_moves", "tie_moves", "precise")


def wanted_results(right: Observation) -> Results:
    """Work that returns nothing leaves its results in the launcher's empty tensors."""
    ignored = right.scratch if right.returned else frozenset()
    return {key: each for key, each in results_of(right).items() if key not in ignored}


def copied(seen: Observation) -> Observation:
    def copies(tensors: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        return {
            name: each.clone() if each.is_complex() else dense(each).clone() for name, each in tensors.items()
        }

    return replace(seen, returned=copies(seen.returned), changed=copies(seen.changed))


class LiveBaseline:
    """In the baseline's process. It is called only for the parts that are asked for."""

    def __init__(self, observe: Observe) -> None:
        self._observe = observe

    @functools.cached_property
    def first_call(self) -> Observation:
        """It is copied, since a launcher may use one buffer in every call."""
        seen = self._observe(Disturbance())
        return replace(copied(seen), inputs=())

    @functools.cached_property
    def undefined(self) -> Results:
        own = self._probe.results
        other = results_of(self._observe(Disturbance(leftovers=1)), own)
        masks = {key: from_leftovers(own[key], each) for key, each in other.items()}
        return {key: mask for key, mask in masks.items() if mask.any()}

    @functools.cached_property
    def usual_moves(self) -> Results:
        return self._moves_after(USUAL_NUDGES)

    @property
    def lines(self) -> Lines:
        return self._probe.lines

    @functools.cached_property
    def most_moves(self) -> Results:
        return self._moves_after(MOST_NUDGES)

    @functools.cached_property
    def tie_moves(self) -> Results:
        return self._moves_after(TIE_NUDGES)

    @functools.cached_property
    def precise(self) -> Results:
        try:
            return results_of(
                self._observe(Disturbance(wide_of=self.first_call.input_types or frozenset({torch.float32}))),
                self._probe.results,
            )
        except AblationError:
            return {}

    def ignores_inputs(self) -> bool:
        changed = []

        def change(tensors: Sequence[torch.Tensor]) -> None:
            changed.append(redraw(tensors))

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
    """Takes what the baseline's nudges did, several at a time, so no verdict depends on another cell's."""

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
    def lines(self) -> Lines:
        return self._baseline.lines


def save(value: object, file: Path) -> None:
    """Other processes find the whole file or none."""
    unfinished = file.with_suffix(".part")
    with unfinished.open("wb") as opened:  # so that a full disk is an OSError
        torch.save(value, opened)
    unfinished.rename(file)


def load(folder: Path, part: str, values: Values) -> Any:
    """Only ever from this run's own scratch folder. Tensors go to the device that they came from."""
    file = folder / values.file_name(part)
    if not file.exists():
        raise NotRecorded.of(part, values)
    return torch.load(file, weights_only=False, mmap=True) if file.stat().st_size else {}


@dataclass
class RecordedBaseline:
    """In any other cell's process. A part that has no file yet raises `NotRecorded`."""

    folder: Path
    values: Values

    def __getattr__(self, part: str) -> Any:
        if part not in PARTS:
            raise AttributeError(part)
        setattr(self, part, load(self.folder, part, self.values))
        return getattr(self, part)
