"""Running the user's code for the model: each launch is interpreted when it is made, and priced."""

import contextlib
import functools
import itertools
import math
import re
import tempfile
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import _disable_current_modes

from analysis.formats import grouped
from analysis.results import KernelTime
from study.gate.family import LaunchResult, stray_writes
from study.gate.observation import has_leftovers
from study.targets.ascend_model.autotuning import Choice, fastest_config
from study.targets.ascend_model.costs import in_users_files, summed
from study.targets.ascend_model.estimator import AscendModel
from study.targets.ascend_model.ttir.schedule import loaded_buffers
from study.targets.compile_threads import CompileThreads
from study.targets.memory import held_bytes, place, span, whole_storage
from study.targets.operations import Operation, Restorer, Tensors
from study.targets.protocol import (
    CellFailure,
    Fact,
    NotLaunchable,
    RecordedLaunch,
    Recording,
    Timing,
    WrongResult,
)
from variants.launcher.launches import Launch
from variants.launcher.on_cpu import without_a_card
from variants.launcher.options import TUNED
from variants.launcher.source import shown
from variants.launcher.tensors import storage_key, tensors_in
from variants.launcher.watching import TooLarge, TorchStep, TorchWatch
from variants.plan import MAX_WORKLOAD_BYTES, Plan

# Torch operations that cannot be priced by their bytes: arithmetic, or many passes, decide their time.
_NOT_BY_BYTES = re.compile(
    r"mm_?$|mm_activation|matmul|linear$|einsum|tensordot|convolution|^conv(\dd|_)|attention|sort|topk|"
    r"kthvalue|median|unique|multinomial|fft|linalg|cholesky|dist|lstm|gru|rnn|bilinear$"
)
# These touch only as much of their first tensor as they take from it, or put into it.
_GATHER_OR_SCATTER = re.compile(r"_?(unsafe_)?(index|gather|embedding|take|scatter|put|masked_select)")
_OVERWRITING = ("copy_", "fill_", "zero_")


@dataclass
class _Estimates:
    """The kernels of one call, in order."""

    one_launch: bool
    watch: TorchWatch
    kernels: list[Timing] = field(default_factory=list)
    cautions: list[str] = field(default_factory=list)
    host_waits: list[str] = field(default_factory=list)  # where the call waits for the host
    # Inside a torch.compile'd function, its torch operations so far. None outside one.
    fused_steps: list[TorchStep] | None = None
    peak_bytes: int = 0  # the most memory that the call has held at once

    def note_memory(self) -> None:
        storages = (each.storage() for each in self.watch.allocations.values())
        self.peak_bytes = max(self.peak_bytes, sum(each.nbytes() for each in storages if each is not None))


