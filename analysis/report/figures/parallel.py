"""Drawing several figures at once. matplotlib takes most of a small report's time, and has no threads."""

import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

_Result = TypeVar("_Result")
_draw: Callable[[str], Any]  # in a worker


def in_parallel(draw: Callable[[str], _Result], names: Sequence[str]) -> list[_Result]:
    """In forked processes, which have the libraries imported already."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else 1
    if cores == 1 or multiprocessing.current_process().daemon:
        return list(map(draw, names))
    with multiprocessing.get_context("fork").Pool(min(cores, len(names)), _begin, (draw,)) as pool:
        return pool.map(_draw_one, names, chunksize=1)


def _begin(draw: Callable[[str], Any]) -> None:
    global _draw
    _draw = draw
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the command


def _draw_one(name: str) -> Any:
    return _draw(name)
