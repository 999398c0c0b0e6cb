"""What the user's code prints. It runs in dozens of processes, so each text is passed on only once."""

import contextlib
import os
import re
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

from study.process.progress import say

# What a log adds to the same message: the time of day, torch's process id after it, and a diff's tree.
_STAMPS = re.compile(r"\d\d:\d\d:\d\d([.,]\d+( +\d+)?)?|-trees/[0-9a-f]+/")


class Outputs:
    def __init__(self, folder: Path) -> None:
        self._folder, self._lock = folder, threading.Lock()
        self._said: set[int] = set()
        self._muted = False

    @contextlib.contextmanager
    def muted(self) -> Iterator[None]:
        self._muted = True
        try:
            yield
        finally:
            self._muted = False

    def new_file(self) -> Path:
        descriptor, name = tempfile.mkstemp(dir=self._folder)
        os.close(descriptor)
        return Path(name)

    def pass_on(self, file: Path) -> None:
        """Empties the file."""
        text = file.read_text(errors="replace").rstrip()
        os.truncate(file, 0)
        message = hash(_STAMPS.sub("", text))
        with self._lock:
            if text and not self._muted and message not in self._said:
                self._said.add(message)
                say(text)


def print_to(file: Path) -> None:
    """For a cell's process, and whatever it starts."""
    descriptor = os.open(file, os.O_WRONLY | os.O_APPEND)
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
    os.close(descriptor)
    sys.stdout = sys.stderr  # which is written at once, as the process may be killed
