"""Autotuning on a card that cells share: a process gives it up to compile, and has it alone to time.

The config that Triton's autotuner chooses is saved in a file, whose name is a hash of all that the choice
depends on. So a cell's later processes use the same config, and so does any cell with an identical launch.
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
    """Hooks Triton's compiler and autotuners in one process.

    `kept` is the folder of saved choices, and `finish` waits for this process's kernels. `timer`, if given,
    replaces `do_bench`. `chosen` has the choices that this process has used, by file name.
    """

    def __init__(self, kept: Path, finish: Callable[[], None], timer: ConfigTimer | None) -> None:
        self._kept, self._finish, self._timer = kept, finish, timer
        self.chosen: dict[str, str] = {}

    @contextlib.contextmanager
    def compiling_off_the_device(self) -> Iterator[None]:
        """Gives up the device whenever Triton compiles, so that another process can time meanwhile."""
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
        """Takes the device alone if another tuner, such as torch.compile's, seems to be timing kernels.

        The signs are a timing event, or a synchronize from outside our packages. The process then keeps the
        device until this context ends.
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
        """Hooks the autotuners of one launch.

        An autotuner that has no choice yet calls `prune_configs` for the configs to time, so that is
        replaced.
        """
        tuners = [layer for layer in layers(launch.kernel) if hasattr(layer, "prune_configs")]
        with contextlib.ExitStack() as afterwards:
            for tuner in tuners if launch.config == TUNED else ():
                tuner.cache_results = False  # Triton's own cache of choices ignores the launch grid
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
        """The saved choice if there is one. Otherwise all configs, and the winner is saved afterwards.

        `afterwards` closes when the launch ends.
        """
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
    """Wraps `bench` so that each config is timed in two passes, and its lower time counts.

    One brief disturbance could otherwise decide the config for every cell that makes this launch.
    """
    earlier: dict[str, Any] = {}

    def lower_time(*arguments: Any, config: Any, **keywords: Any) -> Any:
        if not earlier:
            earlier.update({_text(each): bench(*arguments, config=each, **keywords) for each in configs})
        now = bench(*arguments, config=config, **keywords)
        return min(now, earlier.get(_text(config), now))

    return lower_time


def _is_capturing() -> bool:
    """Whether a CUDA graph is being captured. Waiting for the device would break the capture."""
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


def _text(config: Any) -> str:
    return ", ".join(f"{name}={shown(value)}" for name, value in config.all_kwargs().items())


def _name_of_choice(tuner: Any, configs: Sequence[Any], arguments: Sequence[Any], keywords: Any) -> str:
    """A choice's file name: a hash of the kernel, its arguments, and each config with its launch grid."""
    given = {**tuner.nargs, **keywords}
    grid = given.pop("grid", None)
    parts = [
        getattr(layers(tuner)[-1], "cache_key", tuner.base_fn.__code__.co_code),
        tritons_variables(),
        [(name, _described(value)) for name, value in given.items()],
        _described(arguments),  # of a kernel's `*args`, Triton's `nargs` has only the first
        [(_text(config), _launch_grid(grid, {**given, **config.all_kwargs()})) for config in configs],
    ]
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def _described(value: Any) -> object:
    value = getattr(value, "base", value)  # a tensor descriptor stands for its tensor
    if isinstance(value, torch.Tensor):
        return value.dtype, value.shape, value.stride(), value.data_ptr() % 16
    if isinstance(value, tuple | list):
        return list(map(_described, value))
    return getattr(value, "cache_key", None) or shown(value)


def _launch_grid(grid: Any, arguments: dict[str, Any]) -> object:
    try:
        return tuple(grid(arguments) if callable(grid) else grid)
    except KeyError:  # the grid function reads a value that a heuristic adds later
        return grid.__code__.co_code, [_described(cell.cell_contents) for cell in grid.__closure__ or ()]


def _compile_all(
    tuner: Any,
    configs: Sequence[Any],
    arguments: Sequence[Any],
    keywords: Any,
    finish: Callable[[], None],
    shared: Path,
) -> None:
    """Compiles the configs in threads. The order is random, as other cells may be compiling the same ones."""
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
            with contextlib.suppress(Exception):  # the autotuner will get the same error, and handle it
                if config.pre_hook:
                    with device.using(Access.SHARED):  # the hook may use the device, as to clear a tensor
                        config.pre_hook({**tuner.nargs, **given})
                        finish()
                tuner.fn.run(*arguments, **given)
