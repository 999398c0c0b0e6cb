"""Stands in for Nsight Compute. It runs the program, and then writes a log in the real one's format.

The fake card notes each counted call in the file that `COUNTED` names: its label, and how much it wrote.
"""

import csv
import os
import subprocess
import sys
from pathlib import Path

RANGES = "Id:Domain:Start/Stop_Range:PL_Type:PL_Value:CLR_Type:Color:Msg_Type:Msg"


def write_log(file, launches):
    """Each launch is a label, a kernel's name and its counters."""
    metrics = sorted({metric for _, _, counters in launches for metric in counters})
    with Path(file).open("w") as log:
        log.write(
            "==WARNING== Note: Running with unmodified GPU clocks.\n==PROF== Connected to process 802\n"
        )
        rows = csv.writer(log, quoting=csv.QUOTE_ALL, lineterminator="\n")
        rows.writerows([["ID", RANGES, "Kernel Name", *metrics], ["", "", "", *("unit" for _ in metrics)]])
        for number, (label, name, counters) in enumerate(launches):
            texts = (
                value if isinstance(value, str) else f"{value:,}" for value in map(counters.get, metrics)
            )
            rows.writerow([number, f' "0:<default domain>:{label}:none:none:none:none:none" ', name, *texts])


def main(words):
    file, program = words[words.index("--log-file") + 1], words[words.index(sys.executable) :]
    if refusal := os.environ.get("NCU_SAYS"):
        Path(file).write_text(f"==ERROR== {refusal}\n")
    elif "--nvtx" not in words:
        write_log(file, [("", "empty", {"gpu__time_duration.sum": 2000})])
    else:
        counted = Path(f"{file}.counted")
        counted.touch()
        subprocess.run(program, close_fds=False, env={**os.environ, "COUNTED": str(counted)})
        busy = {"gpu__time_duration.sum": 1000, "dram__throughput.avg.pct_of_peak_sustained_elapsed": 80}
        calls = map(str.split, counted.read_text().splitlines())
        write_log(
            file, [(label, "copy", {**busy, "dram__bytes.sum": 8 * int(size)}) for label, size in calls]
        )


if __name__ == "__main__":
    main(sys.argv[1:])
