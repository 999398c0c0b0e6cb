"""`ablate run`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from variants.errors import AblationError, InputError

_INTERRUPTED = 130


def _option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, show_default=False)


def run(
    target: Annotated[
        str,
        _option(
            "NAME",
            "npu, cuda or ascend-model. Default: auto, which is npu if a card answers, else the model.",
        ),
    ] = "auto",
    chip: Annotated[str | None, _option("NAME", "The chip to estimate for.")] = None,
    device: Annotated[int | None, _option("N", "The card or GPU to measure on. Default: 0.")] = None,
    cache: Annotated[str | None, _option("cold|warm", "Default: cold on cuda, warm on Ascend.")] = None,
    family: Annotated[Path | None, _option("FILE.py", "Study the kernel family in this file.")] = None,
    toggles: Annotated[
        list[str] | None, _option("a,b,c", "The toggles to vary, at most 12. Default: the family's choice.")
    ] = None,
    toggle_file: Annotated[
        list[Path] | None, _option("FILE.py", "Also vary the toggles in this file. Repeatable.")
    ] = None,
    on: Annotated[list[str] | None, _option("a,b", "Hold these toggles on in every cell.")] = None,
    off: Annotated[list[str] | None, _option("a,b", "Hold these toggles off in every cell.")] = None,
    tile: Annotated[int | None, _option("N", "One tile for all cells, instead of each cell's own.")] = None,
    workload: Annotated[
        list[str] | None, _option("NAME|FIELDS", "A name, or fields such as batch=32,dim=2048. Repeatable.")
    ] = None,
    blocks: Annotated[int | None, _option("N", "Shuffled passes of a measurement. Default: 10.")] = None,
    draws: Annotated[int | None, _option("N", "Sets of the model's constants, for an estimate.")] = None,
    seed: Annotated[
        int | None, _option("N", "Seeds the inputs, the order and the draws. Default: 0.")
    ] = None,
    timeout: Annotated[
        float | None,
        _option("SECONDS", "A compile, gate or timing that takes longer has hung. Default: 180."),
    ] = None,
    out: Annotated[Path | None, _option("DIR", "The run folder. Default: a new one under runs/.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Finish the stopped run in --out.")] = False,
) -> None:
    """Gate and time every combination of the toggles, then attribute the speedup.

    \b
    Examples:
      ablate run
      ablate run --target cuda --workload batch=1024,dim=8192 --out runs/large
      ablate run --toggle-file mine.py --on align
      ablate run --resume --out runs/large
    """
    if cache not in (None, "cold", "warm"):
        raise InputError(f"--cache is {cache!r}; it must be cold or warm.")
    if timeout is not None and not timeout > 0:
        raise InputError(f"--timeout is {timeout:g}; it must be a positive number of seconds.")
    if resume and out is None:
        raise InputError("--resume needs the folder of the run to finish: add --out DIR.")

    from study.folder.manifest import Settings
    from study.process.watched import DEFAULT_TIMEOUT_S
    from study.run.design import UserFiles
    from study.run.runner import new_run, resumed_run

    settings = Settings(
        target=None if target == "auto" else target,
        chip=chip,
        device=device,
        cache=cache,  # type: ignore[arg-type]
        toggles=toggle_names(toggles),
        on=toggle_names(on),
        off=toggle_names(off),
        tile=tile,
        workload=tuple(workload) if workload else None,
        blocks=blocks,
        draws=draws,
        seed=seed,
    )
    user_files, timeout_s = UserFiles(family, tuple(toggle_file or ())), timeout or DEFAULT_TIMEOUT_S
    if resume and out:
        running = resumed_run(settings, user_files, out, timeout_s)
    else:
        running = new_run(settings, user_files, out, timeout_s)
    try:
        with running as folder:
            complete = _report(folder)
    except KeyboardInterrupt:
        raise typer.Exit(_INTERRUPTED) from None
    raise typer.Exit(0 if complete else 1)


def toggle_names(lists: list[str] | None) -> tuple[str, ...] | None:
    return tuple(",".join(lists).replace(",", " ").replace("+", " ").split()) if lists else None


def _report(folder: Path) -> bool:
    """Whether every cell has its time. The run is whole by now, whatever happens here."""
    import shlex

    from analysis.errors import AnalysisError
    from study.folder.read import read_results
    from study.run.progress import say

    say(f"The run is saved in {folder}")
    results = read_results(folder)
    cells = results.timings[results.timings["role"].isin(["cell", "control"])]
    all_timed = bool((cells["status"] == "ok").all())
    try:
        from analysis.report.terminal import print_report
        from analysis.report.write import write_report

        report = write_report(results, folder)
        print_report(report)
    except Exception as error:
        if isinstance(error, AnalysisError) and not all_timed:
            say(f"There is no report: {error}")
            return False
        raise AblationError(
            f"The times are saved, but the report failed ({type(error).__name__}: {error}). "
            f"To try again, here or elsewhere: ablate report {shlex.quote(str(folder))}"
        ) from error
    return report.complete and all_timed
