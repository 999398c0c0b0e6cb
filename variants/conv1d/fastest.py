"""The cells that `causal_conv1d_update` runs when no toggles are named. docs/results.md has the evidence."""

from collections.abc import Sequence

from variants.cells import Cell
from variants.conv1d.family import FAMILY
from variants.conv1d.workloads import Workload
from variants.errors import UnsupportedInput
from variants.family.grid import make_cell
from variants.family.planning import Machine, candidate_plans
from variants.plan import Buffer, Plan

# None of these asks the caller for another layout: the kernel is generated for the strides that it is given.
FASTEST_ON_ASCEND = ("cat", "align", "by_column", "strips", "trans_2d")
FASTEST_ON_CUDA = ("cat", "align", "narrow", "late_store", "in_order", "evict")
OVERLAP = ("pdl", "handoff", "prefetch")


def preferred_cells(machine: Machine, workload: Workload, overlap: bool = False) -> list[Cell]:
    """Fastest first. The second serves strides that `align` refuses, and the last every input."""
    if machine.dialect == "ascend":
        return [FASTEST_ON_ASCEND, ("cat", "by_column", "strips"), ("grid",)]
    fastest: Cell = FASTEST_ON_CUDA
    if workload.seqlen == 1:  # with more tokens, `branchless` needs so many registers that fewer warps fit
        fastest += ("branchless",)
    if overlap:
        fastest += OVERLAP
    return [fastest, ("cat", "late_store", "in_order"), ("in_order",)]


def plans_of_first(
    cells: Sequence[Cell], workload: Workload, buffers: Sequence[Buffer], machine: Machine
) -> tuple[Plan, ...]:
    """The candidate plans of the first cell that serves these buffers."""
    first, *others = cells
    try:
        return tuple(candidate_plans(FAMILY, workload, make_cell(FAMILY, first), machine, buffers=buffers))
    except UnsupportedInput:
        if not others:
            raise
    return plans_of_first(others, workload, buffers, machine)
