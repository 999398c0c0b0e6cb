"""The `npu` target: launching and timing on an Ascend card, and watching it meanwhile."""

import contextlib
import dataclasses
import os
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import ModuleType

import torch

from study.targets.memory import copy_to, whole_storage
from study.targets.npu import profile, stack
from study.targets.npu.triton_ascend import CardCompiler
from study.targets.protocol import Cache, Compiled, Request, Setup, Timing
from variants.errors import InputError, MissingRequirement
from variants.plan import Plan
from variants.running import launch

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
    f"The profiler's task duration of each of {profile.TIMED_LAUNCHES} launches, synchronized one by one, "
    f"after matrix products that raise the clock and {profile.DISCARDED_LAUNCHES} discarded launches. "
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
        self._watch = CardWatch(index)
        self._warnings_at_start = self._load_from_others()

        os.environ["TRITON_ALL_BLOCKS_PARALLEL"] = "0"  # 3.2.0 checks the launch grid's size only for "0"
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
        l2_bytes = int(device.L2_cache_size) or _ASSUMED_L2_BYTES
        cache = request.cache or "warm"
        self._launched: set[str] = set()
        self._matrix = torch.zeros(_WARM_UP_MATRIX, dtype=torch.float16, device=f"npu:{index}")
        self._flush = None
        if cache == "cold":
            self._flush = torch.zeros(_FLUSH_L2_SIZES * l2_bytes // 4, device=f"npu:{index}")
        self.setup = Setup(
            target="npu",
            kind="measured",
            dialect="ascend",
            device=chip,
            cores=int(device.vector_core_num),
            cache=cache,
            method=_METHODS[cache],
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
        return Compiled(self._compiler.code_hash(plan))

    def run(self, plan: Plan, tensors: Mapping[str, torch.Tensor]) -> None:
        on_card = self._upload(tensors)
        self._launch(plan, on_card)
        for name, view in tensors.items():
            storage = whole_storage(view)
            storage.copy_(on_card[name].as_strided(storage.shape, (1,), 0).cpu())

    def time(self, plan: Plan, tensors: Mapping[str, torch.Tensor]) -> Timing:
        on_card = self._upload(tensors)

        def step() -> None:
            if self._flush is not None:
                self._flush.sum()  # reading leaves no dirty lines for the kernel to write back
                self._npu.synchronize()
            self._launch(plan, on_card)

        step()  # the first launch builds the launcher
        warnings = self._look_under_load()
        with self._profile_folder(plan) as folder:
            profile.record(self._torch_npu, self._raise_clock, step, folder)
            timing = profile.read_timing(folder, plan, self._launched)
        return dataclasses.replace(timing, warnings=(*self._warnings_at_start, *warnings, *timing.warnings))

    def _launch(self, plan: Plan, on_card: Mapping[str, torch.Tensor]) -> None:
        self._launched.add(plan.kernel)
        launch(self._compiler.prepared(plan), on_card)
        self._npu.synchronize()

    def _upload(self, tensors: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        self._npu.set_device(self._index)
        return {name: copy_to(view, f"npu:{self._index}") for name, view in tensors.items()}

    def _raise_clock(self) -> None:
        """A card idles at under half its clock, and short kernels may not wake it."""
        warm_at = time.perf_counter() + _WARM_UP_S
        while time.perf_counter() < warm_at:
            torch.matmul(self._matrix, self._matrix)
            self._npu.synchronize()

    def _look_under_load(self) -> list[str]:
        self._raise_clock()
        with ThreadPoolExecutor(1) as pool:
            look = pool.submit(self._watch.warnings)
            while not look.done():
                self._raise_clock()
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


class _Unreadable(Exception):
    pass


class CardWatch:
    """Notices, through npu-smi, another process or a slow clock on the chip of torch's device `index`."""

    def __init__(self, index: int) -> None:
        visible = re.findall(r"\d+", os.environ.get("ASCEND_RT_VISIBLE_DEVICES", ""))
        self._logic_id = int(visible[index]) if index < len(visible) else index
        self._card_and_chip: tuple[int, int] | None = None

    def warnings(self) -> list[str]:
        """What is wrong at this moment. The caller keeps the card busy, for an idle one lowers its clock."""
        found = []
        for subject, check in (("Other processes", self._neighbours), ("The clock", self._clock)):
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

    def _neighbours(self, card: int, chip: int) -> list[str]:
        _, heading, table = _npu_smi().partition("Process id")
        if not heading:
            raise _Unreadable("`npu-smi info` lists no processes")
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
        done = subprocess.run(["npu-smi", "info", *arguments], capture_output=True, timeout=30)
    except FileNotFoundError:
        raise _Unreadable("npu-smi is not on PATH") from None
    except (OSError, subprocess.TimeoutExpired) as error:
        raise _Unreadable("npu-smi does not answer") from error
    if done.returncode:
        raise _Unreadable(f"npu-smi ended with status {done.returncode}")
    return done.stdout.decode(errors="replace")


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
