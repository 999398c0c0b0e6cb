"""Let the next kernel start early. Only one that itself uses dependent launch takes the offer.

Timed back to back, each call follows another of its kind and gets the whole gain. In a model, the gain goes
to the kernel after this one, and this one gets it only from a predecessor that hands off too.
"""

from variants import Toggle

# After the wait, so that the next kernel never overlaps the one before this.
CUDA = """
{% macro before_reading() %}
{{ inherited() }}
tl.extra.cuda.gdc_launch_dependents()
{% endmacro %}
"""

TOGGLE = Toggle(
    name="handoff",
    claim="Let a next kernel that uses dependent launch start as soon as every program of this one has.",
    dialects=["cuda"],
    requires=["pdl"],
    wins_over=["pdl"],
    cuda=CUDA,
)
