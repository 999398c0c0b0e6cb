"""An operation's kernels and their device times, from torch's profiler."""

import contextlib
import itertools
import json
import math
import re
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from analysis.results import KernelTime
from study.gate.observation import scale
from study.targets.cuda import resources
from study.targets.cuda.replay import new_flush, on_side_stream
from study.targets.memory import as_bytes
from study.targets.operations import Operation, Restorer
from study.targets.placement import scatter
from study.targets.protocol import Cache, CellFailure, WrongResult

CALLS, REHEARSED_CALLS = 15, 5
_CLEARLY_LONGER, _JITTER_US = 1.3, 5.0  # a time is clearly longer above this ratio plus this margin
_MARK = "spin_kernel"  # the kernel of torch.cuda._sleep, which marks each call's start and end in a profile
_CACHES = {
    "cold": "Cold: L2 is overwritten before each call.",
    "warm": "Warm: all calls use the same tensors, which stay in L2 as far as they fit.",
}


@dataclass(frozen=True)
class Task:
    """A kernel or a copy, as the device ran it."""

    name: str
    us: float
    on_default_stream: bool
    launch: Mapping[str, Any] = field(default_factory=dict)  # as the profiler's trace has it


def describe_method(cache: Cache) -> str:
    return (
        f"From the profiler: the sum of the device times of a call's kernels and copies, for each of {CALLS} "
        f"calls, with the inputs restored before each. Gaps and waits for the host are left out. "
        f"{_CACHES[cache]}"
    )


def warm_up() -> None:
    """The profiler is slow to start for the first time in a process."""
    with _profiler():
        torch.cuda._sleep(1)


def _profiler() -> torch.autograd.profiler.profile:
    return torch.autograd.profiler.profile(use_device="cuda", use_cpu=False, use_kineto=True)


def profile_calls(operation: Operation, cache: Cache, calls: int, rehearsal: bool) -> list[list[Task]]:
    """Profiles the calls, and returns the tasks of each.

    A rehearsal runs on the stream that graphs are captured on. Its calls 1, 3, ... get new values in the fed
    input, and calls 2, 4, ... repeat them, for `refuse_a_cache_on_the_device` to compare.
    """
    stream = on_side_stream if rehearsal else contextlib.nullcontext
    with stream():
        holes, work = scatter(torch.device("cuda")), operation.make()
        restorer = Restorer(operation, work)
        work.call()
    flush = new_flush(cache)
    fed = work.tensors[operation.fed] if rehearsal and operation.fed else torch.empty(0)
    values = as_bytes(fed).clone()
    with _profiler() as profile:
        for number in range(calls):
            restorer.restore(work)
            if number and fed.numel():
                as_bytes(fed).copy_(values)
                scale([fed], 0.5 ** ((number + 1) // 2))
            flush.zero_()
            torch.cuda._sleep(1)
            with stream():
                work.call()
            torch.cuda.synchronize()
            torch.cuda._sleep(1)
    as_bytes(fed).copy_(values)
    restorer.restore(work)
    if operation.check and not rehearsal:
        operation.check(work, restorer, work.call)
    del holes
    events = [each for each in profile.kineto_results.events() if each.device_type().name == "CUDA"]
    events.sort(key=lambda each: each.start_ns())
    marks = [place for place, each in enumerate(events) if _MARK in each.name()]
    if len(marks) != 2 * calls:
        raise CellFailure("torch's profiler lost some of the device's work. Stop any other profiler.")
    default, launches = events[marks[0]].device_resource_id(), _longest_launches(profile)

    def task(event: Any) -> Task:
        name, on_default_stream = event.name(), event.device_resource_id() == default
        return Task(short_name(name), event.duration_ns() / 1000, on_default_stream, launches.get(name, {}))

    return [
        [task(each) for each in events[start + 1 : end] if not each.is_user_annotation()]
        for start, end in zip(marks[::2], marks[1::2], strict=True)
    ]


def _longest_launches(profile: torch.autograd.profiler.profile) -> dict[str, Mapping[str, Any]]:
    """The launch grid and resources of each kernel's longest launch. Only the exported trace has these."""
    with tempfile.NamedTemporaryFile(suffix=".json") as file:
        profile.export_chrome_trace(file.name)
        try:
            events = json.loads(Path(file.name).read_bytes())["traceEvents"]
        except ValueError:  # the profiler does not escape every name
            return {}
    kernels = sorted((each for each in events if each.get("cat") == "kernel"), key=lambda each: each["dur"])
    return {each["name"]: each["args"] for each in kernels}


def refuse_a_cache_on_the_device(rehearsed: Sequence[Sequence[Task]]) -> None:
    """Fails a cell that is clearly faster on values that it has just seen.

    A kernel could compare its input with the previous one and skip its work. Timed calls all get the same
    input, so that would look like a speedup.
    """
    times_us = [sum(task.us for task in tasks) for tasks in rehearsed]
    unseen_us, repeated_us = min(times_us[1::2]), max(times_us[2::2])
    if unseen_us > _CLEARLY_LONGER * repeated_us + _JITTER_US:
        raise WrongResult(
            f"it takes {unseen_us:.0f} µs on new values, and {repeated_us:.0f} µs where it has just seen "
            "them, so the timed calls would do less than real ones. Take out that cache"
        )


def by_kernel(
    calls: Sequence[Sequence[Task]], spills: Mapping[tuple[str, int], int] | None = None
) -> tuple[KernelTime, ...]:
    """Each kernel's median over the calls, in the order of their first launch.

    `spills` is keyed by a kernel's full name and its number of registers.
    """
    known_spills = {
        (short_name(name), registers): words for (name, registers), words in (spills or {}).items()
    }
    longest = {task.name: task for task in sorted(itertools.chain(*calls), key=lambda task: task.us)}
    times_us: dict[str, list[list[float]]] = defaultdict(lambda: [[] for _ in calls])
    for number, tasks in enumerate(calls):
        for task in tasks:
            times_us[task.name][number].append(task.us)
    return tuple(
        KernelTime(
            name,
            statistics.median_high(map(len, own)),
            statistics.median(map(sum, own)),
            launch_grid=tuple(longest[name].launch.get("grid", ())),
            facts=_facts(longest[name], known_spills),
        )
        for name, own in times_us.items()
    )


def _facts(task: Task, spills: Mapping[tuple[str, int], int]) -> dict[str, float]:
    if not (launch := task.launch):  # a copy
        return {}
    registers = launch["registers per thread"]
    taken = resources.launch_facts(math.prod(launch["block"]), registers, launch["shared memory"])
    facts = {"programs": math.prod(launch["grid"]), **{each.name: each.value for each in taken}}
    if (task.name, registers) in spills:
        facts["spills"] = spills[task.name, registers]
    return facts


def short_name(name: str) -> str:
    """Shortens a C++ kernel's name.

    torch's elementwise kernels share one template, so the template argument that tells them apart is kept.
    """
    name = name.removeprefix("void ").replace("(anonymous namespace)::", "")
    if "<" not in name and "::" not in name:
        return re.sub(r"(?<=\w)\(.*", "", name)  # without a C++ function's parameters
    # The first name without its namespaces, then the first later one that stands for a computation.
    first, *others = re.findall(r"\w+(?=[<(,>: ])(?!::)", name)
    generic = ("gpu_kernel", "BinaryFunctor", "AUnaryFunctor", "BUnaryFunctor", "ReduceOp", "func_wrapper")
    telling = (each for each in others if re.search("Functor|_kernel|Ops?$|_functor|^launch_", each))
    detail = next((each for each in telling if not each.startswith(generic)), "")
    return f"{detail} ({first})" if detail else first
