"""Which Ascend compiler a command uses. Nothing here installs or starts one."""

import os
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from variants.family.definition import Published

RELEASED, TUTORIAL = "released", "tutorial"
SUBTRACTION, FLAT_LOAD = "subtraction", "flat-load"
RELEASED_VERSION, NEWEST_VERSION = "1.1.0", "1.2.0"  # of the back end, ascendnpu-ir


@dataclass(frozen=True)
class NamedCompiler:
    # The name in results. Empty if the build differs between machines, so that its version line is used.
    name: str = ""
    back_end_version: str = RELEASED_VERSION
    # The edits to the IR that reconstruct the tutorial's compiler. See worker_tutorial.py.
    edits: tuple[str, ...] = ()


COMPILERS = {
    RELEASED: NamedCompiler(RELEASED),
    TUTORIAL: NamedCompiler(TUTORIAL, edits=(SUBTRACTION, FLAT_LOAD)),
    f"{TUTORIAL}-{SUBTRACTION}": NamedCompiler(f"{TUTORIAL}-{SUBTRACTION}", edits=(SUBTRACTION,)),
    f"{TUTORIAL}-{FLAT_LOAD}": NamedCompiler(f"{TUTORIAL}-{FLAT_LOAD}", edits=(FLAT_LOAD,)),
    RELEASED_VERSION: NamedCompiler(RELEASED),
    NEWEST_VERSION: NamedCompiler(back_end_version=NEWEST_VERSION),
}
COMPILER_HELP = (
    "For ascend-model: released or 1.1.0 (ascendnpu-ir of April 2026), 1.2.0 (July's build on x86-64, "
    "August's on aarch64), tutorial (October 2025's, reconstructed by two edits), tutorial-subtraction or "
    "tutorial-flat-load (one edit each), or an environment's path."
)
USUAL_COMPILER_HELP = f"{COMPILER_HELP} Default: tutorial for the workload note alone, else released."


def default_compiler(published: Iterable[Published] = (), workloads: Collection[str] = ()) -> str:
    """The compiler to use if none is named.

    ABLATE_TOOLCHAIN comes first. Otherwise, if there is just one workload and it has published times, it is
    the compiler of those times. Otherwise it is the released one.
    """
    own = (time.compiler for time in published if time.compiler and set(workloads) == {time.workload})
    return os.environ.get("ABLATE_TOOLCHAIN") or next(own, RELEASED)
