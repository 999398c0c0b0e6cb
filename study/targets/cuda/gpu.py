"""The `cuda` target: times measured on an NVIDIA GPU."""

import contextlib
import functools
import operator
import os
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from analysis.results import KernelTime
from study.targets import host_loop, sharing
from study.targets.cuda import profile, ptx, replay, resources
from study.targets.cuda.config_timer import time_config
from study.targets.cuda.nvml import GpuWatch
from study.targets.memory import allocated_by, copy_to, whole_storage
from study.targets.on_card import OWN_PROCESSES, OnCard
from study.targets.operations import NeighbourTensors, Operation, Restorer, Tensors, Work, operation_of
from study.targets.protocol import (
    CannotReplay,
    CellFailure,
    Compiled,
    DoesNotFit,
    Fact,
    NotCompiled,
    NotLaunchable,
    Request,
    Setup,
    Timing,
    UnknownOption,
    WrongResult,
)
from variants.errors import InputError, MissingRequirement, UnsupportedInput
from variants.launcher.importing import deepest_line
from variants.nvidia import check_dependent_launch
from variants.origin import Origin
from variants.plan import Plan
from variants.running import bound_launch, compile_only, launch, load_kernel

_LARGEST_LAUNCH_GRID = (2**31 - 1, 65535, 65535)
# The parts of torch.cuda that a timing relies on.
_TIMING_API = ("synchronize", "Event", "Event.record", "Event.elapsed_time", "CUDAGraph", "CUDAGraph.replay")
_CONTEXT_BYTES = 1 << 30  # about 700 MiB for a process on the device, and the buffer that flushes L2


