"""Hardware counters from Nsight Compute: the command that reads them, and the facts in its log."""

import csv
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from study.targets.cuda import empty_kernel

_OF_PEAK = "pct_of_peak_sustained_elapsed"
# These add up over a kernel's launches.
_COUNTS = {
    "dram_bytes": "dram__bytes.sum",
    "l2_bytes": "lts__t_bytes.sum",
    "requested_bytes": "smsp__sass_data_bytes_mem_global.sum",
    "l1_cycles": "l1tex__data_pipe_lsu_wavefronts.sum",
    "bank_conflicts": "l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum",
    "instructions": "smsp__inst_executed.sum",
    "fp64_instructions": "smsp__inst_executed_pipe_fp64.sum",
    "special_instructions": "smsp__inst_executed_pipe_xu.sum",
}
# Shares of a hardware unit's peak rate. They are averaged over a kernel's launches, weighted by time.
_SHARES = {
    "busy.dram": f"dram__throughput.avg.{_OF_PEAK}",
    "busy.l2": f"lts__t_sectors.avg.{_OF_PEAK}",
    "busy.l1": f"l1tex__data_pipe_lsu_wavefronts.avg.{_OF_PEAK}",
    "busy.issue": f"smsp__issue_active.avg.{_OF_PEAK}",
    "busy.tensor": f"sm__pipe_tensor_cycles_active.avg.{_OF_PEAK}",
    "busy.fp64": f"sm__pipe_fp64_cycles_active.avg.{_OF_PEAK}",
    "busy.special": f"sm__inst_executed_pipe_xu.avg.{_OF_PEAK}",
    "busy.atomics": f"lts__d_atomic_input_cycles_active.max.{_OF_PEAK}",
    "active_warps": f"sm__warps_active.avg.{_OF_PEAK}",
}
_ATOMICS = ("lts__t_sectors_op_red.sum", "lts__t_sectors_op_atom.sum")
_SECTORS = "smsp__sass_sectors_mem_global.sum"
_LOCAL_BYTES = tuple(f"l1tex__t_bytes_pipe_lsu_mem_local_op_{kind}.sum" for kind in ("ld", "st"))
# Of plain loads and stores. Asynchronous copies have bytes, but no count of instructions.
_ACCESSED_BYTES = tuple(f"smsp__sass_data_bytes_mem_global_op_{kind}.sum" for kind in ("ld", "st"))
_ACCESSES = tuple(f"smsp__sass_inst_executed_op_global_{kind}.sum" for kind in ("ld", "st"))
_THREAD_INSTRUCTIONS = "smsp__thread_inst_executed.sum"
_TIME = "gpu__time_duration.sum"
_OTHERS = (
    *_ATOMICS,
    *_LOCAL_BYTES,
    *_ACCESSED_BYTES,
    *_ACCESSES,
    _SECTORS,
    _THREAD_INSTRUCTIONS,
    _TIME,
)
_METRICS = (*_COUNTS.values(), *_SHARES.values(), *_OTHERS)
_SECTOR_BYTES = _WARP = 32
_LONGEST_TRIAL_S = 60
_LABEL = re.compile(r"ablate-(\d+)")

CountedLaunch = Mapping[str, str]  # one row of the log


def label(number: int) -> str:
    """The name of the NVTX range around one cell's call."""
    return f"ablate-{number}"


def command(log: Path) -> list[str]:
    """The ncu command line to put before a program. Each of its processes starts the profiler itself."""
    return [*_command(log), "--nvtx", "--profile-from-start=off", "--target-processes=all"]


def _command(log: Path) -> list[str]:
    """The GPU's clocks are left alone. Each kernel starts with empty caches."""
    return [
        str(_ncu_path()),
        *("--csv", "--page=raw", "--print-units=base", "--print-kernel-base=mangled"),
        *("--clock-control=none", "--cache-control=all"),
        *("--log-file", str(log), "--metrics", ",".join(_METRICS)),
    ]


