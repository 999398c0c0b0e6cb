"""The `ascend-model` target: the real compiler's output, traced and priced. It needs no card."""

from __future__ import annotations

import functools
import hashlib
import math
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from analysis.results import MODEL_NUMBER, KernelTime
from study.targets.ascend_model.costs import busy_cores, costs_of
from study.targets.ascend_model.lines import failing_with_users_lines, with_users_lines
from study.targets.ascend_model.model import constants, ir
from study.targets.ascend_model.model.advice import Adviser
from study.targets.ascend_model.model.contents import Contents
from study.targets.ascend_model.model.core import Core
from study.targets.ascend_model.model.counts import Counts, count
from study.targets.ascend_model.model.explain import annotate, fact_table, headline, hottest, remedies
from study.targets.ascend_model.model.interpreter import AccessListener, Interpreter
from study.targets.ascend_model.model.launch_time import PricedLaunch
from study.targets.ascend_model.model.library import open_library
from study.targets.ascend_model.model.one_element import one_element_operation
from study.targets.ascend_model.model.plain_copy import fastest_copy
from study.targets.ascend_model.model.prices import TimeCause
from study.targets.ascend_model.model.trace import PointerTarget, Trace, start, trace
from study.targets.ascend_model.toolchain.compiler import Compiler
from study.targets.protocol import Cache, Compiled, Fact, NotLaunchable, Request, Setup, Timing
from variants.errors import InputError
from variants.plan import Plan

if TYPE_CHECKING:
    import torch

    from study.gate.family import LaunchResult

MAX_PROGRAMS = 65_535
_METHOD = (
    "Estimated, not measured. Each cell is compiled with triton-ascend, its final IR is traced through the "
    "vendor's library to hardware instructions, and the trace is priced on a timeline of a core's pipes, "
    "once for each draw of the constants from their sourced ranges. A draw also scales each cause of "
    "time, and each launch, by the error that it shows against published timings of other kernels. "
)
_parsed = functools.lru_cache(64)(ir.parse)  # workloads and chips often share their IR
_CACHE_METHODS = {
    "warm": "Warm: all buffers, weights included, start in L2 as far as they fit.",
    "cold": "Cold: all buffers, weights included, and the kernel's code start in main memory.",
}


@dataclass(frozen=True)
class Estimate:
    plan: Plan
    setup: Setup
    kernel: ir.Kernel
    trace: Trace
    launch: PricedLaunch
    timing: Timing

    @functools.cached_property
    def shares(self) -> dict[tuple[int, TimeCause], float]:
        return self.launch.causes()

    @functools.cached_property
    def adviser(self) -> Adviser:
        return Adviser(self.kernel, self.trace, float(np.median(self.timing.samples_us)))

    @functools.cached_property
    def floor(self) -> tuple[int, float]:
        """The bytes that the launch must read and write, and the µs of a plain copy of that size."""
        sizes = count(self.kernel, self.trace).bursts_by_bytes
        payload = len(self.trace.programs) * sum(size * bursts for size, bursts in sizes.items())
        needed_bytes = round(min(payload, self.trace.traffic.needed_bytes))
        chip = constants.find_chip(self.setup.device)
        return needed_bytes, fastest_copy(needed_bytes, chip, self.setup.cache).central_us

    def explanation(self, assumptions: Sequence[str] = (), details: bool = True) -> str:
        """The time, its costliest lines and their remedies. `details` adds the annotated source and facts."""
        lines = self.plan.source, self.shares, lambda line: count(self.kernel, self.trace, line)
        notes = [f"Warning: {text}" for text in (*self.setup.warnings, *self.timing.warnings)]
        notes += [f"Assumed: {text}" for text in assumptions]
        parts = [headline(self.setup, self.timing, self.floor), hottest(*lines)]
        parts += [remedies(self.plan.source, self.shares, self.adviser.pieces), "\n".join(notes)]
        if details:
            facts = [Fact("tile", self.plan.tile, "elements")] if self.plan.tile else []
            facts += [Fact("programs", len(self.trace.programs), ""), *self.timing.facts]
            parts += [annotate(*lines), fact_table(facts)]
        return "\n\n".join(filter(None, parts))


