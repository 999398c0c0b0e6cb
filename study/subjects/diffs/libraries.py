"""Imports a diff's slow libraries once, in a process from which all later ones are forked.

A search starts processes one after another, and each would otherwise spend seconds on transformers, say.
"""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import itertools
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from study.process.forking import Process
from study.process.output import print_to
from study.process.watched import WatchedTarget
from study.subjects.messages import CellFolders
from variants.errors import AblationError
from variants.launcher.bytecode import caching_in
from variants.launcher.libraries import Imported
from variants.origin import is_users

_WORTH_S = 1.0  # libraries that import faster than this are not shared
_NOT_INITIALIZED = 3  # the CUDA driver's answer to any call before cuInit


def shared_libraries(old: Sequence[Imported], new: Sequence[Imported]) -> list[Imported]:
    """The libraries that both versions import, up to the first place where the two lists differ."""
    alike = itertools.takewhile(lambda pair: pair[0] == pair[1], zip(old, new, strict=False))
    return [each for each, _ in alike]


@contextlib.contextmanager
def importing_meanwhile(
    target: WatchedTarget, libraries: Sequence[Imported], place: CellFolders
) -> Iterator[None]:
    """Imports the libraries while the block runs. The target's later processes start with them.

    If that fails, each process imports them itself, as usual.
    """
    stopping = threading.Event()
    with ThreadPoolExecutor(1) as executor:
        loading = executor.submit(_process_with, target, libraries, place, stopping)
        try:
            yield
            process = loading.result()
        except BaseException:
            stopping.set()
            raise
    if process:
        target.server.fork_from(process)
        try:
            with target.copy():  # checks that the target still opens in such a process
                pass
        except AblationError:
            target.server.fork_from(None)


def _process_with(
    target: WatchedTarget, libraries: Sequence[Imported], place: CellFolders, stopping: threading.Event
) -> Process | None:
    """A process that has imported as many of the libraries as can be shared.

    An import cannot be undone. After one that cannot be shared, a new process imports only those before it.
    """
    while sum(each.seconds for each in libraries) >= _WORTH_S:
        process = target.server.fork()
        process.stopping = stopping
        try:
            process.request("run", print_to, (Path(os.devnull),))  # the first cells have printed it all
            good = process.request("run", _import, (libraries, place), timeout_s=target.timeout_s)
        except AblationError:
            good = 0
        if good == len(libraries):
            return process
        process.end()
        libraries = libraries[:good]
    return None


def _import(libraries: Sequence[Imported], place: CellFolders) -> int:
    """Imports them in order. Returns how many went well before one made this process unsafe to fork."""
    # With the NVML check, torch.cuda.is_available() does not start the driver, which a fork cannot inherit.
    variables = {"PYTORCH_NVML_BASED_CUDA_CHECK": "1", **place.variables()}
    with caching_in(place.bytecode), _setting(variables):
        for count, library in enumerate(libraries):
            before = set(sys.modules)
            importlib.import_module(library.name)
            files = {name: getattr(sys.modules[name], "__dict__", {}).get("__file__") for name in sys.modules}
            is_the_same = files.get(library.name) == library.file
            has_users_code = any(is_users(str(files[name])) for name in files.keys() - before)
            if has_users_code or not is_the_same or threading.active_count() > 1 or _has_touched_the_device():
                return count
    return len(libraries)


@contextlib.contextmanager
def _setting(variables: dict[str, str]) -> Iterator[None]:
    """Sets these variables for the block. Any others that a library sets are kept."""
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    yield
    for name in variables:
        os.environ.pop(name, None)
    os.environ.update(before)


def _has_touched_the_device() -> bool:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return bool(driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) != _NOT_INITIALIZED)
