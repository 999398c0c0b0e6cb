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
from study.gate.observation import Disturbance, Observation, Observe
from study.gate.sketch import Sketch
from study.gate.standard import Standard
from study.gate.structure import in_order_of, other_forms
from study.gate.values import OWN_VALUES, Values
from study.subjects import odd_inputs
from study.subjects.inputs import digest_of
from study.subjects.later_call import LaterCheck
from study.subjects.new_values import NewValues, first_choice, fitting_values
from study.subjects.seen import LaterCalls, OddTrials, Seen, Shapes
from study.subjects.survey import Survey
from study.subjects.timed_work import timed_operation
from study.subjects.users_functions import Launcher
from study.targets import sharing
from study.targets.memory import is_out_of_memory
from study.targets.operations import Operation
from study.targets.protocol import CannotReplay, CellFailure, Fact, Recording, Timing, WrongResult
from variants.errors import DefinitionError, InputError
from variants.launcher.importing import origin_of
from variants.launcher.order import TUNED, Call


@dataclasses.dataclass(frozen=True)
class RightResults:
    """Each function gives them for some values of the inputs. `source` is what messages call them."""

    baseline: Callable[[Values], Baseline]
    source: str
    reference: Callable[[Values], Observation] | None = None
    drawn: Shapes = ()  # as the baseline's `Seen` has them
    later: LaterCalls | None = None  # the baseline's, unless this cell is that


