"""Checks the calls that are timed: their inputs get new values in place, and the results must be right.

That one test catches a cached answer, state that is left between calls, and work that is missing from a
captured graph.
"""

from __future__ import annotations

import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Protocol

from analysis.formats import listed
from study.gate.baseline import copied
from study.gate.launcher import ResultChecker
from study.gate.observation import Disturbance, Observation, Observe
from study.gate.values import InputValues
from study.subjects.inputs import digest_of
from study.subjects.messages import LaterCalls
from study.subjects.new_values import NewValues, root_name
from study.subjects.timed_work import OperationCopy, timed_operation
from study.targets.memory import as_bytes
from study.targets.operations import Restorer, Work
from study.targets.protocol import WrongResult
from variants.launcher.watching import TorchWatch

_MOST_INPUTS_TRIED = 8
_ALL_INPUTS = "its inputs"
_UNREPEATABLE = (
    "The baseline keeps state from call to call, so the gate compares two calls, and checks the timed ones "
    "only for a cached answer. To have them checked in full, make all state in the launcher, as tensors."
)
_NO_NEW_VALUES = (
    "The gate has no new values to give the timed calls, so a cached answer can pass. Draw an input with "
    "torch inside the launcher, and let it decide no shape or Python number there."
)


class CheckedCell(Protocol):
    """What this check needs of a `CellRun`."""

    def observer(self, values: InputValues) -> Observe:
        """A function that makes a fresh call of this cell on these values."""

    def checker(self, values: InputValues) -> ResultChecker: ...

    def self_checker(self, values: InputValues) -> ResultChecker:
        """A checker that takes this cell's own first call as right."""


class LaterCheck:
    """The `Operation.check` of a launcher's operation.

    `found` starts as what the baseline's check found, and is updated with this cell's own findings.
    """

    def __init__(
        self, cell: CheckedCell, new: NewValues, found: LaterCalls, is_baseline: bool, by_own_check: bool
    ) -> None:
        self._cell, self._new, self.found = cell, new, found
        self._is_baseline, self._by_own_check = is_baseline, by_own_check
        self.cautions = [_NO_NEW_VALUES] if not new.memory else []

    def __call__(self, work: Work, restorer: Restorer, again: Callable[[], object]) -> None:
        """Checks the work on new values. `again` runs it once more, in the way that it was timed.

        The first check is part of the gate, and also looks for the cause of a failure. Each further check
        follows a timing.
        """
        assert isinstance(work, OperationCopy)
        try:
            if self.found.gated:
                self._check_timed(work, restorer, again)
            else:
                self._check_in_gate(work, restorer)
        finally:
            restorer.restore(work)

    def _check_timed(self, work: OperationCopy, restorer: Restorer, again: Callable[[], object]) -> None:
        is_replay = again not in (work.call, work.plain_call)
        observed = _on_new_values(self._new, work, restorer, again)
        if not (fault := self._fault(observed, by_value=not (is_replay and self.found.draws_on_host))):
            return
        if is_replay:
            raise WrongResult(
                "a plain call is right, but the timed replay of its graph is not, so the graph lacks some of "
                f"its work. Join every stream before returning, and do the same in every call. {fault}"
            )
        raise WrongResult(f"its first calls are right, but the timed ones are not. {fault}")

    def _check_in_gate(self, work: OperationCopy, restorer: Restorer) -> None:
        """Makes two plain calls on new values. Both must be right, and do the same work."""
        found, carried = self.found, work.watched.undrawn_state
        carries = self._is_baseline or found.carries_state
        steps: list[Counter[str]] = []

        def counted_call() -> None:
            steps.append(_steps_of(work))

        work.code.doing = " (in a later call, after its inputs got new values. --constant holds one as it is)"
        observed = _on_new_values(self._new, work, restorer, counted_call, carried if carries else ())
        draws_on_host = self._new.generators.host_has_drawn()
        repeated = _on_new_values(self._new, work, restorer, counted_call)
        work.code.doing = ""
        if (skipped := steps[0] - steps[1]) and skipped != _setup_steps(work):
            raise WrongResult(
                f"it leaves out {listed(list(skipped), 3)} where it has seen the inputs' values before, so "
                "the timed calls would do less than real ones. Take out that cache"
            )
        self.found = replace(found, draws_on_host=draws_on_host)
        if self._is_baseline:
            self._learn_from_baseline(work, observed, repeated)
        elif not found.repeatable and (fault := self._second_calls_fault()):
            raise WrongResult(f"its second call is not the baseline's second call: {fault}")
        elif fault := self._fault(observed):
            if carries and carried and not self._fault(repeated):
                raise WrongResult(
                    f"a later call needs {listed(sorted(carried), 3)} as the launcher made it, unlike the "
                    f"baseline's. Clear it inside the operation, where that is timed. {fault}"
                )
            raise WrongResult(f"{self._cause(work)}. {fault}")
        self.found = replace(self.found, gated=True)

    def _learn_from_baseline(self, work: OperationCopy, carrying: Observation, restored: Observation) -> None:
        """Notes how the baseline's later calls behave, since no more can be asked of the other cells.

        `carrying` is from a call that found the state of the call before, and `restored` from one that did
        not.
        """
        follows = digest_of(restored) != self.found.first_results
        self.found = replace(self.found, follows_values=follows, carries_state=not self._fault(carrying))
        if self.found.carries_state or not (fault := self._fault(restored)):
            return
        # If it reacts to every input, the difference comes from state, such as a running mean, not a cache.
        if ignored := self._ignored_inputs(work, wholly=True):
            raise WrongResult(f"{_ignored_inputs_message(ignored)}. {fault}")
        self.found = replace(self.found, repeatable=False)
        self.cautions.append(_UNREPEATABLE)

    def _second_calls_fault(self) -> str:
        values = replace(self._new.values, second_call=True)
        observe = self._cell.observer(values)
        return _why_wrong(self._cell.checker(values), observe(Disturbance()), observe)

    def _fault(self, observed: Observation, by_value: bool = True) -> str:
        """How the call differs from the right results on the new values. Empty if it does not.

        Without `by_value`, the only fault is a result that is bit for bit that of the old values.
        """
        found, digest = self.found, digest_of(observed)
        by_value = by_value and found.repeatable
        if digest in found.passed:
            return ""
        is_stale = digest == found.first_results and found.follows_values and bool(self._new.memory)
        if is_stale and (self._by_own_check or not by_value):  # a loose --check may pass old results
            return "On new values, its results are the old ones, bit for bit"
        if not by_value:
            return ""
        if fault := _why_wrong(
            self._cell.checker(self._new.values), observed, self._cell.observer(self._new.values)
        ):
            return f"On new values, {fault}"
        self.found = replace(found, passed=found.passed | {digest})
        return ""

    def _cause(self, work: OperationCopy) -> str:
        """The likely reason why a later call was wrong, for the message."""
        if not self.found.follows_values:
            return "new values do not change the baseline's results, so that may be keeping an answer"
        if self._changes_by_itself(work):
            return "state is left between calls: on the same inputs, the second differs from the first"
        if ignored := self._ignored_inputs(work):
            return _ignored_inputs_message(ignored)
        return "it is right on the launcher's own values, but not on others"

    def _changes_by_itself(self, work: OperationCopy) -> bool:
        """Whether a second call differs from the first even on the same values."""
        same = InputValues(frozenset(work.watched.is_integer))
        observed = _second_call(work, same)
        return bool(_why_wrong(self._cell.self_checker(same), observed, self._cell.observer(same)))

    def _ignored_inputs(self, work: OperationCopy, wholly: bool = False) -> list[str]:
        """Gives each input new values in turn, and lists those for which a later call is then wrong.

        With `wholly`, the result must also not have changed at all. The names are the baseline's, which
        --constant takes.
        """
        values, inputs = self._new.values, defaultdict[str, set[int]](set)
        if values.held is None:
            return [] if wholly and self.found.follows_values else [_ALL_INPUTS]
        for name, draws in self.found.sources.items():
            inputs[root_name(name)] |= draws - values.held
        every = values.held | frozenset(work.watched.is_integer)
        unchanged = digest_of(_second_call(work, InputValues(every)))

        def is_ignored(alone: InputValues) -> bool:
            observed, observe = _second_call(work, alone), self._cell.observer(alone)
            is_same = digest_of(observed) == unchanged
            if wholly and not is_same:
                return False
            return (is_same and not wholly) or bool(
                _why_wrong(self._cell.self_checker(alone), observed, observe)
            )

        tried = [name for name, draws in inputs.items() if draws][:_MOST_INPUTS_TRIED]
        return [name for name in tried if is_ignored(InputValues(every - inputs[name]))]


