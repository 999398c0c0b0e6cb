"""What the user's code prints. It runs in dozens of processes, so each text is shown only once."""

import contextlib
import os
import re
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

from study.process.progress import say

# What differs when two processes log the same message: the time of day (with the process id that torch
# puts after it), and the folder of a diff's tree in a path.
_VARYING_PARTS = re.compile(r"\d\d:\d\d:\d\d([.,]\d+( +\d+)?)?|-trees/[0-9a-f]+/")


class PrintedOutput:
    """Gives each process a file to print to, and copies what is new in it to standard error."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._lock = folder, threading.Lock()
        self._printed_hashes: set[int] = set()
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
        """Prints what the file holds, unless the same text was printed before, and empties the file."""
        text = file.read_text(errors="replace").rstrip()
        os.truncate(file, 0)
        text_hash = hash(_VARYING_PARTS.sub("", text))
        with self._lock:
            if text and not self._muted and text_hash not in self._printed_hashes:
                self._printed_hashes.add(text_hash)
                say(text)


def print_to(file: Path) -> None:
    """Redirects the output of this process, and of whatever it starts, to the file."""
    descriptor = os.open(file, os.O_WRONLY | os.O_APPEND)
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
    os.close(descriptor)
    sys.stdout = sys.stderr  # stderr is not buffered, so nothing is lost if the process is killed