class CudaTarget:
    def __init__(self, index: int, request: Request) -> None:
        import triton

        self.device = torch.device("cuda", index)
        self._loading = threading.Lock()
        self._warm = False
        self._timing_api = {name: _from_torch(name) for name in _TIMING_API if request.users_code}
        torch.cuda.set_device(index)
        device = torch.cuda.get_device_properties(index)
        self._watch = GpuWatch(str(device.uuid))
        cache = request.cache or "cold"
        self._timing_mode = request.timing or "in-context"
        profiled = self._timing_mode == "profiler"
        method = (
            profile.describe_method(cache) if profiled else replay.describe_method(self._timing_mode, cache)
        )
        variables = {name: value for name, value in sorted(os.environ.items()) if name.startswith("TRITON_")}
        self.setup = Setup(
            target="cuda",
            kind="measured",
            dialect="cuda",
            device=device.name,
            cores=device.multi_processor_count,
            cache=cache,
            method=method + host_loop.METHOD + (OWN_PROCESSES if request.users_code else ""),
            timing=self._timing_mode,
            versions={
                "torch": str(torch.__version__),
                "triton": triton.__version__,
                "cuda": str(torch.version.cuda),
                "driver": self._watch.driver_version,
            },
            settings={
                "capability": f"{device.major}.{device.minor}",
                "l2_bytes": str(device.L2_cache_size),
                **variables,
            },
        )

    def compile(self, plan: Plan) -> Compiled:
        check_launch_grid(plan.launch_grid)
        try:
            check_dependent_launch(plan, self.device)
            with torch.cuda.device(self.device):  # each thread has its own current device
                with self._loading:
                    load_kernel(plan.source, plan.kernel)
                kernel = compile_only(plan)
                with self._loading:
                    kernel[(1, 1, 1)]  # loads the binary, which is when Triton checks that it fits
        except UnsupportedInput as error:
            raise NotLaunchable(str(error)) from error
        except Exception as error:  # generated source holds users' code, and Triton's errors share no base
            raise self.launch_failure(error) from error
        return self.described(kernel)

    def launch_failure(self, error: Exception) -> CellFailure:
        """The kind of `CellFailure` that stands for this error from compiling or launching."""
        from triton import OutOfResources

        if isinstance(error, OutOfResources):
            return (DoesNotFit if "memory" in error.name else NotLaunchable)(str(error))
        if isinstance(error, RuntimeError) and "CUDA" in str(error):
            return CellFailure(str(error))
        return UnknownOption.named_in(str(error)) or NotCompiled(_with_causes(error))

    def described(self, kernel: Any) -> Compiled:
        """A compiled Triton kernel's code hash, and its facts, such as registers and spills."""
        if not hasattr(kernel, "asm"):  # some autotuners do not return the compiled kernel
            return Compiled("")
        code, threads = kernel.asm["ptx"], kernel.metadata.num_warps * kernel.metadata.warp_size
        facts = (
            *resources.launch_facts(threads, kernel.n_regs, kernel.metadata.shared),
            Fact("spills", kernel.n_spills, "per thread"),
            *ptx.access_facts(code),
            *ptx.instruction_facts(code),
        )
        return Compiled(ptx.code_hash(kernel), facts)

    def final_ir(self, plan: Plan) -> str:
        self.compile(plan)
        return self.listing(compile_only(plan))

    def listing(self, kernel: Any) -> str:
        """Its resources, how many of each PTX instruction it has, and the IR that has its layouts."""
        if not hasattr(kernel, "asm"):
            return ""
        facts = [f"// {each.name}: {each.value:g} {each.unit}" for each in self.described(kernel).facts]
        counts = sorted(ptx.instruction_counts(kernel.asm["ptx"]).items())
        return "\n".join(
            [*facts, "", *(f"// {n:5} × {opcode}" for opcode, n in counts), "", kernel.asm["ttgir"]]
        )

    def run(self, plan: Plan, tensors: Mapping[str, torch.Tensor]) -> None:
        on_device = {name: copy_to(view, self.device) for name, view in tensors.items()}
        launch(plan, on_device)
        for name, view in tensors.items():
            whole_storage(view).copy_(whole_storage(on_device[name]))

    def time(self, plan: Plan, tensors: Mapping[str, torch.Tensor]) -> Timing:
        with _handling_low_memory():
            call, plain = functools.partial(launch, plan), functools.partial(bound_launch, plan)
            operation = operation_of(call, tensors, self.device, plain=plain)
            # No host's time with the profiler: a family's cells share a process, and the first cell's profile
            # would slow the launches of all later ones.
            on_host = () if self._timing_mode == "profiler" else host_loop.host_facts(operation, self.device)
            return self.time_operation(operation).with_facts(on_host)

    def count(self, plan: Plan, tensors: Mapping[str, torch.Tensor], label: str) -> None:
        self.count_operation(operation_of(functools.partial(launch, plan), tensors, self.device), label)

    def count_operation(self, operation: Operation, label: str) -> None:
        """Calls the operation inside an NVTX range named `label`, so that ncu reads its counters."""
        work = operation.make()
        restorer = Restorer(operation, work)
        work.call()
        restorer.restore(work)
        torch.cuda.synchronize()
        with sharing.device.using(sharing.Access.ALONE):  # memory counters include other processes
            named = torch.cuda.nvtx.range_start(label)
            with torch.cuda.profiler.profile():
                work.call()
                torch.cuda.synchronize()
            torch.cuda.nvtx.range_end(named)

    def time_call(
        self, call: Callable[[Tensors], object], tensors: Tensors, ends: NeighbourTensors | None = None
    ) -> Timing:
        """Time any function of the tensors, just as a plan is timed."""
        with _handling_low_memory():
            return self.time_operation(operation_of(call, tensors, self.device, ends))

    def time_operation(self, operation: Operation) -> Timing:
        self._refuse_replaced_timers()
        with _handling_low_memory():
            if self._timing_mode == "profiler":
                calls = profile.profile_calls(operation, self.setup.cache, profile.CALLS, rehearsal=False)
                samples_us = tuple(sum(task.us for task in tasks) for tasks in calls)
                return Timing(
                    samples_us, warnings=tuple(self._watch.warnings()), kernels=profile.by_kernel(calls)
                )
            self.warm_up()
            return replay.time_operation(operation, self.setup.cache, self._timing_mode, self._watch)

    def spoil_on_chip_memory(self) -> None:
        """Sets all bits of shared memory, so that a kernel that reads it unwritten gives a wrong result.

        A matrix product leaves its operands in every core's shared memory. These bits read as NaN, or -1.
        """
        spoiled = torch.full((2048, 512), -1, dtype=torch.int16, device=self.device).view(torch.float16)
        with contextlib.suppress(RuntimeError):  # the user's settings may forbid cuBLAS
            torch.mm(spoiled, spoiled.T)

    def warm_up(self) -> None:
        if self._warm:
            return
        with _handling_low_memory():
            if self._timing_mode == "profiler":
                profile.warm_up()
            else:
                replay.settle()
        self._warm = True

    def room_bytes(self) -> int:
        """The device memory that cells' processes may take. 0 if the GPU serves only one process.

        Some is held back, so that a cold timing can make as many copies of its tensors as on an empty GPU.
        """
        if self._watch.serves_one_process():
            return 0
        return max(1, torch.cuda.mem_get_info()[0] - replay.FREE_FOR_ROTATION_BYTES)

    def device_bytes(self, tensor_bytes: int) -> int:
        """The device memory that this process may need, if it times tensors of this size."""
        return _CONTEXT_BYTES + torch.cuda.max_memory_reserved() + replay.most_rotated_bytes(tensor_bytes)

    def peak_bytes(self, call: Callable[[], object]) -> int:
        return allocated_by(call, torch.cuda)

    def rehearse(self, operation: Operation) -> tuple[KernelTime, ...]:
        """Raises `CannotReplay` unless a CUDA graph can hold all of the operation's work.

        Returns each kernel's time. With one launch, or with --timing profiler, it tries no graph and returns
        nothing.
        """
        self._refuse_replaced_timers()
        if operation.one_launch or self._timing_mode == "profiler":
            return ()
        profile.warm_up()
        with _handling_low_memory(), sharing.device.using(sharing.Access.ALONE):
            calls = profile.profile_calls(
                operation, self.setup.cache, profile.REHEARSED_CALLS, rehearsal=True
            )
        if not calls[0]:
            raise CellFailure("the operation does no work on the device")
        if escaped := [task.name for task in calls[0] if task.on_default_stream]:
            raise CannotReplay(f"it launches {escaped[0]} on the default stream")
        profile.refuse_a_cache_on_the_device(calls)
        with replay.on_side_stream():
            work = operation.make()
            restorer = Restorer(operation, work)
            work.call()
            restorer.restore(work)
        spills: dict[tuple[str, int], int] = {}

        def call_and_read_spills(work: Work) -> None:
            work.call()
            spills.update(resources.spills_in_capture())

        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                graph = replay.capture(call_and_read_spills, [work], keep_results=False)
        except Exception as error:
            first = error.__context__ or error  # after an error, ending the capture raises a second one
            where = deepest_line(first, Origin("", 0))
            line = f" at {Path(where.file).name}:{where.line}" if where.line else ""
            raise CannotReplay(
                f"it waits for the host{line}, or does something else that a graph cannot hold"
            ) from None
        if operation.check:
            operation.check(work, restorer, graph.replay)
        return profile.by_kernel(calls, spills)

    def _refuse_replaced_timers(self) -> None:
        """Fails the cell if the user's code has replaced a part of torch.cuda that the timing uses."""
        for name, usual in self._timing_api.items():
            if _from_torch(name) is not usual:
                raise WrongResult(f"it replaces torch.cuda.{name}, by which it would be timed")


