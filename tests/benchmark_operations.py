"""The examples' times on a GPU beside do_bench_cudagraph's, how long studies take, and their false alarms.

    python -m tests.benchmark_operations FOLDER [NAME]...

do_bench_cudagraph is warm and back to back, so those studies are too. Two need liger-kernel.
"""

import contextlib
import functools
import json
import os
import runpy
import statistics
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

EXAMPLES = Path(__file__).parents[1] / "docs" / "examples"
OWN = Path(__file__).with_name("benchmarked")
ONLY_DESCRIPTORS = ("--vary", "descriptors", "--on", "big_tile,stages4")
AGREEMENT = {
    "add_norm": ("add_norm.py:add_norm",),
    "norm_step": ("norm_step.py:step", "--vary", "how=eager,compiled,liger"),
    "split_k": ("product.py:thin",),
    "descriptors": ("product.py:product", *ONLY_DESCRIPTORS),
    "cupy": ("cupy_flags.py:silu",),
}
TURNAROUND = {"16_cells": ("product.py:product",), "2_cells": ("product.py:product", *ONLY_DESCRIPTORS)}
TILES = ("--tune", "BM=64,128", "--tune", "BN=64,128", "--tune", "warps=4,8")
IDENTICAL_RUNS = 20
SMALL = ("decode", "triton_add", "softmax", "in_place")


def study(folder, launcher, *flags, **variables):
    """Its results, and the seconds that the command took."""
    command = [sys.executable, "-m", "study", "run", EXAMPLES / launcher, "--target", "cuda", *flags]
    started = time.perf_counter()
    subprocess.run(
        [*command, "--out", folder], check=True, stdout=subprocess.DEVNULL, env=os.environ | variables
    )
    seconds = time.perf_counter() - started
    return json.loads((folder / "attribution.json").read_bytes())["results"], seconds


def tuned_from_an_empty_cache(folder):
    cache = str(folder.absolute() / "cache")
    _, seconds = study(folder / "run", OWN / "attention.py:attn", *TILES, TRITON_CACHE_DIR=cache)
    print(f"32 cells with eight tiles each, from an empty cache: {seconds:.1f} s", flush=True)


def false_alarms(folder):
    """Without the command's start and its report, which would take as long as the studies."""
    from analysis.stats.attribution import attribute_runs
    from study.process.forking import head_start
    from study.run.flags import read_flags
    from study.run.runner import new_run

    alarms = Counter()
    flags = {"launcher": f"{OWN}/identical.py:negate", "target": "cuda", "workload": ["size=1024,48000000"]}
    with contextlib.ExitStack() as stack:
        for run in range(IDENTICAL_RUNS):
            if run % 10 == 0:  # processes for the next ten import torch side by side
                for _ in range(10):
                    stack.enter_context(head_start())
            settings, files, timeout_s = read_flags(**flags, seed=run)
            with new_run(settings, files, folder / str(run), timeout_s) as (_, results):
                for each in attribute_runs(results):
                    times = ", ".join(f"{cell.us:.3f}" for cell in each.cells)
                    verdicts = f"{each.verdict}; host {each.host.verdict}"
                    alarms[each.workload] += each.verdict in ("faster", "slower")
                    alarms[f"{each.workload}, on the host"] += each.host.verdict in ("faster", "slower")
                    print(
                        f"{times} µs: {each.low:.4f} to {each.high:.4f}, {verdicts}",
                        flush=True,
                    )
    for workload, count in alarms.items():
        print(f"{workload}: {count} of {IDENTICAL_RUNS} runs call a difference resolved", flush=True)


def host_times(folder):
    """Beside plain loops, in new processes that import nothing of ours."""
    workloads = ("--workload", f"what={','.join(SMALL)}")
    results, _ = study(folder, OWN / "small.py:small", *workloads)
    loops = subprocess.check_output([sys.executable, OWN / "small.py", *SMALL]).splitlines()
    for what, result, *theirs in zip(SMALL, results, *map(json.loads, loops), strict=True):
        ours, plain = (
            statistics.median(cell["host_us"] for cell in result["cells"]),
            statistics.median(theirs),
        )
        every = ", ".join(f"{each:.1f}" for each in theirs)
        print(
            f"{what}: {ours:.1f} µs, a plain loop {plain:.1f} µs ({ours / plain - 1:+.1%}; {every})",
            flush=True,
        )


LONG = {"tuned": tuned_from_an_empty_cache, "identical": false_alarms, "host": host_times}


def their_us(launcher, cell):
    import torch
    from triton.testing import do_bench_cudagraph

    file, function = launcher.split(":")
    make = runpy.run_path(f"{EXAMPLES}/{file}")[function]
    operation = make("cuda", **{k: v or True for k, _, v in (name.partition("=") for name in cell)})
    held = [each.cell_contents for each in operation.__closure__]
    leaves = [each for each in held if getattr(each, "requires_grad", False)]
    if cupy := sys.modules.get("cupy"):
        operation = functools.partial(on_torchs_stream, cupy, torch, operation)
    operation()
    return 1000 * do_bench_cudagraph(operation, grad_to_none=leaves, return_mode="median")


def on_torchs_stream(cupy, torch, operation):
    with cupy.cuda.ExternalStream(torch.cuda.current_stream().cuda_stream):
        operation()


def main(folder, *names):
    """Theirs come last, so that the studies have the GPU to themselves."""
    like_theirs, results = ("--cache", "warm", "--timing", "back-to-back", "--blocks", "3"), {}
    for name in names or (*TURNAROUND, *LONG, *AGREEMENT):
        if name in LONG:
            LONG[name](Path(folder) / name)
        elif name in TURNAROUND:
            print(f"{name}: {study(Path(folder) / name, *TURNAROUND[name])[1]:.1f} s", flush=True)
        else:
            [results[name]], _ = study(Path(folder) / name, *AGREEMENT[name], *like_theirs)
    for name, result in results.items():
        for cell in result["cells"]:
            theirs = their_us(AGREEMENT[name][0], [*result["held_on"], *cell["on"]])
            label, gap = "+".join(cell["on"]) or "baseline", cell["us"] / theirs - 1
            print(f"{name}, {label}: {cell['us']:.1f} µs, theirs {theirs:.1f} µs ({gap:+.1%})", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
