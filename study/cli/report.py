"""`ablate report`."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from analysis.errors import AnalysisError
from study.cli.options import GivenFlags, taking

if TYPE_CHECKING:
    from analysis.readers import ImportOptions
    from analysis.results import Results

StyleOption = Annotated[
    str,
    typer.Option("--style", metavar="STYLE", help="The figures' look: default, paper, slide or FILE.toml."),
]
LangOption = Annotated[str, typer.Option("--lang", metavar="LANG", help="The figures' language: en or zh.")]
LabelOption = Annotated[
    list[str] | None,
    typer.Option("--label", metavar="OLD=NEW", help="Show a toggle, cell or other name as NEW. Repeatable."),
]
DetailsOption = Annotated[
    bool, typer.Option("--details", help="Print every table and note after the answer.")
]
TimeOption = Annotated[
    str | None, typer.Option("--time", metavar="COLUMN", help="A table's column of times.")
]
UnitOption = Annotated[str | None, typer.Option("--unit", metavar="U", help="Their unit: ns, us, ms or s.")]
ByOption = Annotated[
    list[str] | None,
    typer.Option("--by", metavar="COLUMN", help="A column that separates workloads, or 'none'. Repeatable."),
]
TogglesOption = Annotated[
    str, typer.Option("--toggles", metavar="A,B", help="A table's toggles, and no others.")
]
MaxErrorOption = Annotated[
    float | None,
    typer.Option("--max-error", metavar="X", help="A table's rows with a larger error count as wrong."),
]


@taking("anchor")
def report(
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="PATH...",
            help="Runs, as folders or zips, or your own table, pytest-benchmark JSON or profiler CSV.",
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
    *,
    flags: GivenFlags,
    details: DetailsOption = False,
    style: StyleOption = "default",
    lang: LangOption = "en",
    label: LabelOption = None,
    time: TimeOption = None,
    unit: UnitOption = None,
    by: ByOption = None,
    toggles: TogglesOption = "",
    max_error: MaxErrorOption = None,
) -> None:
    """Attribute the speedup, and write figures, tables, report.html and summary.md.

    \b
    Examples:
      ablate report runs/first
      ablate report runs/ascend runs/h100 --out both
      ablate report runs/first --style paper --label "fuse=Fused loads"
      ablate report runs/first --anchor baseline=80,all=20
      ablate report mine.csv --time min_us --by batch --json
    """
    from analysis.folder.files import is_run
    from analysis.readers import ImportOptions
    from analysis.report.terminal import print_report
    from analysis.report.write import write_report

    looks = appearance(style, lang, label)
    options = ImportOptions.of(time, unit, by or (), toggles, max_error)
    if options != ImportOptions() and all(map(is_run, paths)):
        raise AnalysisError(
            "--max-error, --time, --unit, --by and --toggles are for tables. Report a run without them."
        )
    names = [path.name for path in paths]
    names = names if len(set(names)) == len(names) else list(map(str, paths))
    runs = [
        replace(run, provenance={**run.provenance, "file": name}) if len(paths) > 1 else run
        for path, name in zip(paths, names, strict=True)
        for run in read_any(path, options)
    ]
    if flags["anchor"]:
        runs = _anchored(runs, tuple(flags["anchor"]))
    only = paths[0] if len(paths) == 1 else None
    if out is None:
        out = only if only and only.is_dir() else Path(f"{only.stem if only else 'combined'}-report")
    in_place = only is not None and only.is_dir() and out.resolve() == only.resolve()
    if not in_place and (out / "manifest.json").exists() and (out / "timings.csv").exists():
        raise AnalysisError(
            f"{out} is a run folder and keeps its own report. Choose another folder with --out."
        )
    written = write_report(runs, out, run_folder=in_place, draw=draw or (), wide=wide, **looks)
    if as_json:
        typer.echo(written.json, nl=False)
    else:
        print_report(written, details)
    raise typer.Exit(0 if written.complete else 1)


def _anchored(runs: list[Results], anchors: tuple[str, ...]) -> list[Results]:
    """Gives --anchor's times to the estimates, and leaves measured runs alone.

    If there is no estimate, every run gets them, and the analysis then refuses.
    """
    estimates = [run for run in runs if "estimated" in set(run.timings.get("kind", ()))]
    # The user's times come from a real compiler, so prefer its estimates to a reconstructed compiler's.
    estimates = [run for run in estimates if not run.reconstructed] or estimates
    if len({run.compiler for run in estimates}) > 1:
        raise AnalysisError(
            "--anchor gives times of one compiler. Run again with only the one that your card has."
        )
    chosen = set(map(id, estimates or runs))
    return [replace(run, anchors=anchors) if id(run) in chosen else run for run in runs]


def appearance(style: str, lang: str, label: list[str] | None) -> dict[str, Any]:
    """The arguments for `write_report`, checked now so that no run is made in vain."""
    from analysis.report.figures.style import load_style

    labels = {}
    for text in label or ():
        old, _, new = (part.strip() for part in text.rpartition("="))  # OLD may hold a =, as TILE=512 does
        if not (old and new):
            raise AnalysisError(f'--label {text!r} needs the form OLD=NEW, as in --label "fuse=Fused loads".')
        labels[old] = new
    load_style(style, lang, labels)
    return {"style": style, "lang": lang, "labels": labels}


def read_any(path: Path, options: ImportOptions | None = None) -> list[Results]:
    from analysis.folder.files import is_run

    if not path.exists():
        raise AnalysisError(f"{path} does not exist. Give a run, as a folder or a zip, or a file of timings.")
    if is_run(path):
        from analysis.folder.read import read_run

        return read_run(path)
    from analysis.readers import read_timings

    return [read_timings(path, options)]