def _on_new_values(
    new: NewValues,
    work: OperationCopy,
    restorer: Restorer,
    again: Callable[[], object],
    carried: Collection[str] = (),
) -> Observation:
    """Gives the work new values and runs it `again`. The `carried` tensors keep what the last call left."""
    left = {name: as_bytes(work.tensors[name]).clone() for name in carried if name in work.tensors}
    restorer.restore(work)  # tensors from outside the launcher are put back to this

    def prepare() -> None:
        for name, values in left.items():
            as_bytes(work.tensors[name]).copy_(values)
        new.write(work)

    return copied(work.observe(prepare, again))


def _second_call(like: OperationCopy, values: InputValues) -> Observation:
    """Makes a fresh copy of the work, calls it once, and observes a second call on these values."""
    new, operation = NewValues(like.code, like.watched, values), timed_operation(like.code, like.watched)
    work = operation.make()
    assert isinstance(work, OperationCopy)
    restorer = Restorer(operation, work)
    work.call()
    try:
        return _on_new_values(new, work, restorer, work.call)
    finally:
        restorer.restore(work)


def _setup_steps(like: OperationCopy) -> Counter[str]:
    """The steps of the work's second call that its third leaves out, on unchanged values.

    These are one-time setup, and do not show a cache of results.
    """
    operation = timed_operation(like.code, like.watched)
    work = operation.make()
    assert isinstance(work, OperationCopy)
    restorer, steps = Restorer(operation, work), []
    for _ in range(3):
        steps.append(_steps_of(work))
        restorer.restore(work)
    return steps[1] - steps[2]


def _steps_of(work: OperationCopy) -> Counter[str]:
    """Makes a call, and counts its launches and torch operations by name."""
    steps: Counter[str] = Counter()
    before = Counter(work.code.launched)
    with TorchWatch(work.code.executor.device, on_step=lambda step: steps.update([step.name])):
        work.call()
    return steps + (work.code.launched - before)


def _why_wrong(checker: ResultChecker, observed: Observation, first_calls: Observe) -> str:
    """Why the checker refuses this call. Empty if it does not."""
    try:
        checker.check_later(observed, first_calls)
    except WrongResult as wrong:
        return str(wrong)
    return ""


def _ignored_inputs_message(names: list[str]) -> str:
    said = (
        f"a later call ignores the new values of {listed(names)}, and uses what it kept from an earlier one"
    )
    if names == [_ALL_INPUTS]:
        return said
    flags = " ".join(f"--constant {shlex.quote(name)}" for name in names)
    return f"{said}. For an input that never changes between calls, add {flags}"
