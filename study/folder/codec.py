"""Frozen dataclasses to JSON and back, with every value checked against its annotation."""

import dataclasses
import functools
import json
import types
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, TypeVar

from study.folder.files import DamagedRun, read_bytes

_Record = TypeVar("_Record")
_hints = functools.cache(typing.get_type_hints)


def encode(value: Any, indent: int | None = 1) -> bytes:
    separators = (",", ": " if indent else ":")
    text = json.dumps(value, default=_plain, ensure_ascii=False, indent=indent, separators=separators)
    return f"{text}\n".encode(errors="backslashreplace")


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, frozenset):
        return sorted(value)
    return float(value)  # numpy's numbers and pytest-benchmark's decimals


def read_json(folder: Path, name: str) -> Any:
    try:
        return json.loads(read_bytes(folder, name))
    except (ValueError, RecursionError) as error:
        raise DamagedRun(folder / name, f"is not valid JSON ({error})") from None


def decode(kind: type[_Record], value: Any, path: Path) -> _Record:
    """Unknown keys are ignored, so that a later release can add some without changing the format."""
    try:
        return _decode(kind, value, "")
    except _Mismatch as mismatch:
        raise DamagedRun(path, f"is damaged: {str(mismatch).lstrip('.')}") from None


class _Mismatch(Exception):
    pass


def _decode(kind: Any, value: Any, where: str) -> Any:
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        if value is None and type(None) in parts:
            return None
        return _decode(type(value) if type(value) in parts else parts[0], value, where)
    if origin is Literal and value in parts:
        return value
    if origin in (tuple, frozenset) and isinstance(value, list):
        return origin(_decode(parts[0], item, f"{where}[{index}]") for index, item in enumerate(value))
    if origin is Mapping and isinstance(value, dict):
        return {key: _decode(parts[1], item, f"{where}.{key}") for key, item in value.items()}
    if isinstance(kind, type) and dataclasses.is_dataclass(kind) and isinstance(value, dict):
        return _decode_fields(kind, value, where)
    if type(value) is kind or (kind is float and type(value) is int):
        return value
    raise _Mismatch(f"{where or 'its content'} cannot be {json.dumps(value)[:40]}")


def _decode_fields(kind: Any, value: dict[str, Any], where: str) -> Any:
    found = {}
    for field in dataclasses.fields(kind):
        if field.name in value:
            found[field.name] = _decode(_hints(kind)[field.name], value[field.name], f"{where}.{field.name}")
        elif field.default is field.default_factory is dataclasses.MISSING:
            raise _Mismatch(f"{where}.{field.name} is missing")
    return kind(**found)
