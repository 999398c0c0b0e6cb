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
    name: str = ""  # in results; empty if the build differs between machines, and so must name itself
    back_end_version: str = RELEASED_VERSION
    edits: tuple[str, ...] = ()  # of the IR, which rebuild the tutorial's compiler; see worker_tutorial.py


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
    """ABLATE_TOOLCHAIN; else the compiler of the only workload's published times; else the released one."""
    own = (time.compiler for time in published if time.compiler and set(workloads) == {time.workload})
    return os.environ.get("ABLATE_TOOLCHAIN") or next(own, RELEASED)
