"""Toggles that get no factor: those that change nothing, and those that the compiler applies unasked."""

from collections.abc import Iterator, Sequence

from analysis.folder.schema import CELL, Outcome, Prepared
from analysis.results import Caveat
from study.run.design import Design
from study.targets.protocol import Setup


def find_caveats(
    design: Design, setup: Setup, workload: str, kernels: Sequence[Prepared], outcomes: Sequence[Outcome]
) -> Iterator[Caveat]:
    forced = {feature: remedy for outcome in outcomes for feature, remedy in outcome.forced.items()}
    forced |= setup.forced
    cells = {frozenset(kernel.on): _as_launched(kernel) for kernel in kernels if kernel.role == CELL}
    for toggle in design.outline.toggles:
        if remedy := forced.get(design.outline.automated_by.get(toggle.name, "")):
            yield Caveat(workload, toggle.name, "not identifiable", remedy)
            continue
        if toggle.factor:  # a level of a parameter is attributed even if it changes nothing
            continue
        pairs = [
            (cells[on], cells[on - {toggle.name}])
            for on in cells
            if toggle.name in on and on - {toggle.name} in cells
        ]
        if pairs and all(first is not None and first == second for first, second in pairs):
            reason = "The compiled code and its launch are the same with it and without it, in every cell."
            yield Caveat(workload, toggle.name, "no effect", reason)


def _as_launched(kernel: Prepared) -> object:
    """A value that is equal for two cells with the same code and launch. None if it did not compile."""
    launch = kernel.launch
    if not (kernel.code_hash and launch):
        return kernel.code_hash or None  # an operation's hash already covers its launches
    return kernel.code_hash, (*launch.launch_grid, 1, 1)[:3], launch.buffers, launch.addresses, launch.scalars
