"""Writing a run's folder: never one that holds something else, and never one that is in use."""

import contextlib
import errno
import itertools
import os
import re
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

import filelock

from analysis.errors import AnalysisError
from analysis.folder.files import MANIFEST, DamagedRun
from analysis.saving import UNFINISHED_SUFFIX, write_atomically

_RUNS = Path("runs")
_LOCK = ".lock"


class CannotWrite(AnalysisError):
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


@contextlib.contextmanager
def new_folder(given: Path | None, target: str) -> Iterator[Path]:
    """An empty folder, locked. If this made it and it is still empty at the end, it is removed."""
    made = given is None or not given.exists()
    if given is not None:
        refuse_if_taken(given)
    try:
        folder = given or _unused_folder(target)
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise CannotWrite(given or _RUNS, error) from None
    try:
        with locked(folder):
            refuse_if_taken(folder)  # another run may have begun and ended since
            yield folder
    finally:
        if made:
            with contextlib.suppress(OSError):
                folder.rmdir()


def refuse_if_taken(folder: Path) -> None:
    try:
        if (folder / MANIFEST).exists():
            raise AnalysisError(
                f"{folder} already holds a run, which is never overwritten. "
                "Choose another --out, or add --resume to finish it."
            )
        if folder.exists() and (not folder.is_dir() or _contents(folder)):
            raise AnalysisError(f"{folder} exists and is not an empty folder. Choose another --out.")
    except OSError as error:
        raise CannotWrite(folder, error) from None


def delete_contents(folder: Path) -> None:
    """Deletes what a run wrote into its new folder, when none of it is worth resuming."""
    for path in _contents(folder):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()


def _contents(folder: Path) -> list[Path]:
    return [path for path in folder.iterdir() if path.name != _LOCK and path.suffix != UNFINISHED_SUFFIX]


def _unused_folder(target: str) -> Path:
    _RUNS.mkdir(exist_ok=True)
    name = f"{time.strftime('%Y%m%d-%H%M%S')}-{target}"
    for number in itertools.count(1):
        folder = _RUNS / (name if number == 1 else f"{name}-{number}")
        with contextlib.suppress(FileExistsError):
            folder.mkdir()
            break
    return folder


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The system drops the lock when its holder dies, so a killed run leaves none to clear by hand."""
    lock = filelock.FileLock(folder / _LOCK)
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        raise AnalysisError(
            f"Another `ablate run` is writing to {folder}. Wait for it, or choose another --out."
        ) from None
    except OSError as error:
        if error.errno not in (errno.ENOLCK, errno.EOPNOTSUPP):  # some cluster file systems have no locks
            raise CannotWrite(folder / _LOCK, error) from None
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            (folder / _LOCK).unlink()
        lock.release()
