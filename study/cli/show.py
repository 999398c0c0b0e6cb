"""`ablate show`."""

from typing import Annotated

import typer

from study.cli.options import GivenFlags, taking, variant
from study.flags import SUBJECT_FLAGS
from study.targets.protocol import CellFailure
from variants.errors import InputError


@taking(
    variant(
        "target",
        help="npu (the default) or cuda: that dialect's source, with no device needed. "
        "ascend-model: the source with each line's share of the estimated time.",
    ),
    variant("workload", help="A name, or fields such as batch=32,dim=2048.", repeats=False),
    variant("compiler", repeats=False),
    "chip",
    "cache",
    *SUBJECT_FLAGS,
    variant("tile", metavar="N", help="Instead of the cell's own.", type=int, limits=(1, 2**31)),
)
def show(
    words: Annotated[
        list[str],
        typer.Argument(
            metavar="[FILE.py:FUNCTION] CELL",
            help="A launcher, if any, and the cell: baseline, all, or toggles joined by +, as in all+NAME.",
        ),
    ],
    diff: Annotated[
        str | None, typer.Option(metavar="CELL", help="Only what changes from this cell.")
    ] = None,
    ir: Annotated[
        bool,
        typer.Option("--ir", help="What the compiler made of it: Ascend's, or with --target cuda the GPU's."),
    ] = False,
    *,
    flags: GivenFlags,
) -> None:
    """Print a cell's kernel, its difference from another, or why it is as slow as it is.

    \b
    Examples:
      ablate show all --target cuda
      ablate show all --diff baseline
      ablate show baseline --target ascend-model
      ablate show bench.py:add FUSE --diff baseline --ir --target cuda
      ablate show all --ir --compiler released
      ablate show bench.py:add FUSE --target ascend-model
    """
    from study.run.flags import read_flags
    from study.run.listing import difference, of_family, of_launcher

    launchers, cells = (
        [word for word in words if _is_file(word)],
        [word for word in words if not _is_file(word)],
    )
    if len(cells) != 1 or len(launchers) > 1:
        raise InputError("Name one cell, after its launcher if it has one: ablate show bench.py:add baseline")
    names = [diff, *cells] if diff else cells
    settings, files, timeout_s = read_flags(launcher=next(iter(launchers), None), **flags)
    try:
        texts = (of_launcher if launchers else of_family)(settings, files, names, ir, timeout_s)
    except CellFailure as failure:
        typer.echo(f"{failure.status}: {failure}", err=True)
        raise typer.Exit(1) from None
    typer.echo(difference(names, texts) if diff else texts[0].rstrip("\n"))


def _is_file(word: str) -> bool:
    return ".py:" in word or word.endswith(".py")