def _ncu_path() -> str | None:
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    return shutil.which("ncu") or shutil.which("ncu", path=toolkit / "bin")


def obstacle(device: int) -> str:
    """Why this GPU's counters cannot be read, with the fix. Empty if they can."""
    if not _ncu_path():
        return "ncu was not found. Install Nsight Compute, and put it on PATH"
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log")
        trial = [*_command(log), sys.executable, "-I", empty_kernel.__file__, str(device)]
        try:
            done = subprocess.run(trial, capture_output=True, errors="replace", timeout=_LONGEST_TRIAL_S)
        except (OSError, subprocess.TimeoutExpired) as error:
            return f"ncu does not run ({type(error).__name__}). Check it with `ncu --version`"
        if _launches(log):
            return ""
        said = "\n".join([*_lines(log), done.stdout, done.stderr])
    if "ERR_NVGPUCTRPERM" in said:
        return "this user may not read the GPU's counters. See https://developer.nvidia.com/ERR_NVGPUCTRPERM"
    errors = re.findall(r"==ERROR== (.*)", said)
    return f"ncu cannot read this GPU's counters ({errors[0].rstrip('. ') if errors else 'it saw no kernel'})"


def read(log: Path) -> dict[int, dict[str, dict[str, float]]]:
    """Facts by the cell's number, and by the kernel's name as torch's profiler gives it."""
    import torch

    from study.targets.cuda.profile import short_name

    found: dict[int, dict[str, list[CountedLaunch]]] = defaultdict(lambda: defaultdict(list))
    for launch in _launches(log):
        ranges = " ".join(text for column, text in launch.items() if "Start/Stop_Range" in column)
        if number := _LABEL.search(ranges):
            found[int(number[1])][short_name(torch._C._demangle(launch["Kernel Name"]))].append(launch)
    return {number: {name: _facts(each) for name, each in own.items()} for number, own in found.items()}


def _lines(log: Path) -> list[str]:
    return log.read_text("utf-8", "replace").splitlines() if log.exists() else []


def _launches(log: Path) -> list[CountedLaunch]:
    """The log's CSV rows, one per launch. It skips ncu's messages, and the first row, which holds units."""
    rows = list(csv.DictReader(line for line in _lines(log) if line.startswith('"')))
    return [row for row in rows[1:] if row.get(_TIME)]


def _facts(launches: Sequence[CountedLaunch]) -> dict[str, float]:
    """A counter that this GPU lacks, or that failed for one launch, is left out."""
    columns = {metric: [_number(each.get(metric, "")) for each in launches] for metric in _METRICS}
    sums = {metric: sum(values) for metric, values in columns.items()}
    facts = {name: sums[metric] for name, metric in _COUNTS.items()}
    for name, metric in _SHARES.items():
        weighted = sum(share * ns for share, ns in zip(columns[metric], columns[_TIME], strict=True))
        facts[name] = _ratio(weighted / 100, sums[_TIME])
    facts["atomics"], facts["local_bytes"], accessed_bytes, accesses = (
        sum(sums[metric] for metric in metrics)
        for metrics in (_ATOMICS, _LOCAL_BYTES, _ACCESSED_BYTES, _ACCESSES)
    )
    facts["coalescing"] = min(_ratio(facts["requested_bytes"], _SECTOR_BYTES * sums[_SECTORS]), 1)
    facts["access_size"] = _ratio(accessed_bytes, _WARP * accesses)
    facts["active_threads"] = _ratio(sums[_THREAD_INSTRUCTIONS], facts["instructions"])
    return {name: float(f"{value:.6g}") for name, value in facts.items() if value >= 0}


def _number(text: str) -> float:
    try:
        return float(text.replace(",", ""))
    except ValueError:
        return float("nan")


def _ratio(part: float, whole: float) -> float:
    return part / whole if whole else float("nan")
