"""Saving files safely: whole or not at all, and with no text that a spreadsheet would run."""

import contextlib
import os
import re
from pathlib import Path

UNFINISHED_SUFFIX = ".writing"
# The start of a formula. It also matches after apostrophes, so that `unguarded` can always remove just one.
_FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r])")


def write_atomically(path: Path, content: bytes) -> None:
    """Whenever the process dies, the file is either as it was or whole. Raises OSError."""
    unfinished = path.with_name(f".{path.name}{UNFINISHED_SUFFIX}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        unfinished.unlink(missing_ok=True)
        with unfinished.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(path)
    finally:
        with contextlib.suppress(OSError):
            unfinished.unlink()


def guarded(text: str) -> str:
    """Puts an apostrophe before a CSV field that a spreadsheet would otherwise run as a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def unguarded(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text
