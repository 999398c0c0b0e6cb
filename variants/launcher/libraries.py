"""Lists the installed libraries that the user's code imports, so that a fork server can import them first.

The list ends where importing early could change a library's behaviour. That is once the user's code sets an
environment variable, replaces another library's function, or puts a module into `sys.modules` itself.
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


class _ImportState:
    """A snapshot of what a library can see on import: the environment, the modules and their globals."""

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
    """Whether a library wrapped the function, as torch.compile does to some of torch's on first use."""
    code = getattr(function, "__code__", None)
    return bool(code and not is_users(code.co_filename) and getattr(function, "__wrapped__", None) is wrapped)


@contextlib.contextmanager
def noting_imports() -> Iterator[list[Imported]]:
    """Lists the libraries that are imported in the block, in order, without those that a library imports."""
    noted: list[Imported] = []
    usual, surroundings = SourceFileLoader.exec_module, _ImportState()
    in_library = ended = False

    def exec_module(loader: SourceFileLoader, module: ModuleType) -> None:
        nonlocal surroundings, in_library, ended
        if is_users(loader.path):
            ended = ended or in_library  # this library imports the user's code, so it cannot go first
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
            in_library, surroundings = False, _ImportState()

    with mock.patch.object(SourceFileLoader, "exec_module", exec_module):
        yield noted
