"""What a launcher's cells are held to: the right results by value, within rounding that is measured."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace

import torch

from study.gate.baseline import Baseline, BaselineProbe, wanted_results
from study.gate.difference import Difference, Pair, from_leftovers
from study.gate.elements import gaps, in_rows, same_bits
from study.gate.observation import Disturbance, Observation, Observe, has_leftovers
from study.gate.probe import Key, Probe, Results, results_of, unit_of
from study.gate.rounding import Probes, Rounding
from study.targets.protocol import WrongResult


class Standard:
    """The baseline's results are the right ones, unless a `reference` gives them.

    `source` is what messages call the right results. `tolerance` replaces the measuring.
    """

    def __init__(
        self, baseline: Baseline, source: str, tolerance: float | None, reference: Observation | None = None
    ) -> None:
        self._baseline, self._reference = baseline, reference
        self._source, self._tolerance = source, tolerance

    def check(self, cell: Observe) -> tuple[str, ...]:
        """Raise `WrongResult` with everything that differs, or return warnings."""
        changed = self._right.changed
        reads_leftovers, checked = self._check_call(cell, leftovers=0)
        if reads_leftovers:
            self._check_call(cell, leftovers=1)
        # Tensors that share a name are numbered, as in "a tensor from outside the launcher (4)".
        names = dict.fromkeys(name.partition(" (")[0] for name in changed if name not in checked)
        if unchecked := ", ".join(names):
            return (f"the gate does not check {unchecked}. Return a tensor if it is a result",)
        return ()

    def cautions(self, ignores_inputs: Callable[[], bool]) -> tuple[str, ...]:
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
        if not cautions and ignores_inputs():
            cautions.append(
                "The baseline's results do not depend on its float inputs, so a cell that skips its work "
                "can pass the gate. Check that the launcher returns what the kernel computes."
            )
        return tuple(cautions)

    @functools.cached_property
    def _right(self) -> Observation:
        own, seen = self._baseline.first_call, self._reference
        if not seen:
            return own
        changed = {name: seen.changed.get(name, each) for name, each in own.changed.items()}
        return replace(own, returned=seen.returned, changed=changed, input_types=seen.input_types)

    @functools.cached_property
    def _wanted(self) -> Results:
        return wanted_results(self._right)

    @functools.cached_property
    def _probe(self) -> Probe:
        return BaselineProbe(self._baseline)

    def _undefined(self, key: Key) -> torch.Tensor | None:
        """Where the right result depends on leftovers. What a reference returns never does."""
        if (self._reference and isinstance(key, int)) or not has_leftovers(self._wanted[key]):
            return None
        return self._baseline.undefined.get(key)

    def _check_call(self, cell: Observe, leftovers: int) -> tuple[bool, set[Key]]:
        """Returns whether other leftovers could matter, and which results it compared."""
        seen = cell(Disturbance(leftovers))
        results = results_of(seen, self._wanted)
        faults = list(self._other_faults(seen, results))
        if not faults:
            probe, right_unit = Probe(cell, results, seen.input_types), unit_of(self._right.input_types)
            multiplies = seen.multiplies_matrices or self._right.multiplies_matrices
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
        pair, first = found.pair, found.at_first(found.pair.got)
        if found.count and pair.undefined is not None and found.at_first(pair.undefined):
            return (
                f", where {self._source} returns what torch.empty held. Check which is right with --reference"
            )
        if leftovers:  # it passed with the first ones
            return ": the result depends on what torch.empty held, or on on-chip memory that it never wrote"
        if found.count and has_leftovers(first):
            other = results_of(cell(Disturbance(1)), self._wanted).get(key, pair.got)
            if from_leftovers(first, found.at_first(other)):
                return ": the result depends on what torch.empty held. Write all of it, or use torch.zeros"
        return found.size


def _constant(tensor: torch.Tensor) -> bool:
    """A single value counts only if it is a float that is 0 or not finite."""
    first = tensor.view(-1)[:1]
    if tensor.numel() == 1:
        return tensor.is_floating_point() and not 0 < abs(first.item()) < torch.inf
    return not any(gaps(piece, first).any() for _, [piece] in in_rows(tensor))
