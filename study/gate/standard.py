"""What a launcher's cells are held to: the right results by value, within rounding that is measured."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch

from study.gate.difference import Difference, Pair, from_leftovers
from study.gate.elements import dense, gaps, in_rows, same_bits
from study.gate.observation import Disturbance, Observation, Observe, has_leftovers, redraw
from study.gate.probe import Key, Probe, Results, results_of, unit_of
from study.gate.rounding import Probes, Rounding
from study.targets.protocol import WrongResult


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

    def check(self, cell: Observe) -> tuple[str, ...]:
        """Raise `WrongResult` with everything that differs, or return warnings."""
        changed = self._right.changed
        reads_leftovers, checked = self._check_call(cell, leftovers=0)
        if reads_leftovers:
            self._check_call(cell, leftovers=1)
        if unchecked := ", ".join(name for name in changed if name not in checked):
            return (f"the gate does not check {unchecked}. Return a tensor if it is a result",)
        return ()

    def cautions(self) -> tuple[str, ...]:
        """Reasons why a wrong cell could pass."""
        wanted = {key: want for key, want in self._wanted.items() if want.numel()}
        if not wanted:
            return ("The gate checked nothing, as the work returns no tensor and changes none.",)
        constant, cautions = [key for key, want in wanted.items() if _constant(want)], []
        for key, want in wanted.items():
            name = key if isinstance(key, str) else list(self._right.returned)[key]
            if (undefined := self._undefined(key)) is not None and undefined.all():
                cautions.append(f"The gate cannot check {name}: all of it depends on what torch.empty held.")
            # A buffer that the work clears, beside other results, is no cause for doubt.
            elif key in constant and (isinstance(key, int) or len(constant) == len(wanted)):
                cautions.append(
                    f"Every right value of {name} is {want.view(-1)[0].item() or 0:g}. A constant result "
                    "proves little, as a cell that computes nothing can pass the gate. Use random inputs."
                )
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
        returned = {name: dense(each).clone() for name, each in seen.returned.items()}
        return replace(
            seen, returned=returned, changed={k: dense(v).clone() for k, v in seen.changed.items()}
        )

    @functools.cached_property
    def _right(self) -> Observation:
        if not self._reference:
            return self._own
        own, seen = self._own, self._reference(Disturbance())
        changed = {name: seen.changed.get(name, each) for name, each in own.changed.items()}
        return replace(own, returned=seen.returned, changed=changed, input_types=seen.input_types)

    @functools.cached_property
    def _wanted(self) -> Results:
        right = self._right
        # Work that returns nothing leaves its results in the launcher's empty tensors.
        ignored = right.scratch if right.returned else frozenset()
        return {key: each for key, each in results_of(right).items() if key not in ignored}

    @functools.cached_property
    def _probe(self) -> Probe:
        return Probe(self._baseline, results_of(self._own, self._wanted), self._own.input_types)

    @functools.cached_property
    def _from_leftovers(self) -> Results:
        own = self._probe.results
        other = results_of(self._baseline(Disturbance(leftovers=1)), own)
        masks = {key: from_leftovers(own[key], each) for key, each in other.items()}
        return {key: mask for key, mask in masks.items() if mask.any()}

    def _undefined(self, key: Key) -> torch.Tensor | None:
        """Where the right result depends on leftovers. What a reference returns never does."""
        if (self._reference and isinstance(key, int)) or not has_leftovers(self._wanted[key]):
            return None
        return self._from_leftovers.get(key)

    def _check_call(self, cell: Observe, leftovers: int) -> tuple[bool, set[Key]]:
        """Returns whether other leftovers could matter, and which results it compared."""
        seen = cell(Disturbance(leftovers))
        results = results_of(seen, self._wanted)
        faults = list(self._other_faults(seen, results))
        if not faults:
            probe, right_unit = Probe(cell, results, seen.input_types), unit_of(self._right.input_types)
            multiplies = seen.multiplies_matrices or self._own.multiplies_matrices
            probes = Probes(probe, self._probe, right_unit, bool(self._reference), multiplies)
            for key, got in results.items():
                if not same_bits(got, want := self._wanted[key].view(got.shape)):
                    name = key if isinstance(key, str) else list(seen.returned)[key]
                    pair = Pair(name, got, want, self._undefined(key))
                    if self._tolerance is None:
                        found = Rounding(key, pair, probes).unexplained()
                    else:
                        found = pair.beyond(self._tolerance)
                    if found:
                        faults.append(found.text(self._source) + self._cause(cell, key, found, leftovers))
        if faults:
            raise WrongResult("; ".join(faults))
        return seen.reads_leftovers, set(results)

    def _other_faults(self, seen: Observation, results: Results) -> Iterator[str]:
        right = self._right
        if len(seen.returned) != len(right.returned):
            yield f"it returns {len(seen.returned)} tensors, and {self._source} returns {len(right.returned)}"
            return
        for place, (name, got) in enumerate(seen.returned.items()):
            if place not in results:
                theirs = list(self._wanted[place].shape)
                yield f"{name}: its shape is {list(got.shape)}, and that of {self._source} is {theirs}"
        for name in sorted(right.kept & seen.changed.keys()):
            yield f"{name}: changed, but the baseline leaves it alone. Let all cells overwrite it, or none"
        for name in sorted(left := seen.kept & self._wanted.keys()):
            yield f"{name}: left alone, but the baseline changes it, which counts as a result"
        if self._wanted and not (results or seen.returned or left):
            yield "it changes none of the tensors that the baseline does. Return the results"

    def _cause(self, cell: Observe, key: Key, found: Difference, leftovers: int) -> str:
        """What leftovers have to do with a difference, or else its size."""
        pair, first, depends = found.pair, found.at_first(found.pair.got), bool(leftovers)
        if found.count and pair.undefined is not None and found.at_first(pair.undefined):
            return (
                f", where {self._source} returns what torch.empty held. Check which is right with --reference"
            )
        if found.count and has_leftovers(first):
            other = results_of(cell(Disturbance(1 - leftovers)), self._wanted).get(key, pair.got)
            depends |= bool(from_leftovers(first, found.at_first(other)))
        if depends:
            return ": the result depends on what torch.empty held. Write all of it, or use torch.zeros"
        return found.size

    def _ignores_inputs(self) -> bool:
        changed = []

        def change(tensors: Sequence[torch.Tensor]) -> None:
            changed.append(redraw(tensors))

        other, own = self._probe.call(change), self._probe.results
        return any(changed) and len(other) == len(own) > 0 and all(same_bits(own[k], other[k]) for k in own)


def _constant(tensor: torch.Tensor) -> bool:
    """A single value counts only if it is a float that is 0 or not finite."""
    first = tensor.view(-1)[:1]
    if tensor.numel() == 1:
        return tensor.is_floating_point() and not 0 < abs(first.item()) < torch.inf
    return not any(gaps(piece, first).any() for _, [piece] in in_rows(tensor))
