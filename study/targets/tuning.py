"""Autotuners on a card that cells share: compiling needs no device, and timing needs it alone.

What Triton's autotuner chooses is kept in a file, named for all that the choice rests on. So a cell's later
processes take the same config, and so does any cell that makes the very same launch.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import random
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from analysis.saving import write_atomically
from study.targets.compile_threads import CompileThreads
from study.targets.sharing import Access, device
from variants.launcher.files_used import untraced
from variants.launcher.jitted import layers
from variants.launcher.launches import Launch, tritons_variables
from variants.launcher.options import TUNED
from variants.launcher.source import shown
from variants.origin import OUR_PACKAGES

ConfigTimer = Callable[..., list[float]]  # called as Triton's `do_bench` is


class Tuning:
    """`finish` waits for this process's kernels. `chosen` has the choices that it has used, by file."""

    def __init__(self, kept: Path, finish: Callable[[], None], timer: ConfigTimer | None) -> None:
        self._kept, self._finish, self._timer = kept, finish, timer
        self.chosen: dict[str, str] = {}

    @contextlib.contextmanager
    def compiling_off_the_device(self) -> Iterator[None]:
        """Another process may have the device alone while Triton compiles here."""
        import triton.compiler

        usual = triton.compiler.compile

        @functools.wraps(usual)
        def compile_kernel(*arguments: Any, **keywords: Any) -> Any:
            if threading.current_thread() is not threading.main_thread() or _is_capturing():
                return usual(*arguments, **keywords)
            self._finish()
            with device.using(Access.NONE):
                return usual(*arguments, **keywords)

        with mock.patch.object(triton.compiler, "compile", compile_kernel):
            yield

    @contextlib.contextmanager
    def first_use(self) -> Iterator[None]:
        """Other tuners, such as torch.compile's, time kernels with events or by waiting for the device.

        From the first sign of that until the end of this use, the process has the device alone.
        """
        usual_wait, usual_event = torch.cuda.synchronize, torch.cuda.Event.__new__

        def wait(*arguments: Any, **keywords: Any) -> None:
            if sys._getframe(1).f_globals.get("__name__", "").partition(".")[0] not in OUR_PACKAGES:
                self._take_device()
            usual_wait(*arguments, **keywords)

        def new_event(kind: Any, enable_timing: bool = False, *arguments: Any, **keywords: Any) -> Any:
            if enable_timing:
                self._take_device()
            return usual_event(kind, enable_timing, *arguments, **keywords)

        with (
            device.using(device.access),
            mock.patch.object(torch.cuda, "synchronize", wait),
            mock.patch.object(torch.cuda.Event, "__new__", staticmethod(new_event)),
        ):
            yield
            self._finish()

    @contextlib.contextmanager
    def around(self, launch: Launch) -> Iterator[None]:
        """Each autotuner of the launch asks `prune_configs` what to time, unless it has tuned before."""
        tuners = [layer for layer in layers(launch.kernel) if hasattr(layer, "prune_configs")]
        with contextlib.ExitStack() as afterwards:
            for tuner in tuners if launch.config == TUNED else ():
                tuner.cache_results = False  # its own files are named for the kernel's text alone
                usual = tuner.prune_configs
                tuner.prune_configs = functools.partial(
                    self._configs_to_time, tuner, launch, usual, afterwards
                )
                afterwards.callback(delattr, tuner, "prune_configs")
            yield

    def _configs_to_time(
        self,
        tuner: Any,
        launch: Launch,
        usual: Callable[..., Any],
        afterwards: contextlib.ExitStack,
        keywords: Any,
    ) -> Sequence[Any]:
        configs = list(usual(keywords))
        name = _name_of_choice(tuner, configs, launch.arguments, keywords)
        if not (self._kept / name).exists():
            self._finish()
            _compile_all(tuner, configs, launch.arguments, keywords, self._finish, self._kept)
            afterwards.enter_context(device.using(Access.ALONE))
            afterwards.callback(self._finish)
        with contextlib.suppress(FileNotFoundError, KeyError):  # another process may have tuned meanwhile
            choice = (self._kept / name).read_text("utf-8")
            config = {_text(each): each for each in configs}[choice]
            self.chosen[name] = choice
            afterwards.enter_context(mock.patch.object(tuner, "_bench", lambda *_, **__: [0.0] * 3))
            return [config]
        bench = untraced()(tuner._bench)
        if self._timer and _uses_do_bench(tuner):
            afterwards.enter_context(mock.patch.object(tuner, "do_bench", self._timer))
            bench = _timing_twice(bench, configs)
        afterwards.enter_context(mock.patch.object(tuner, "_bench", bench))
        afterwards.push(lambda error, *_: None if error else self._keep(name, tuner))
        return configs

    def _keep(self, name: str, tuner: Any) -> None:
        if best := getattr(tuner, "best_config", None):
            self.chosen[name] = _text(best)
            write_atomically(self._kept / name, self.chosen[name].encode())

    def _take_device(self) -> None:
        if device.access != Access.ALONE and not _is_capturing():
            self._finish()
            device.switch(Access.ALONE)


