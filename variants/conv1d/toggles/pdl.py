"""Programmatic dependent launch, on compute capability 9.0 and later.

The wait returns once the previous kernel has finished and its writes are visible, so this is safe after
any kernel.
"""

from variants import Toggle

CUDA = """
{% macro before_reading() %}
tl.extra.cuda.gdc_wait()  # until the previous kernel's writes are visible
{% endmacro %}
"""

TOGGLE = Toggle(
    name="pdl",
    claim="Start while the previous kernel is ending, and wait for it before reading (dependent launch).",
    dialects=["cuda"],
    cuda=CUDA,
    options={"launch_pdl": True},
)
