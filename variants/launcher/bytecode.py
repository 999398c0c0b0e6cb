"""A cell's process writes no bytecode beside the user's files, or beside an installed package's."""

import contextlib
import sys
from collections.abc import Iterator
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType
from unittest import mock


@contextlib.contextmanager
def hooks_caching_in(folder: Path) -> Iterator[None]:
    """An import hook that rewrites modules, as pytest's does, would otherwise redo that in every process.

    Python's own loader goes on as before, since it can read the bytecode that was installed.
    """
    usual, prefix = SourceFileLoader.get_code, sys.pycache_prefix

    def get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
        with mock.patch.multiple(sys, pycache_prefix=prefix, dont_write_bytecode=True):
            return usual(loader, name)

    with (
        mock.patch.multiple(sys, pycache_prefix=str(folder), dont_write_bytecode=False),
        mock.patch.object(SourceFileLoader, "get_code", get_code),
    ):
        yield
