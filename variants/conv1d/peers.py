"""The implementations of causal_conv1d_update that `ablate peers` compares."""

import functools
from collections.abc import Callable, Collection

import torch

from variants.conv1d.api import causal_conv1d_update
from variants.conv1d.family import FAMILY
from variants.conv1d.fastest import FASTEST_ON_CUDA
from variants.conv1d.workloads import Workload, buffers
from variants.errors import UnsupportedInput
from variants.peer import Contest, Operator, Peer, Tensors


def _operator(update: Callable[..., torch.Tensor], w: Workload) -> Operator:
    """For any function with the causal-conv1d package's arguments."""

    def call(t: Tensors) -> Tensors:
        bias = t["bias"][:, 0] if w.bias else None
        out = update(t["x"], t["state"], t["weight"], bias, _activation(w), None, t.get("indices"))
        return {"out": out, "state": t["state"]}

    return call


def _activation(w: Workload) -> str | None:
    return None if w.activation == "none" else w.activation


def _require(holds: bool, what: str) -> None:
    if not holds:
        raise UnsupportedInput(f"it takes only {what}")


def _ours(toggles: Collection[str] | None) -> Callable[[Workload], Operator]:
    return functools.partial(_operator, functools.partial(causal_conv1d_update, toggles=toggles))


def _plain_torch(
    x: torch.Tensor,
    state: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    activation: str | None,
    cache_seqlens: None,
    indices: torch.Tensor | None,
) -> torch.Tensor:
    """Unlike the reference it selects no rows by a mask, which would synchronize."""
    slots = slice(len(x)) if indices is None else indices
    seqlen, width = x.shape[2], weight.shape[1]
    joined = torch.cat([state[slots], x], dim=-1)
    state[slots] = joined[..., seqlen:].to(state.dtype)
    windows = joined[..., -(seqlen + width - 1) :].unfold(-1, width, 1)
    total = (windows * weight[:, None].float()).sum(-1)
    if bias is not None:
        total = total + bias[:, None]
    return (torch.nn.functional.silu(total) if activation else total).to(x.dtype)


def _eager(w: Workload) -> Operator:
    _require(not w.padded, "batches without padded rows")
    return _operator(_plain_torch, w)


def _compiled(w: Workload) -> Operator:
    _require(not w.padded, "batches without padded rows")
    torch.compiler.reset()  # or earlier workloads would count toward its limit on recompiling
    return _operator(torch.compile(_plain_torch, fullgraph=True, dynamic=False), w)


def _causal_conv1d(w: Workload) -> Operator:
    from causal_conv1d import causal_conv1d_update as update

    _require(w.width <= 4, "widths up to 4")
    _require(w.indices != "int64", "int32 indices")
    _require(w.state_dtype in ("same", w.dtype), "a state of x's type")
    return _operator(update, w)


def _fla(w: Workload) -> Operator:
    try:
        from fla.modules.causal_conv1d import causal_conv1d_update as update
    except ModuleNotFoundError:  # its home in earlier releases
        from fla.modules.convolution import causal_conv1d_update as update

    _require(w.seqlen == 1 and w.history == w.width - 1, "one token and a state of width - 1")
    _require(not w.padded, "batches without padded rows")

    def call(t: Tensors) -> Tensors:
        bias = t["bias"][:, 0] if w.bias else None
        out, cache = update(
            t["x"][..., 0], t["cache"], weight=t["weight"], bias=bias, activation=_activation(w)
        )
        return {"out": out[..., None], "cache": cache}

    return call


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


CONTEST = Contest(
    family=FAMILY,
    peers=[
        Peer("ours", "kernel-ablation", "variants.causal_conv1d_update with no toggles named", _ours(None)),
        Peer(
            "ours, no handoff",
            "kernel-ablation",
            "dependent launch only, as after a kernel that does not release its successor early",
            _ours((*FASTEST_ON_CUDA, "pdl")),
        ),
        Peer(
            "ours, no overlap",
            "kernel-ablation",
            "without dependent launch, like every other implementation here",
            _ours(FASTEST_ON_CUDA),
        ),
        Peer("torch eager", "torch", "gather, cat, scatter, and products in float32", _eager),
        Peer("torch.compile", "torch", "the same function, with static shapes", _compiled),
        Peer("causal-conv1d", "causal-conv1d", "its CUDA kernel", _causal_conv1d),
        Peer(
            "fla-core",
            "fla-core",
            "its own contiguous cache of `width` columns in either layout, and no slot indices",
            _fla,
            adapt=_to_fla_cache,
            read_back=_from_fla_cache,
        ),
    ],
    workloads=["note", "batch=256,dim=8192", "batch=1024,dim=8192"],
    layouts={"channel-major": {}, "token-major": FAMILY.toggle("token_major").layouts},
    moved_bytes=_moved_bytes,
)
