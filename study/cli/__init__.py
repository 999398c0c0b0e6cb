"""The `ablate` command. Command modules import heavy libraries inside their function, so help is quick."""

import os
import sys

import typer

from analysis.errors import AnalysisError
from study.cli.compare import compare
from study.cli.doctor import doctor
from study.cli.estimate import estimate, validate
from study.cli.peers import peers
from study.cli.report import report
from study.cli.run import run
from study.cli.show import show
from study.cli.toggles import toggles
from variants.errors import AblationError

app = typer.Typer(
    help="Find out which of a kernel's optimizations bought what.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command()(run)
app.command()(doctor)
app.command()(report)
app.command()(compare)
app.command()(show)
app.add_typer(toggles, name="toggles")
app.command()(estimate)
app.command()(validate)
app.command()(peers)


def main() -> None:
    # With torch_npu installed and CANN not, `import torch` would fail. The npu target loads it itself.
    os.environ.setdefault("TORCH_DEVICE_BACKEND_AUTOLOAD", "0")
    try:
        app(prog_name="ablate")
    except (AblationError, AnalysisError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
