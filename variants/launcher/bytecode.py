"""A cell's process writes no bytecode beside the user's files, or beside an installed package's."""

import contextlib
import sys
from collections.abc import Iterator
from importlib.machinery import SourceFileLoader
from importlib.util import cache_from_source
from pathlib import Path
from types import CodeType
from unittest import mock

from variants.origin import is_users


@contextlib.contextmanager
def caching_in(folder: Path) -> Iterator[None]:
    """Inside the block, bytecode that every process would otherwise compile again is cached in `folder`.

    That applies to a module that an import hook rewrites, as pytest's does, and to one installed without its
    bytecode, as uv installs them. The user's own files are never cached, since Python's check of a file's
    time would miss an edit within the same second.
    """
    usual, prefix = SourceFileLoader.get_code, sys.pycache_prefix

    def get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
        with mock.patch.multiple(sys, pycache_prefix=prefix, dont_write_bytecode=True):
            if Path(cache_from_source(loader.path)).exists() or is_users(loader.path):
                return usual(loader, name)
        return usual(loader, name)

    with (
        mock.patch.multiple(sys, pycache_prefix=str(folder), dont_write_bytecode=False),
        mock.patch.object(SourceFileLoader, "get_code", get_code),
    ):
        yield
