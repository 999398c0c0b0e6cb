"""One cell in its own process: it imports the user's code once, and calls, checks and times it."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import gc
import importlib
import math
import os
import resource
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from analysis.results import KernelTime
from study.gate.baseline import Baseline, LiveBaseline, RecordedBaseline, load, save
from study.gate.observation import Disturbance, Observation
from study.gate.standard import Standard
from study.process.pool import Footprint
from study.subjects.cell_code import CellCode, Survey
from study.subjects.seen import Expectation, Place, Seen, Shapes, Traced, Used
from study.targets import sharing
from study.targets.known import find_target
from study.targets.operations import Executor
from study.targets.protocol import CannotReplay, CellFailure, Recording, Target, Timing, WrongResult
from variants.diff.redirect import Redirection
from variants.errors import DefinitionError, InputError
from variants.launcher.calling import seed_everything
from variants.launcher.files_used import FilesUsed, loaded_libraries, traced_rows
from variants.launcher.importing import UserCode, origin_of
from variants.launcher.launches import tritons_variables
from variants.launcher.order import AUTOTUNE, TUNED, Call, Choices, Order
from variants.launcher.parameters import CORES, DEVICE, Parameters, names_taken_by
from variants.launcher.stubs import stubbing
from variants.launcher.watching import Watch
from variants.origin import is_users


class Launcher:
    """The user's functions on a target. Nothing of theirs runs before it is asked for."""

    def __init__(self, target: Target, order: Order, kept_choices: Path) -> None:
        self.order = order
        module = importlib.import_module(find_target(target.setup.target).executor)
        self.executor: Executor = module.open_executor(target, kept_choices)
        self.measures = target.setup.kind == "measured"
        self._ours = {DEVICE: self.executor.device, CORES: target.setup.cores}
        self.surroundings = contextlib.ExitStack()  # for the life of the process
        self.surroundings.enter_context(self.executor.surroundings())
        self.surroundings.enter_context(stubbing(order.stub))
        sys.dont_write_bytecode = True  # beside the user's files
        self.code, self._variables = UserCode(), tritons_variables()

    @functools.cached_property
    def function(self) -> Callable[..., Any]:
        return self._imported(self.order.launcher)

    @functools.cached_property
    def _reference(self) -> Callable[..., Any]:
        return self._imported(str(self.order.reference))

    def choices(self) -> Choices:
        takes = names_taken_by(self._reference) if self.order.reference else None
        choices = Parameters(self.function, origin_of(self.function)).settle(self.order)
        return dataclasses.replace(choices, reference_takes=takes)

    @contextlib.contextmanager
    def code_of(self, call: Call, reference: bool = False) -> Iterator[CellCode]:
        """An error meanwhile becomes the cell's failure, or a mistake at the user's line."""
        parameters, levels = Parameters(self.function, origin_of(self.function)), dict(call.levels)
        config: Any = TUNED if AUTOTUNE in parameters.defaults else levels.pop(AUTOTUNE, TUNED)
        ours = self._ours if reference else {name: self._ours[name] for name in parameters.given_by_us}
        function = self._reference if reference else self.function
        values = {**ours, **parameters.values(levels)}
        code = CellCode(self.executor, function, values, call, self.order.seed, config, self._variables)
        with code.blamed():
            yield code

    def _imported(self, text: str) -> Callable[..., Any]:
        seed_everything(self.order.seed)  # for tensors that are made on import
        with Watch(self.executor.device, alike=True, max_bytes=self.executor.max_bytes):
            return self.code.function(text)


