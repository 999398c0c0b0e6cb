"""The `cuda` target: times measured on an NVIDIA GPU."""

import functools
import threading
from collections.abc import Mapping

import torch

from study.targets.cuda import ptx
from study.targets.cuda.nvml import Watch
from study.targets.cuda.replay import Call, Ends, describe_method, settle, time_call
from study.targets.memory import copy_to, whole_storage
from study.targets.protocol import (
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
)
from variants.errors import InputError, MissingRequirement, UnsupportedInput
from variants.nvidia import check_dependent_launch
from variants.plan import Plan
from variants.running import compile_only, launch, load_kernel

_LARGEST_LAUNCH_GRID = (2**31 - 1, 65535, 65535)


class CudaTarget:
    def __init__(self, index: int, request: Request) -> None:
        import triton

        self.device = torch.device("cuda", index)
        self._loading = threading.Lock()
        self._settled = False
        torch.cuda.set_device(index)
        device = torch.cuda.get_device_properties(index)
        self._watch = Watch(str(device.uuid))
        cache = request.cache or "cold"
        self._neighbours = request.timing or "in-context"
        self.setup = Setup(
            target="cuda",
            kind="measured",
            dialect="cuda",
            device=device.name,
            cores=device.multi_processor_count,
            cache=cache,
            method=describe_method(self._neighbours, cache),
            timing=self._neighbours,
            versions={
                "torch": str(torch.__version__),
                "triton": triton.__version__,
                "cuda": str(torch.version.cuda),
                "driver": self._watch.driver_version,
            },
            settings={"capability": f"{device.major}.{device.minor}", "l2_bytes": str(device.L2_cache_size)},
        )

    def compile(self, plan: Plan) -> Compiled:
        from triton import OutOfResources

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
        except OutOfResources as error:
            raise (DoesNotFit if "memory" in error.name else NotLaunchable)(str(error)) from error
        except Exception as error:  # generated source holds users' code, and Triton's errors share no base
            raise UnknownOption.named_in(str(error)) or NotCompiled(_with_causes(error)) from error
        facts = (
            Fact("registers", kernel.n_regs, "per thread"),
            Fact("spills", kernel.n_spills, "per thread"),
            Fact("shared_memory", kernel.metadata.shared, "bytes"),
            Fact("warps", kernel.metadata.num_warps, "per program"),
        )
        return Compiled(ptx.code_hash(kernel), facts + ptx.access_facts(kernel.asm["ptx"]))

    def run(self, plan: Plan, tensors: Mapping[str, torch.Tensor]) -> None:
        on_device = {name: copy_to(view, self.device) for name, view in tensors.items()}
        launch(plan, on_device)
        for name, view in tensors.items():
            whole_storage(view).copy_(whole_storage(on_device[name]))

    def time(self, plan: Plan, tensors: Mapping[str, torch.Tensor]) -> Timing:
        return self.time_call(functools.partial(launch, plan), tensors)

    def time_call(self, call: Call, tensors: Mapping[str, torch.Tensor], ends: Ends | None = None) -> Timing:
        """Time any function of the tensors that can be captured in a graph, just as a plan is timed."""
        try:
            if not self._settled:
                settle(self._watch)
                self._settled = True
            return time_call(call, tensors, self.setup.cache, self._neighbours, self._watch, ends)
        except torch.cuda.OutOfMemoryError as error:
            raise CellFailure(
                "The GPU has too little free memory to time this workload. Choose a smaller one, or another "
                "GPU with --device."
            ) from error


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
