"""Names in a run folder, and reading and writing there safely. The names are part of format 1."""

import hashlib
import os
import re
from pathlib import Path

from analysis.saving import write_atomically
from variants.errors import AblationError

MANIFEST = "manifest.json"
TIMINGS = "timings.csv"
FACTS = "facts.csv"
DRAWS = "draws.csv"
DEFINITIONS = "definitions"
RAW = "raw"

_LARGEST_FILE_BYTES = 1_000_000_000
_LONGEST_STEM_BYTES = 64


class DamagedRun(AblationError):
    """A file of a run folder is missing or is not what the run wrote."""

    def __init__(self, path: Path, problem: str, fix: str = "Restore it from a copy of the run.") -> None:
        super().__init__(f"{path} {problem}. {fix}")


class CannotWrite(AblationError):
    """The disk is full, or the folder cannot be written to."""

    def __init__(self, path: Path | str, error: OSError) -> None:
        super().__init__(
            f"Cannot write {path}: {error.strerror or error}. Check the free space and permissions."
        )


def kernel_file(workload: str, cell: str, variation: str = "") -> str:
    if variation:
        return f"kernels/variations/{_stem(workload)}.{_stem(cell)}.{_stem(variation)}.py"
    return f"kernels/{_stem(workload)}.{_stem(cell)}.py"


def plans_file(workload: str) -> str:
    return f"kernels/{_stem(workload)}.plans.json"


def block_file(workload: str, block: int) -> str:
    return f"benchmarks/{_stem(workload)}.block-{block:03}.json"


def _stem(name: str) -> str:
    """The name itself where every file system takes it, or else its start and a hash."""
    safe = re.sub(r"[^\w+=,-]", "_", name).encode()[:_LONGEST_STEM_BYTES].decode(errors="ignore")
    return name if safe == name else f"{safe}~{digest(name.encode())[:8]}"


def digest(data: bytes) -> str:
    """SHA-256 with Unix line ends, because git may change them on checkout."""
    return hashlib.sha256(data.replace(b"\r\n", b"\n")).hexdigest()


def read_bytes(folder: Path, name: str) -> bytes:
    """A plain file inside the folder. A run may be somebody else's, so no link or name leads out of it."""
    path = folder / name
    try:
        if not path.resolve().is_relative_to(folder.resolve()):
            raise DamagedRun(path, "leads out of the run folder", "Put the file itself there.")
        if not path.is_file():
            raise DamagedRun(path, "is not a file" if path.exists() else "is missing")
        if path.stat().st_size > _LARGEST_FILE_BYTES:
            raise DamagedRun(path, f"is larger than the limit of {_LARGEST_FILE_BYTES // 10**9} GB")
        return path.read_bytes()
    except (OSError, ValueError, RuntimeError) as error:  # the last two: a NUL in the name, a loop of links
        raise DamagedRun(path, f"cannot be read ({getattr(error, 'strerror', error)})") from None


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