class CellRun:
    """The steps of one cell, in the order in which they are taken. `call` comes first."""

    survey: Survey

    def __init__(self, launcher: Launcher, call: Call) -> None:
        self.launcher, self._call, self._executor = launcher, call, launcher.executor
        self._unjudged: Observation | None = None
        self.as_baseline = LiveBaseline(self._observe)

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

    def check(self, baseline: Baseline, source: str, reference: Observation | None, drawn: Shapes) -> Seen:
        """Raises a `CellFailure` unless the cell gives the right results."""
        standard = Standard(baseline, source, self.launcher.order.tolerance, reference)
        try:
            warnings = standard.check(self._observe)
        except WrongResult as wrong:
            raise WrongResult(f"{wrong}{'' if reference else self._other_draws(drawn)}") from None
        seen, is_baseline = self.survey.seen, baseline is self.as_baseline
        if is_baseline and self.survey.idle:
            raise DefinitionError(
                f"{origin_of(self.launcher.function)}: in {self._call}, the kernel writes nothing that the "
                "launcher returns. Return the tensors that hold the kernel's result."
            )
        if race := next(filter(None, (each.race for each in seen.launches)), ""):
            for order in (1, 2):
                try:
                    standard.check(functools.partial(self._observe_in_order, order))
                except WrongResult as wrong:
                    cause = f"the result depends on the order of the programs: {race}"
                    raise WrongResult(f"{wrong}; {cause}") from None
        warnings += tuple(text for each in seen.launches for text in each.warnings)
        cautions = standard.cautions(self.as_baseline.ignores_inputs) if is_baseline else ()
        return dataclasses.replace(seen, warnings=tuple(dict.fromkeys(warnings)), cautions=cautions)

    def rehearse(self) -> tuple[KernelTime, ...]:
        """Raises unless the cell can be timed. Returns its kernels, if a timing will not."""
        try:
            with self.launcher.code_of(self._call) as code:
                return code.rehearse(self.survey)
        except CannotReplay as cause:
            raise CannotReplay(f"Cell {self._call.cell} cannot be replayed: {cause}") from None

    def warm_up(self) -> None:
        self._unjudged = None
        self._executor.warm_up()

    def time(self) -> Timing:
        self.warm_up()
        with self._alone(), self.launcher.code_of(self._call) as code:
            return code.time(self.survey)

    def copy_us(self) -> float | None:
        """The time of a copy of as many bytes. None if that does not fit beside the rest."""
        with self._alone(), contextlib.suppress(CellFailure, torch.OutOfMemoryError):
            return self._executor.copy_us(self.survey.seen.tensor_bytes, self.survey.seen.fed_bytes)
        return None

    def reference(self) -> Observation:
        """What --reference gives for this cell's arguments."""
        try:
            with self._executor.first_use(), self.launcher.code_of(self._call, reference=True) as code:
                return code.expected()
        except CellFailure as failure:
            raise DefinitionError(f"The reference failed: {failure}") from None

    def _alone(self) -> contextlib.AbstractContextManager[None]:
        self._executor.finish()
        return sharing.device.using(sharing.Access.ALONE if self.launcher.measures else sharing.Access.SHARED)

    def _observe(self, disturbance: Disturbance, recording: Recording | None = None) -> Observation:
        undisturbed, waiting, self._unjudged = disturbance == Disturbance(), self._unjudged, None
        if waiting and undisturbed and not recording:
            return waiting
        with self.launcher.code_of(self._call) as code:
            known = getattr(self, "survey", None)
            observation, survey = code.observe(disturbance, known, recording or Recording(races=undisturbed))
        gc.collect(1)  # the call's tensors are held in cycles, and they may fill the device
        if undisturbed:
            self.survey = survey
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


class Worker(CellRun):
    """A cell's run as the command asks for it: in its place, with tensors passed through files."""

    def __init__(self, target: Target, order: Order, call: Call, place: Place) -> None:
        # Extensions are cached by their names, so another cell's may be another program.
        os.environ["TORCH_EXTENSIONS_DIR"] = str(place.caches / "extensions")
        os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(place.caches / "torchinductor"))
        os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")  # the other cores are for other cells
        self._redirection = Redirection(place.tree) if place.tree else None
        if place.tree:
            order = place.tree.order_within(order)
            place.tree.enter()
        super().__init__(Launcher(target, order, place.choices), call)
        self._files = FilesUsed()

    def choices(self) -> Choices:
        with self._executor.first_use():
            return self.launcher.choices()

    def trace(self) -> Traced:
        """Like `call`, and it notes which lines and files the cell uses."""
        self.choices()  # what runs on import is left out
        with traced_rows() as rows, torch.autograd.set_multithreading_enabled(False):
            seen = self.call()
        installed = frozenset(path for path in self.launcher.code.imported() if not is_users(str(path)))
        return Traced(seen, self.used(), rows, installed, loaded_libraries())

    def gate(self, right: Expectation, is_baseline: bool) -> Seen:
        baseline = self.as_baseline if is_baseline else RecordedBaseline(right.baseline)
        reference = load(right.reference) if right.reference else None
        return self.check(baseline, right.source, reference, right.drawn)

    def record(self, part: str, folder: Path) -> None:
        """Saves a part of this cell as the baseline, for the other cells' gates."""
        save(getattr(self.as_baseline, part), folder / part)

    def record_reference(self, file: Path) -> None:
        save(self.reference(), file)

    def used(self) -> Used:
        """Raises if it read a changed file from the checkout, even where the user's code caught that."""
        if self._redirection:
            self._redirection.check()
        usages = (resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
        host_bytes = sum(1024 * usage.ru_maxrss for usage in usages)  # with the largest compiler that it ran
        tensor_bytes = self.survey.seen.tensor_bytes if hasattr(self, "survey") else 0
        modules = frozenset(path for path in self.launcher.code.imported() if is_users(str(path)))
        footprint = Footprint(host_bytes, self._executor.device_bytes(tensor_bytes))
        return Used(footprint, modules, modules | self._files.opened())
