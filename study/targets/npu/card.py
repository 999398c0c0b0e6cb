"""The `npu` target: launching and timing on an Ascend card, and watching it meanwhile."""

import dataclasses
import functools
import math
import os
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from analysis.results import KernelTime
from study.targets import host_loop
from study.targets.memory import allocated_by, copy_to, whole_storage
from study.targets.npu import profile, stack
from study.targets.npu.triton_ascend import MARK, CardCompiler, launch_failure
from study.targets.on_card import OWN_PROCESSES, OnCard
from study.targets.operations import Operation, Restorer, operation_of
from study.targets.placement import scatter
from study.targets.protocol import Cache, Compiled, Recording, Request, Setup, Timing
from variants.errors import InputError, MissingRequirement
from variants.launcher.launches import Launch
from variants.plan import Plan
from variants.running import bound_launch, launch

# Turns on *block mapping*, with which the compiler itself spreads a launch grid's programs over the cores.
_MAPPING_VARIABLE = "TRITON_ALL_BLOCKS_PARALLEL"
_WARM_UP_S = 0.1
_WARM_UP_MATRIX = (4096, 4096)
_FLUSH_L2_SIZES = 2
_ASSUMED_L2_BYTES = 192 << 20  # the size of triton-ascend's own flush buffer
_BUSY_PERCENT = 10
_SLOWEST_CLOCK_SHARE = 0.95

_REFUSED_FLAGS = {
    "draws": "measures, as often as --blocks says",
    "compiler": "uses the compiler that is installed",
    "timing": "takes each launch's time from the profiler",
}

_METHOD = (
    f"From the profiler: the summed durations of a call's kernels, for each of {profile.TIMED_CALLS} calls, "
    f"after matrix products that raise the clock and {profile.DISCARDED_CALLS} discarded calls. Inputs are "
    "restored before each. Gaps, and copies that are no kernels, are left out. "
)
_METHODS: Mapping[Cache, str] = {
    "warm": _METHOD + "Warm: all calls use the same tensors, which stay in L2 as far as they fit.",
    "cold": _METHOD + f"Cold: a buffer of {_FLUSH_L2_SIZES} times L2's size is read before each call.",
}


