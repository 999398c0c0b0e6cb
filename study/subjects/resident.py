"""A launcher in the target's process: it calls the user's code, and gates and times what that does."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import gc
import importlib
import math
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from analysis.results import KernelTime
from study.gate.observation import Disturbance, Observation
from study.gate.standard import Standard
from study.subjects.seen import Seen
from study.subjects.visit import Survey, Visit
from study.targets.known import find_target
from study.targets.operations import Executor
from study.targets.protocol import CannotReplay, CellFailure, Fact, Recording, Target, Timing, WrongResult
from variants.errors import DefinitionError, InputError
from variants.launcher.calling import seed_everything, settings_kept
from variants.launcher.importing import UserCode, origin_of
from variants.launcher.order import AUTOTUNE, TUNED, Call, Choices, Order
from variants.launcher.parameters import CORES, DEVICE, Parameters, taken_by
from variants.launcher.stubs import stubbing
from variants.launcher.watching import Watch
from variants.plan import Plan


class Launcher:
    """Nothing of the user's runs before the first request, so that each has its time limit."""

    def __init__(self, target: Target, order: Order) -> None:
        self.order = order
        module = importlib.import_module(find_target(target.setup.target).executor)
        self._executor: Executor = module.open_executor(target)
        self._measures = target.setup.kind == "measured"
        self._ours = {DEVICE: self._executor.device, CORES: target.setup.cores}
        self._surroundings = contextlib.ExitStack()  # for the life of the process
        self._surroundings.enter_context(self._executor.surroundings())
        self._surroundings.enter_context(stubbing(order.stub))
        sys.dont_write_bytecode = True  # beside the user's files
        self.code = UserCode()
        self._surveys: dict[Call, Survey] = {}
        self._kernels: dict[Call, tuple[KernelTime, ...]] = {}
        self._copy = functools.cache(self._copy_facts)
        self._standard: tuple[object, Standard] | None = None

    def choices(self) -> Choices:
        if self.order.reference:
            self.named(self.order.reference)
        return self._parameters(self.named(self.order.launcher)).settle(self.order)

    def files(self) -> tuple[Path, ...]:
        return self.code.files()

    def named(self, text: str) -> Callable[..., Any]:
        seed_everything(self.order.seed)  # for tensors that are made on import
        with Watch(self._executor.device, alike=True, max_bytes=self._executor.max_bytes):
            return self.code.function(text)

    @contextlib.contextmanager
    def function_of(self, call: Call) -> Iterator[Callable[..., Any]]:
        """The launcher for this call, for as long as it and its operation are in use."""
        yield self._launcher

    @functools.cached_property
    def _launcher(self) -> Callable[..., Any]:
        return self.named(self.order.launcher)

    def first_plans(self, call: Call) -> list[Plan]:
        with contextlib.suppress(CellFailure), self._visit(call) as visit:
            return visit.first_plans()
        return []

    def look(self, call: Call, explain: bool = False) -> Seen:
        """Run the cell once, and compare it with nothing."""
        self._rehearse(call)
        self._observe(call, Disturbance(), Recording(explain=explain))
        return self._surveys[call].seen

    def gate(self, call: Call, right: Call, source: str) -> Seen:
        """Raises a `CellFailure` unless the cell gives the right results and can be timed."""
        self._rehearse(call)
        standard = self._standard_for(call, right, source)

        def observe(order: int, disturbance: Disturbance) -> Observation:
            races = bool(order) or disturbance == Disturbance()
            return self._observe(call, disturbance, Recording(order, races=races))

        try:
            warnings = standard.check(functools.partial(observe, 0))
        except WrongResult as wrong:
            if self._measures:
                self._standard = None  # a stray write may have reached its tensors
            raise WrongResult(f"{wrong}{self._other_draws(call, right)}") from None
        seen = self._surveys[call].seen
        if call == right and self._surveys[call].idle:
            raise DefinitionError(
                f"{origin_of(self._launcher)}: in {call}, the kernel writes nothing that the launcher "
                "returns. Return the tensors that hold the kernel's result."
            )
        race = next(filter(None, (each.race for each in seen.launches)), "")
        for order in (1, 2) if race else ():
            try:
                standard.check(functools.partial(observe, order))
            except WrongResult as wrong:
                raise WrongResult(
                    f"{wrong}; the result depends on the order of the programs: {race}"
                ) from None
        self._try_timing(call)
        warnings += tuple(text for each in seen.launches for text in each.warnings)
        return dataclasses.replace(
            seen,
            warnings=tuple(f"{call.cell}: {text}." for text in dict.fromkeys(warnings)),
            cautions=standard.cautions() if call == right else (),
        )

    def time(self, call: Call) -> Timing:
        if call not in self._surveys:  # in a new process
            self.look(call)
        if call not in self._kernels:
            self._try_timing(call)
        survey = self._surveys[call]
        with self._visit(call) as visit:
            timing = visit.time(survey)
        facts = (*timing.facts, *self._copy(survey.seen.tensor_bytes, survey.fed_bytes))
        return dataclasses.replace(timing, facts=facts, kernels=timing.kernels or self._kernels.get(call, ()))

    def _copy_facts(self, moved_bytes: int, fed_bytes: int) -> tuple[Fact, ...]:
        try:
            return (Fact("copy_time", self._executor.copy_us(moved_bytes, fed_bytes), "us"),)
        except (CellFailure, torch.OutOfMemoryError):  # a copy may not fit beside the rest
            return ()

    def _try_timing(self, call: Call) -> None:
        try:
            with self._visit(call) as visit:
                self._kernels[call] = visit.rehearse(self._surveys[call])
        except CannotReplay as cause:
            raise CannotReplay(f"Cell {call.cell} cannot be replayed: {cause}") from None

    def _parameters(self, function: Any) -> Parameters:
        return Parameters(function, origin_of(function))

    @contextlib.contextmanager
    def _visit(self, call: Call, reference: bool = False) -> Iterator[Visit]:
        with self.function_of(call) as launcher, settings_kept():
            parameters, levels = self._parameters(launcher), dict(call.levels)
            config: Any = None if AUTOTUNE in parameters.defaults else levels.pop(AUTOTUNE, None)
            ours = self._ours if reference else {name: self._ours[name] for name in parameters.given_by_us}
            function = self.named(str(self.order.reference)) if reference else launcher
            values = {**ours, **parameters.values(levels)}
            visit = Visit(self._executor, function, values, call, self.order.seed, config)
            with visit.blamed():
                yield visit

    def _rehearse(self, call: Call) -> None:
        """On a card the first call may tune, which runs a kernel many times on the same tensors."""
        if self._measures and call not in self._surveys:
            self._observe(call, Disturbance(), Recording())

    def _observe(
        self, call: Call, disturbance: Disturbance, recording: Recording | None = None
    ) -> Observation:
        if disturbance.inputs and call not in self._surveys:  # it is not yet known where the work begins
            self._observe(call, Disturbance())
        with self._visit(call) as visit:
            observation, survey = visit.observe(
                disturbance,
                self._surveys.get(call),
                recording or Recording(races=disturbance == Disturbance()),
            )
        gc.collect(1)  # the call's tensors are held in cycles, and they may fill the device
        if disturbance == Disturbance():
            self._surveys[call] = survey
        if visit.config not in (None, TUNED) and not survey.seen.configs:
            raise InputError(f"{call.cell} launches no kernel with @triton.autotune. Leave that out.")
        return observation

    def _standard_for(self, call: Call, right: Call, source: str) -> Standard:
        """Only the latest is kept, since it holds tensors."""
        reference = self.order.reference
        key = right, taken_by(self.named(reference), dict(call.levels)) if reference else None
        if not self._standard or self._standard[0] != key:
            self._standard = None
            self._rehearse(right)
            baseline = functools.partial(self._observe, right)
            if reference:
                expected = functools.partial(self._expected, call)
                standard = Standard(expected, "the reference", self.order.tolerance, baseline)
            else:
                standard = Standard(baseline, source, self.order.tolerance)
            self._standard = key, standard
        return self._standard[1]

    def _expected(self, call: Call, _: Disturbance) -> Observation:
        try:
            with self._visit(call, reference=True) as visit:
                return visit.expected()
        except CellFailure as failure:
            raise DefinitionError(f"The reference failed: {failure}") from None

    def _other_draws(self, call: Call, right: Call) -> str:
        """The usual reason why a right kernel in another layout is found wrong."""
        if self.order.reference or not {call, right} <= self._surveys.keys():
            return ""
        for own, theirs in zip(self._surveys[call].seen.drawn, self._surveys[right].seen.drawn, strict=False):
            reshaped = len(own) != len(theirs) and math.prod(own) == math.prod(theirs)
            if own != theirs and not reshaped:
                return (
                    f". It draws a random tensor of shape {own} where the baseline draws {theirs}, so their "
                    "inputs may differ. Draw alike in every cell, then rearrange"
                )
        return ""
