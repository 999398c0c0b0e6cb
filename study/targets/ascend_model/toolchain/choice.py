"""Which Ascend compiler a command uses. Nothing here installs or starts one."""

import os
from collections.abc import Collection, Iterable

from variants.family.definition import Published

RELEASED, TUTORIAL = "released", "tutorial"
SUBTRACTION, FLAT_LOAD = "subtraction", "flat-load"
# The edits of the IR that each named compiler makes. With one at a time, a run shows what rests on the other.
EDITS = {
    RELEASED: (),
    TUTORIAL: (SUBTRACTION, FLAT_LOAD),
    f"{TUTORIAL}-{SUBTRACTION}": (SUBTRACTION,),
    f"{TUTORIAL}-{FLAT_LOAD}": (FLAT_LOAD,),
}
COMPILER_HELP = (
    "For ascend-model: released (ascendnpu-ir 1.1.0 of April 2026), tutorial (October 2025's, reconstructed "
    "by two edits), tutorial-subtraction or tutorial-flat-load (one edit each), or an environment's path."
)
USUAL_COMPILER_HELP = f"{COMPILER_HELP} Default: tutorial for the workload note alone, else released."


def default_compiler(published: Iterable[Published] = (), workloads: Collection[str] = ()) -> str:
    """ABLATE_TOOLCHAIN; else the compiler of the only workload's published times; else the released one."""
    own = (time.compiler for time in published if time.compiler and set(workloads) == {time.workload})
    return os.environ.get("ABLATE_TOOLCHAIN") or next(own, RELEASED)
