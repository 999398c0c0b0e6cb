"""The user's launcher, reference and check, imported in a cell's process."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import importlib
import inspect
import os
import sys
import traceback
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from study.gate.launcher import UsersCheck
from study.gate.values import OWN_VALUES, InputValues
from study.subjects.cell_code import CellCode
from study.targets.known import find_target
from study.targets.memory import is_out_of_memory
from study.targets.operations import Executor
from study.targets.protocol import CellFailure, OutOfMemory, Target, Unsupported, WrongResult
from variants.errors import AblationError, DefinitionError, InputError
from variants.launcher.auto_stubs import AutoStubs
from variants.launcher.draws import DrawsOnImport, seed_everything
from variants.launcher.importing import (
    UserCode,
    deepest_line,
    error_line,
    import_advice,
    origin_of,
    raised_by_user,
)
from variants.launcher.launches import tritons_variables
from variants.launcher.options import AUTO, AUTOTUNE, TUNED, Call, Choices, LauncherOptions
from variants.launcher.parameters import CORES, DEVICE, Parameters, names_taken_by
from variants.launcher.stubs import given_values, stubbing
from variants.launcher.watching import TooLarge, TorchWatch

_DEVICE_IS_FULL = "the device ran out of memory. Choose a smaller workload"


class Launcher:
    """The user's launcher, reference and check on one target. Each is imported when it is first needed."""

    def __init__(
        self, target: Target, options: LauncherOptions, kept_choices: Path, withheld: Collection[str] = ()
    ) -> None:
        """`withheld` has the paths that only another version of a diff has."""
        self.options = options
        module = importlib.import_module(find_target(target.setup.target).executor)
        self.executor: Executor = module.open_executor(target, kept_choices)
        self.measures = target.setup.kind == "measured"
        self._ours = {DEVICE: self.executor.device, CORES: target.setup.cores}
        self.surroundings = contextlib.ExitStack()  # for the life of the process
        self.surroundings.enter_context(self.executor.surroundings())
        self.surroundings.enter_context(stubbing(options.stub))
        self.auto_stubs = AutoStubs(given_values(options.stub), withheld)
        if AUTO in options.stub:
            self.surroundings.enter_context(self.auto_stubs.active())
        sys.dont_write_bytecode = True  # no __pycache__ beside the user's files
        self.code, self._variables = UserCode(options.stub), tritons_variables()
        self._drawn_on_import = DrawsOnImport()

    @functools.cached_property
    def function(self) -> Callable[..., Any]:
        return self._imported(self.options.launcher)

    @functools.cached_property
    def _reference(self) -> Callable[..., Any]:
        return self._imported(str(self.options.reference))

    @functools.cached_property
    def own_check(self) -> UsersCheck | None:
        return users_check(self._imported(self.options.check)) if self.options.check else None

    def choices(self) -> Choices:
        self.own_check  # noqa: B018  (imported now, to report a mistake in it before any cell runs)
        takes = names_taken_by(self._reference) if self.options.reference else None
        choices = Parameters(self.function, origin_of(self.function)).settle(self.options)
        return dataclasses.replace(choices, reference_takes=takes)

    @contextlib.contextmanager
    def code_of(
        self, call: Call, drawn: InputValues = OWN_VALUES, reference: bool = False
    ) -> Iterator[CellCode]:
        """The launcher, or the reference, with this call's arguments. Errors in the block are classified."""
        parameters, levels = Parameters(self.function, origin_of(self.function)), dict(call.levels)
        config: Any = TUNED if AUTOTUNE in parameters.defaults else levels.pop(AUTOTUNE, TUNED)
        ours = self._ours if reference else {name: self._ours[name] for name in parameters.given_by_us}
        function = self._reference if reference else self.function
        values = {**ours, **parameters.values(levels)}
        code = CellCode(
            self.executor,
            function,
            values,
            call,
            self.options.seed,
            config,
            self._variables,
            self._drawn_on_import,
            drawn,
        )
        with (
            _classifying_errors(code, self.options.stub),
            self._drawn_on_import.changed(drawn.held, drawn.oddity),
        ):
            yield code

    def _imported(self, text: str) -> Callable[..., Any]:
        seed_everything(self.options.seed)  # for tensors that are made on import
        with TorchWatch(self.executor.device, draws=self._drawn_on_import, max_bytes=self.executor.max_bytes):
            return self.code.function(text)


@contextlib.contextmanager
def _classifying_errors(code: CellCode, stubs: Sequence[str]) -> Iterator[None]:
    """Turns an error in the user's code into ours, with their line.

    A mistake in the launcher ends the run. An error in the work fails only its cell.
    """
    try:
        yield
    except AblationError:
        raise
    except (Exception, SystemExit) as error:
        where = deepest_line(error, origin_of(code.function))
        line = f"{Path(where.file).name}:{where.line}"
        if isinstance(error, NotImplementedError) and raised_by_user(error):
            raise Unsupported(f"{line}: {str(error) or 'not implemented'}") from None
        if isinstance(error, TooLarge):
            raise InputError(
                f"{where}: the tensors of {code.call} take {error.args[0] >> 20:,} MiB or more; the "
                f"limit is {int(code.executor.max_bytes) >> 20:,} MiB. Choose a smaller workload."
            ) from None
        if is_out_of_memory(error):
            raise OutOfMemory(f"{line}: {_DEVICE_IS_FULL}") from None
        if os.environ.get("ABLATE_TRACEBACK"):
            traceback.print_exc()
        if error is code.launch_error:
            failure = code.executor.failure(error)
            raise type(failure)(f"{line}: {failure}{code.doing}") from None
        advice = import_advice(error, stubs)
        if code.working or "CUDA error" in str(error):
            told = f"{line}: {error_line(error)}{code.doing}"
            raise CellFailure(f"{told}. {advice}" if advice else told) from None
        fix = advice or "Mend that line; to skip a cell other than the baseline, raise NotImplementedError"
        raise DefinitionError(f"{where}: {error_line(error)} (in {code.call}). {fix}.") from error


def users_check(function: Callable[..., Any]) -> UsersCheck:
    """Wraps the function of --check, so that it raises `WrongResult` for a wrong result."""
    try:
        inspect.signature(function).bind(None, None)
    except TypeError:
        raise DefinitionError(
            f"{origin_of(function)}: a check takes two arguments, as in def check(got, expected)."
        ) from None

    def check(got: Any, expected: Any) -> None:
        try:
            verdict = function(got, expected)
        except Exception as error:
            where = deepest_line(error, origin_of(function))
            line = f"{Path(where.file).name}:{where.line}"
            if is_out_of_memory(error):  # that says nothing about the result
                raise OutOfMemory(f"{line}: {_DEVICE_IS_FULL}") from None
            raise WrongResult(f"the check fails at {line}: {error_line(error)}") from None
        if verdict is not None and not torch.as_tensor(verdict).all():  # as torch.allclose answers
            raise WrongResult(f"the check, {function.__name__}, returned False")

    return check
