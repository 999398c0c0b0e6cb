"""Progress on standard error: a bar on a terminal, and elsewhere a plain line when a stage takes long."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

_LINE_INTERVAL_S = 15.0  # the least time between two plain lines


def say(text: str) -> None:
    # The reader of a pipe may have gone, or the log's disk be full. That must not stop the run.
    with contextlib.suppress(OSError):
        print(text, file=sys.stderr, flush=True)


@contextlib.contextmanager
def stage(title: str, total: int) -> Iterator[Callable[[], None]]:
    """Yields a function to call after each of the `total` steps."""
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
    terminal = sys.stderr.isatty()
    bar = Progress(*columns, TimeRemainingColumn(), console=Console(stderr=True), transient=True)
    task = bar.add_task(title, total=total)
    last_line_at = time.monotonic()

    def advance() -> None:
        nonlocal last_line_at
        bar.advance(task)
        if not terminal and time.monotonic() - last_line_at > _LINE_INTERVAL_S:
            last_line_at = time.monotonic()
            say(f"{title}: {bar.tasks[0].completed:.0f} of {total}")

    with bar if terminal else contextlib.nullcontext():
        yield advance
