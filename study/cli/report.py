"""`ablate report`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from analysis.errors import AnalysisError

if TYPE_CHECKING:
    from analysis.results import Results


def report(
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="PATH...",
            help="Run folders, or your own timings: a table, pytest-benchmark JSON or a profiler CSV.",
        ),
    ],
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Where to write. Default: the run folder, or else ./NAME-report."),
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print attribution.json instead of tables.")
    ] = False,
    draw: Annotated[
        list[str] | None,
        typer.Option(
            metavar="WORKLOAD", help="Give this workload, or 'all', figures of its own. Repeatable."
        ),
    ] = None,
    wide: Annotated[bool, typer.Option("--wide", help="Make every figure two columns wide.")] = False,
) -> None:
    """Attribute the speedup, and write figures, tables and report.html.

    \b
    Examples:
      ablate report runs/first
      ablate report runs/ascend runs/h100 --out both
      ablate report timings.csv --json
    """
    from analysis.report.terminal import print_report
    from analysis.report.write import write_report

    runs = [read_any(path) for path in paths]
    only = paths[0] if len(paths) == 1 else None
    if out is None:
        out = only if only and only.is_dir() else Path(f"{only.stem if only else 'combined'}-report")
    in_place = only is not None and only.is_dir() and out.resolve() == only.resolve()
    if not in_place and (out / "manifest.json").exists() and (out / "timings.csv").exists():
        raise AnalysisError(
            f"{out} is a run folder and keeps its own report. Choose another folder with --out."
        )
    written = write_report(runs, out, run_folder=in_place, draw=draw or (), wide=wide)
    if as_json:
        typer.echo(written.json, nl=False)
    else:
        print_report(written)
    raise typer.Exit(0 if written.complete else 1)


def read_any(path: Path) -> Results:
    if path.is_dir():
        from study.folder.read import read_results

        return read_results(path)
    if not path.exists():
        raise AnalysisError(f"{path} does not exist. Give a run folder or a file of timings.")
    from analysis.readers import read_timings

    return read_timings(path)
