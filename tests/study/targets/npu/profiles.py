"""Folders as torch_npu's profiler writes them at Level1 with PipeUtilization, for made-up tasks.

The columns are those of a real op_summary from a 910B3 with CANN 9.0.0.
"""

import csv
import zlib
from dataclasses import dataclass

CHIP, CORES = "Ascend910_9382", 48
COLD_EXTRA_US = 3
PIPE_SHARES = {"vec": 0.25, "scalar": 0.5, "mte2": 0.125, "mte3": 0.0625}
_SUMMARY_NAMES = {
    "Name": "Op Name",
    "Type": "OP Type",
    "Accelerator Core": "Task Type",
    "Start Time(us)": "Task Start Time(us)",
    "Duration(us)": "Task Duration(us)",
    "Wait Time(us)": "Task Wait Time(us)",
}


@dataclass(frozen=True)
class Task:
    name: str
    duration_us: float
    blocks: int
    counter_scale: float = 1


def made_up_us(kernel):
    return 16 + zlib.crc32(kernel.encode()) % 64 * 16


def _row(index, task, block_header):
    core_us = task.duration_us * task.counter_scale
    row = {
        "Device_id": 0,
        "Model ID": 4294967295,
        "Task ID": index,
        "Stream ID": 46,
        "Name": task.name,
        "Type": task.name,
        "OP State": "static",
        "Accelerator Core": "AI_VECTOR_CORE",
        "Start Time(us)": f"{1781169279211695 + 2000 * index}.292\t",
        "Duration(us)": f"{task.duration_us:.3f}",
        "Wait Time(us)": "61.250000",
        block_header: task.blocks,
        f"Mix {block_header}": 0,
        "HF32 Eligible": "YES",
    }
    for side in ("Input", "Output"):
        row |= {
            f"{side} Shapes": '"32,2048;4"',
            f"{side} Data Types": "DT_BF16;INT32",
            f"{side} Formats": "ND;ND",
        }
    row |= {"Context ID": "N/A", "aicore_time(us)": 0.0, "aic_total_cycles": 0}
    for pipe in ("mac", "scalar", "mte1", "mte2", "fixpipe"):
        row |= {f"aic_{pipe}_time(us)": 0.0, f"aic_{pipe}_ratio": 0.0}
    row |= {"aic_icache_miss_rate": 0.0, "aiv_time(us)": core_us, "aiv_total_cycles": int(core_us * 86400)}
    for pipe, share in PIPE_SHARES.items():
        row |= {f"aiv_{pipe}_time(us)": round(core_us * share, 3), f"aiv_{pipe}_ratio": share}
    return row | {"aiv_icache_miss_rate": 0.004, "cube_utilization(%)": "0.000"}


def write_profile(folder, tasks, parsed=True, block_header="Block Num"):
    cann = folder / "PROF_000001_20260101000000000_ABCDEFGHIJKLMNOP"
    (cann / "device_0" / "data").mkdir(parents=True)
    (cann / "device_0" / "data" / "stars_soc.data.0.slice_0").write_bytes(bytes(64))
    if not parsed:
        return
    rows = [_row(index, task, block_header) for index, task in enumerate(tasks)]
    rows.sort(key=lambda row: row["Name"])  # the tables promise no order
    for path, names in (
        (cann / "mindstudio_profiler_output" / "op_summary_20260101000001.csv", _SUMMARY_NAMES),
        (folder / "ASCEND_PROFILER_OUTPUT" / "kernel_details.csv", {}),
    ):
        path.parent.mkdir()
        with path.open("w", newline="") as file:
            header = [names.get(name, name) for name in rows[0]]
            csv.writer(file).writerows([header, *(row.values() for row in rows)])
