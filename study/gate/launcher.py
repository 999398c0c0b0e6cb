"""The gate for a launcher: compares a cell's results with the right ones, allowing for measured rounding."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch

from study.gate.accuracy import is_near, is_no_less_accurate, is_noise, is_noise_around_zero, may_be_noise
from study.gate.baseline import Baseline, BaselineProbe, copied, wanted_results
from study.gate.difference import Difference, TensorPair, from_leftovers
from study.gate.elements import bits, gaps, in_rows, largest, same_bits
from study.gate.error import RelativeError, error_facts, error_of
from study.gate.observation import Disturbance, Observation, Observe, has_leftovers
from study.gate.probe import Key, Probe, ResultTensors, results_of, unit_of
from study.gate.rounding import Probes, Rounding
from study.gate.structure import in_order_of, input_faults, returned_faults
from study.gate.ties import differs_only_at_ties
from study.targets.protocol import Fact, WrongResult
from variants.errors import DefinitionError
from variants.launcher.returned import rebuilt

_MOSTLY_NOISE = 0.25  # a relative error above this is not reported; see `_errors`

UsersCheck = Callable[[Any, Any], None]  # the function of --check, wrapped so that it raises `WrongResult`


class ResultChecker:
    """Checks cells against the baseline's results, or against a `reference` if there is one.

    `source` is what messages call the right results. A `tolerance` replaces the measured allowance for
    rounding, and `own_check` replaces the whole comparison of what is returned.
    """

    def __init__(
        self,
        baseline: Baseline,
        source: str,
        tolerance: float | None,
        reference: Observation | None = None,
        own_check: UsersCheck | None = None,
    ) -> None:
        self._baseline, self._reference = baseline, reference
        self._source, self._tolerance, self._own_check = source, tolerance, own_check
        self.facts: tuple[Fact, ...] = ()  # the relative error of the latest cell that `check` passed

    def check(self, cell: Observe) -> tuple[str, ...]:
        """Raise `WrongResult` with everything that differs, or return warnings."""
        observed = cell(Disturbance())
        checked, reads_leftovers = self._judge(observed, cell), observed.reads_leftovers
        self.facts = error_facts(self._errors(observed), self._source)
        del observed  # its tensors may fill the device's memory
        if reads_leftovers:
            self._judge(cell(Disturbance(leftovers=1)), cell, leftovers=1)
        # Tensors that share a name are numbered, as in "a tensor from outside the launcher (4)".
        right = self._right
        names = dict.fromkeys(
            right.shown(name).partition(" (")[0] for name in right.changed if name not in checked
        )
        if unchecked := ", ".join(names):
            return (f"the gate does not check {unchecked}. Return a tensor if it is a result",)
        return ()

    def check_later(self, observed: Observation, cell: Observe) -> None:
        """Checks a call that was already made, whose empty tensors held whatever earlier calls left there.

        `cell` makes fresh calls, if rounding has to be measured.
        """
        self._judge(observed, cell, leftovers=None)

    def cautions(self, ignores_inputs: Callable[[], bool]) -> tuple[str, ...]:
        """Reasons why a wrong cell could pass."""
        wanted = {key: want for key, want in self._wanted.items() if want.numel()}
        if not wanted:
            return ("The gate checked nothing, as the work returns no tensor and changes none.",)
        constant, cautions = [key for key, want in wanted.items() if _is_constant(want)], []
        for key, want in wanted.items():
            name = key if isinstance(key, str) else list(self._right.returned)[key]
            if (undefined := self._undefined(key)) is not None and undefined.all():
                cautions.append(f"The gate cannot check {name}: all of it depends on what torch.empty held.")
            # A changed tensor may just have been cleared, so it counts only if every result is constant.
            elif key in constant and (isinstance(key, int) or len(constant) == len(wanted)):
                cautions.append(
                    f"Every right value of {name} is {want.view(-1)[0].item() or 0:g}. A constant result "
                    "proves little, as a cell that computes nothing can pass the gate. Use random "
                    "inputs and gradients."
                )
        if not cautions and ignores_inputs():
            cautions.append(
                "The baseline's results do not depend on its float inputs, so a cell that skips its work "
                "can pass the gate. Check that the launcher returns what the kernel computes."
            )
        return tuple(cautions)

    @functools.cached_property
    def _right(self) -> Observation:
        """The baseline's first call, with the reference's results in place of its own if there are any."""
        own, observed = self._baseline.first_call, self._reference
        if not observed:
            return own
        changed = {name: observed.changed.get(name, each) for name, each in own.changed.items()}
        observed = observed if self._own_check else in_order_of(own, observed)
        return replace(
            own,
            returned=observed.returned,
            structure=observed.structure,
            changed=changed,
            input_types=observed.input_types,
        )

    @functools.cached_property
    def _wanted(self) -> ResultTensors:
        return wanted_results(self._right)

    @functools.cached_property
    def _probe(self) -> Probe:
        return BaselineProbe(self._baseline)

    def _undefined(self, key: Key) -> torch.Tensor | None:
        """A mask of the right result's elements that depend on *leftovers*: what torch.empty held.

        None if there is no such mask. What a reference returns never has one.
        """
        if (self._reference and isinstance(key, int)) or not has_leftovers(self._wanted[key]):
            return None
        return self._baseline.undefined.get(key)

    def _judge(self, observed: Observation, observe: Observe, leftovers: int | None = 0) -> set[Key]:
        """Raises `WrongResult` unless `observed` is right. Returns the keys of the results that it compared.

        `leftovers` is the pattern that filled the call's empty tensors, or None if they were not filled.
        """
        right = self._right

        def cell(disturbance: Disturbance) -> Observation:
            return in_order_of(right, observe(disturbance))

        to_compare: set[Key] = set(self._wanted)
        faults = list(input_faults(observed, right, self._wanted))
        if self._own_check and not faults:
            to_compare -= self._run_own_check(self._own_check, observed)
        observed = in_order_of(right, observed)
        results = results_of(observed, self._wanted)
        if not self._own_check or any(isinstance(key, int) for key in to_compare):
            faults += returned_faults(observed, right, results, self._source)
        if not faults:
            multiplies = observed.multiplies_matrices or right.multiplies_matrices
            probe = Probe(cell, results, observed.input_types)
            probes = Probes(probe, self._probe, unit_of(right.input_types), bool(self._reference), multiplies)
            for key, got in results.items():
                if key in to_compare and (
                    found := self._difference(observed, key, got, probes, leftovers is None)
                ):
                    cause = found.size if leftovers is None else self._cause(cell, key, found, leftovers)
                    faults.append(found.text(self._source) + cause)
        if faults:
            raise WrongResult("; ".join(faults) + self._advice(observed, results))
        return {*results, *(self._wanted.keys() - to_compare)}

    def _errors(self, observed: Observation) -> Iterator[RelativeError | None]:
        """The relative error of each result, for the report. None for one that is mostly noise."""
        if self._own_check and observed.is_random:  # it may draw other random numbers and still be right
            return
        for key, got in results_of(in_order_of(self._right, observed), self._wanted).items():
            want = self._wanted.get(key)
            # A result that is far off and yet passed is noise around zero, or a tie. Its error is left out.
            if want is not None and (error := error_of(got, want, self._undefined(key))):
                yield None if self._tolerance is None and error.size > _MOSTLY_NOISE else error

    def _advice(self, observed: Observation, results: ResultTensors) -> str:
        if self._own_check:
            return ". Your check sees only what is returned, so return that too" if results else ""
        return (
            ". If it rightly draws other random numbers, add --check"
            if observed.is_random and self._right.is_random
            else ""
        )

    def try_own_check(self) -> None:
        """Tests the user's check: it must refuse a plainly wrong result, and accept the baseline's."""
        right = self._right
        if not self._own_check or not any(each.numel() for each in self._wanted.values()):
            return
        try:
            self._run_own_check(
                self._own_check,
                replace(right, returned=_made_wrong(right.returned), changed=_made_wrong(right.changed)),
            )
        except WrongResult:
            pass
        else:
            raise DefinitionError(
                "The check passes a result that is plainly wrong. It must raise for one, or return False."
            )
        try:
            if not self._reference:
                self._run_own_check(self._own_check, right)
        except WrongResult as wrong:
            raise DefinitionError(f"On the baseline's own result, {wrong}. Mend the check.") from None

    def _run_own_check(self, own_check: UsersCheck, observed: Observation) -> set[Key]:
        """Gives the user's check what was returned, or else the changed tensors by name.

        Returns the keys of the results that the check has thereby covered.
        """
        right = self._right

        def value_of(each: Observation) -> Any:
            own = copied(each)  # the check may change what it is given
            if right.structure.keys:
                return rebuilt(own.structure.layout, list(own.returned.values()))
            names = (name for name in right.changed if name in self._wanted and name in own.changed)
            return {**own.returned, **{name: own.changed[name] for name in names}}

        own_check(value_of(observed), value_of(right))
        return set(range(len(right.structure.keys))) if right.structure.keys else set(self._wanted)

    def _difference(
        self, observed: Observation, key: Key, got: torch.Tensor, probes: Probes, unfilled: bool
    ) -> Difference | None:
        """How one result differs from the right one, or None if it passes.

        `unfilled` says that the call's empty tensors were not filled with a known pattern.
        """
        if same_bits(got, want := self._wanted[key].view(got.shape)):
            return None
        undefined = self._undefined(key)
        if unfilled and undefined is not None:
            got = bits(got).where(~undefined.view(got.shape).to(got.device), 0).view(got.dtype)
        name = observed.shown(key) if isinstance(key, str) else list(observed.returned)[key]
        pair = TensorPair(name, got, want, undefined)
        if differs_only_at_ties(pair, observed.inputs):
            return None
        if self._tolerance is not None:
            return pair.beyond(self._tolerance)
        found = Rounding(key, pair, probes).unexplained()
        return None if found and self._is_as_accurate(key, found, probes) else found

    def _is_as_accurate(self, key: Key, found: Difference, probes: Probes) -> bool:
        """Whether a result passes even though rounding does not explain its difference.

        It does if it is only noise, or is no less accurate than the baseline's. See `accuracy.py`.
        """
        got, want = found.pair.got, found.pair.want
        if self._reference or not (got.is_floating_point() and want.is_floating_point()):
            return False
        if found.gap == torch.inf:
            return False
        if not largest(want):  # the right values are all 0
            return is_noise_around_zero(key, got, probes.cell)
        noisy = may_be_noise(found.pair, moves := self._probe.moves.get(key))
        # In a wider type the baseline would draw other random numbers.
        if self._right.is_random or not (noisy or is_near(got, want)) or key not in self._baseline.precise:
            return False
        precise = self._baseline.precise[key].view(got.shape)
        if noisy and is_noise(found.pair, precise):
            return True
        return moves is not None and is_no_less_accurate(found.pair, precise, moves)

    def _cause(self, cell: Observe, key: Key, found: Difference, leftovers: int) -> str:
        """The end of the message: that leftovers caused the difference, or else how large it is."""
        pair, first = found.pair, found.at_first(found.pair.got)
        if found.count and pair.undefined is not None and found.at_first(pair.undefined):
            return (
                f", where {self._source} returns what torch.empty held. Check which is right with --reference"
            )
        if leftovers:  # it passed with the first pattern, and fails with the second
            return ": the result depends on what torch.empty held, or on on-chip memory that it never wrote"
        if found.count and has_leftovers(first):
            other = results_of(cell(Disturbance(1)), self._wanted).get(key, pair.got)
            if from_leftovers(first, found.at_first(other)):
                return ": the result depends on what torch.empty held. Write all of it, or use torch.zeros"
        return found.size


def _made_wrong(tensors: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    def spoiled(each: torch.Tensor) -> torch.Tensor:
        return ~each if each.dtype == torch.bool else (each.real.double() * 3 + 1).to(each.dtype)

    return {name: spoiled(each) for name, each in tensors.items()}


def _is_constant(tensor: torch.Tensor) -> bool:
    """Whether all its elements are equal. A lone element counts only if it is a float: 0, NaN or infinite."""
    first = tensor.view(-1)[:1]
    if tensor.numel() == 1:
        return tensor.is_floating_point() and not 0 < abs(first.item()) < torch.inf
    return not any(gaps(piece, first).any() for _, [piece] in in_rows(tensor))
