"""The device time of each call of an operation, from torch_npu's profiler."""

import math
import re
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

import pandas as pd

from analysis.results import KernelTime
from study.targets.npu.triton_ascend import BLOCK_MAPPING, MARK
from study.targets.protocol import CellFailure, Fact, Timing

DISCARDED_CALLS = 10
TIMED_CALLS = 30
_CALLS = DISCARDED_CALLS + TIMED_CALLS
_PIPES = {"vector": "vec", "scalar": "scalar", "load": "mte2", "store": "mte3"}
# A pipe's time may exceed its task's duration a little, since it is rounded up to whole waves of blocks.
# Above this ratio, the counter is corrupt.
_CORRUPT_RATIO = 2.0
_WIDEST_QUARTILE_RATIO = 1.2


def record(
    torch_npu: ModuleType, warm_up: Callable[[], None], step: Callable[[], None], folder: Path
) -> None:
    """Profile repeats of `step`. Whatever the profiler writes ends up in `folder`, even after an error."""
    profiler = torch_npu.profiler
    config = profiler._ExperimentalConfig(
        profiler_level=profiler.ProfilerLevel.Level1,
        aic_metrics=profiler.AiCMetrics.PipeUtilization,
        l2_cache=False,
        data_simplification=False,
    )
    # torch_npu refuses a path with unusual characters, and only logs that it did.
    with tempfile.TemporaryDirectory(prefix="ablate-profile-") as scratch:
        try:
            with profiler.profile(
                activities=[profiler.ProfilerActivity.NPU],
                on_trace_ready=profiler.tensorboard_trace_handler(dir_name=scratch, worker_name="ablate"),
                experimental_config=config,
            ):
                warm_up()  # only now, since the card idles while the profiler starts
                for _ in range(_CALLS):
                    step()
        finally:
            shutil.copytree(scratch, folder, dirs_exist_ok=True)


def read_timing(folder: Path, programs: int = 0) -> Timing:
    """Reads a profile in which each call lies between two launches of `MARK`.

    Give `programs` if a call is a single launch of that many. If the card ran fewer blocks than that, the
    compiler has applied block mapping.
    """
    tasks = _timed_tasks(folder)
    calls = tasks.drop(columns="name").groupby("call").sum(min_count=1)
    durations, facts, warnings = calls["us"], [], []
    for pipe in _PIPES:
        if (busy_us := calls[pipe].mask(tasks[pipe].isna().groupby(tasks["call"]).any())).notna().any():
            facts.append(Fact(f"pipe.{pipe}", float(busy_us.median()), "us"))
            facts.append(Fact(f"{pipe}_busy", float((busy_us / durations).median()), "fraction"))
    if programs and not facts:
        warnings.append("The profile's pipe counters are absent or corrupt, so no time by pipe is given.")
    if durations.quantile(0.75) > _WIDEST_QUARTILE_RATIO * durations.quantile(0.25):
        warnings.append(
            f"The middle half of the calls spans more than {_WIDEST_QUARTILE_RATIO - 1:.0%}. "
            "Repeat on an idle card."
        )
    if blocks := int(calls["blocks"].min()):
        facts.append(Fact("launched_blocks", blocks, "blocks"))
    if programs and not 0 < blocks <= programs:
        warnings.append(
            f"The profile gives {blocks or 'no'} blocks for a launch grid of {programs}, so automatic block "
            "mapping cannot be ruled out."
        )
    forced = BLOCK_MAPPING if 0 < blocks < programs else {}
    return Timing(tuple(durations.tolist()), tuple(facts), tuple(warnings), forced, kernels=_by_kernel(tasks))


def _by_kernel(tasks: pd.DataFrame) -> tuple[KernelTime, ...]:
    """Each kernel's median over the calls, in the order of their first launch."""
    parts = tasks.groupby(["name", "call"])["us"].agg(["size", "sum"]).unstack(fill_value=0)
    counts, times_us = parts["size"].median(axis=1), parts["sum"].median(axis=1)
    sums = tasks.groupby("name")[["us", *_PIPES]].agg(lambda column: column.sum(skipna=False))
    shares = sums[list(_PIPES)].div(sums["us"], axis=0).add_prefix("busy.").round(4)
    return tuple(
        KernelTime(name, math.ceil(counts[name]), times_us[name], facts=shares.loc[name].dropna().to_dict())
        for name in tasks["name"].unique()
    )


def _timed_tasks(folder: Path) -> pd.DataFrame:
    """The tasks of the calls that count, each with the number of its `call`."""
    kept = f"The raw output is kept in {folder.parent.name}/{folder.name}."
    # torch_npu makes the first table from the second, and can fail in between.
    tables = [*folder.rglob("kernel_details.csv"), *folder.rglob("op_summary*.csv")]
    if not tables:
        raise CellFailure(
            "The profiler wrote no kernel_details.csv. Check that `msprof` runs and belongs to you or to "
            "root, that no other profiler uses the card, and that the disk has room; "
            f"`msprof --export=on --output=PROF_FOLDER` parses a profile later. {kept}"
        )
    try:
        tasks = _read_tasks(tables[0])
    except (ValueError, KeyError) as error:
        raise CellFailure(f"The profile cannot be read ({error}). {kept}") from error
    marks = tasks["name"].str.contains(MARK.kernel)
    tasks = tasks.assign(call=marks.cumsum() // 2)[~marks & (marks.cumsum() % 2 == 1)]
    if marks.sum() != 2 * _CALLS or 0 < tasks["call"].nunique() < _CALLS:
        raise CellFailure(
            f"The profile lacks some of the {_CALLS} calls. Stop any other profiler on the card, free some "
            f"disk space, and check that triton-ascend, torch_npu and CANN go together. {kept}"
        )
    if tasks.empty:
        raise CellFailure("the operation runs no kernel on the card")
    if not tasks["us"].between(0, math.inf, inclusive="neither").all():
        raise CellFailure(f"The profile has durations that are not positive. Run again. {kept}")
    return tasks[tasks["call"] >= DISCARDED_CALLS]


def _read_tasks(path: Path) -> pd.DataFrame:
    """`name`, `us`, `blocks` and each pipe's time, in the order in which the tasks began."""
    if not path.read_bytes().endswith(b"\n"):
        raise ValueError("it is cut short")
    table = pd.read_csv(path, index_col=False).rename(columns=lambda name: re.sub("^(Op|Task) ", "", name))
    numbers = table.apply(pd.to_numeric, errors="coerce").rename(columns={"Block Dim": "Block Num"})
    durations = numbers["Duration(us)"]
    sound = ~numbers.filter(regex=r"^aiv_.*time").gt(_CORRUPT_RATIO * durations, axis=0).any(axis=1)
    pipes = {pipe: numbers.get(f"aiv_{unit}_time(us)", math.nan) for pipe, unit in _PIPES.items()}
    tasks = pd.DataFrame(pipes, table.index).where(sound)
    tasks = tasks.assign(name=table["Name"].astype(str), us=durations, blocks=numbers["Block Num"].fillna(0))
    return tasks.loc[numbers["Start Time(us)"].sort_values(kind="stable").index]