class AscendModel:
    def __init__(self, request: Request) -> None:
        if request.device is not None:
            raise InputError("ascend-model uses no device: drop --device, and name a chip with --chip.")
        self._chip = constants.find_chip(request.chip or constants.DEFAULT_CHIP)
        self._draws = constants.draw(
            constants.DEFAULT_DRAWS if request.draws is None else request.draws, request.seed
        )
        self._compiler = Compiler(self._chip.name, request.compiler)
        cache: Cache = request.cache or "warm"
        digest = hashlib.sha256(repr(constants.data()).encode()).hexdigest()[:12]
        self.setup = Setup(
            target="ascend-model",
            kind="estimated",
            dialect="ascend",
            device=self._chip.name,
            cores=self._chip.cores,
            cache=cache,
            method=_METHOD + _CACHE_METHODS[cache],
            interpreted=True,
            versions=self._compiler.versions,
            settings={
                "clock_mhz": f"{self._chip.clock_mhz:g}",
                "model": str(MODEL_NUMBER),
                "constants": digest,
                "library": self._compiler.library.name,
            },
            draws={name: tuple(row.tolist()) for name, row in self._draws.items() if row.min() < row.max()},
            compiler=self._compiler.name,
            reconstructed=self._compiler.reconstructed,
            warnings=self._compiler.warnings,
        )

    def compile(self, plan: Plan) -> Compiled:
        final = self._compiler.compile(plan)
        ir.refuse_unmodelled(final.text)
        return Compiled(final.code_hash)

    def run(self, plan: Plan, tensors: Mapping[str, torch.Tensor]) -> None:
        from study.targets.ascend_model.ttir import schedule  # imports torch, which takes seconds

        with failing_with_users_lines(plan.source):
            schedule.interpret(*self._compiler.triton_ir(plan), plan, tensors)

    def launches(self, plan: Plan, tensors: Mapping[str, torch.Tensor], full: bool) -> Iterator[LaunchResult]:
        from study.targets.ascend_model.ttir import schedule

        with failing_with_users_lines(plan.source):
            for each in schedule.launches(*self._compiler.triton_ir(plan), plan, tensors, full):
                race = with_users_lines(plan.source, each.race)
                yield replace(each, race=race, warnings=_for_the_user(plan, each.warnings))

    def time(self, plan: Plan, tensors: Mapping[str, torch.Tensor]) -> Timing:
        estimate = self.estimate(plan, tensor_contents(tensors))
        timing, time_us = estimate.timing, float(np.median(estimate.timing.samples_us))
        operation_on = functools.partial(one_element_operation, estimate.kernel, calls=estimate.trace.calls)
        facts = {"busy_cores": busy_cores(math.prod(plan.launch_grid), self._chip.cores)}
        costs = costs_of(estimate.shares, time_us, plan.source, operation_on)
        return replace(
            timing,
            cautions=(*timing.cautions, *self.check_compiled(plan, tensors)),
            kernels=(KernelTime(plan.kernel, 1, time_us, False, plan.launch_grid, facts, costs),),
        )

    def check_compiled(self, plan: Plan, tensors: Mapping[str, torch.Tensor]) -> tuple[str, ...]:
        """Raises if the compiled code leaves out bytes that the result needs. Returns cautions."""
        from study.targets.ascend_model import coverage

        def compiled(contents: Mapping[str, Contents], watch: AccessListener) -> Interpreter:
            core = Core(open_library(self._compiler.library))
            return start(*self._launch(plan, contents), plan.launch_grid, core, watch)

        contents, triton_ir = tensor_contents(tensors), self._compiler.triton_ir(plan)
        with failing_with_users_lines(plan.source):
            return _for_the_user(plan, coverage.check(plan, tensors, contents, triton_ir, compiled))

    def copy_us(self, moved_bytes: int) -> np.ndarray:
        """For each draw, the time of one well-written launch that reads and writes this many bytes in all."""
        return fastest_copy(moved_bytes, self._chip, self.setup.cache).time_us(self._draws)

    def triton_ir(self, plan: Plan) -> tuple[str, tuple[str, ...]]:
        return self._compiler.triton_ir(plan)

    def final_ir(self, plan: Plan) -> str:
        return self._compiler.compile(plan).text

    def counts(self, plan: Plan, tensors: Mapping[str, torch.Tensor]) -> Counts:
        return count(*self._trace(plan, tensor_contents(tensors)))

    def explain(self, plan: Plan, tensors: Mapping[str, torch.Tensor]) -> str:
        """The source with each line's share of the estimated time and its cause, then the facts."""
        return self.estimate(plan, tensor_contents(tensors)).explanation()

    def estimate(self, plan: Plan, contents: Mapping[str, Contents]) -> Estimate:
        """Estimates a launch without tensors. `contents` says what each buffer holds, by its name."""
        kernel, traced = self._trace(plan, contents)
        final = self._compiler.compile(plan)
        given = [plan.scalars[name] for name in final.parameters if name in plan.scalars]
        # The same code with the same launch grid and scalars gets the same own error in each draw.
        seed = zlib.crc32(repr((final.text_hash, tuple(plan.launch_grid), given)).encode())
        launch = PricedLaunch(traced, self._chip, self.setup.cache, seed)
        times_us, breakdown = launch.time_us(self._draws), launch.breakdown()
        median_us = float(np.median(times_us))
        facts = (
            *(Fact(f"pipe.{pipe}", share * median_us, "us") for pipe, share in breakdown.pipes.items()),
            *(
                Fact(f"scenario.{label}", ratio * median_us, "us")
                for label, ratio in breakdown.scenarios.items()
            ),
            Fact("unmeasured_share", breakdown.unmeasured, "share"),
            *count(kernel, traced).facts(),
        )
        warnings = _for_the_user(plan, traced.warnings + final.warnings)
        cautions = _for_the_user(plan, launch.cautions)
        timing = Timing(tuple(times_us.tolist()), facts, warnings, cautions=cautions, unsure=bool(cautions))
        return Estimate(plan, self.setup, kernel, traced, launch, timing)

    def _trace(self, plan: Plan, contents: Mapping[str, Contents]) -> tuple[ir.Kernel, Trace]:
        programs = math.prod(plan.launch_grid)
        if not 0 < programs <= MAX_PROGRAMS:
            raise NotLaunchable(
                f"the launch grid has {programs:,} programs, and Ascend launches 1 to {MAX_PROGRAMS:,}"
            )
        kernel, buffers, arguments = self._launch(plan, contents)
        library = open_library(self._compiler.library)
        with failing_with_users_lines(plan.source):
            return kernel, trace(kernel, buffers, arguments, plan.launch_grid, self._chip.cores, library)

    def _launch(
        self, plan: Plan, contents: Mapping[str, Contents]
    ) -> tuple[ir.Kernel, list[Contents], list[PointerTarget | float]]:
        final = self._compiler.compile(plan)
        names = [buffer.name for buffer in plan.buffers]
        places = {
            name: PointerTarget(names.index(at.buffer), at.offset_bytes) for name, at in plan.pointers.items()
        }
        given = {**plan.scalars, **places}
        return (
            _parsed(final.generic),
            [contents[name] for name in names],
            [given[name] for name in final.parameters],
        )


def open_target(request: Request) -> AscendModel:
    return AscendModel(request)


def _for_the_user(plan: Plan, texts: Sequence[str]) -> tuple[str, ...]:
    return tuple(with_users_lines(plan.source, text) for text in texts)


def tensor_contents(tensors: Mapping[str, torch.Tensor]) -> dict[str, Contents]:
    return {name: _of_tensor(name, view) for name, view in tensors.items()}


def _of_tensor(name: str, view: torch.Tensor) -> Contents:
    from study.targets.memory import whole_storage

    storage, origin, size = whole_storage(view), int(view.storage_offset()), view.element_size()
    integers = None if view.is_floating_point() else storage.numpy()

    def read(positions: np.ndarray) -> np.ndarray:
        at = np.asarray(positions + origin)
        inside = (at >= 0) & (at < len(storage))
        values = storage[at * inside].double().numpy() if integers is None else integers[at * inside]
        return np.where(inside, values, np.nan)

    return Contents(name, 8 * size, read, origin * size % 512)