class NpuTarget:
    def __init__(self, torch_npu: ModuleType, index: int, request: Request) -> None:
        self._torch_npu, self._npu, self._index = torch_npu, torch_npu.npu, index
        self._raw_folder = request.raw_folder
        self._npu.set_device(index)
        self._watch = CardWatch(index)
        self._warnings_at_start = self._load_from_others()

        if not request.users_code:
            os.environ[_MAPPING_VARIABLE] = "0"  # if it is unset, 3.2.0 does not check a launch grid's size
        versions, variables = stack.versions(torch_npu), stack.recorded_variables()
        stack.use_own_kernel_cache({**versions, **variables})
        slice_home = stack.bind_slice_operations()
        self._compiler = CardCompiler(vendors_defaults=request.users_code)
        self.described, self.launch_failure = self._compiler.described, launch_failure

        chip = str(self._npu.get_device_name(index))
        if request.chip not in (None, chip):
            raise InputError(f"--chip is {request.chip}, but device {index} is an {chip}. Leave --chip out.")
        if os.environ.get("TRITON_ASCEND_ARCH", "") not in ("", chip):
            raise MissingRequirement(f"TRITON_ASCEND_ARCH names another chip than this {chip}. Unset it.")
        device = self._npu.get_device_properties(index)
        l2_bytes = int(device.L2_cache_size) or _ASSUMED_L2_BYTES
        cache = request.cache or "warm"
        self._matrix = torch.zeros(_WARM_UP_MATRIX, dtype=torch.float16, device=f"npu:{index}")
        self.device = self._matrix.device
        self._mark = {each.name: self._matrix.new_zeros(64, dtype=torch.int16) for each in MARK.buffers}
        self._flush = None
        if cache == "cold":
            self._flush = torch.zeros(_FLUSH_L2_SIZES * l2_bytes // 4, device=self.device)
        self.setup = Setup(
            target="npu",
            kind="measured",
            dialect="ascend",
            device=chip,
            cores=int(device.vector_core_num),
            cache=cache,
            method=_METHODS[cache] + host_loop.METHOD + (OWN_PROCESSES if request.users_code else ""),
            versions=versions,
            compiler=f"bishengir-compile {versions['bishengir-compile']}",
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
        return self._compiler.compile(plan)

    def run(self, plan: Plan, tensors: Mapping[str, torch.Tensor]) -> None:
        self._npu.set_device(self._index)
        on_card = {name: copy_to(view, self.device) for name, view in tensors.items()}
        self._launch(plan, on_card)
        for name, view in tensors.items():
            whole_storage(view).copy_(whole_storage(on_card[name]).cpu())

    def time(self, plan: Plan, tensors: Mapping[str, torch.Tensor]) -> Timing:
        self._npu.set_device(self._index)
        plain = functools.partial(bound_launch, self._compiler.prepared(plan))
        operation = operation_of(lambda own: self._launch(plan, own), tensors, self.device, plain=plain)
        on_host = host_loop.host_facts(operation, self.device)
        return self.time_operation(operation, plan).with_facts(on_host)

    def rehearse(self, operation: Operation) -> tuple[KernelTime, ...]:
        """Nothing to try out, since the profiler can time whatever runs."""
        return ()

    def peak_bytes(self, call: Callable[[], object]) -> int:
        return allocated_by(call, self._npu)

    def listing(self, kernel: Any) -> str:
        """Empty. Use ascend-model to see a kernel's IR."""
        return ""

    def spoil_on_chip_memory(self) -> None:
        """Does nothing, since no way to do this has been tried on a card."""

    def warm_up(self) -> None:
        """Does nothing, since each timing raises the card's clock itself."""

    def room_bytes(self) -> int:
        """0, for one process at a time: sharing has not been tried on an Ascend card."""
        return 0

    def device_bytes(self, tensor_bytes: int) -> int:
        return 0

    def time_operation(self, operation: Operation, plan: Plan | None = None) -> Timing:
        """For a family's cell, pass its `plan`, so that the profile is checked against its launch grid."""
        holes, work = scatter(self.device), operation.make()
        restorer = Restorer(operation, work)

        def step() -> None:
            if self._flush is not None:
                self._flush.sum()  # reading leaves no dirty lines for the call to write back
            self._launch(MARK, self._mark)
            work.call()
            self._npu.synchronize()
            self._launch(MARK, self._mark)
            for memory, values in restorer.pairs(work):
                memory.copy_(values)

        step()  # the first call builds Triton's C++ launch stubs, and may tune
        warnings = self._warnings_under_load()
        name = f"{time.strftime('%Y%m%d-%H%M%S')}-{plan.kernel[-100:] if plan else 'operation'}-"
        if self._raw_folder:
            Path(self._raw_folder).mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix=name, dir=self._raw_folder))
        profile.record(self._torch_npu, self._raise_clock, step, folder)
        timing = profile.read_timing(folder, math.prod(plan.launch_grid) if plan else 0)
        if operation.check:
            operation.check(work, restorer, work.call)
        del holes
        if not self._raw_folder:  # after a failure this is not reached, so that profile is kept
            shutil.rmtree(folder)
        return dataclasses.replace(timing, warnings=(*self._warnings_at_start, *warnings, *timing.warnings))

    def _launch(self, plan: Plan, on_card: Mapping[str, torch.Tensor]) -> None:
        launch(self._compiler.prepared(plan), on_card)
        self._npu.synchronize()

    def _raise_clock(self) -> None:
        """A card idles at under half its clock, and short kernels may not wake it."""
        warm_at = time.perf_counter() + _WARM_UP_S
        while time.perf_counter() < warm_at:
            torch.matmul(self._matrix, self._matrix)
            self._npu.synchronize()

    def _warnings_under_load(self) -> list[str]:
        self._raise_clock()
        with ThreadPoolExecutor(1) as pool:
            look = pool.submit(self._watch.warnings)
            while not look.done():
                self._raise_clock()
        return look.result()

    def _load_from_others(self) -> list[str]:
        """Warns if the card is already busy. In a container, npu-smi may not list others' processes."""
        try:
            percent = self._npu.utilization(self._index)
        except RuntimeError:  # not every chip and driver can tell
            return []
        if percent < _BUSY_PERCENT:
            return []
        return [f"The card was {percent}% busy before the first launch. Choose an idle one with --device."]


class _Unreadable(Exception):
    pass


