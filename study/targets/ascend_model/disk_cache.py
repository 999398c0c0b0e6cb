"""Keeps what is slow to make between runs: compiled kernels, and builds of the vendor's library.

gzip's checksum turns a half-written or damaged file into a miss, so runs at the same time need no lock.
Without a writable folder, the next run is only slower.
"""

import contextlib
import functools
import gzip
import hashlib
import zlib
from pathlib import Path

import platformdirs

MAX_BYTES = 256 << 20


def cache_folder() -> Path:
    """The folder that holds this cache and the installed compilers."""
    return platformdirs.user_cache_path("kernel-ablation")


def read(key: bytes) -> bytes:
    """What was written under this key. Empty if there is nothing, or it is damaged."""
    path = _path(key)
    try:
        content = gzip.decompress(path.read_bytes())
    except (OSError, EOFError, zlib.error):
        return b""
    with contextlib.suppress(OSError):
        path.touch()  # marks it as recently used
    return content


def write(key: bytes, content: bytes) -> None:
    path = _path(key)
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(gzip.compress(content, compresslevel=3))
        _drop_least_recently_used(path.parent)


def _path(key: bytes) -> Path:
    return cache_folder() / "outputs" / f"{hashlib.sha256(key).hexdigest()}.gz"


@functools.cache  # once in a process, since the folder may hold thousands of files
def _drop_least_recently_used(folder: Path) -> None:
    stats = {file: file.stat() for file in folder.iterdir()}
    room_bytes = MAX_BYTES
    for file in sorted(stats, key=lambda file: stats[file].st_mtime_ns, reverse=True):
        room_bytes -= stats[file].st_size
        if room_bytes < 0:
            file.unlink()