def _uses_do_bench(tuner: Any) -> bool:
    """Whether it times as Triton does by default, and not with a graph or the user's own function."""
    is_tritons = getattr(tuner.do_bench, "__module__", "").startswith("triton.")
    return is_tritons and not tuner.use_cuda_graph


def _timing_twice(bench: Callable[..., Any], configs: Sequence[Any]) -> Callable[..., Any]:
    """Its first call also times every config, and the lower of a config's two times counts.

    A passing disturbance would otherwise decide the config of every cell that makes this launch.
    """
    earlier: dict[str, Any] = {}

    def lower_time(*arguments: Any, config: Any, **keywords: Any) -> Any:
        if not earlier:
            earlier.update({_text(each): bench(*arguments, config=each, **keywords) for each in configs})
        now = bench(*arguments, config=config, **keywords)
        return min(now, earlier.get(_text(config), now))

    return lower_time


def _is_capturing() -> bool:
    """A wait for the device would spoil the graph."""
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


def _text(config: Any) -> str:
    return ", ".join(f"{name}={shown(value)}" for name, value in config.all_kwargs().items())


def _name_of_choice(tuner: Any, configs: Sequence[Any], arguments: Sequence[Any], keywords: Any) -> str:
    """From the kernel's code, its arguments, and each config with its launch grid."""
    given = {**tuner.nargs, **keywords}
    grid = given.pop("grid", None)
    parts = [
        getattr(layers(tuner)[-1], "cache_key", tuner.base_fn.__code__.co_code),
        tritons_variables(),
        [(name, _described(value)) for name, value in given.items()],
        _described(arguments),  # Triton's `nargs` has only the first of those that `*pointers` takes
        [(_text(config), _launch_grid(grid, {**given, **config.all_kwargs()})) for config in configs],
    ]
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def _described(value: Any) -> object:
    value = getattr(value, "base", value)  # of a descriptor
    if isinstance(value, torch.Tensor):
        return value.dtype, value.shape, value.stride(), value.data_ptr() % 16
    if isinstance(value, tuple | list):
        return list(map(_described, value))
    return getattr(value, "cache_key", None) or shown(value)


def _launch_grid(grid: Any, arguments: dict[str, Any]) -> object:
    try:
        return tuple(grid(arguments) if callable(grid) else grid)
    except KeyError:  # it reads a value that a heuristic adds later
        return grid.__code__.co_code, [_described(cell.cell_contents) for cell in grid.__closure__ or ()]


def _compile_all(
    tuner: Any,
    configs: Sequence[Any],
    arguments: Sequence[Any],
    keywords: Any,
    finish: Callable[[], None],
    shared: Path,
) -> None:
    """In threads, and in a random order, since other cells may be compiling the same configs."""
    import triton

    if not hasattr(triton, "AsyncCompileMode"):  # before Triton 3.5
        return
    with (
        CompileThreads(shared) as pool,
        device.using(Access.NONE),
        triton.AsyncCompileMode(pool, ignore_errors=True),
    ):
        for config in random.SystemRandom().sample(configs, len(configs)):
            given = {**keywords, **config.all_kwargs(), "warmup": True}
            with contextlib.suppress(Exception):  # the tuner meets it again
                if config.pre_hook:
                    with device.using(Access.SHARED):  # it may clear a tensor
                        config.pre_hook({**tuner.nargs, **given})
                        finish()
                tuner.fn.run(*arguments, **given)
