"""Use the wait for the previous kernel to bring this one's inputs into L2.

That kernel may still be writing any of them, the slot indices included. Nothing read here is used for a
result, and all writes pass through L2, so a stale index costs only a wasted prefetch.
"""

from variants import Context, Toggle

CUDA = """
{% macro helpers() %}
@triton.jit
def prefetch(pointers):
    tl.inline_asm_elementwise("prefetch.global.L2 [$1]; // $0", "=r,l", [pointers], tl.int32, False, 1)
{% endmacro %}

{% macro before_reading() %}
if row < EARLY_ROWS:
    # Only hints: the previous kernel may still be writing, so all of this is read again after the wait.
    ahead = start + tl.arange(0, TILE // 4) * 4
    {{ "ahead = tl.minimum(ahead, DIM - 1)" if channels_left() else "" }}
    {{ _prefetch("weight") }}
    {{ _prefetch("bias") if workload.bias else "" }}
    {{ _prefetch("x", "row") }}
{% if "indices" in buffers %}
    guess = tl.load(indices_ptr + {{ step("indices", "token", "row") }}, volatile=True).to(tl.int64)
    if (guess >= 0) & (guess < slots):
        {{ _prefetch("state", "guess") }}
{% else %}
    {{ _prefetch("state", "row.to(tl.int64)") }}
{% endif %}
{{ inherited() }}

{% endmacro %}

{# Where channels are contiguous, each token has its own run of memory. #}
{% macro _prefetch(name, row=none) %}
{% set in_row = step(name, "row", row) ~ " + " if row else "" %}
{% set first = name ~ "_ptr + " ~ in_row ~ step(name, "channel", "ahead") %}
{% set tokens = buffers[name].shape[-1] %}
{% if buffers[name].strides[-2] == 1 and tokens > 1 %}
for column in range({{ length(name) }}):
    prefetch({{ first }} + {{ step(name, "token", "column") }})
{% else %}
prefetch({{ first }})
{% endif %}
{% endmacro %}
"""

# Later programs start after the wait is over, and a prefetch just ahead of its own load only delays it.
EARLY_CHANNELS_PER_CORE = 2048


def early_rows(context: Context) -> dict[str, int]:
    return {"EARLY_ROWS": max(1, context.cores * EARLY_CHANNELS_PER_CORE // context.workload.dim)}


TOGGLE = Toggle(
    name="prefetch",
    claim="While waiting for the previous kernel, have the first programs prefetch their inputs into L2.",
    dialects=["cuda"],
    requires=["pdl", "in_order"],
    wins_over=["pdl", "handoff"],
    cuda=CUDA,
    arguments=early_rows,
)
