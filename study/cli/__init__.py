"""The `ablate` command. Command modules import heavy libraries inside their function, so help is quick."""

import atexit
import contextlib
import errno
import gc
import os
import sys
from typing import Annotated, NoReturn, TextIO

import typer

from analysis.errors import AnalysisError
from study import __version__
from study.cli.compare import compare
from study.cli.doctor import doctor
from study.cli.estimate import estimate, validate
from study.cli.peers import peers
from study.cli.report import report
from study.cli.run import run
from study.cli.show import show
from study.cli.toggles import toggles
from study.process import GARBAGE_THRESHOLD
from variants.errors import AblationError

_OUTPUT_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EBADF)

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


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"kernel-ablation {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    # With torch_npu installed and CANN not, `import torch` would fail. The npu target loads it itself.
    os.environ.setdefault("TORCH_DEVICE_BACKEND_AUTOLOAD", "0")
    # Collecting garbage among the libraries' objects, on import and at the end, takes seconds.
    gc.set_threshold(GARBAGE_THRESHOLD)
    atexit.register(_skip_last_collection)
    try:
        try:
            app(prog_name="ablate")
        finally:
            if sys.stdout:
                sys.stdout.flush()  # now, so that a failure to write reaches the handlers below
    except (AblationError, AnalysisError) as error:
        _fail(str(error))
    except BrokenPipeError:  # the output's reader has closed the pipe, as `head` does
        _drop_output(sys.stdout)
        sys.exit(1)
    except OSError as error:
        if os.environ.get("ABLATE_TRACEBACK") or error.errno not in _OUTPUT_ERRORS:
            raise
        _drop_output(sys.stdout)
        where = error.filename or "the output"
        _fail(f"Cannot write {where}: {error.strerror}. Free some space, or send it elsewhere.")


def _skip_last_collection() -> None:
    if "triton" not in sys.modules:  # without that collection, Triton would complain of leaks
        gc.freeze()


def _fail(message: str) -> NoReturn:
    try:
        print(f"error: {message}", file=sys.stderr, flush=True)
    except OSError:
        _drop_output(sys.stderr)
    sys.exit(2)


def _drop_output(stream: TextIO) -> None:
    """Sends the stream to /dev/null, or Python would fail again as it flushes the stream on exit."""
    with contextlib.suppress(OSError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
