"""The compiler's replies, kept on disk between runs.

gzip's checksum makes a half-written or damaged file a miss, so runs at once need no lock. Without a writable
folder, the next run is only slower.
"""

import contextlib
import gzip
import json
import zlib
from pathlib import Path
from typing import Any

MAX_BYTES = 256 << 20
_SHELVES = 16  # one for each first digit of a key, so that a write looks at few files


class ReplyCache:
    def __init__(self, folder: Path, max_bytes: int = MAX_BYTES) -> None:
        self._folder, self._shelf_bytes = folder, max_bytes // _SHELVES

    def get(self, key: str) -> dict[str, Any] | None:
        try:
            reply = json.loads(gzip.decompress(self._path(key).read_bytes()))
        except (OSError, EOFError, ValueError, zlib.error):
            return None
        with contextlib.suppress(OSError):
            self._path(key).touch()
        return reply

    def put(self, key: str, reply: dict[str, Any]) -> None:
        """Also drops the replies that have gone unused the longest, down to the limit."""
        path = self._path(key)
        with contextlib.suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(gzip.compress(json.dumps(reply).encode(), compresslevel=3, mtime=0))
            files = {file: file.stat() for file in path.parent.iterdir()}
            room = self._shelf_bytes
            for file in sorted(files, key=lambda file: -files[file].st_mtime_ns):
                room -= files[file].st_size
                if room < 0:
                    file.unlink()

    def _path(self, key: str) -> Path:
        return self._folder / key[0] / f"{key}.json.gz"
