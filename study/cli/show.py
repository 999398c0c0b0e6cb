"""`ablate show`."""

from typing import Annotated

import typer

from study.cli.toggles import FamilyFile, ToggleFiles
from study.targets.protocol import Cache, CellFailure, Request


def show(
    cell: Annotated[
        str, typer.Argument(metavar="CELL", help="baseline, all, or toggles joined by +, as in all+NAME.")
    ],
    target: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="npu (the default) or cuda: that dialect's source, with no device needed. "
            "ascend-model: the source with each line's share of the estimated time.",
        ),
    ] = None,
    diff: Annotated[
        str | None, typer.Option(metavar="CELL", help="Only what changes from this cell.")
    ] = None,
    ir: Annotated[bool, typer.Option("--ir", help="The Ascend compiler's final IR instead.")] = False,
    workload: Annotated[
        str | None, typer.Option(metavar="NAME|FIELDS", help="A name, or fields such as batch=32,dim=2048.")
    ] = None,
    tile: Annotated[int | None, typer.Option(min=1, metavar="N", help="Instead of the cell's own.")] = None,
    chip: Annotated[str | None, typer.Option(metavar="NAME", help="For ascend-model.")] = None,
    cache: Annotated[Cache | None, typer.Option(help="For ascend-model.")] = None,
    family: FamilyFile = None,
    toggle_file: ToggleFiles = None,
) -> None:
    """Print a cell's kernel, its difference from another, or why it is as slow as it is.

    \b
    Examples:
      ablate show all --target cuda
      ablate show all --diff baseline
      ablate show baseline --target ascend-model
      ablate show all --ir
    """
    from study.run.listing import Subject, difference, listings
    from variants.cells import parse_cell
    from variants.errors import InputError
    from variants.loading import load_family
    from variants.workloads import choose_workloads

    loaded = load_family(family, toggle_file or ())
    chosen, *others = choose_workloads(loaded, [workload] if workload else []).items()
    if others:
        raise InputError(f"{workload} is a group of workloads. Name one of them.")
    names = [diff, cell] if diff else [cell]
    subject = Subject(loaded, *chosen, [parse_cell(loaded, name) for name in names], tile)
    try:
        texts = listings(subject, target, Request(chip=chip, cache=cache), ir)
    except CellFailure as failure:
        typer.echo(f"{failure.status}: {failure}", err=True)
        raise typer.Exit(1) from None
    typer.echo(difference(names, texts) if diff else texts[0].rstrip("\n"))
