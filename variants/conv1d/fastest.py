"""The cells that `causal_conv1d_update` runs when no toggles are named. docs/results.md has the evidence."""

from variants.cells import Cell
from variants.planning import Machine

# None of these asks the caller for another layout: the kernel is generated for the strides that it is given.
FASTEST_WITHOUT_OVERLAP = ("cat", "align", "narrow", "late_store", "in_order")
FASTEST_ON_HOPPER = (*FASTEST_WITHOUT_OVERLAP, "pdl", "handoff", "prefetch")


def preferred_cells(machine: Machine, batch: int, dependent_launch: bool) -> tuple[Cell, ...]:
    """Fastest first. The last serves every input."""
    if machine.dialect == "ascend":
        # `grid` gives each core whole rows. By the estimate, that pays once about half the cores have one.
        rewrite = ("cat", "align", "grid") if 2 * batch >= machine.cores else ("cat", "align")
        return rewrite, ("grid",)
    fastest = FASTEST_ON_HOPPER if dependent_launch else FASTEST_WITHOUT_OVERLAP
    return fastest, ("cat", "late_store", "in_order"), ("in_order",)
