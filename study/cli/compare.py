"""`ablate compare`."""

from pathlib import Path
from typing import Annotated

import typer

from study.cli.report import read_any


def compare(
    first: Annotated[
        Path, typer.Argument(help="A run (a folder or a zip), or a file that `ablate report` takes.")
    ],
    second: Annotated[Path, typer.Argument(help="Another.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of tables.")] = False,
) -> None:
    """Say which cells and factors changed between two runs.

    If one run is an estimate and the other is not, show the estimate's error cell by cell.

    \b
    Examples:
      ablate compare runs/monday runs/tuesday
      ablate compare runs/estimate runs/card
    """
    from analysis.report.comparison_text import comparisons_json, print_comparisons
    from analysis.stats.comparison import compare_runs

    comparisons, warnings = compare_runs(read_any(first), read_any(second))
    if as_json:
        typer.echo(comparisons_json(comparisons, warnings), nl=False)
    else:
        print_comparisons(comparisons, warnings)
    raise typer.Exit(0 if all(comparison.complete for comparison in comparisons) else 1)
