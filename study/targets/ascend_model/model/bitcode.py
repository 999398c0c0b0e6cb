"""The vendor's bitcode as text, one symbol at a time. Printing it takes seconds, so the text is cached."""

from __future__ import annotations

import contextlib
import hashlib
import io
import re
import tempfile
import zipfile
import zlib
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm
import platformdirs

TYPES = "%types"
# Debug metadata, attribute groups and sections, none of which mean anything on the host.
_NOISE = re.compile(r",? ![\w.]+ !\d+| #\d+| comdat(?:\(\S+\))?| section \"[^\"]*\"")


class Symbols:
    """Each function or global by name, and all the type definitions as `TYPES`."""

    def __init__(self, bitcode: Path) -> None:
        content = bitcode.read_bytes()
        key = hashlib.sha256(content + llvmlite.__version__.encode()).hexdigest()[:16]
        cached = platformdirs.user_cache_path("kernel-ablation") / f"library-{key}.zip"
        try:
            self._archive = _opened(cached.read_bytes())
        except (OSError, EOFError, zipfile.BadZipFile, zlib.error):
            packed = _split(content)
            self._archive = _opened(packed)
            with contextlib.suppress(OSError):  # without the cache, the next start is only slower
                _save(cached, packed)
        self._names = set(self._archive.namelist())

    def __contains__(self, name: str) -> bool:
        return name in self._names

    def __getitem__(self, name: str) -> str:
        return _NOISE.sub("", self._archive.read(name).decode())


def _opened(packed: bytes) -> zipfile.ZipFile:
    archive = zipfile.ZipFile(io.BytesIO(packed))
    if archive.comment != _digest(packed[: -len(archive.comment)]):
        raise zipfile.BadZipFile
    return archive


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()


def _split(content: bytes) -> bytes:
    with llvm.create_context() as context, llvm.parse_bitcode(content, context) as module:
        text = str(module)
    packed, placeholder = io.BytesIO(), _digest(b"")
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.comment = placeholder
        archive.writestr(
            TYPES, "\n".join(re.findall(r"^%.* = type .*", text[: text.index("\ndefine ")], re.M))
        )
        for start in re.finditer(r"\n(?:(define|declare) [^@\n]*)?@([\w.$]+)", text):
            end = (
                text.index("\n}", start.end()) + 2 if start[1] == "define" else text.index("\n", start.end())
            )
            archive.writestr(start[2], text[start.start() + 1 : end])
    # The comment ends the file, and becomes the checksum of all before it.
    body = packed.getvalue()[: -len(placeholder)]
    return body + _digest(body)


def _save(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        (Path(folder) / path.name).write_bytes(content)
        (Path(folder) / path.name).replace(path)