class CellRun:
    """The steps of one cell, in the order in which they are taken. `call` comes first."""

    survey: Survey
    _usual: Sketch  # of its first call's results

    def __init__(self, launcher: Launcher, call: Call) -> None:
        self.launcher, self._call, self._executor = launcher, call, launcher.executor
        self._unjudged: Observation | None = None
        self._right: RightResults | None = None
        self._later: LaterCheck | None = None
        self._on_host: tuple[Fact, ...] = ()
        self.as_baseline = functools.cache(lambda values: LiveBaseline(self.observer(values)))
        self.standard = functools.cache(self._standard)

    def call(self, explain: bool = False) -> Seen:
        """Runs the cell, which compiles and tunes it, and compares it with nothing."""
        if self.launcher.measures:  # tuning runs a kernel many times on the same tensors
            with self._executor.first_use():
                self._observe(Disturbance())
        self._unjudged = self._observe(Disturbance(), Recording(explain=explain))
        if not self.launcher.measures:  # there that was the first call
            with self.launcher.code_of(self._call) as code:
                if code.kept_tensors(self.survey):
                    self._unjudged = self._observe(Disturbance(), Recording(explain=explain))
        return self.survey.seen

    def check(self, right: RightResults) -> Seen:
        """Raises a `CellFailure` unless its first calls are right. Later ones are checked as they run."""
        self._right, is_baseline = right, right.baseline is self.as_baseline
        first = self._unjudged = self._observe(Disturbance())
        theirs = first if is_baseline else right.baseline(OWN_VALUES).first_call
        forms, first_results = tuple(other_forms(first, theirs)), digest_of(first)
        self._usual = odd_inputs.sketch_of(in_order_of(theirs, first))
        launch_reads_leftovers = not self.survey.seen.operation and first.reads_leftovers
        del first, theirs
        standard, inputs = self.standard(OWN_VALUES), self.survey.seen.inputs
        if is_baseline:
            standard.try_own_check()
        try:
            warnings = standard.check(self._observe)
        except WrongResult as wrong:
            if is_baseline and self.survey.seen.inputs != inputs:
                raise DefinitionError(
                    f"{origin_of(self.launcher.function)}: the launcher makes other inputs in each call. "
                    "Give its generator a seed, as in np.random.default_rng(0)."
                ) from None
            raise WrongResult(f"{wrong}{self._other_draws(right.drawn)}") from None
        seen, errors = self.survey.seen, standard.facts
        if is_baseline and self.survey.idle:
            raise DefinitionError(
                f"{origin_of(self.launcher.function)}: in {self._call}, the kernel writes nothing that the "
                "launcher returns. Return the tensors that hold the kernel's result."
            )
        self._check_orders(standard)
        if launch_reads_leftovers:
            self._check_second_launch(standard)
        if seen.operation:
            self._plan_later_calls(right, first_results, is_baseline)
        warnings += tuple(text for each in seen.launches for text in each.warnings)
        cautions = standard.cautions(self.as_baseline(OWN_VALUES).ignores_inputs) if is_baseline else ()
        self.standard.cache_clear()  # its results may fill the device
        return dataclasses.replace(
            seen, warnings=tuple(dict.fromkeys(warnings)), cautions=cautions, other_forms=forms, facts=errors
        )

    def expect(self, right: RightResults, later: LaterCalls | None) -> None:
        """In place of `check`, for a cell that passed it in another process and found `later` there."""
        self._right = right
        if later:
            with self.launcher.code_of(self._call) as code:
                self._check_later_calls(NewValues(code, self.survey, later.values), later, False)

    def rehearse(self) -> tuple[KernelTime, ...]:
        """Raises unless the cell can be timed. Returns its kernels, if a timing will not."""
        try:
            with self._timed() as operation:
                return self._executor.rehearse(operation)
        except CannotReplay as cause:
            raise CannotReplay(f"Cell {self._call.cell} cannot be replayed: {cause}") from None

    def memory_facts(self) -> tuple[Fact, ...]:
        with self._timed() as operation:
            return self._executor.memory_facts(operation)

    def time_on_host(self) -> None:
        """`time` reports it."""
        self._unjudged = None
        with self._alone(), self._timed() as operation:
            self._on_host = self._executor.time_on_host(operation)

    def warm_up(self) -> None:
        self._unjudged = None
        self._executor.warm_up()

    def time(self) -> Timing:
        self.warm_up()
        with self._alone(), self._timed() as operation:
            return self._executor.time(operation).with_facts(self._on_host)

    def later_calls(self) -> tuple[LaterCalls | None, tuple[str, ...]]:
        """What checking them has found, and any cautions."""
        return (self._later.found, tuple(self._later.cautions)) if self._later else (None, ())

    def odd_trials(self) -> OddTrials:
        """As the baseline. Odd inputs come last, since they may spoil the process."""
        held = self._later.found.values.held if self._later else None
        return odd_inputs.baselines_trials(self.observer, self.survey, self._usual, held or frozenset())

    def oddities(self, theirs: OddTrials) -> tuple[str, ...]:
        assert self._right
        first = self._right.baseline(OWN_VALUES).first_call
        return tuple(odd_inputs.differences(self.observer, first, self._usual, theirs))

    def copy_us(self) -> float | None:
        """The time of a copy of as many bytes. None if that does not fit beside the rest."""
        with self._alone():
            try:
                return self._executor.copy_us(self.survey.seen.tensor_bytes, self.survey.seen.fed_bytes)
            except Exception as error:
                if isinstance(error, CellFailure) or is_out_of_memory(error):
                    return None
                raise

    def reference(self, values: Values = OWN_VALUES) -> Observation:
        """What --reference gives for this cell's arguments."""
        try:
            with (
                self._executor.first_use(),
                self.launcher.code_of(self._call, values, reference=True) as code,
            ):
                return code.expected()
        except CellFailure as failure:
            raise DefinitionError(f"The reference failed: {failure}") from None

    def observer(self, values: Values) -> Observe:
        """For first calls on these values."""
        return functools.partial(self._observe, values=values)

    def own_standard(self, values: Values) -> Standard:
        """It takes this cell's first call as right."""
        return Standard(LiveBaseline(self.observer(values)), "a first call", self.launcher.order.tolerance)

    def _standard(self, values: Values) -> Standard:
        right, tolerance, own_check = self._right, self.launcher.order.tolerance, self.launcher.own_check
        assert right
        if right.reference and (values.halved or values.second_call):  # a reference is only called afresh
            return self.own_standard(values)
        reference = right.reference(values) if right.reference else None
        return Standard(right.baseline(values), right.source, tolerance, reference, own_check)

    def _check_orders(self, standard: Standard) -> None:
        if race := next(filter(None, (each.race for each in self.survey.seen.launches)), ""):
            for order in (1, 2):
                try:
                    standard.check(functools.partial(self._observe_in_order, order))
                except WrongResult as wrong:
                    cause = f"the result depends on the order of the programs: {race}"
                    raise WrongResult(f"{wrong}; {cause}") from None

    def _check_second_launch(self, standard: Standard) -> None:
        """A timed launch differs from the first only in what its empty tensors hold."""
        try:
            standard.check_later(self._observe(Disturbance(primed=True)), self._observe)
        except WrongResult as wrong:
            raise WrongResult(
                f"a second launch uses what the first left in an empty tensor: {wrong}"
            ) from None

    def _plan_later_calls(self, right: RightResults, first_results: str, is_baseline: bool) -> None:
        theirs = right.later or LaterCalls(
            first_choice(self.survey, self.launcher.order.constants), self.survey.sources
        )
        with self.launcher.code_of(self._call) as code:
            new = fitting_values(code, self.survey, theirs.values)
        own = dataclasses.replace(
            theirs, values=new.values, gated=False, first_results=first_results, passed=frozenset()
        )
        self._check_later_calls(new, own, is_baseline)

    def _check_later_calls(self, new: NewValues, later: LaterCalls, is_baseline: bool) -> None:
        self._later = LaterCheck(self, new, later, is_baseline, by_own_check=bool(self.launcher.order.check))

    @contextlib.contextmanager
    def _timed(self) -> Iterator[Operation]:
        """A timing that only chooses among tuned values is unchecked."""
        with self.launcher.code_of(self._call) as code:
            code.working = True
            yield dataclasses.replace(timed_operation(code, self.survey), check=self._later)

    def _alone(self) -> contextlib.AbstractContextManager[None]:
        self._executor.finish()
        return sharing.device.using(sharing.Access.ALONE if self.launcher.measures else sharing.Access.SHARED)

    def _observe(
        self, disturbance: Disturbance, recording: Recording | None = None, values: Values = OWN_VALUES
    ) -> Observation:
        undisturbed = disturbance == Disturbance() and values == OWN_VALUES
        waiting, self._unjudged = self._unjudged, None
        if waiting and undisturbed and not recording:
            return waiting
        with self.launcher.code_of(self._call, values) as code:
            if disturbance.wide_of:
                return code.observe_widened(self.survey, disturbance.wide_of)
            known = getattr(self, "survey", None)
            observation, survey = code.observe(disturbance, known, recording or Recording(races=undisturbed))
        gc.collect(1)  # the call's tensors are held in cycles, and they may fill the device
        if undisturbed:
            seen = dataclasses.replace(survey.seen, stubbed=self.launcher.auto_stubs.so_far())
            self.survey = dataclasses.replace(survey, seen=seen)
        if code.config != TUNED and not survey.seen.configs:
            raise InputError(f"{self._call.cell} launches no kernel with @triton.autotune. Leave that out.")
        return observation

    def _observe_in_order(self, order: int, disturbance: Disturbance) -> Observation:
        return self._observe(disturbance, Recording(order))

    def _other_draws(self, baselines: Shapes) -> str:
        """The usual reason why a right kernel in another layout is found wrong."""
        for own, theirs in zip(self.survey.seen.drawn, baselines, strict=False):
            reshaped = len(own) != len(theirs) and math.prod(own) == math.prod(theirs)
            if own != theirs and not reshaped:
                return (
                    f". It draws a random tensor of shape {own} where the baseline draws {theirs}, so their "
                    "inputs may differ. Draw alike in every cell, then rearrange"
                )
        return ""
