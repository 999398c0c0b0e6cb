"""Writing in a run folder safely."""

import os
import re
from pathlib import Path

from analysis.readers.run_files import RAW, DamagedRun, digest, kernel_file  # noqa: F401
from analysis.saving import write_atomically
from variants.errors import AblationError


class CannotWrite(AblationError):
    """The disk is full, or the folder cannot be written to."""

    def __init__(self, path: Path | str, error: OSError) -> None:
        super().__init__(
            f"Cannot write {path}: {error.strerror or error}. Check the free space and permissions."
        )


def write_bytes(folder: Path, name: str, data: bytes) -> None:
    path = folder / name
    if not path.parent.resolve().is_relative_to(folder.resolve()):
        raise DamagedRun(path.parent, "leads out of the run folder", "Put the folder itself there.")
    try:
        write_atomically(path, data)
    except OSError as error:
        raise CannotWrite(path, error) from None


def without_user_paths(text: str) -> str:
    """Runs get published, and an error or a setting may quote a path that names its owner."""
    home = os.path.expanduser("~")  # noqa: PTH111 (Path.home raises where there is none)
    return re.sub(rf"(?<![\w.-]){re.escape(home)}(?![\w.-])", "~", text) if len(home) > 1 else text
