"""`ablate run`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from study.cli.options import GivenFlags, option, taking
from study.cli.report import DetailsOption, LabelOption, LangOption, StyleOption, appearance
from study.flags import FLAGS
from variants.errors import AblationError, InputError

if TYPE_CHECKING:
    from analysis.results import Results

_INTERRUPTED = 130


@taking(*FLAGS)
def run(
    context: typer.Context,
    launcher: Annotated[
        str | None,
        typer.Argument(
            metavar="[FILE.py:FUNCTION]",
            help="Makes tensors, and returns your operation. Default: the tutorial's causal_conv1d_update.",
            show_default=False,
        ),
    ] = None,
    *,
    flags: GivenFlags,
    out: Annotated[Path | None, option("DIR", "The run folder. Default: a new one under runs/.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Finish the stopped run in --out.")] = False,
    details: DetailsOption = False,
    style: StyleOption = "default",
    lang: LangOption = "en",
    label: LabelOption = None,
) -> None:
    """Check and time every combination of the toggles, then attribute the speedup.

    \b
    Examples:
      ablate run
      ablate run bench.py:add --vary FUSE --vary TILE=512,1024 --workload n=4096,65536
      ablate run bench.py:add --since main
      ablate run bench.py:add --since main --commits
      ablate run --compiler tutorial --compiler released
      ablate run --target cuda --workload batch=1024,dim=8192 --out runs/large
      ablate run --toggle-file mine.py --on align
      ablate run --resume --out runs/large
    """
    if resume and out is None:
        raise InputError("--resume needs the folder of the run to finish: add --out DIR.")

    from study.process.forking import head_start

    context.with_resource(head_start())

    from study.run.flags import read_flags
    from study.run.runner import new_run, resumed_run

    settings, user_files, timeout_s = read_flags(launcher=launcher, **flags)
    look = appearance(style, lang, label)
    if resume and out:
        running = resumed_run(settings, user_files, out, timeout_s)
    else:
        running = new_run(settings, user_files, out, timeout_s)
    try:
        with running as (folder, results):
            complete = _report(folder, results, look, details)
    except KeyboardInterrupt:
        raise typer.Exit(_INTERRUPTED) from None
    raise typer.Exit(0 if complete else 1)


def _report(folder: Path, runs: "list[Results]", look: dict[str, Any], details: bool) -> bool:
    """Writes and prints the report, and returns whether it is complete.

    The run is already saved, so a failure here loses no times.
    """
    import shlex

    from analysis.errors import AnalysisError
    from study.process.progress import say

    all_timed = not any(run.has_faults for run in runs)
    try:
        from analysis.report.terminal import print_report
        from analysis.report.write import write_report

        report = write_report(runs, folder, **look)
        print_report(report, details=details)
    except Exception as error:
        if isinstance(error, AnalysisError) and not all_timed:
            say(f"The run is saved in {folder}. There is no report: {error}")
            return False
        raise AblationError(
            f"The times are saved, but the report failed ({type(error).__name__}: {error}). "
            f"To try again, here or elsewhere: ablate report {shlex.quote(str(folder))}"
        ) from error
    return report.complete
