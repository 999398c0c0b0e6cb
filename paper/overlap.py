"""Whether overlapping launches pays, by what runs before the call: python -m paper.overlap FILE.json [VLLM]

VLLM is vLLM's causal_conv1d.py. The file is written anew after each block.
"""

import functools
import itertools
import json
import multiprocessing
import random
import statistics
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

import torch

from study.targets.cuda.gpu import open_target
from study.targets.operations import NeighbourTensors
from study.targets.protocol import Request
from variants import causal_conv1d_update, causal_conv1d_update_reference
from variants.conv1d.fastest import FASTEST_ON_CUDA
from variants.conv1d.peers import CONTESTS
from variants.conv1d.workloads import Workload

Tensors = Mapping[str, torch.Tensor]
Operator = Callable[[Tensors], Tensors]

DEVICE = "cuda"
BLOCKS = 3
SIZES = [(1, 8192, 1), (32, 2048, 1), (16, 8192, 1), (16, 8192, 2), (64, 8192, 1), (256, 8192, 1)]
OVERLAPS = ["none", "pdl", "pdl+handoff", "pdl+handoff+prefetch"]
HIDDEN = 2048  # Qwen3-Next's, which is the inner size of the projection that writes x
_PROJECTION_BYTES = 128 << 20  # of rotating weights, so that they come from memory, as a model's do
AFTER_PRODUCT = (
    "After a product: the device time that a call adds to a CUDA graph in which torch.mm writes its input "
    f"before it, over an inner size of {HIDDEN}, and an elementwise kernel reads its result after it."
)


def inputs(batch: int, dim: int, seqlen: int) -> Tensors:
    """In vLLM's layout, with channels side by side."""
    normal = functools.partial(torch.randn, dtype=torch.bfloat16, device=DEVICE)
    return {
        "x": normal(batch, seqlen, dim).mT if seqlen > 1 else normal(batch, dim, 1),
        "state": normal(batch + 1, 3, dim).mT,
        "weight": normal(dim, 4),
        "indices": torch.arange(batch, dtype=torch.int32, device=DEVICE).roll(-1),
    }


def ours(update: Callable[..., torch.Tensor], t: Tensors) -> Tensors:
    return {"out": update(t["x"], t["state"], t["weight"], None, "silu", None, t["indices"])}


def checked(name: str, size: tuple[int, int, int], vllm: str | None) -> Operator:
    if name == "vllm":
        [peer] = [peer for peer in CONTESTS["cuda"].peers if peer.name == name]
        [call] = peer.load(Workload(*size), Path(str(vllm)))
    else:
        toggles = {*FASTEST_ON_CUDA, *name.split("+")} - {"none"}
        if size[2] == 1:
            toggles.add("branchless")
        call = functools.partial(ours, functools.partial(causal_conv1d_update, toggles=toggles))
    given = inputs(*size)
    copy = {key: tensor.clone() for key, tensor in given.items()}
    out, right = call(given)["out"], ours(causal_conv1d_update_reference, copy)["out"]
    torch.testing.assert_close(out, right, rtol=0, atol=2**-6 * float(right.abs().max()))
    assert torch.equal(given["state"], copy["state"])
    return call


def _compile(name: str, size: tuple[int, int, int], vllm: str | None) -> None:
    checked(name, size, vllm)


def after_product(call: Operator | None, batch: int, dim: int, seqlen: int) -> Callable[[Tensors], object]:
    """A projection, the call, and a kernel that reads its result. With no call, that kernel reads x."""
    normal = functools.partial(torch.randn, dtype=torch.bfloat16, device=DEVICE)
    hidden = normal(batch * seqlen, HIDDEN) / HIDDEN**0.5
    weights = itertools.cycle(normal(_PROJECTION_BYTES // (2 * dim * HIDDEN), dim, HIDDEN))

    def step(t: Tensors) -> object:
        torch.mm(hidden, next(weights).T, out=t["x"].mT.view(-1, dim))
        result = call(t)["out"] if call else t["x"]
        result.as_strided((result.numel(),), (1,)).view(torch.uint8).bitwise_or_(0)
        return {"out": result}

    return step


def main(file: str, vllm: str | None = None) -> None:
    names = [*OVERLAPS, "vllm"] if vllm else OVERLAPS
    # Triton keeps what the workers compile. They are forked before this process touches the GPU.
    with multiprocessing.get_context("fork").Pool(10) as pool:
        pool.starmap(_compile, itertools.product(names, SIZES, [vllm]))
    calls = {size: {name: checked(name, size, vllm) for name in names} for size in SIZES}
    between, alone = open_target(Request(timing="in-context")), open_target(Request(timing="back-to-back"))

    def time_us(timing: str, name: str, size: tuple[int, int, int]) -> float:
        call: Callable[[Tensors], object] = calls[size].get(name)  # type: ignore[assignment]
        if timing == "after-product":
            call = after_product(calls[size].get(name), *size)
        target = between if timing == "in-context" else alone
        timed = target.time_call(call, inputs(*size), NeighbourTensors("x", "out"))
        warnings.update(timed.warnings)
        return statistics.median(timed.samples_us)

    setup, order = between.setup, random.Random(0)
    warnings: set[str] = set()
    rows: list[dict[str, object]] = []
    methods = {"in-context": setup.method, "after-product": AFTER_PRODUCT, "back-to-back": alone.setup.method}
    about = {"kind": setup.kind, "device": setup.device, "versions": dict(setup.versions), "methods": methods}
    for block in range(1, BLOCKS + 1):
        for size in SIZES:
            turns = [*itertools.product(methods, names), ("after-product", "")]
            found = {turn: time_us(*turn, size) for turn in order.sample(turns, len(turns))}
            neighbours_us = found.pop(("after-product", ""))
            for (timing, name), us in sorted(found.items()):
                own_us = us - neighbours_us if timing == "after-product" else us
                rows.append({"size": size, "timing": timing, "name": name, "us": round(own_us, 4)})
            print(block, size, neighbours_us, [row["us"] for row in rows[-len(found) :]], flush=True)
        record = {**about, "blocks": block, "warnings": sorted(warnings), "rows": rows}
        Path(file).write_text(json.dumps(record), encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
