"""Which Ascend compiler a command uses. Nothing here installs or starts one."""

import os
from collections.abc import Collection, Iterable

from variants.family.definition import Published

RELEASED, TUTORIAL = "released", "tutorial"
COMPILER_HELP = (
    "For ascend-model: released (installable today), tutorial (a reconstruction of October 2025's), "
    "or the path of a ready environment."
)
USUAL_COMPILER_HELP = f"{COMPILER_HELP} Default: tutorial for the workload note alone, else released."


def default_compiler(published: Iterable[Published] = (), workloads: Collection[str] = ()) -> str:
    """ABLATE_TOOLCHAIN; else the compiler of the only workload's published times; else the released one."""
    own = (time.compiler for time in published if time.compiler and set(workloads) == {time.workload})
    return os.environ.get("ABLATE_TOOLCHAIN") or next(own, RELEASED)
