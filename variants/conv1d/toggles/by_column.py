"""Never build the joined tile: the new state is the last columns of the history and the new tokens."""

from variants import Context, Toggle

ASCEND = """
{% macro join() %}
{% set values = numbered("state", workload.history).split(", ") %}
{% for token in range(workload.seqlen) %}{{ values.append(as_state("x%d" % token)) or "" }}{% endfor %}
{{ columns("state", [workload.seqlen, workload.history - workload.width + 1] | min) }}
{{ columns("x") }}
{{ before_overwrite() }}
{{ store_columns("state", values[workload.seqlen:]) }}
{% endmacro %}
"""

MAX_UNROLLED_COLUMNS = 16


def refuses(context: Context) -> str | None:
    if context.workload.history > MAX_UNROLLED_COLUMNS:
        return f"it unrolls the state's columns, which limits state_len to {MAX_UNROLLED_COLUMNS}."
    return None


TOGGLE = Toggle(
    name="by_column",
    claim="Keep each token's channels as a vector of their own, instead of copying them into a joined tile.",
    ascend=ASCEND,
    refuses=refuses,
    requires=["cat"],
    wins_over=["cat"],
    dialects=["ascend"],
)
