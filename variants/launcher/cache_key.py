"""Makes Triton's cache tell apart kernels whose text is the same, and whose constants are not.

Triton's key leaves out a constant that is read as `config.TILE`, and in triton-ascend 3.2 any global. All
cells share the cache on disk, so one cell would get another's binary.
"""

import ast
import hashlib
import inspect
from collections.abc import Iterator
from typing import Any

from variants.launcher.source import closure_of, dotted_names, shown
from variants.launcher.stubs import Stub

_KEYED_MARK = "_ablate_keyed"


def add_values_to_key(kernel: Any) -> None:
    """Adds the outside values that a jitted function reads to its key. An interpreted one has no key."""
    if _KEYED_MARK in vars(kernel) or not hasattr(kernel, "parse"):
        return
    setattr(kernel, _KEYED_MARK, True)
    if values := sorted(set(_values_read_by(kernel, set()))):
        kernel.hash = hashlib.sha256(repr((kernel.cache_key, values)).encode()).hexdigest()


def _values_read_by(kernel: Any, visited: set[int]) -> Iterator[str]:
    """NAME=VALUE for each global or closure variable that the kernel or its jitted helpers read."""
    visited.add(id(kernel))
    scope = {**kernel.fn.__globals__, **closure_of(kernel.fn)}
    for names in filter(None, map(dotted_names, ast.walk(kernel.parse()))):
        if names[0] not in scope or names[0] in kernel.fn.__code__.co_varnames:
            continue
        value = scope[names[0]]
        for name in names[1:]:
            value = getattr(value, name, None)
        if inspect.ismodule(value) and not isinstance(value, Stub):
            continue
        if hasattr(type(value), "parse") and hasattr(value, "fn"):
            if id(value) not in visited and not value.fn.__module__.startswith("triton."):
                yield from _values_read_by(value, visited)
        elif not inspect.isfunction(value):
            yield f"{'.'.join(names)}={shown(value)}"
