"""`ablate toggles` and `ablate toggles new`."""

import shlex
import textwrap
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from study.cli.options import GivenFlags, taking, variant
from variants.errors import InputError

_WIDTH = 100


class _Toggles(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Sends `ablate toggles FILE.py:FUNCTION --since ...` to the hidden subcommand `of-diff`."""
        is_diff = any(".py:" in word or word.startswith("--since") for word in args)
        return super().parse_args(ctx, ["of-diff", *args] if is_diff else args)


toggles = typer.Typer(cls=_Toggles, invoke_without_command=True, rich_markup_mode=None)


@toggles.callback()
@taking("family", "toggle_file")
def list_toggles(context: typer.Context, flags: GivenFlags) -> None:
    """List the toggles and the template's pieces, or a diff's hunks. Or start a toggle of your own.

    \b
    Examples:
      ablate toggles
      ablate toggles bench.py:add --since main
      ablate toggles new exp2
    """
    if context.invoked_subcommand:
        return
    from variants.family.authoring import describe, describe_pieces
    from variants.family.loading import load_family

    loaded = load_family(flags["family"], flags["toggle_file"] or ())
    for toggle in loaded.toggles:
        typer.echo(
            toggle.name + (" (varied by default)" if toggle.name in (loaded.default_toggles or ()) else "")
        )
        for line in (toggle.claim, *describe(toggle)):
            typer.echo(textwrap.fill(line, _WIDTH, initial_indent="    ", subsequent_indent="      "))
    typer.echo("\nThe pieces that a toggle can replace, with the variables that each may read and must set:")
    typer.echo(describe_pieces(loaded, "    "))


@toggles.command(hidden=True)
@taking(
    "since",
    "change",
    "build",
    "stub",
    variant("workload", metavar="FIELDS", help="As for run. It decides what is reached."),
    variant("target", help="Where both versions are run, once. Default: auto."),
)
def of_diff(launcher: Annotated[str, typer.Argument(metavar="FILE.py:FUNCTION")], flags: GivenFlags) -> None:
    """List a diff's numbered hunks, by the changes that their names suggest."""
    from analysis.formats import printable
    from study.process.parallel import Targets
    from study.run.design import completed
    from study.run.flags import read_flags
    from study.subjects.diffs.by_hunks import ByHunks
    from study.subjects.diffs.comparison import VersionComparison
    from study.subjects.diffs.trial_log import TrialLog

    settings, files, timeout_s = read_flags(launcher=launcher, **flags)
    if not settings.since:
        raise InputError("Only a diff has hunks to list. Add --since REVISION.")
    with Targets(timeout_s) as targets:
        comparison = VersionComparison(completed(settings, files), files, targets)
        for line in ByHunks(comparison, TrialLog()).listing():
            typer.echo(printable(line))


@toggles.command()
@taking("family")
def new(
    context: typer.Context,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The toggle's name, and its file's.")],
    flags: GivenFlags,
) -> None:
    """Write NAME.py here: a commented toggle that works as it stands.

    \b
    Example:
      ablate toggles new exp2
      ablate run --toggle-file exp2.py
    """
    from variants.family.authoring import toggle_source
    from variants.family.loading import load_family

    outer = context.parent.params["family"] if context.parent else None
    family = flags["family"] or (outer and Path(outer))
    name = name.removesuffix(".py")
    path = Path(f"{name}.py")
    words = shlex.join([*(["--family", str(family)] if family else []), "--toggle-file", str(path)])
    source = toggle_source(load_family(family), name, f" {words}")
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(source)
    except FileExistsError:
        raise InputError(f"{path} already exists, and was left as it is. Choose another name.") from None
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Change to a folder of your own.") from None
    typer.echo(f"Wrote {path}. Edit it, then: ablate run {words}")
