"""Time and memory of whole commands. Run it on an idle machine: python -m tests.benchmark"""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from study.estimate.validation import KERNELS
from study.targets.ascend_model.toolchain.install import find_toolchain
from tests.analysis.synthetic import measured, tangled

EXAMPLES = Path(__file__).parents[1] / "docs" / "examples"


def tree_bytes(process):
    """Resident memory of a process and all that it started. Shared pages count in each."""
    total = 0
    with contextlib.suppress(psutil.Error):
        for each in (process, *process.children(recursive=True)):
            total += each.memory_info().rss
    return total


def measure(label, *arguments):
    started, peak_bytes = time.perf_counter(), 0
    cpu_before_s = sum(os.times()[2:4])
    process = psutil.Popen([sys.executable, "-m", "study", *map(str, arguments)], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        peak_bytes = max(peak_bytes, tree_bytes(process))
        with contextlib.suppress(psutil.TimeoutExpired):
            process.wait(0.25)  # looking more often would slow the command
    if process.returncode:
        raise SystemExit(f"{label} failed")
    wall_s, cpu_s = time.perf_counter() - started, sum(os.times()[2:4]) - cpu_before_s
    print(f"{label}: {wall_s:.1f} s, {cpu_s:.1f} s of CPU, {peak_bytes / 1e6:,.0f} MB", flush=True)


def main(folder):
    find_toolchain()
    measure("help", "--help")
    measure("default run", "run", "--target", "ascend-model", "--out", folder / "run")
    measure("the same again", "run", "--target", "ascend-model", "--out", folder / "again")
    both = ("--compiler", "tutorial", "--compiler", "released")
    measure("both compilers", "run", *both, "--out", folder / "both")
    batches = ("--workload", "batch=1,2,4,8,16,32,64,128,256")
    measure("nine batches", "run", "--target", "ascend-model", *batches, "--out", folder / "sweep")
    for again in ("", ", again"):
        flags = ("--target", "ascend-model", "--out", folder / f"flags{again}")
        measure(f"flags.py{again}", "run", f"{EXAMPLES}/flags.py:scale_rows", *flags)
    for n in (1 << 13, 1 << 25):
        flags = ("--target", "ascend-model", "--on", "wide", "--workload", f"n={n}", "--out", folder / str(n))
        measure(
            f"fusion.py, {12 * n / 1e6:.0f} MB of tensors", "run", f"{EXAMPLES}/fusion.py:add_relu", *flags
        )
    measure("report of the default run", "report", folder / "run")
    for toggles in (3, 10, 12):
        names, table = [f"toggle{index}" for index in range(toggles)], folder / f"{toggles}.csv"
        measured(names, tangled(names, strength=0.3), blocks=10).timings.to_csv(table, index=False)
        measure(f"report of {toggles} toggles, 10 blocks", "report", table, "--out", table.with_suffix(""))
    for rows in (6000, 60000):
        values = ("x_ptr=*fp32", "out_ptr=*fp32", "columns=2048", "TILE=2048")
        flags = [f"--arg={value}" for value in values]
        measure(f"estimate of softmax, {rows} rows", "estimate", f"{KERNELS}:softmax", "--grid", rows, *flags)
    for batch in (32, 320):
        flags = ["--target", "ascend-model", "--workload", f"batch={batch}"]
        measure(f"show baseline, batch {batch}", "show", "baseline", *flags)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
