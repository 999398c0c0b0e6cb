"""The implementations of causal_conv1d_update that `ablate peers` compares."""

import functools
import importlib
import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

import torch

from variants.conv1d.api import causal_conv1d_update
from variants.conv1d.family import FAMILY
from variants.conv1d.fastest import plans_of_first, preferred_cells
from variants.conv1d.workloads import Workload, buffers
from variants.errors import UnsupportedInput
from variants.family.loading import run_file
from variants.family.planning import Machine
from variants.launcher.stubs import stubbing
from variants.nvidia import has_dependent_launch
from variants.peers.contest import OURS, Contest, Operator, Peer, Tensors
from variants.plan import Buffer, Dialect, Plan

_PAD_SLOT = -1
_CHANNELS_LAST = (0, 2, 1)


def _operator(update: Callable[..., torch.Tensor], w: Workload) -> Operator:
    """Wraps a function that has the causal-conv1d package's arguments as a peer's operator."""

    def call(t: Tensors) -> Tensors:
        out = update(t["x"], t["state"], t["weight"], _bias(t), _activation(w), None, t.get("indices"))
        return {"out": out, "state": t["state"]}

    return call


def _bias(t: Tensors) -> torch.Tensor | None:
    return t["bias"][:, 0] if "bias" in t else None


def _activation(w: Workload) -> str | None:
    return None if w.activation == "none" else w.activation


def _require(holds: bool, what: str) -> None:
    if not holds:
        raise UnsupportedInput(f"it takes only {what}")


def _ours(w: Workload) -> list[Operator]:
    return [_operator(causal_conv1d_update, w)]


def _ours_overlapped(w: Workload) -> list[Operator]:
    return [_operator(functools.partial(causal_conv1d_update, overlap=True), w)]


def _plans_of_fastest_cell(w: Workload, laid_out: Sequence[Buffer], machine: Machine) -> Sequence[Plan]:
    return plans_of_first(preferred_cells(machine, w), w, laid_out, machine)


def _plans_of_rewrite(w: Workload, laid_out: Sequence[Buffer], machine: Machine) -> Sequence[Plan]:
    return plans_of_first([tuple(FAMILY.default_toggles or ())], w, laid_out, machine)


def _plain_torch(
    x: torch.Tensor,
    state: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    activation: str | None,
    cache_seqlens: None,
    indices: torch.Tensor | None,
) -> torch.Tensor:
    """Unlike the reference, it does not select rows by a mask, since that would wait for the device."""
    slots = slice(len(x)) if indices is None else indices
    seqlen, width = x.shape[2], weight.shape[1]
    joined = torch.cat([state[slots], x], dim=-1)
    state[slots] = joined[..., seqlen:].to(state.dtype)
    windows = joined[..., -(seqlen + width - 1) :].unfold(-1, width, 1)
    total = (windows * weight[:, None].float()).sum(-1)
    if bias is not None:
        total = total + bias[:, None]
    return (torch.nn.functional.silu(total) if activation else total).to(x.dtype)


def _eager(w: Workload) -> list[Operator]:
    _require(not w.padded, "batches without padded rows")
    return [_operator(_plain_torch, w)]


def _compiled(w: Workload) -> list[Operator]:
    _require(not w.padded, "batches without padded rows")
    torch.compiler.reset()  # or earlier workloads would count toward its limit on recompiling
    return [_operator(torch.compile(_plain_torch, fullgraph=True, dynamic=False), w)]


def _causal_conv1d(w: Workload) -> list[Operator]:
    from causal_conv1d import causal_conv1d_update as update

    _require(w.width <= 4, "widths up to 4")
    _require(w.indices != "int64", "int32 indices")
    _require(w.state_dtype in ("same", w.dtype), "a state of x's type")
    # Without indices it wants exactly one slot for each row.
    slots = w.batch if w.indices == "none" else w.pool
    return [_operator(lambda x, state, *others: update(x, state[:slots], *others), w)]


@functools.cache
def _from_vllm(file: Path) -> ModuleType:
    """Runs one file of vLLM with the rest stubbed. A real import would need the whole engine installed."""
    overlaps = torch.cuda.is_available() and has_dependent_launch(torch.device("cuda"))
    values = [
        f"PAD_SLOT_ID={_PAD_SLOT}",
        "NULL_BLOCK_ID=0",
        "is_cpu()=False",
        f"is_arch_support_pdl()={overlaps}",
    ]
    with stubbing(["vllm", "vllm_ascend", *values]):
        return run_file(file)


def _require_vllms_conventions(w: Workload, widest: int) -> None:
    _require(w.width <= widest, f"widths up to {widest}")
    _require(w.history == w.width - 1, "a state of width - 1, or else the front of a longer one")
    _require(w.indices != "none" and not w.padded, "slot indices, and leaves a padded row's output unwritten")
    _require(w.state_dtype in ("same", w.dtype), "a state of x's type")


def _vllm(w: Workload, file: Path) -> list[Operator]:
    _require_vllms_conventions(w, widest=7)
    update = _from_vllm(file).causal_conv1d_update
    if not {"out", "null_block_id"} <= inspect.signature(update).parameters.keys():
        raise UnsupportedInput("this release lacks `out` or `null_block_id`; 0.35 has both")

    def call(t: Tensors) -> Tensors:
        out = torch.empty_like(t["x"])
        arguments = (t["x"], t["state"], t["weight"], _bias(t), _activation(w))
        update(*arguments, conv_state_indices=t["indices"], null_block_id=_PAD_SLOT, out=out)
        return {"out": out, "state": t["state"]}

    return [call]


