"""`ablate doctor`."""

import shutil
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from study.cli.options import GivenFlags, taking, variant
from study.flags import STUDY_FLAGS
from study.targets.protocol import CannotReplay
from variants.errors import InputError


@taking(
    *STUDY_FLAGS,
    variant("compiler", repeats=False),
    variant("workload", help="As for run. The first is tried."),
    variant("blocks", help="The blocks of the run whose length is predicted."),
)
def doctor(
    launcher: Annotated[
        str | None, typer.Argument(metavar="[FILE.py:FUNCTION]", help="A launcher, as for run.")
    ] = None,
    *,
    flags: GivenFlags,
) -> None:
    """Check a target before a run.

    Looks at the software, checks and times both end cells, and compiles the others. Reports first what would
    confound the attribution, and last how long the whole run would take.

    \b
    Examples:
      ablate doctor
      ablate doctor --target npu --device 1 --blocks 5
      ablate doctor bench.py:add --vary TILE=512,1024
    """
    from study.process.parallel import Targets
    from study.process.progress import say
    from study.run.checkup import check_up, report_lines
    from study.run.design import make_design
    from study.run.flags import read_flags

    settings, user_files, timeout_s = read_flags(launcher=launcher, **flags)
    folder, sound = Path(tempfile.mkdtemp(prefix="ablate-doctor-")), False
    try:
        with Targets(timeout_s, lambda: folder) as targets:
            checkup = check_up(make_design(settings, user_files, targets), targets)
        typer.echo("\n".join(report_lines(checkup)))
        sound = checkup.sound
    except CannotReplay as cause:
        raise InputError(
            f"{cause}. A run would use the profiler: check that with --timing profiler."
        ) from None
    finally:
        if not sound and any(path.is_dir() for path in folder.iterdir()):
            say(f"The raw output is kept in {folder}")
        else:
            shutil.rmtree(folder)
    raise typer.Exit(0 if sound else 1)
