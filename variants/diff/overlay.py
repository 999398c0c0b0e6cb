"""In the target's process: imports the user's modules from given texts, and notes which lines run."""

import contextlib
import functools
import io
import linecache
import os
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import decode_source, spec_from_file_location
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from variants.origin import is_users

Overlay = Mapping[str, str | None]  # by resolved path; None hides the file


@functools.cache
def _first_read(path: str) -> str:
    """So that every cell has the same text, even if the user edits the file during the run."""
    return decode_source(Path(path).read_bytes())


def _show_to_triton(path: str, text: str) -> None:
    """It reads a kernel's text through `linecache`, which never drops an entry that has no date."""
    linecache.cache[path] = (len(text), None, io.StringIO(text).readlines(), path)


_compiled = functools.cache(functools.partial(compile, mode="exec", dont_inherit=True))


class _Loader(SourceFileLoader):
    """Neither reads nor writes a `.pyc`, which would be of another version."""

    text = ""

    def get_code(self, _: str) -> CodeType:
        _show_to_triton(self.path, self.text)
        return _compiled(self.text, self.path)


class _Finder:
    def __init__(self, overlay: Overlay) -> None:
        self._overlay = overlay
        self._not_on_disk = {
            path for path in overlay if overlay[path] is not None and not Path(path).exists()
        }

    def find_spec(self, name: str, folders: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        last = name.rpartition(".")[2]
        for folder in (folders or sys.path) if self._not_on_disk else ():
            for file in (f"{last}/__init__.py", f"{last}.py"):
                if (path := os.path.realpath(Path(folder, file))) in self._not_on_disk:
                    return self._spec(name, path)
        others = (each.find_spec(name, folders, target) for each in sys.meta_path if each is not self)
        spec = next(filter(None, others), None)
        if spec and str(spec.origin).endswith(".py") and is_users(str(spec.origin)):
            return self._spec(name, os.path.realpath(str(spec.origin)))
        return spec

    def _spec(self, name: str, path: str) -> ModuleSpec | None:
        text = self._overlay[path] if path in self._overlay else _first_read(path)
        if text is None:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        loader = _Loader(name, path)
        loader.text = text
        return spec_from_file_location(name, path, loader=loader)


@contextlib.contextmanager
def overlaid(overlay: Overlay, modules: dict[str, Any]) -> Iterator[None]:
    """`modules` holds this version's between uses, when `sys.modules` has none of the user's."""
    finder: Any = _Finder(overlay)
    before = set(sys.modules)
    sys.meta_path.insert(0, finder)
    sys.modules.update(modules)
    for path, text in overlay.items():
        _show_to_triton(path, text or "")
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
        added = sys.modules.keys() - before
        own = [name for name in added if _is_users(sys.modules[name])]
        # A package holds the modules that were imported from it, even one that has no file.
        packages = {name.rsplit(".", cut)[0] for name in own for cut in range(name.count(".") + 1)}
        modules.update({name: sys.modules[name] for name in packages & added})
        for name in modules:
            sys.modules.pop(name, None)
        for path in overlay:
            linecache.cache.pop(path, None)


def _is_users(module: Any) -> bool:
    names = getattr(module, "__dict__", {})
    file = str(names.get("__file__"))
    return isinstance(names.get("__loader__"), _Loader) or (file.endswith(".py") and is_users(file))


@contextlib.contextmanager
def traced(overlay: Overlay) -> Iterator[dict[str, set[int]]]:
    """The rows that run on this thread, by file."""
    rows: dict[str, set[int]] = defaultdict(set)

    def trace(frame: FrameType, event: str, _: Any) -> Any:
        file = frame.f_code.co_filename
        if event == "line":
            rows[file].add(frame.f_lineno)
        return trace if is_users(file) or file in overlay else None

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        yield rows
    finally:
        sys.settrace(previous)
