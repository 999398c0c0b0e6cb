"""What a launcher's cells are held to: the right results by value, within rounding that is measured."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch

from study.targets.difference import Difference, Pair, beyond_tolerance, from_leftovers
from study.targets.elements import dense, in_rows, largest, numbers, same_bits
from study.targets.gate import WrongResult
from study.targets.observation import (
    Disturbance,
    Observation,
    Observe,
    fill_leftovers,
    like_leftovers,
    movable,
    redraw,
)
from study.targets.trial import Probe, Trial, results_of

__all__ = ["Disturbance", "Observation", "Observe", "Standard", "fill_leftovers"]


class Standard:
    """`right` is the baseline. If it is a reference instead, which is never disturbed, pass `baseline` too.

    Nothing is called before the first `check` or `cautions`. `tolerance` replaces the measuring.
    """

    def __init__(
        self, right: Observe, source: str, tolerance: float | None, baseline: Observe | None = None
    ) -> None:
        self._reference = right if baseline else None
        self._baseline = baseline or right
        self._source, self._tolerance = source, tolerance
        self._probe: Probe | None = None  # of a cell that is known to be right

    def check(self, cell: Observe) -> tuple[str, ...]:
        """Raise `WrongResult` with everything that differs, or return warnings."""
        right = self._right
        reads_leftovers, warnings = self._check_call(cell, 0)
        if reads_leftovers:
            self._check_call(cell, 1)
        if unchecked := [name for name in right.changed if name not in self._wanted]:
            warnings.append(
                f"the gate does not check {', '.join(unchecked)}. Return a tensor if it is a result"
            )
        return tuple(warnings)

    def cautions(self) -> tuple[str, ...]:
        """Reasons why a wrong cell could pass."""
        wanted = {key: want for key, want in self._wanted.items() if want.numel()}
        if not wanted:
            return ("The gate checked nothing, as the work returns no tensor and changes none.",)
        cautions = [
            f"The gate cannot check {self._name(key)}: all of it depends on what torch.empty held."
            for key, want in wanted.items()
            if _starts_like_leftovers(want) and key in self._undefined and self._undefined[key].all()
        ]
        constant = [key for key, want in wanted.items() if _constant(want)]
        if len(constant) < len(wanted):  # a cleared buffer beside other results is no cause for doubt
            constant = [key for key in constant if isinstance(key, int)]
        cautions += [
            f"Every right value of {self._name(key)} is {wanted[key].view(-1)[0].item():g}. "
            "A constant result proves little, as a cell that computes nothing can pass the gate. "
            "Give the launcher random inputs."
            for key in constant
        ]
        if not cautions and self._ignores_inputs():
            cautions.append(
                "The baseline's results do not depend on its float inputs, so a cell that skips its work "
                "can pass the gate. Check that the launcher returns what the kernel computes."
            )
        return tuple(cautions)

    @functools.cached_property
    def _own(self) -> Observation:
        """The baseline's first call. It is copied, since a launcher may use one buffer in every call."""
        seen = self._baseline(Disturbance())
        returned, changed = (
            {name: dense(t).clone() for name, t in each.items()} for each in (seen.returned, seen.changed)
        )
        return replace(seen, returned=returned, changed=changed)

    @functools.cached_property
    def _right(self) -> Observation:
        if not self._reference:
            return self._own
        own, seen = self._own, self._reference(Disturbance())
        changed = {name: seen.changed.get(name, each) for name, each in own.changed.items()}
        return replace(
            own, returned=seen.returned, changed=changed, input_types=seen.input_types or own.input_types
        )

    @functools.cached_property
    def _wanted(self) -> dict[int | str, torch.Tensor]:
        right = self._right
        ignored = right.scratch if right.returned else frozenset()
        return {
            key: each
            for key, each in results_of(right).items()
            if isinstance(key, int) or (right.operation and key not in ignored)
        }

    @functools.cached_property
    def _undefined(self) -> dict[int | str, torch.Tensor]:
        """Where the baseline's results depend on leftovers. What a reference gives is all defined."""
        keys = [key for key in self._wanted if isinstance(key, str) or not self._reference]
        other = results_of(self._baseline(Disturbance(leftovers=1)), self._wanted) if keys else {}
        own = results_of(self._own)
        masks = {key: from_leftovers(own[key], other[key]) for key in keys if key in other}
        return {key: mask for key, mask in masks.items() if mask.any()}

    def _name(self, key: int | str) -> str:
        return key if isinstance(key, str) else list(self._right.returned)[key]

    def _check_call(self, cell: Observe, leftovers: int) -> tuple[bool, list[str]]:
        seen, warnings = cell(Disturbance(leftovers)), []
        if faults := list(self._other_faults(seen)):
            raise WrongResult("; ".join(faults))
        names, results = list(seen.returned), results_of(seen, self._wanted)
        if unmatched := [str(key) for key in self._wanted if key not in results]:
            if not results:
                raise WrongResult(
                    f"it has no tensor like {unmatched[0]}, which the baseline writes. Return the results"
                )
            warnings.append(f"the gate does not check {', '.join(unmatched)}: this cell has none like it")
        pairs = {}
        for key, got in results.items():
            want = self._wanted[key].view(got.shape)
            if not same_bits(got, want):
                undefined = self._undefined.get(key) if _any_like_leftovers(want) else None
                pairs[key] = Pair(key if isinstance(key, str) else names[key], got, want, undefined)
        if pairs and (faults := self._faults(cell, seen, pairs, leftovers)):
            raise WrongResult("; ".join(faults))
        return seen.reads_leftovers, warnings

    def _other_faults(self, seen: Observation) -> Iterator[str]:
        right = self._right
        if len(seen.returned) != len(right.returned):
            yield f"it returns {len(seen.returned)} tensors, and {self._source} returns {len(right.returned)}"
            return
        for (name, got), want in zip(seen.returned.items(), right.returned.values(), strict=True):
            if _reals(got) != _reals(want):
                ours, theirs = list(got.shape), list(want.shape)
                yield f"{name}: its shape is {ours}, and that of {self._source} is {theirs}"
        for name in sorted(right.kept & seen.changed.keys() - seen.scratch):
            yield f"{name}: changed, but the baseline leaves it alone"
        for name in sorted(seen.kept & self._wanted.keys()):
            yield f"{name}: left alone, but the baseline changes it, so it is a result"

    def _faults(
        self, cell: Observe, seen: Observation, pairs: dict[int | str, Pair], leftovers: int
    ) -> list[str]:
        if self._tolerance is not None:
            found = {
                key: each for key, pair in pairs.items() if (each := beyond_tolerance(pair, self._tolerance))
            }
            sizes = {
                key: f", by up to {_share(each):.2g} of the largest value"
                for key, each in found.items()
                if each.gap < math.inf
            }
        else:
            if not self._probe and not self._reference:
                self._probe = Probe(self._baseline, self._wanted, self._own.input_types)
            own = Probe(cell, {key: pair.got for key, pair in pairs.items()}, seen.input_types)
            trial = Trial(pairs, own, self._probe, self._right.input_types)
            found = trial.differences()
            sizes = {
                key: _size(each, key in trial.near_misses)
                for key, each in found.items()
                if trial.measures(key)
            }
        return [
            each.text(self._source) + (self._cause(cell, key, each, leftovers) or sizes.get(key, ""))
            for key, each in found.items()
        ]

    def _cause(self, cell: Observe, key: int | str, found: Difference, leftovers: int) -> str:
        """What leftovers have to do with a difference, if anything."""
        pair = found.pair
        if found.count and pair.undefined is not None and found.at_first(pair.undefined):
            return (
                f", where {self._source} returns what torch.empty held. Check which is right with --reference"
            )
        first = found.at_first(pair.got)
        if not leftovers and found.count and _starts_like_leftovers(first):
            other = results_of(cell(Disturbance(leftovers=1)), self._wanted).get(key, pair.got)
            leftovers = bool(from_leftovers(first, found.at_first(other)))
        return (
            ": the result depends on what torch.empty held. Write all of it, or use torch.zeros"
            if leftovers
            else ""
        )

    def _ignores_inputs(self) -> bool:
        moved = []

        def change(tensors: Sequence[torch.Tensor]) -> None:
            moved.append(bool(movable(tensors)))
            redraw(tensors)

        own = results_of(self._own, self._wanted)
        other = Probe(self._baseline, own, self._own.input_types).call(Disturbance(inputs=change))
        return (
            any(moved) and bool(own) and all(key in other and same_bits(own[key], other[key]) for key in own)
        )


