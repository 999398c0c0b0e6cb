"""A file as it is saved, and as the text that is compared."""

from __future__ import annotations

import functools
import hashlib
import io
import os
import tokenize
from dataclasses import dataclass
from importlib.util import decode_source
from pathlib import Path

PLAIN, EXECUTABLE, LINK = "100644", "100755", "120000"  # git's modes
BINARY = "\0"  # begins the stand-in text of a binary file or a link


@dataclass(frozen=True)
class Saved:
    data: bytes  # for a link, where it points
    mode: str = PLAIN

    @classmethod
    def read(cls, path: Path) -> Saved | None:
        if path.is_symlink():
            return cls(os.fsencode(path.readlink()), LINK)
        if not path.is_file():
            return None
        return cls(path.read_bytes(), EXECUTABLE if path.stat().st_mode & 0o100 else PLAIN)

    def write(self, path: Path) -> None:
        if self.mode == LINK:
            path.symlink_to(os.fsdecode(self.data))
        else:
            path.write_bytes(self.data)
            path.chmod(0o755 if self.mode == EXECUTABLE else 0o644)

    @functools.cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.mode.encode() + self.data).hexdigest()

    def text(self, path: str) -> str:
        """With Unix line ends. A link or a binary file has its digest instead."""
        if self.mode == LINK or b"\0" in self.data:
            return BINARY + self.digest
        try:
            if path.endswith(".py"):
                return decode_source(self.data)
        except (SyntaxError, UnicodeError):
            return BINARY + self.digest
        return self.data.decode(errors="surrogateescape").replace("\r\n", "\n")

    def with_text(self, path: str, text: str) -> Saved:
        """Another text, in this file's encoding and with its line ends."""
        text = text.replace("\n", "\r\n") if b"\r\n" in self.data else text
        if not path.endswith(".py"):
            return Saved(text.encode(errors="surrogateescape"), self.mode)
        encoding, _ = tokenize.detect_encoding(io.BytesIO(self.data).readline)
        return Saved(text.encode(encoding, "backslashreplace"), self.mode)
