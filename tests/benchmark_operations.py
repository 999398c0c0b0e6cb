"""The examples' times on a GPU beside do_bench_cudagraph's, how long studies take, and their false alarms.

    python -m tests.benchmark_operations FOLDER [NAME]...

do_bench_cudagraph is warm and back to back, so those studies are too. Two need liger-kernel.
"""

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
    sizes, alarms = ("--workload", "size=1024", "--workload", "size=48000000"), Counter()
    for run in range(IDENTICAL_RUNS):
        results, _ = study(folder / str(run), OWN / "identical.py:negate", *sizes, "--seed", str(run))
        for each in results:
            times = ", ".join(f"{cell['us']:.3f}" for cell in each["cells"])
            alarms[each["workload"]] += each["verdict"] in ("faster", "slower")
            print(f"{times} µs: {each['low']:.4f} to {each['high']:.4f}, {each['verdict']}", flush=True)
    for workload, count in alarms.items():
        print(f"{workload}: {count} of {IDENTICAL_RUNS} runs call a difference resolved", flush=True)


def host_times(folder):
    """Beside plain loops, in new processes that import nothing of ours."""
    workloads = ("--workload", f"what={','.join(SMALL)}")
    results, _ = study(folder, OWN / "small.py:small", *workloads)
    loops = [subprocess.check_output([sys.executable, OWN / "small.py", *SMALL]) for _ in range(3)]
    for what, result, *theirs in zip(SMALL, results, *map(json.loads, loops), strict=True):
        ours, plain = result["cells"][0]["host_us"], statistics.median(theirs)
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
