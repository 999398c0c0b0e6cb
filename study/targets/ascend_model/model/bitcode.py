"""The vendor's bitcode as text, one symbol at a time, and the cache that keeps it and what is built."""

from __future__ import annotations

import contextlib
import hashlib
import io
import re
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm
import platformdirs

TYPES = "%types"
# Debug metadata, attribute groups and sections, none of which mean anything on the host.
_NOISE = re.compile(r",? ![\w.]+ !\d+| #\d+| comdat(?:\(\S+\))?| section \"[^\"]*\"")


class Symbols:
    """Each function or global by name, and all the type definitions as `TYPES`."""

    def __init__(self, bitcode: bytes) -> None:
        self._archive = kept("library", bitcode, lambda: _split(bitcode))
        self._names = set(self._archive.namelist())

    def __contains__(self, name: str) -> bool:
        return name in self._names

    def __getitem__(self, name: str) -> str:
        return _NOISE.sub("", self._archive.read(name).decode())


def kept(prefix: str, key: bytes, make: Callable[[], Iterable[tuple[str, str | bytes]]]) -> zipfile.ZipFile:
    """The named parts that `make` gives, from the user's cache if it has them whole."""
    digest = _digest(key + llvmlite.__version__.encode())[:16].decode()
    path = platformdirs.user_cache_path("kernel-ablation") / f"{prefix}-{digest}.zip"
    with contextlib.suppress(OSError, EOFError, zipfile.BadZipFile, zlib.error):
        return _opened(path.read_bytes())
    packed = _packed(make())
    with contextlib.suppress(OSError):  # without the cache, the next start is only slower
        _save(path, packed)
    return _opened(packed)


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()


def _opened(packed: bytes) -> zipfile.ZipFile:
    archive = zipfile.ZipFile(io.BytesIO(packed))
    if archive.comment != _digest(packed[: -len(archive.comment)]):
        raise zipfile.BadZipFile
    return archive


def _packed(parts: Iterable[tuple[str, str | bytes]]) -> bytes:
    packed, placeholder = io.BytesIO(), _digest(b"")
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.comment = placeholder
        for name, content in parts:
            archive.writestr(name, content)
    # The comment ends the file, and becomes the checksum of all before it.
    body = packed.getvalue()[: -len(placeholder)]
    return body + _digest(body)


def _split(bitcode: bytes) -> Iterator[tuple[str, str]]:
    with llvm.create_context() as context, llvm.parse_bitcode(bitcode, context) as module:
        text = str(module)
    yield TYPES, "\n".join(re.findall(r"^%.* = type .*", text[: text.index("\ndefine ")], re.M))
    for start in re.finditer(r"\n(?:(define|declare) [^@\n]*)?@([\w.$]+)", text):
        end = text.index("\n}", start.end()) + 2 if start[1] == "define" else text.index("\n", start.end())
        yield start[2], text[start.start() + 1 : end]


def _save(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        (Path(folder) / path.name).write_bytes(content)
        (Path(folder) / path.name).replace(path)
