"""conv1d as a Family, written against the same interface as a user's own kernel."""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from variants.conv1d import workloads
from variants.conv1d.workloads import Workload
from variants.family.definition import Family, Published
from variants.family.toggle import Context, Toggle

if TYPE_CHECKING:
    import torch

_HERE = Path(__file__).parent
_TUTORIAL_TOGGLES = ("cat", "align", "grid")
_TUTORIAL = "Ascend/triton-ascend-examples, tutorial/best_practice/003-fused-cat-slice-conv1d.zh.md"
# A note on the speedups under other compilers. `make paper` writes it from the recorded runs.
_OTHER_COMPILERS_NOTE = (_HERE / "recorded.txt").read_text(encoding="utf-8").strip()
_ORIGINAL_TILE = 128


def _arguments(context: Context) -> dict[str, int]:
    """Capitals are compile-time values. A kernel takes only those that it names."""
    w = context.workload
    sizes = {"DIM": w.dim, "SEQLEN": w.seqlen, "STATE_LEN": w.history, "WIDTH": w.width}
    sizes["PADDED_LEN"] = 1 << (w.history - 1).bit_length()
    strides = {
        f"{buffer.name}_{axis}_stride": stride
        for buffer in context.buffers.values()
        for axis, stride in zip(("token", "channel", "row"), reversed(buffer.strides), strict=False)
    }
    compile_time = {name.upper(): strides[name] for name in sorted(strides)}
    return {"batch": w.batch, "dim": w.dim, "slots": w.pool, **strides, **sizes, **compile_time}


def _reference(w: Workload, tensors: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    from variants.conv1d.reference import causal_conv1d_update_reference

    out = causal_conv1d_update_reference(
        tensors["x"],
        tensors["state"],
        tensors["weight"],
        tensors["bias"][:, 0] if w.bias else None,
        None if w.activation == "none" else w.activation,
        conv_state_indices=tensors.get("indices"),
    )
    return {"out": out, "state": tensors["state"]}


def _published(on: tuple[str, ...], time_us: float, note: str = "") -> Published:
    return Published("note", frozenset(on), time_us, "Ascend910_93", "Atlas A3", _TUTORIAL, "tutorial", note)


def _toggles() -> list[Toggle]:
    further = {path.stem for path in (_HERE / "toggles").glob("[!_.]*.py")} - set(_TUTORIAL_TOGGLES)
    names = [*_TUTORIAL_TOGGLES, *sorted(further)]
    return [importlib.import_module(f"variants.conv1d.toggles.{name}").TOGGLE for name in names]


FAMILY = Family(
    name="conv1d",
    title="causal_conv1d_update",
    template=_HERE / "kernel.py.jinja",
    toggles=_toggles(),
    default_toggles=_TUTORIAL_TOGGLES,
    workloads=workloads.WORKLOADS,
    workload_groups=workloads.GROUPS,
    buffers=workloads.buffers,
    inputs=workloads.inputs,
    reference=_reference,
    exact=["state"],
    # The narrower tiles are for long states, which the original's would not fit on chip.
    tiles=[_ORIGINAL_TILE, _ORIGINAL_TILE // 2, _ORIGINAL_TILE // 4, _ORIGINAL_TILE // 8],
    launch_grid=lambda context: (context.workload.batch, -(-context.workload.dim // context.tile)),
    arguments=_arguments,
    published=[_published((), 1400), _published(_TUTORIAL_TOGGLES, 12, _OTHER_COMPILERS_NOTE)],
)