class CardWatch:
    """Notices, through npu-smi, another process or a slow clock on the chip of torch's device `index`."""

    def __init__(self, index: int) -> None:
        visible = re.findall(r"\d+", os.environ.get("ASCEND_RT_VISIBLE_DEVICES", ""))
        self._logic_id = int(visible[index]) if index < len(visible) else index
        self._card_and_chip: tuple[int, int] | None = None

    def warnings(self) -> list[str]:
        """Warnings about the card right now. Keep it busy meanwhile, since an idle card lowers its clock."""
        found = []
        for subject, check in (("Other processes", self._other_processes), ("The clock", self._clock)):
            try:
                self._card_and_chip = self._card_and_chip or self._locate()
                found += check(*self._card_and_chip)
            except _Unreadable as error:
                found.append(f"{subject} could not be checked ({error}).")
        return found

    def _locate(self) -> tuple[int, int]:
        header, *rows = _npu_smi("-m").strip().splitlines() or [""]
        columns = re.split(r"\s{2,}|\t", header.strip())
        for row in rows:
            fields = dict(zip(columns, row.split(), strict=False))
            card, chip = fields.get("NPU ID", ""), fields.get("Chip ID", "0")
            if fields.get("Chip Logic ID", card) == str(self._logic_id) and (card + chip).isdigit():
                return int(card), int(chip)
        raise _Unreadable(f"`npu-smi info -m` does not list device {self._logic_id}")

    def _other_processes(self, card: int, chip: int) -> list[str]:
        _, heading, table = _npu_smi().partition("Process id")
        if not heading:
            raise _Unreadable("`npu-smi info` lists no processes")
        # A row of the process table starts: | card chip | process id |. The chip may be missing.
        rows = re.findall(r"^\|\s*(\d+)\s*(\d*)\s*\|\s*(\d+)\s*\|", table, re.MULTILINE)
        # Counted, not matched by id: inside a container the ids can be the host's.
        others = sum((int(row[0]), int(row[1] or 0)) == (card, chip) for row in rows) - 1
        if others < 1:
            return []
        who = "Another process was" if others == 1 else f"{others} other processes were"
        return [f"{who} on the card. Find an idle one with `npu-smi info` and choose it with --device."]

    def _clock(self, card: int, chip: int) -> list[str]:
        report = _npu_smi("-t", "common", "-i", str(card))
        rated, current = (
            re.findall(rf"Aicore {label}\(MHZ\)\s*:\s*(\d+)", report, re.IGNORECASE)
            for label in ("Freq", "curFreq")
        )
        if chip >= min(len(rated), len(current)):
            raise _Unreadable("`npu-smi info -t common` gives no frequency")
        if int(current[chip]) >= _SLOWEST_CLOCK_SHARE * int(rated[chip]):
            return []
        return [
            f"The card's clock was {current[chip]} MHz of its rated {rated[chip]} MHz. Check its temperature "
            "and power with `npu-smi info`."
        ]


def _npu_smi(*arguments: str) -> str:
    try:
        command = ["npu-smi", "info", *arguments]
        return subprocess.run(command, capture_output=True, errors="replace", timeout=30, check=True).stdout
    except FileNotFoundError:
        raise _Unreadable("npu-smi is not on PATH") from None
    except (OSError, subprocess.SubprocessError) as error:
        raise _Unreadable(f"npu-smi does not answer: {error}") from error


class OnAscend(OnCard):
    def launch(self, launch: Launch, recording: Recording | None) -> Any:
        self._use_cache_for_block_mapping()
        return super().launch(launch, recording)

    def _use_cache_for_block_mapping(self) -> None:
        """Gives each setting of block mapping its own cache folder.

        A launcher may change that setting, and Triton's cache key leaves it out.
        """
        current = Path(os.environ["TRITON_CACHE_DIR"])
        name = f"mapping-{os.environ.get(_MAPPING_VARIABLE, 'default')}"
        if current.name != name:
            self.finish()  # torch_npu runs queued work on another thread, which may read the environment
            parent = current.parent if current.name.startswith("mapping-") else current
            os.environ["TRITON_CACHE_DIR"] = str(parent / name)


open_executor = OnAscend


def open_target(request: Request) -> NpuTarget:
    for flag, reason in _REFUSED_FLAGS.items():
        if getattr(request, flag) is not None:
            raise InputError(f"--{flag} is not for npu, which {reason}. Leave it out.")
    stack.refuse_distorting_variables()
    torch_npu = stack.load_torch_npu()
    stack.require_triton_ascend()
    stack.require_tools()
    index, count = request.device or 0, torch_npu.npu.device_count()
    if not 0 <= index < count:
        raise InputError(f"--device {index} does not exist: the visible cards are numbered 0 to {count - 1}.")
    return NpuTarget(torch_npu, index, request)
