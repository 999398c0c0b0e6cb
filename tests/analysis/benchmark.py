"""Time and memory of `ablate report` on made-up tables. Run it with `python -m tests.analysis.benchmark`."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.analysis.synthetic import measured, tangled


def time_report(toggles, blocks, folder):
    names = [f"toggle{index}" for index in range(toggles)]
    table = folder / f"{toggles}.csv"
    measured(names, tangled(names, strength=0.3), blocks=blocks).timings.to_csv(table, index=False)
    command = [sys.executable, "-m", "study", "report", str(table), "--out", str(table.with_suffix(""))]
    started = time.perf_counter()
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"{' '.join(command)} failed")
    print(
        f"{toggles} toggles, {blocks} blocks: {time.perf_counter() - started:.1f} s, "
        f"{usage.ru_utime + usage.ru_stime:.1f} s of CPU, {usage.ru_maxrss / 1024:.0f} MiB"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for count in (3, 10, 12):
            time_report(count, 10, Path(scratch))
