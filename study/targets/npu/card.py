"""The `npu` target: times measured on an Ascend card."""

import contextlib
import dataclasses
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import ModuleType

import torch

from study.targets.memory import copy_to, whole_storage
from study.targets.npu import profile, stack
from study.targets.npu.smi import Watch
from study.targets.npu.triton_ascend import CardCompiler, turn_off_block_mapping
from study.targets.protocol import Cache, Compiled, Request, Setup, Timing
from variants.errors import InputError, MissingRequirement
from variants.launch import launch
from variants.plan import Plan

_WARM_UP_S = 0.1
_FLUSH_L2_SIZES = 2
_ASSUMED_L2_BYTES = 192 << 20  # the size of triton-ascend's own flush buffer
_BUSY_PERCENT = 10

_METHOD = (
    f"The profiler's task duration of each of {profile.TIMED_LAUNCHES} launches, synchronized one by one, "
    f"after a warm-up and {profile.DISCARDED_LAUNCHES} discarded launches. "
)
_METHODS: Mapping[Cache, str] = {
    "warm": _METHOD + "Warm: every launch uses the same buffers, weights included, which stay in L2 as far "
    "as they fit.",
    "cold": _METHOD + f"Cold: a buffer of {_FLUSH_L2_SIZES} times L2's size is read before each launch, so "
    "weights are cold too.",
}


class NpuTarget:
    def __init__(self, torch_npu: ModuleType, index: int, request: Request) -> None:
        self._torch_npu, self._npu, self._index = torch_npu, torch_npu.npu, index
        self._raw_folder = request.raw_folder
        self._npu.set_device(index)
        self._watch = Watch(index)
        self._warnings_at_start = self._load_from_others()

        turn_off_block_mapping()
        versions, variables = stack.versions(torch_npu), stack.recorded_variables()
        stack.use_own_kernel_cache({**versions, **variables})
        slice_home = stack.bind_slice_operations()
        self._compiler = CardCompiler()

        chip = str(self._npu.get_device_name(index))
        if request.chip not in (None, chip):
            raise InputError(f"--chip is {request.chip}, but device {index} is an {chip}. Leave --chip out.")
        if os.environ.get("TRITON_ASCEND_ARCH", "") not in ("", chip):
            raise MissingRequirement(f"TRITON_ASCEND_ARCH names another chip than this {chip}. Unset it.")
        device = self._npu.get_device_properties(index)
        l2_bytes = int(getattr(device, "L2_cache_size", 0)) or _ASSUMED_L2_BYTES
        cache = request.cache or "warm"
        self._flush = None
        if cache == "cold":
            self._flush = torch.zeros(_FLUSH_L2_SIZES * l2_bytes // 4, device=f"npu:{index}")
        self.setup = Setup(
            target="npu",
            kind="measured",
            dialect="ascend",
            device=chip,
            cores=int(getattr(device, "vector_core_num", 0)) or _cores_known_to_triton(index),
            cache=cache,
            method=_METHODS[cache],
            versions=versions,
            settings={
                "compiled_for": self._compiler.chip,
                "l2_bytes": str(l2_bytes),
                "slice_operations": slice_home,
                **variables,
                **self._compiler.settings,
            },
            forced=self._compiler.forced,
        )

    def compile(self, plan: Plan) -> Compiled:
        self._npu.set_device(self._index)  # each thread has its own current device
        return Compiled(self._compiler.code_hash(plan))

    def run(self, plan: Plan, tensors: Mapping[str, torch.Tensor]) -> None:
        on_card = self._upload(tensors)
        launch(self._compiler.prepared(plan), on_card)
        self._npu.synchronize()
        for name, view in tensors.items():
            storage = whole_storage(view)
            storage.copy_(on_card[name].as_strided(storage.shape, (1,), 0).cpu())

    def time(self, plan: Plan, tensors: Mapping[str, torch.Tensor]) -> Timing:
        on_card, prepared = self._upload(tensors), self._compiler.prepared(plan)

        def step() -> None:
            if self._flush is not None:
                self._flush.sum()  # reading leaves no dirty lines for the kernel to write back
                self._npu.synchronize()
            launch(prepared, on_card)
            self._npu.synchronize()

        warnings = self._warm_up(step)
        with self._profile_folder(plan) as folder:
            profile.record(self._torch_npu, step, folder)
            timing = profile.read_timing(folder, plan)
        return dataclasses.replace(timing, warnings=(*self._warnings_at_start, *warnings, *timing.warnings))

    def _upload(self, tensors: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        self._npu.set_device(self._index)
        return {name: copy_to(view, f"npu:{self._index}") for name, view in tensors.items()}

    def _warm_up(self, step: Callable[[], None]) -> list[str]:
        """Raise the clock, and keep launching while the card is looked at."""
        step()  # the first launch builds the launcher
        warm_at = time.perf_counter() + _WARM_UP_S
        while time.perf_counter() < warm_at:
            step()
        with ThreadPoolExecutor(1) as pool:
            look = pool.submit(self._watch.warnings)
            while not look.done():
                step()
        return look.result()

    def _load_from_others(self) -> list[str]:
        """npu-smi in a container may not list other containers' processes, but their load shows."""
        try:
            percent = self._npu.utilization(self._index)
        except RuntimeError:  # not every chip and driver can tell
            return []
        if percent < _BUSY_PERCENT:
            return []
        return [f"The card was {percent}% busy before the first launch. Choose an idle one with --device."]

    @contextlib.contextmanager
    def _profile_folder(self, plan: Plan) -> Iterator[Path]:
        """A new, empty folder. With no place for raw output, it is kept only if the profile fails."""
        if self._raw_folder:
            Path(self._raw_folder).mkdir(parents=True, exist_ok=True)
        stamp = time.strftime("%Y%m%d-%H%M%S")
        folder = Path(tempfile.mkdtemp(prefix=f"{stamp}-{plan.kernel[-100:]}-", dir=self._raw_folder))
        yield folder
        if not self._raw_folder:
            shutil.rmtree(folder)


def _cores_known_to_triton(index: int) -> int:
    from triton.runtime import driver

    return int(driver.active.utils.get_device_properties(index)["num_vectorcore"])


def open_target(request: Request) -> NpuTarget:
    if request.draws is not None:
        raise InputError("--draws is for estimates; npu measures. Set the number of repeats with --blocks.")
    stack.refuse_distorting_variables()
    torch_npu = stack.load_torch_npu()
    stack.require_triton_ascend()
    stack.require_tools()
    index, count = request.device or 0, torch_npu.npu.device_count()
    if not 0 <= index < count:
        raise InputError(f"--device {index} does not exist: the visible cards are numbered 0 to {count - 1}.")
    return NpuTarget(torch_npu, index, request)