def _size(found: Difference, near_miss: bool) -> str:
    times = f"{found.excess:,.0f}" if found.excess >= 10 else f"{found.excess:.1f}"
    text = f", {times} times what rounding explains"
    if near_miss:
        text += f". If it trades accuracy for speed, set --tolerance {2 * _share(found):.1g}"
    return text


def _reals(tensor: torch.Tensor) -> int:
    return tensor.numel() * (2 if tensor.is_complex() else 1)


def _share(found: Difference) -> float:
    return found.gap / (largest(found.pair.want, found.pair.undefined) or 1.0)


def _constant(tensor: torch.Tensor) -> bool:
    """A single value counts only if it is 0 or not finite."""
    [first] = numbers(tensor.view(-1)[:1])
    if tensor.numel() == 1:
        return tensor.is_floating_point() and not 0 < abs(float(first)) < math.inf
    return all(
        bool(((values == first) | (values.isnan() & first.isnan())).all())
        for _, piece in in_rows(tensor)
        for values in numbers(*piece)
    )


def _starts_like_leftovers(tensor: torch.Tensor) -> bool:
    return _any_like_leftovers(tensor.view(-1)[:1])


def _any_like_leftovers(tensor: torch.Tensor) -> bool:
    return any(like_leftovers(numbers(*piece)[0], tensor.dtype).any() for _, piece in in_rows(tensor))
