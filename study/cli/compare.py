"""`ablate compare`."""

from pathlib import Path
from typing import Annotated

import typer

from study.cli.report import ByOption, MaxErrorOption, TimeOption, TogglesOption, UnitOption, read_any


def compare(
    first: Annotated[
        Path, typer.Argument(help="A run (a folder or a zip), or a file that `ablate report` takes.")
    ],
    second: Annotated[Path, typer.Argument(help="Another.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of tables.")] = False,
    time: TimeOption = None,
    unit: UnitOption = None,
    by: ByOption = None,
    toggles: TogglesOption = "",
    max_error: MaxErrorOption = None,
) -> None:
    """Say which cells and factors changed between two runs.

    If one run is an estimate and the other is not, show the estimate's error cell by cell.

    \b
    Examples:
      ablate compare runs/monday runs/tuesday
      ablate compare runs/estimate runs/card
    """
    from analysis.readers import ImportOptions
    from analysis.report.comparison_text import comparisons_json, print_comparisons
    from analysis.stats.comparison import compare_runs

    options = ImportOptions.of(time, unit, by or (), toggles, max_error)
    comparisons, warnings = compare_runs(read_any(first, options), read_any(second, options))
    if as_json:
        typer.echo(comparisons_json(comparisons, warnings), nl=False)
    else:
        print_comparisons(comparisons, warnings)
    raise typer.Exit(0 if all(comparison.complete for comparison in comparisons) else 1)
