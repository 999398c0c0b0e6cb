"""Finds the cell that caused a failure, and shortens its message."""

from collections.abc import Callable
from typing import TypeVar

from analysis.folder.schema import CELL
from analysis.folder.writing import without_user_paths
from study.process.forking import Hung
from study.process.watched import WatchedTarget
from study.targets.protocol import CellFailure
from variants.cells import cell_name

_LONGEST_REASON = 800
_Result = TypeVar("_Result")


def label(on: tuple[str, ...], role: str) -> str:
    """A cell's name in messages, with its role unless that is the usual one: "fuse (control)"."""
    return cell_name(on) if role == CELL else f"{cell_name(on)} ({role})"


def reason(text: object, longest: int = _LONGEST_REASON) -> str:
    """The text as one line. A long one loses its middle, since a compiler gives the cause at the end."""
    printable = "".join(c if c.isprintable() else " " for c in without_user_paths(str(text)))
    line, half = " ".join(printable.split()), longest // 2
    return line if len(line) <= longest else f"{line[:half]} ... {line[-half:]}"


def attempt(
    target: WatchedTarget, name: str, action: Callable[[], _Result]
) -> tuple[_Result, tuple[str, ...]]:
    """Runs the action, and returns its result and any warning.

    An earlier cell may have left the device in a bad state. So if a failure ends a process that has run
    other cells, the action gets a second try in a new process.
    """
    ran_other_cells = target.calls > 0
    try:
        return action(), ()
    except CellFailure as failure:
        process_survived = target.calls > 0  # a new process counts from 0
        if not ran_other_cells or process_survived or isinstance(failure, Hung):
            raise
        warning = (
            f"{name} failed once ({reason(failure)}) and then ran in a new process. It or a cell before it "
            "may be unsound."
        )
    return action(), (warning,)
