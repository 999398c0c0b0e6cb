"""Tell L2 that the new state is not needed again before the model's next step."""

from variants import Toggle

TOGGLE = Toggle(
    name="evict",
    claim="Let the state leave L2 first, so that x and the output stay there for the neighbouring kernels.",
    dialects=["cuda"],
    requires=["align"],
    cuda="{% macro state_eviction() %}evict_first{% endmacro %}",
)
