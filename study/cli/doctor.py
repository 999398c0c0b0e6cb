"""`ablate doctor`."""

import shutil
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from study.cli.run import (
    BuildOption,
    ChangeOption,
    CheckOption,
    ConstantOption,
    SinceOption,
    StubOption,
    TuneOption,
)
from study.targets.ascend_model.toolchain.choice import USUAL_COMPILER_HELP
from study.targets.protocol import Cache, CannotReplay, Neighbours
from variants.errors import InputError


def doctor(
    launcher: Annotated[
        str | None, typer.Argument(metavar="[FILE.py:FUNCTION]", help="A launcher, as for run.")
    ] = None,
    target: Annotated[str, typer.Option(metavar="NAME", help="auto, npu, cuda or ascend-model.")] = "auto",
    chip: Annotated[str | None, typer.Option(metavar="NAME", help="As for run.")] = None,
    device: Annotated[int | None, typer.Option(metavar="N", help="As for run.")] = None,
    cache: Annotated[Cache | None, typer.Option(help="As for run.")] = None,
    compiler: Annotated[str | None, typer.Option(metavar="NAME|PATH", help=USUAL_COMPILER_HELP)] = None,
    vary: Annotated[list[str] | None, typer.Option(metavar="NAME[=a,b,c]", help="As for run.")] = None,
    tune: TuneOption = None,
    stub: StubOption = None,
    since: SinceOption = None,
    change: ChangeOption = None,
    build: BuildOption = None,
    reference: Annotated[str | None, typer.Option(metavar="FILE.py:FUNCTION", help="As for run.")] = None,
    check: CheckOption = None,
    constant: ConstantOption = None,
    family: Annotated[Path | None, typer.Option(metavar="FILE.py", help="As for run.")] = None,
    toggles: Annotated[list[str] | None, typer.Option(metavar="a,b,c", help="As for run.")] = None,
    on: Annotated[list[str] | None, typer.Option(metavar="a,b", help="As for run.")] = None,
    off: Annotated[list[str] | None, typer.Option(metavar="a,b", help="As for run.")] = None,
    tile: Annotated[str | None, typer.Option(metavar="N[,N...]", help="As for run.")] = None,
    tolerance: Annotated[float | None, typer.Option(metavar="X", help="As for run.")] = None,
    toggle_file: Annotated[list[Path] | None, typer.Option(metavar="FILE.py", help="As for run.")] = None,
    workload: Annotated[
        list[str] | None, typer.Option(metavar="NAME|FIELDS", help="As for run; the first is tried.")
    ] = None,
    blocks: Annotated[int | None, typer.Option(metavar="N", help="The blocks to predict for.")] = None,
    timing: Annotated[Neighbours | None, typer.Option(help="As for run.")] = None,
    timeout: Annotated[float | None, typer.Option(metavar="SECONDS", help="As for run.")] = None,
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

    settings, user_files, timeout_s = read_flags(
        launcher=launcher, reference=reference, check=check, family=family, toggle_file=toggle_file,
        target=target, chip=chip, compiler=None if compiler is None else [compiler], device=device,
        cache=cache, vary=vary, toggles=toggles, on=on, off=off, tile=tile, workload=workload,
        tune=tune, stub=stub, since=since, change=change, build=build, constant=constant,
        tolerance=tolerance, blocks=blocks, timing=timing, timeout=timeout,
    )  # fmt: skip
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
