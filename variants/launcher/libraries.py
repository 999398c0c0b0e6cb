"""The installed libraries that the user's code imports, as far as they could be imported before it.

That holds until the user's code changes what a later library would find: an environment variable, one of
another library's functions, or a module that it puts in `sys.modules` itself.
"""

import contextlib
import os
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib.machinery import SourceFileLoader
from types import ModuleType
from typing import Any
from unittest import mock

from variants.origin import is_users


@dataclass(frozen=True)
class Imported:
    name: str
    file: str
    seconds: float = field(default=0.0, compare=False)


class _Surroundings:
    """What a library would find, if it were imported now."""

    def __init__(self) -> None:
        self._variables = dict(os.environ)
        self._modules = dict(sys.modules)
        self._globals = [
            (names, dict(names))
            for names in (getattr(module, "__dict__", {}) for module in self._modules.values())
            if not is_users(str(names.get("__file__")))
        ]

    def have_changed(self) -> bool:
        return self._variables != os.environ or self._has_made_up_modules() or self._has_patches()

    def _has_made_up_modules(self) -> bool:
        return not all(
            self._modules.get(name, name) is module or _was_imported_as(name, module)
            for name, module in sys.modules.items()
        )

    def _has_patches(self) -> bool:
        return any(
            callable(before) and not _is_a_librarys_wrapper(now.get(name), before)
            for now, earlier in self._globals
            for name, before in earlier.items()
            if now.get(name) is not before
        )


def _was_imported_as(name: str, module: Any) -> bool:
    names = getattr(module, "__dict__", {})
    return names.get("__name__") == name and bool(names.get("__loader__") or names.get("__file__"))


def _is_a_librarys_wrapper(function: Any, wrapped: Any) -> bool:
    """As torch.compile puts around some of torch's functions, when it is first named."""
    code = getattr(function, "__code__", None)
    return bool(code and not is_users(code.co_filename) and getattr(function, "__wrapped__", None) is wrapped)


@contextlib.contextmanager
def noting_imports() -> Iterator[list[Imported]]:
    """In their order, without those that a library makes for itself."""
    noted: list[Imported] = []
    usual, surroundings = SourceFileLoader.exec_module, _Surroundings()
    in_library = ended = False

    def exec_module(loader: SourceFileLoader, module: ModuleType) -> None:
        nonlocal surroundings, in_library, ended
        if is_users(loader.path):
            ended = ended or in_library  # a library that imports the user's code depends on its version
            return usual(loader, module)
        if not (ended or in_library):
            ended = surroundings.have_changed()
        if ended or in_library:
            return usual(loader, module)
        in_library, started = True, time.monotonic()
        try:
            usual(loader, module)
            if not ended:
                noted.append(Imported(loader.name, loader.path, time.monotonic() - started))
        finally:
            in_library, surroundings = False, _Surroundings()

    with mock.patch.object(SourceFileLoader, "exec_module", exec_module):
        yield noted
