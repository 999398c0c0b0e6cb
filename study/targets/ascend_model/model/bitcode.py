"""The vendor's bitcode as text that can be looked up one symbol at a time."""

from __future__ import annotations

import io
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm

from study.targets.ascend_model import disk_cache

TYPES = "%types"
# Debug metadata, attribute groups and sections, none of which mean anything on the host.
_NOISE = re.compile(r",? ![\w.]+ !\d+| #\d+| comdat(?:\(\S+\))?| section \"[^\"]*\"")


class Symbols:
    """Each function or global by name, and all the type definitions as `TYPES`."""

    def __init__(self, bitcode: bytes) -> None:
        self._archive = cached_parts(bitcode, lambda: _split(bitcode))
        self._names = set(self._archive.namelist())

    def __contains__(self, name: str) -> bool:
        return name in self._names

    def __getitem__(self, name: str) -> str:
        return _NOISE.sub("", self._archive.read(name).decode())


def cached_parts(key: bytes, make: Callable[[], Iterable[tuple[str, str | bytes]]]) -> zipfile.ZipFile:
    """The named parts that `make` gives, as an archive. It is called only if the disk cache lacks them."""
    key += llvmlite.__version__.encode() + Path(__file__).read_bytes()
    packed = disk_cache.read(key)
    if not packed:
        packed = _zipped(make())
        disk_cache.write(key, packed)
    return zipfile.ZipFile(io.BytesIO(packed))


def _zipped(parts: Iterable[tuple[str, str | bytes]]) -> bytes:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in parts:
            archive.writestr(name, content)
    return packed.getvalue()


def _split(bitcode: bytes) -> Iterator[tuple[str, str]]:
    with llvm.create_context() as context, llvm.parse_bitcode(bitcode, context) as module:
        text = str(module)
    yield TYPES, "\n".join(re.findall(r"^%.* = type .*", text[: text.index("\ndefine ")], re.M))
    for start in re.finditer(r"\n(?:(define|declare) [^@\n]*)?@([\w.$]+)", text):
        end = text.index("\n}", start.end()) + 2 if start[1] == "define" else text.index("\n", start.end())
        yield start[2], text[start.start() + 1 : end]
