"""Join the history and the new tokens on chip."""

from variants import Context, Toggle, Variation

ASCEND = """
{% macro join() %}
{% set mixed = buffers.x.dtype != buffers.state.dtype %}
{{ load("state") }}
{{ load("x") }}
{% for token in range(workload.history) if not is_set("state%d" % token) %}
state{{ token }} = {{ slice("state", token, 1) }}
{% endfor %}

# Lay the history and the new tokens end to end; the new state is a slice of that.
joined = {{ zeros("SEQLEN + " ~ state_tokens(), "tl.float32" if mixed else "x.dtype") }}
joined = {{ insert("joined", widened("state", "state") if mixed else "state", 0, "STATE_LEN") }}
joined = {{ insert("joined", widened("x", "x") if mixed else "x", "STATE_LEN", "SEQLEN") }}
new_state = {{ slice("joined", "SEQLEN", state_tokens()) }}
{{ store_state("new_state") }}
{% endmacro %}

{% macro convolve() %}
{{ _convolve_windows() if is_set("joined") else convolve_columns() }}
{% endmacro %}

{% macro _convolve_windows() %}
{{ load("weight") }}
{{ columns("bias") if workload.bias else "" }}
{% for token in range(workload.seqlen) %}
window = {{ slice("joined", "STATE_LEN - WIDTH + %d" % (token + 1), "WIDTH") }}
products = window.to(tl.float32) * {{ widened("weight", "weight") }}
out{{ token }} = {{ sum("products", "WIDTH") }}
{{ activate("out%d" % token) }}
{% endfor %}
{{ store_columns("out", numbered("out", workload.seqlen).split(", ")) }}
{% endmacro %}
"""

# Community Triton has no slices, so the join is a renaming of columns in registers.
CUDA = """
{% macro join() %}
{% set old = numbered("state", workload.history).split(", ") %}
{% set new = [] %}
{% for token in range(workload.seqlen) %}{{ new.append(as_state("x%d" % token)) or "" }}{% endfor %}
{{ columns("state", [workload.seqlen, workload.history - workload.width + 1] | min) }}
{{ columns("x") }}

# The new state is the last columns of the history and the new tokens.
{{ stack("new_state", (old + new)[workload.seqlen:]) }}
{{ before_overwrite() }}
{{ store_state("new_state") }}
{% endmacro %}

{% macro convolve() %}
{{ convolve_columns() }}
{% endmacro %}
"""

# The rule for mixed cells keeps the original's store. One could as fairly give that store to this toggle.
STORE_AS_IN_MEMORY = """
{% macro state_tokens() %}STATE_LEN{% endmacro %}

{% macro store_state(tile) %}
new_token = tl.arange(0, STATE_LEN)[None, :]
state_at = {{ step("state", "channel", "channel[:, None]") }} + {{ step("state", "token", "new_token") }}
tl.store(state_base + state_at, {{ tile }}.trans(){{ masked("channel[:, None]") }})
{% endmacro %}
"""

MAX_UNROLLED_COLUMNS = 16


def refuses(context: Context) -> str | None:
    if context.dialect == "cuda" and context.workload.history > MAX_UNROLLED_COLUMNS:
        return f"it keeps the state in registers, which limits state_len to {MAX_UNROLLED_COLUMNS}."
    return None


TOGGLE = Toggle(
    name="cat",
    claim="Join the history and x on chip, instead of merging two shifted, masked loads with a select.",
    ascend=ASCEND,
    cuda=CUDA,
    refuses=refuses,
    automated_by="select-analysis",
    variations=[
        Variation(
            name="plain-store",
            about="cat also changes how the state is written back, to one unmasked store in memory's order",
            ascend=STORE_AS_IN_MEMORY,
        )
    ],
)