def _vllm_ascend(w: Workload, file: Path) -> list[Operator]:
    _require_vllms_conventions(w, widest=6)
    update = getattr(_from_vllm(file), "causal_conv1d_update_npu", None)
    if update is None:
        raise UnsupportedInput("this release lacks `causal_conv1d_update_npu`; 0.23 has it")

    def call(t: Tensors) -> Tensors:
        # Its wrapper would update a copy of any other state.
        _require(t["state"].mT.is_contiguous(), "a token-major state")
        arguments = (t["x"].mT, t["state"], t["weight"], _bias(t), _activation(w))
        return {"out": update(*arguments, conv_state_indices=t["indices"]).mT, "state": t["state"]}

    return [call]


def _fla(w: Workload) -> list[Operator]:
    try:
        fla = importlib.import_module("fla.modules.causal_conv1d.ops")
    except ModuleNotFoundError:  # its home in earlier releases
        fla = importlib.import_module("fla.modules.convolution")
    _require(w.seqlen == 1 and w.history == w.width - 1, "one token and a state of width - 1")
    _require(not w.padded, "batches without padded rows")
    tuner = fla.causal_conv1d_update_kernel.fn

    def call(config: Any, t: Tensors) -> Tensors:
        with mock.patch.object(tuner, "configs", [config]):
            out, cache = fla.causal_conv1d_update(
                t["x"][..., 0], t["cache"], weight=t["weight"], bias=_bias(t), activation=_activation(w)
            )
        return {"out": out[..., None], "cache": cache}

    # Its autotuner chooses once for all batch sizes, at times badly, so we time each config ourselves.
    # Those with more threads than channels never won, and are left out.
    busy = [config for config in tuner.configs if 32 * config.num_warps <= config.kwargs["BD"]]
    return [functools.partial(call, config) for config in busy]


def _slots(t: Tensors) -> torch.Tensor:
    return t["indices"].long() if "indices" in t else torch.arange(len(t["x"]))


def _to_fla_cache(w: Workload, t: Tensors) -> Tensors:
    """One row per sequence, with a column more than the state: the oldest, which is never read."""
    cache = torch.nn.functional.pad(t["state"][_slots(t)], (1, 0)).contiguous()
    return {"cache": cache, **{name: t[name] for name in ("x", "weight", "bias") if name in t}}


def _from_fla_cache(inputs: Tensors, written: Tensors) -> Tensors:
    state = inputs["state"].index_copy(0, _slots(inputs), written["cache"][..., 1:])
    return {"out": written["out"], "state": state}


def _moved_bytes(w: Workload) -> int:
    """x, the output, and each live row's state both ways. Weights and indices are left out."""
    x, state, *_ = buffers(w)
    live = w.batch - w.padded
    return w.dim * (
        (live + w.batch) * w.seqlen * x.element_bytes + 2 * live * w.history * state.element_bytes
    )


_DEFAULT = "what variants.causal_conv1d_update runs with no toggles named"
_ON_CUDA = [
    Peer("ours", OURS, _DEFAULT, _ours),
    Peer("ours, overlapped", OURS, "the same with overlap=True", _ours_overlapped),
    Peer(
        "vllm",
        "vllm",
        "its Triton kernel, writing to a new tensor. It rounds its products, so its check is looser",
        _vllm,
        file="vllm/model_executor/layers/mamba/ops/causal_conv1d.py",
        tolerance=2**-7,
    ),
    Peer(
        "fla-core",
        "fla-core",
        "its fastest configuration, with no slot indices, on a contiguous cache of its own in either layout",
        _fla,
        adapt=_to_fla_cache,
        read_back=_from_fla_cache,
    ),
    Peer("causal-conv1d", "causal-conv1d", "its CUDA kernel", _causal_conv1d),
    Peer("torch.compile", "torch", "the function of torch eager, with static shapes", _compiled),
    Peer("torch eager", "torch", "gather, cat, scatter, and products in float32", _eager),
]
_ON_ASCEND = [
    Peer("ours", OURS, _DEFAULT, plans=_plans_of_fastest_cell),
    Peer(
        "vllm-ascend",
        "vllm-ascend",
        "its tiled Triton kernel, launched as its own wrapper does. It overwrites x",
        _vllm_ascend,
        file="vllm_ascend/ops/triton/mamba/causal_conv1d.py",
    ),
    Peer("tutorial's rewrite", OURS, "the cell cat+align+grid", plans=_plans_of_rewrite),
]
_TOKEN_MAJOR = {"x": _CHANNELS_LAST, "state": _CHANNELS_LAST}
_contest = functools.partial(Contest, FAMILY, moved_bytes=_moved_bytes, fed="x", read="out")

CONTESTS: dict[Dialect, Contest] = {
    "cuda": _contest(
        peers=_ON_CUDA,
        workloads=["note", "batch=256,dim=8192", "batch=1024,dim=8192"],
        layouts={"channel-major": {}, "token-major": _TOKEN_MAJOR},
    ),
    "ascend": _contest(
        peers=_ON_ASCEND,
        workloads=["note", "qwen3-next-tp1-b1", "qwen3-next-tp1-b256"],
        # vllm-ascend transposes any other weights at each call, in a kernel that the estimate would miss.
        layouts={"channel-major": {}, "token-major": {**_TOKEN_MAJOR, "weight": (1, 0)}},
    ),
}