def _from_torch(name: str) -> object:
    return operator.attrgetter(name)(torch.cuda)


@contextlib.contextmanager
def _handling_low_memory() -> Iterator[None]:
    """Turns an out-of-memory error into a cell's failure. After success, frees cached memory if need be."""
    try:
        yield
    except torch.cuda.OutOfMemoryError as error:
        raise CellFailure(
            "The GPU has too little free memory to time this workload. Choose a smaller one, or another "
            "GPU with --device."
        ) from error
    replay.make_room()


def check_launch_grid(launch_grid: tuple[int, ...]) -> None:
    fits = all(1 <= size <= limit for size, limit in zip(launch_grid, _LARGEST_LAUNCH_GRID, strict=False))
    if not (fits and 1 <= len(launch_grid) <= len(_LARGEST_LAUNCH_GRID)):
        raise NotLaunchable(
            f"CUDA cannot launch the grid {launch_grid}: it takes up to three axes, each from 1 up to "
            f"{_LARGEST_LAUNCH_GRID}."
        )


def _with_causes(error: BaseException) -> str:
    """Triton reports a mistake inside a called function only in the error's cause."""
    text = f"{type(error).__name__}: {error}"
    return f"{text}\n{_with_causes(error.__cause__)}" if error.__cause__ else text


def preload() -> None:
    """Each process would otherwise import Triton and hash its library, which takes a second."""
    with contextlib.suppress(ImportError):  # opening the target says what to install
        import triton.testing  # noqa: F401
        from triton.runtime.cache import triton_key

        triton_key()


def open_executor(target: CudaTarget, kept_choices: Path) -> OnCard:
    return OnCard(target, kept_choices, time_config)


def open_target(request: Request) -> CudaTarget:
    if request.chip is not None:
        raise InputError(
            "--chip names a chip to estimate for; cuda measures a real GPU. Choose it with --device."
        )
    if request.draws is not None:
        raise InputError("--draws is for estimates; cuda measures. Set the number of repeats with --blocks.")
    _require_stack()
    index, count = request.device or 0, torch.cuda.device_count()
    if not 0 <= index < count:
        raise InputError(f"--device {index} does not exist: the visible GPUs are numbered 0 to {count - 1}.")
    return CudaTarget(index, request)


def _require_stack() -> None:
    without = "Without a GPU, --target ascend-model estimates times on Ascend."
    if torch.version.cuda is None:
        raise MissingRequirement(
            f"The cuda target needs an NVIDIA GPU and a CUDA build of torch, and torch {torch.__version__} "
            f"is not one. Install one (https://pytorch.org/get-started). {without}"
        )
    if not torch.cuda.is_available():
        raise MissingRequirement(
            f"torch finds no NVIDIA GPU. Check nvidia-smi and CUDA_VISIBLE_DEVICES. {without}"
        )
    try:
        from triton import knobs
    except ImportError as error:
        raise MissingRequirement(
            "The cuda target needs Triton 3.6 or later: install this package with its `cuda` extra."
        ) from error
    if knobs.runtime.interpret:
        raise MissingRequirement("TRITON_INTERPRET is set, so no kernel would run on the GPU. Unset it.")
