"""One cell in its own process: it is called, checked and timed."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import gc
import math
from collections.abc import Callable, Iterator

from analysis.results import KernelTime
from study.gate.baseline import Baseline, LiveBaseline
from study.gate.launcher import ResultChecker
from study.gate.observation import Disturbance, Observation, Observe
from study.gate.sketch import Sketch
from study.gate.structure import in_order_of, other_forms
from study.gate.values import OWN_VALUES, InputValues
from study.subjects import odd_inputs
from study.subjects.inputs import digest_of
from study.subjects.later_call import LaterCheck
from study.subjects.messages import CellReport, LaterCalls, OddTrials, Shapes
from study.subjects.new_values import NewValues, new_values_for, writable_values
from study.subjects.timed_work import timed_operation
from study.subjects.users_functions import Launcher
from study.subjects.watched_call import WatchedCall
from study.targets import sharing
from study.targets.memory import is_out_of_memory
from study.targets.operations import Operation
from study.targets.protocol import CannotReplay, CellFailure, Fact, Recording, Timing, WrongResult
from variants.errors import DefinitionError, InputError
from variants.launcher.importing import origin_of
from variants.launcher.options import TUNED, Call


@dataclasses.dataclass(frozen=True)
class RightResults:
    """Where a cell gets the right results, for any values of the inputs. Messages call them `source`."""

    baseline: Callable[[InputValues], Baseline]
    source: str
    reference: Callable[[InputValues], Observation] | None = None
    drawn: Shapes = ()  # the shapes of the baseline's random tensors
    later: LaterCalls | None = None  # how the baseline's later calls behave. None for the baseline itself.


class CellRun:
    """The steps of one cell, in the order in which they are taken. `call` comes first."""

    watched: WatchedCall
    _first_call_sketch: Sketch  # its results on the usual inputs, for the checks on unusual ones

    def __init__(self, launcher: Launcher, call: Call) -> None:
        self.launcher, self._call, self._executor = launcher, call, launcher.executor
        self._unchecked_call: Observation | None = None
        self._right: RightResults | None = None
        self._later: LaterCheck | None = None
        self._on_host: tuple[Fact, ...] = ()
        self.as_baseline = functools.cache(lambda values: LiveBaseline(self.observer(values)))
        self.checker = functools.cache(self._checker)

    def call(self, explain: bool = False) -> CellReport:
        """Runs the cell, which compiles and tunes it, and compares it with nothing."""
        if self.launcher.measures:  # tuning runs a kernel many times on the same tensors
            with self._executor.first_use():
                self._observe(Disturbance())
        self._unchecked_call = self._observe(Disturbance(), Recording(explain=explain))
        if not self.launcher.measures:
            # The model makes no call to tune, so that was the very first. If it filled a cache, later
            # calls do other work, so watch one of those instead.
            with self.launcher.code_of(self._call) as code:
                if code.cached_tensors_in(self.watched):
                    self._unchecked_call = self._observe(Disturbance(), Recording(explain=explain))
        return self.watched.report

    def check(self, right: RightResults) -> CellReport:
        """Raises a `CellFailure` unless its first calls are right. Later ones are checked as they run."""
        self._right, is_baseline = right, right.baseline is self.as_baseline
        first = self._unchecked_call = self._observe(Disturbance())
        theirs = first if is_baseline else right.baseline(OWN_VALUES).first_call
        forms, first_results = tuple(other_forms(first, theirs)), digest_of(first)
        self._first_call_sketch = odd_inputs.sketch_of(in_order_of(theirs, first))
        launch_reads_leftovers = not self.watched.report.operation and first.reads_leftovers
        del first, theirs
        checker, inputs = self.checker(OWN_VALUES), self.watched.report.inputs
        if is_baseline:
            checker.try_own_check()
        try:
            warnings = checker.check(self._observe)
        except WrongResult as wrong:
            if is_baseline and self.watched.report.inputs != inputs:
                raise DefinitionError(
                    f"{origin_of(self.launcher.function)}: the launcher makes other inputs in each call. "
                    "Give its generator a seed, as in np.random.default_rng(0)."
                ) from None
            raise WrongResult(f"{wrong}{self._hint_about_draws(right.drawn)}") from None
        report, errors = self.watched.report, checker.facts
        if is_baseline and self.watched.idle:
            raise DefinitionError(
                f"{origin_of(self.launcher.function)}: in {self._call}, the kernel writes nothing that the "
                "launcher returns. Return the tensors that hold the kernel's result."
            )
        self._check_program_orders(checker)
        if launch_reads_leftovers:
            self._check_second_launch(checker)
        if report.operation:
            self._plan_later_calls(right, first_results, is_baseline)
        warnings += tuple(text for each in report.launches for text in each.warnings)
        cautions = checker.cautions(self.as_baseline(OWN_VALUES).ignores_inputs) if is_baseline else ()
        self.checker.cache_clear()  # its results may fill the device
        return dataclasses.replace(
            report,
            warnings=tuple(dict.fromkeys(warnings)),
            cautions=cautions,
            other_forms=forms,
            facts=errors,
        )

    def trust_earlier_check(self, right: RightResults, later: LaterCalls | None) -> None:
        """Replaces `check` for a cell that passed it in another process. Timed calls are still checked."""
        self._right = right
        if later:
            with self.launcher.code_of(self._call) as code:
                self._check_later_calls(NewValues(code, self.watched, later.values), later, False)

    def rehearse(self) -> tuple[KernelTime, ...]:
        """Raises unless the cell can be timed.

        Returns the time of each of its kernels, or nothing if `time` will give those.
        """
        try:
            with self._timed() as operation:
                return self._executor.rehearse(operation)
        except CannotReplay as cause:
            raise CannotReplay(f"Cell {self._call.cell} cannot be replayed: {cause}") from None

    def memory_facts(self) -> tuple[Fact, ...]:
        with self._timed() as operation:
            return self._executor.memory_facts(operation)

    def time_on_host(self) -> None:
        """Takes the host's time: the wall clock of a call from Python. `time` reports it as facts."""
        self._unchecked_call = None
        with self._alone(), self._timed() as operation:
            self._on_host = self._executor.time_on_host(operation)

    def warm_up(self) -> None:
        self._unchecked_call = None
        self._executor.warm_up()

    def time(self) -> Timing:
        self.warm_up()
        with self._alone(), self._timed() as operation:
            return self._executor.time(operation).with_facts(self._on_host)

    def later_calls(self) -> tuple[LaterCalls | None, tuple[str, ...]]:
        """What the check of the later calls has found so far, and its cautions."""
        return (self._later.found, tuple(self._later.cautions)) if self._later else (None, ())

    def odd_trials(self) -> OddTrials:
        """Runs the baseline on unusual inputs. This comes last, since they may break the process."""
        held = self._later.found.values.held if self._later else None
        return odd_inputs.baselines_trials(
            self.observer, self.watched, self._first_call_sketch, held or frozenset()
        )

    def oddities(self, theirs: OddTrials) -> tuple[str, ...]:
        """How this cell differs from the baseline on the unusual inputs that the baseline was given."""
        assert self._right
        first = self._right.baseline(OWN_VALUES).first_call
        return tuple(odd_inputs.differences(self.observer, first, self._first_call_sketch, theirs))

    def copy_us(self) -> float | None:
        """The time of a plain copy of as many bytes as the cell moves. None if the device has no room."""
        with self._alone():
            try:
                return self._executor.copy_us(self.watched.report.tensor_bytes, self.watched.report.fed_bytes)
            except Exception as error:
                if isinstance(error, CellFailure) or is_out_of_memory(error):
                    return None
                raise

    def reference(self, values: InputValues = OWN_VALUES) -> Observation:
        """What --reference gives for this cell's arguments."""
        try:
            with (
                self._executor.first_use(),
                self.launcher.code_of(self._call, values, reference=True) as code,
            ):
                return code.expected()
        except CellFailure as failure:
            raise DefinitionError(f"The reference failed: {failure}") from None

    def observer(self, values: InputValues) -> Observe:
        """A function that makes a fresh call of this cell on these values."""
        return functools.partial(self._observe, values=values)

    def self_checker(self, values: InputValues) -> ResultChecker:
        """A checker that takes this cell's own first call as right."""
        return ResultChecker(
            LiveBaseline(self.observer(values)), "a first call", self.launcher.options.tolerance
        )

    def _checker(self, values: InputValues) -> ResultChecker:
        right, tolerance, own_check = self._right, self.launcher.options.tolerance, self.launcher.own_check
        assert right
        if right.reference and (values.halved or values.second_call):  # a reference cannot give these
            return self.self_checker(values)
        reference = right.reference(values) if right.reference else None
        return ResultChecker(right.baseline(values), right.source, tolerance, reference, own_check)

    def _check_program_orders(self, checker: ResultChecker) -> None:
        """If the interpreter saw programs share an element, the result must be right in other orders too."""
        if race := next(filter(None, (each.race for each in self.watched.report.launches)), ""):
            for order in (1, 2):
                try:
                    checker.check(functools.partial(self._observe_in_order, order))
                except WrongResult as wrong:
                    cause = f"the result depends on the order of the programs: {race}"
                    raise WrongResult(f"{wrong}; {cause}") from None

    def _check_second_launch(self, checker: ResultChecker) -> None:
        """Checks a launch whose empty tensors hold what an earlier launch left, as a timed one's do."""
        try:
            checker.check_later(self._observe(Disturbance(primed=True)), self._observe)
        except WrongResult as wrong:
            raise WrongResult(
                f"a second launch uses what the first left in an empty tensor: {wrong}"
            ) from None

    def _plan_later_calls(self, right: RightResults, first_results: str, is_baseline: bool) -> None:
        """Chooses new input values for the timed calls, and sets up the check of their results."""
        theirs = right.later or LaterCalls(
            new_values_for(self.watched, self.launcher.options.constants), self.watched.sources
        )
        with self.launcher.code_of(self._call) as code:
            new = writable_values(code, self.watched, theirs.values)
        own = dataclasses.replace(
            theirs, values=new.values, gated=False, first_results=first_results, passed=frozenset()
        )
        self._check_later_calls(new, own, is_baseline)

    def _check_later_calls(self, new: NewValues, later: LaterCalls, is_baseline: bool) -> None:
        self._later = LaterCheck(
            self, new, later, is_baseline, by_own_check=bool(self.launcher.options.check)
        )

    @contextlib.contextmanager
    def _timed(self) -> Iterator[Operation]:
        """The work, ready to be timed. It carries the check of later calls, if the gate has set one up."""
        with self.launcher.code_of(self._call) as code:
            code.working = True
            yield dataclasses.replace(timed_operation(code, self.watched), check=self._later)

    def _alone(self) -> contextlib.AbstractContextManager[None]:
        """A context in which no other process uses the device. On the model, they still share it."""
        self._executor.finish()
        return sharing.device.using(sharing.Access.ALONE if self.launcher.measures else sharing.Access.SHARED)

    def _observe(
        self, disturbance: Disturbance, recording: Recording | None = None, values: InputValues = OWN_VALUES
    ) -> Observation:
        """Makes one watched call. For an undisturbed one, it reuses the last if that is still unchecked."""
        undisturbed = disturbance == Disturbance() and values == OWN_VALUES
        waiting, self._unchecked_call = self._unchecked_call, None
        if waiting and undisturbed and not recording:
            return waiting
        with self.launcher.code_of(self._call, values) as code:
            if disturbance.wider_than:
                return code.observe_widened(self.watched, disturbance.wider_than)
            known = getattr(self, "watched", None)
            observation, watched = code.observe(disturbance, known, recording or Recording(races=undisturbed))
        gc.collect(1)  # the call's tensors are held in cycles, and they may fill the device
        if undisturbed:
            report = dataclasses.replace(watched.report, stubbed=self.launcher.auto_stubs.so_far())
            self.watched = dataclasses.replace(watched, report=report)
        if code.config != TUNED and not watched.report.configs:
            raise InputError(f"{self._call.cell} launches no kernel with @triton.autotune. Leave that out.")
        return observation

    def _observe_in_order(self, order: int, disturbance: Disturbance) -> Observation:
        return self._observe(disturbance, Recording(order))

    def _hint_about_draws(self, baselines: Shapes) -> str:
        """A hint if the cell draws other shapes than the baseline, which makes a right kernel look wrong."""
        for own, theirs in zip(self.watched.report.drawn, baselines, strict=False):
            reshaped = len(own) != len(theirs) and math.prod(own) == math.prod(theirs)
            if own != theirs and not reshaped:
                return (
                    f". It draws a random tensor of shape {own} where the baseline draws {theirs}, so their "
                    "inputs may differ. Draw alike in every cell, then rearrange"
                )
        return ""