class OnModel:
    """Runs a launcher on the CPU and estimates it. The empty methods are for work that only a card has."""

    device = torch.device("cpu")
    max_bytes: float = MAX_WORKLOAD_BYTES

    def __init__(self, model: AscendModel, kept_choices: Path | None = None) -> None:
        """The model's autotuner is deterministic and keeps no choices on disk.

        `kept_choices` only gives `CompileThreads` a folder that all the cells' processes share.
        """
        torch.set_num_threads(1)  # the other cores are for the compiler, the other cells and the command
        self.choices: Mapping[str, str] = {}
        self._model, self._shared_folder = model, kept_choices or Path(tempfile.gettempdir())
        self._estimates: _Estimates | None = None
        self._fastest: dict[str, Choice] = {}

    def surroundings(self) -> contextlib.AbstractContextManager[Any]:
        return without_a_card(self._model.setup.device, self._model.setup.cores, self._call_compiled)

    def launch(self, launch: Launch, recording: Recording | None) -> None:
        with _disable_current_modes():  # the interpreter's torch operations are not the user's
            self._launch(launch, recording)

    def _launch(self, launch: Launch, recording: Recording | None) -> None:
        choice = self._tuned(launch) if launch.config == TUNED else Choice(launch.config)
        number = choice.number
        plan, tensors = self._planned(launch, number)
        if not math.prod(plan.launch_grid):
            return
        compiled = self._model.compile(plan)
        if self._estimates:
            self._estimates.cautions += choice.cautions
            timing = in_users_files(self._model.time(plan, tensors), plan.source, launch.file)
            self._estimates.kernels.append(timing)
            self._estimates.note_memory()
            if self._estimates.one_launch:  # nothing will read its result
                return
        explanation = self._model.explain(plan, tensors) if recording and recording.explain else ""
        loaded = loaded_buffers(*self._model.triton_ir(plan), plan) if recording else ()
        reads_leftovers = any(has_leftovers(whole_storage(tensors[name])) for name in loaded)
        warnings, race = self._interpret(plan, tensors, recording)
        if recording:
            offers = launch.offers() if launch.config == TUNED else []
            config = ", ".join(f"{k}={shown(v)}" for k, v in offers[number - 1].items()) if offers[1:] else ""
            recording.launches.append(
                RecordedLaunch(plan, compiled, config, warnings, race, explanation, reads_leftovers)
            )

    def _planned(self, launch: Launch, number: int) -> tuple[Plan, Tensors]:
        plan, tensors = launch.with_config(number).plan()
        if (size := sum(tensor.nbytes for tensor in tensors.values())) > self.max_bytes:
            raise TooLarge(size)
        return plan, tensors

    def _interpret(
        self, plan: Plan, tensors: Tensors, recording: Recording | None
    ) -> tuple[tuple[str, ...], str]:
        """Leaves the results in the tensors. Returns warnings, and why the order of programs may matter."""
        if recording and recording.races:
            orders = self._model.launches(plan, tensors, True)
            launched, race = next(orders), ""
            for number, other in enumerate(itertools.islice(orders, max(1, recording.order)), 1):
                race = other.race
                if number == recording.order:
                    launched = other
        else:
            launched, race = (
                LaunchResult({each.name: place(each, tensors[each.name]) for each in plan.buffers}),
                "",
            )
            self._model.run(plan, launched.tensors)
        for name, after in launched.tensors.items():
            if strays := stray_writes(name, after):
                raise WrongResult(strays)
            tensors[name].copy_(after)
        return launched.warnings, race

    def _tuned(self, launch: Launch) -> Choice:
        offers = launch.offers()
        if len(offers) < 2:
            return Choice(1)
        key = repr((self._planned(launch, 1)[0], offers))
        if key not in self._fastest:
            plans = {number: self._planned(launch, number)[0] for number in range(1, len(offers) + 1)}
            self._fastest[key] = fastest_config(plans, functools.partial(self._times_us, launch))
        return self._fastest[key]

    def _times_us(self, launch: Launch, numbers: Sequence[int]) -> dict[int, float]:
        """The estimate of each of these configs that can run, by its number."""
        with CompileThreads(self._shared_folder) as pool:  # errors are ignored here, and come up again below
            for number in numbers:
                pool.submit(self._model.compile, self._planned(launch, number)[0])
        times_us: dict[int, float] = {}
        for number in numbers:
            with contextlib.suppress(CellFailure):
                times_us[number] = np.median(self._model.time(*self._planned(launch, number)).samples_us)
        return times_us

    def first_use(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()

    def spoil_on_chip_memory(self) -> None:
        pass

    def warm_up(self) -> None:
        pass

    def device_bytes(self, tensor_bytes: int) -> int:
        return 0

    def finish(self) -> None:
        pass

    def failure(self, error: Exception) -> CellFailure:
        return CellFailure(f"{type(error).__name__}: {error}")

    def rehearse(self, operation: Operation) -> tuple[KernelTime, ...]:
        return ()

    def memory_facts(self, operation: Operation) -> tuple[Fact, ...]:
        return ()

    def time_on_host(self, operation: Operation) -> tuple[Fact, ...]:
        return ()

    def time(self, operation: Operation) -> Timing:
        work = operation.make()
        restorer = Restorer(operation, work)
        if not operation.one_launch:
            work.call()  # as on a card, what the first call sets up is not timed
            restorer.restore(work)
        watch = TorchWatch(
            self.device, fill=lambda _: estimates.note_memory(), on_step=self._price_torch_step
        )
        estimates = self._estimates = _Estimates(operation.one_launch, watch)
        try:
            with watch:
                work.call()
            self._estimates = None
            if operation.check:
                operation.check(work, restorer, work.call)
        finally:
            self._estimates = None
            restorer.restore(work)  # the launcher's next call may reuse some of these tensors
        peak = held_bytes(work.tensors.values()) + estimates.peak_bytes
        return _summed(estimates).with_facts([Fact("peak_bytes", peak, "bytes")])

    def copy_us(self, moved_bytes: int, fed_bytes: int) -> float:
        return float(np.median(self._model.copy_us(moved_bytes)))

    def _price_torch_step(self, step: TorchStep) -> None:
        assert self._estimates
        where = f"{Path(step.where.file).name}:{step.where.line}" if step.where else "the operation"
        if _NOT_BY_BYTES.search(step.name):
            raise NotLaunchable(
                f"{where}: the model prices a torch operation by its bytes, which do not decide the time of "
                f"aten.{step.name}. Move it out of the operation, or measure on a card"
            )
        if not step.written:
            self._estimates.host_waits.append(where)
        elif self._estimates.fused_steps is not None:
            self._estimates.fused_steps.append(step)
        elif moved := moved_bytes(step):
            times_us = self._model.copy_us(moved)
            name = step.name if "." in step.name else f"aten.{step.name}"
            kernel = KernelTime(name, 1, float(np.median(times_us)), rough=True)
            self._estimates.kernels.append(Timing(tuple(times_us.tolist()), kernels=(kernel,)))
            self._estimates.note_memory()

    def _call_compiled(self, call: Callable[[], Any]) -> Any:
        """Prices a torch.compile'd call as one launch, which reads its inputs and writes only its results."""
        estimates = self._estimates
        if not estimates or estimates.fused_steps is not None:
            return call()
        steps: list[TorchStep] = []
        estimates.fused_steps = steps
        result = call()
        estimates.fused_steps = None
        read: dict[int, torch.Tensor] = {}
        written: dict[int, torch.Tensor] = {}
        for step in steps:
            read |= {storage_key(each): each for each in step.read if storage_key(each) not in written}
            written |= {storage_key(each): each for each in step.written}
        outliving = {*read, *map(storage_key, tensors_in(result))}
        if results := [each for key, each in written.items() if key in outliving]:
            self._price_torch_step(TorchStep("torch.compile", None, list(read.values()), results))
            estimates.cautions.append(
                "The model takes torch.compile to fuse all of its function into one launch."
            )
        return result


def moved_bytes(step: TorchStep) -> int:
    read = [min(each.numel(), span(each)) * each.element_size() for each in step.read if each.numel()]
    written = sum(each.nbytes for each in step.written)
    if _GATHER_OR_SCATTER.match(step.name) and len(read) > 1:
        if step.name.endswith("_"):
            return sum(read[1:]) + min(written, read[-1])
        if not re.search("put|scatter|add|copy|fill", step.name):  # these copy the whole tensor first
            return min(read[0], written) + sum(read[1:]) + written
    return sum(read[1:] if step.name in _OVERWRITING else read) + written


def _summed(estimates: _Estimates) -> Timing:
    """Kernels run one after another, and share each draw of the constants."""
    if not estimates.kernels:
        raise CellFailure("the operation does no work on the device")
    timings = estimates.kernels
    calls = grouped((kernel for timing in timings for kernel in timing.kernels), lambda k: (k.name, k.rough))
    kernels = tuple(map(_merge_calls, calls.values()))
    total_us = np.sum([timing.samples_us for timing in timings], axis=0)
    rough_us = sum(kernel.us for kernel in kernels if kernel.rough)
    cautions = [*estimates.cautions, *(text for each in timings for text in each.cautions)]
    if places := ", ".join(dict.fromkeys(estimates.host_waits)):
        cautions.append(f"The wait for the host at {places} is not in the estimate.")
    if mostly_rough := rough_us > float(np.median(total_us)) / 2:
        cautions.append(
            "Most of a cell's time is torch's, which the model prices by its bytes alone. Measure on a card."
        )
    return Timing(
        tuple(total_us.tolist()),
        timings[0].facts if len(timings) == 1 else _pipes(timings),
        tuple(dict.fromkeys(text for timing in timings for text in timing.warnings)),
        cautions=tuple(dict.fromkeys(cautions)),
        unsure=mostly_rough or any(timing.unsure for timing in timings),
        kernels=kernels,
    )


def _merge_calls(calls: Sequence[KernelTime]) -> KernelTime:
    costs = summed(cost for each in calls for cost in each.parts)
    longest = max(calls, key=lambda each: each.us)
    return replace(longest, calls=len(calls), us=sum(each.us for each in calls), parts=costs)


def _pipes(timings: list[Timing]) -> tuple[Fact, ...]:
    """Of the facts, only a pipe's busy time adds up over launches."""
    totals: Mapping[str, list[float]] = defaultdict(list)
    for fact in (fact for timing in timings for fact in timing.facts if fact.name.startswith("pipe.")):
        totals[fact.name].append(fact.value)
    return tuple(Fact(name, sum(values), "us") for name, values in totals.items())


open_executor = OnModel
