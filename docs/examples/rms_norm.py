"""RMS norm as a kernel family: `ablate run --family rms_norm.py`."""

from dataclasses import dataclass

import torch

from variants import Buffer, Family, Toggle

EPSILON = 1e-6


@dataclass(frozen=True)
class Workload:
    rows: int = 256
    cols: int = 2048
    dtype: str = "bfloat16"


def buffers(w):
    return [
        Buffer.dense("x", w.dtype, (w.rows, w.cols)),
        Buffer.dense("weight", w.dtype, (w.cols,)),
        Buffer.dense("out", w.dtype, (w.rows, w.cols)),
    ]


def reference(w, tensors):
    x = tensors["x"].float()
    scale = torch.rsqrt(x.square().mean(dim=1, keepdim=True) + EPSILON)
    return {"out": x * scale * tensors["weight"].float()}


TEMPLATE = """
import triton
import triton.language as tl

@triton.jit
def {{ kernel }}({{ parameters }}):
    {{ schedule() }}

{% macro schedule() %}
row = tl.program_id(0)
{{ normalize() }}
{% endmacro %}

{% macro normalize() %}
squares = tl.zeros([TILE], tl.float32)
for start in range(0, COLS, TILE):
    col = start + tl.arange(0, TILE)
    x = tl.load(x_ptr + row * COLS + col, col < COLS, 0.0).to(tl.float32)
    squares += x * x
scale = 1 / tl.sqrt(tl.sum(squares, axis=0) / COLS + EPSILON)
for start in range(0, COLS, TILE):
    col = start + tl.arange(0, TILE)
    x = tl.load(x_ptr + row * COLS + col, col < COLS, 0.0).to(tl.float32)
    {{ write() }}
{% endmacro %}

{% macro write() %}
weight = tl.load(weight_ptr + col, col < COLS, 0.0).to(tl.float32)
tl.store(out_ptr + row * COLS + col, x * scale * weight, col < COLS)
{% endmacro %}
"""

ONE_PASS = Toggle(
    name="one_pass",
    claim="Hold the whole row on chip, so that it is read once.",
    source="""
    {% macro normalize() %}
    col = tl.arange(0, TILE)
    x = tl.load(x_ptr + row * COLS + col, col < COLS, 0.0).to(tl.float32)
    scale = 1 / tl.sqrt(tl.sum(x * x, axis=0) / COLS + EPSILON)
    {{ write() }}
    {% endmacro %}
    """,
    tiles=lambda context: [1 << (context.workload.cols - 1).bit_length()],
)

PERSISTENT = Toggle(
    name="persistent",
    claim="Launch one program per core, each looping over its share of the rows.",
    source="""
    {% macro schedule() %}
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        {{ normalize() }}
    {% endmacro %}
    """,
    launch_grid=lambda context: (min(context.workload.rows, context.cores),),
)

FAMILY = Family(
    name="rms_norm",
    template=TEMPLATE,
    toggles=[ONE_PASS, PERSISTENT],
    workloads={"decode": Workload(), "prefill": Workload(rows=8192)},
    buffers=buffers,
    reference=reference,
    tiles=[512],
    launch_grid=lambda context: (context.workload.rows,),
    arguments=lambda context: {
        "rows": context.workload.rows,
        "COLS": context.workload.cols,
        "EPSILON": EPSILON,
    },
)
