"""A family for the runner's tests: out = 2 x, and the state becomes x. The fake targets read A and B."""

from dataclasses import dataclass

from variants.family.definition import Family, Published
from variants.family.toggle import Toggle, Variation
from variants.plan import Buffer

TEMPLATE = """
import triton
import triton.language as tl

{% macro finish() %}
{% endmacro %}

@triton.jit
def {{ kernel }}({{ parameters }}):
    at = tl.program_id(0) * TILE + tl.arange(0, TILE)
    x = tl.load(x_ptr + at, mask=at < size)
    tl.store(out_ptr + at, x * 2 + 0 * A * B, mask=at < size)
    tl.store(state_ptr + at, x, mask=at < size)
    {{ finish() | indent(4) }}
"""


@dataclass(frozen=True)
class Shape:
    rows: int = 12
    dim: int = 8


FAMILY = Family(
    name="tiny",
    title="tiny_update",
    template=TEMPLATE,
    workloads={"small": Shape(), "wide": Shape(dim=16)},
    buffers=lambda w: [Buffer.dense(name, "float32", (w.rows, w.dim)) for name in ("x", "out", "state")],
    reference=lambda w, inputs: {"out": inputs["x"] * 2, "state": inputs["x"]},
    exact=["state"],
    tiles=[64, 32, 16],
    launch_grid=lambda c: [-(-c.workload.rows * c.workload.dim // c.tile)],
    arguments=lambda c: {"size": c.workload.rows * c.workload.dim, "A": 1, "B": 1},
    default_toggles=["a", "b"],
    toggles=[
        Toggle(name="a", claim="twice as fast", arguments={"A": 2}, automated_by="block-mapping"),
        Toggle(
            name="b",
            claim="three times as fast",
            arguments={"B": 3},
            variations=[
                Variation(name="other", about="another wording", arguments={"B": 4}),
                Variation(name="same", about="the same kernel"),
            ],
        ),
        Toggle(name="idle", claim="changes nothing"),
    ],
    published=[
        Published("small", frozenset(), 100.0, "Fake", "Fake 0", "a made-up paper"),
        Published("small", frozenset("ab"), 10.0, "Fake", "Fake 0", "a made-up paper"),
    ],
)
