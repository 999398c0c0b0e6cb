"""Per-launch device times, from torch_npu's profiler."""

import math
import re
import shutil
import tempfile
from collections.abc import Callable, Collection
from pathlib import Path
from types import ModuleType

import pandas as pd

from study.targets.npu.triton_ascend import BLOCK_MAPPING
from study.targets.protocol import CellFailure, Fact, Timing
from variants.plan import Plan

DISCARDED_LAUNCHES = 10
TIMED_LAUNCHES = 30
_LAUNCHES = DISCARDED_LAUNCHES + TIMED_LAUNCHES
_NAME_LENGTH = 49  # the runtime keeps only the end of a longer name
_PIPES = {"vector": "vec", "scalar": "scalar", "load": "mte2", "store": "mte3"}
_CORRUPT_RATIO = 2.0  # counters are rounded up to whole waves; corrupt ones pass the duration by far more
_WIDEST_QUARTILE_RATIO = 1.2


def record(
    torch_npu: ModuleType, warm_up: Callable[[], None], step: Callable[[], None], folder: Path
) -> None:
    """Profile repeats of `step`. Whatever the profiler writes ends up in `folder`, even after an error."""
    profiler = torch_npu.profiler
    # torch_npu refuses, and only logs that it did, a path with other characters than these.
    accepted = re.fullmatch(r"[\w./~-]+", str(folder.resolve()), re.ASCII)
    scratch = folder.resolve() if accepted else Path(tempfile.mkdtemp(prefix="ablate-profile-"))
    config = profiler._ExperimentalConfig(
        profiler_level=profiler.ProfilerLevel.Level1,
        aic_metrics=profiler.AiCMetrics.PipeUtilization,
        l2_cache=False,
        data_simplification=False,
    )
    try:
        with profiler.profile(
            activities=[profiler.ProfilerActivity.NPU],
            on_trace_ready=profiler.tensorboard_trace_handler(dir_name=str(scratch), worker_name="ablate"),
            experimental_config=config,
        ):
            warm_up()  # only now, since the card idles while the profiler starts
            for _ in range(_LAUNCHES):
                step()
    finally:
        if not accepted:
            shutil.copytree(scratch, folder, dirs_exist_ok=True)
            shutil.rmtree(scratch)


def read_timing(folder: Path, plan: Plan, earlier: Collection[str] = ()) -> Timing:
    """Some builds name a launch after an `earlier` kernel of the process that had the same argument types."""
    name, *aliases = (kernel[-_NAME_LENGTH:] for kernel in (plan.kernel, *earlier))
    launches = _launches_of(name, aliases, folder).tail(TIMED_LAUNCHES)
    durations = launches["duration_us"]
    facts, warnings = _pipe_facts(launches), []
    if not facts:
        warnings.append("The profile's pipe counters are absent or corrupt, so no time by pipe is given.")
    if durations.quantile(0.75) > _WIDEST_QUARTILE_RATIO * durations.quantile(0.25):
        warnings.append(
            f"The middle half of the launches spans more than {_WIDEST_QUARTILE_RATIO - 1:.0%}. "
            "Repeat on an idle card."
        )
    programs, blocks = math.prod(plan.launch_grid), int(launches["block_count"].min())
    if blocks:
        facts.append(Fact("launched_blocks", blocks, "blocks"))
    if not 0 < blocks <= programs:
        warnings.append(
            f"The profile gives {blocks or 'no'} blocks for a launch grid of {programs}, so automatic block "
            "mapping cannot be ruled out."
        )
    forced = BLOCK_MAPPING if 0 < blocks < programs else {}
    return Timing(tuple(durations.tolist()), tuple(facts), tuple(warnings), forced)


def read_launches(path: Path) -> pd.DataFrame:
    """`name`, `duration_us`, `block_count` and each pipe's time, in launch order."""
    if not path.read_bytes().endswith(b"\n"):
        raise ValueError("it is cut short.")
    table = pd.read_csv(path, index_col=False).rename(columns=lambda name: re.sub("^(Op|Task) ", "", name))
    numbers = table.apply(pd.to_numeric, errors="coerce").rename(columns={"Block Dim": "Block Num"})
    durations = numbers["Duration(us)"]
    sound = ~numbers.filter(regex=r"^aiv_.*time").gt(_CORRUPT_RATIO * durations, axis=0).any(axis=1)
    pipes = {f"{pipe}_us": numbers.get(f"aiv_{unit}_time(us)", math.nan) for pipe, unit in _PIPES.items()}
    launches = pd.DataFrame(pipes, table.index).where(sound)
    launches = launches.assign(name=table["Name"], duration_us=durations, block_count=numbers["Block Num"])
    return launches.fillna({"block_count": 0}).loc[numbers["Start Time(us)"].sort_values(kind="stable").index]


def _launches_of(name: str, aliases: Collection[str], folder: Path) -> pd.DataFrame:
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
        everything = read_launches(tables[0])
    except (ValueError, KeyError) as error:
        raise CellFailure(f"The profile cannot be read: {error} {kept}") from error
    launches = everything[everything["name"].isin([name, *aliases])]
    if launches.empty:
        seen = ", ".join(everything["name"].unique()[:5]) or "nothing"
        raise CellFailure(
            f"The profile has no launch named {name}; it has {seen}. Check that triton-ascend, torch_npu and "
            f"CANN are releases that go together. {kept}"
        )
    if len(launches) != _LAUNCHES:
        raise CellFailure(
            f"The profile has {len(launches)} launches of {name}, and {_LAUNCHES} were made. Stop any other "
            f"profiler on the card, check the free disk space, and run again. {kept}"
        )
    if not launches["duration_us"].between(0, math.inf, inclusive="neither").all():
        raise CellFailure(f"The profile has durations of {name} that are not positive. Run again. {kept}")
    return launches


def _pipe_facts(launches: pd.DataFrame) -> list[Fact]:
    facts = []
    for pipe in _PIPES:
        busy_us = launches.get(f"{pipe}_us")
        if busy_us is not None and busy_us.notna().any():
            ratio = (busy_us / launches["duration_us"]).median()
            facts.append(Fact(f"pipe.{pipe}", float(busy_us.median()), "us"))
            facts.append(Fact(f"{pipe}_busy", float(ratio), "fraction"))
    return facts
