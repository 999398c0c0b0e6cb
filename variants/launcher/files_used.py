"""In a cell's process: which of the user's files it reads, and which of their lines it runs."""

import contextlib
import os
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import Any

import psutil

from variants.origin import is_users


class FilesUsed:
    """Notes the files that Python opens to read from now on. It cannot see what native code opens."""

    def __init__(self) -> None:
        self._read: set[str] = set()
        sys.addaudithook(self._note)

    def opened(self) -> frozenset[Path]:
        return frozenset(Path(file).resolve() for file in list(self._read) if is_users(file))

    def _note(self, event: str, details: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(details[0], int) and not opens_to_write(details):
            self._read.add(os.path.abspath(os.fsdecode(details[0])))  # noqa: PTH100 (it is called often)


def opens_to_write(details: tuple[Any, ...]) -> bool:
    """`details` are the arguments of the audit event `open`: a path, a mode and flags."""
    return bool(details[2] & (os.O_WRONLY | os.O_RDWR))


def loaded_libraries() -> frozenset[Path]:
    mapped = (Path(each.path) for each in psutil.Process().memory_maps())
    return frozenset(path for path in mapped if ".so" in path.suffixes)


@contextlib.contextmanager
def traced_rows() -> Iterator[dict[Path, set[int]]]:
    """The numbers of the user's lines that run on this thread, by file. Filled when the block ends."""
    rows: dict[str, set[int]] = defaultdict(set)

    def trace(frame: FrameType, event: str, _: Any) -> Any:
        file = frame.f_code.co_filename
        if event == "line":
            rows[file].add(frame.f_lineno)
        return trace if is_users(file) else None

    by_path: dict[Path, set[int]] = {}
    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        yield by_path
    finally:
        sys.settrace(previous)
    by_path.update({Path(file).resolve(): each for file, each in rows.items()})


@contextlib.contextmanager
def untraced() -> Iterator[None]:
    """Pauses `traced_rows` around a timing, since tracing makes Python several times slower."""
    previous = sys.gettrace()
    sys.settrace(None)
    try:
        yield
    finally:
        sys.settrace(previous)
