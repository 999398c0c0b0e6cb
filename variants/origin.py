"""Where the user's code was written, so that a mistake is reported at its author's line."""

import ast
import functools
import inspect
import itertools
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from variants.errors import AblationError, DefinitionError

OUR_HOME, OUR_PACKAGES = Path(__file__).resolve().parents[1], ("variants", "study", "analysis")
_NOT_THE_USERS = (
    *(Path(sysconfig.get_path(part)) for part in ("stdlib", "purelib", "platlib")),
    *(OUR_HOME / package for package in OUR_PACKAGES),
)


@dataclass(frozen=True)
class Origin:
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"

    def of_text(self, text: str) -> "Origin":
        """Where this text starts as a string literal in the same file, or `self` if it is not found there."""
        try:
            tree = ast.parse(Path(self.file).read_bytes())
        except (OSError, SyntaxError, ValueError):
            return self
        for node in ast.walk(tree):
            if isinstance(node, ast.Constant) and node.value == text and node.end_lineno:
                # Counted from the end, because a backslash after the opening quotes hides a line.
                return Origin(self.file, max(node.lineno, node.end_lineno - text.count("\n")))
        return self


@functools.cache
def is_users(file: str) -> bool:
    """Whether a file is neither ours, nor Python's, nor an installed package's, nor torch.compile's."""
    places = (Path(file), Path(file).resolve())
    if {"site-packages", "dist-packages", "torchinductor"} & set(places[0].parts):
        return False
    return places[0].is_file() and not any(p.is_relative_to(home) for p in places for home in _NOT_THE_USERS)


def users_lines(most: int | None = None) -> list[Origin]:
    """The user's part of the present stack, the innermost first."""
    frames = ((frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(sys._getframe()))
    return list(itertools.islice((Origin(*frame) for frame in frames if is_users(frame[0])), most))


def constructor_call() -> Origin:
    """The line that is constructing a dataclass. It works only as a field's `default_factory`."""
    frame = inspect.currentframe()
    assert frame and frame.f_back and frame.f_back.f_back
    caller = frame.f_back.f_back
    return Origin(caller.f_code.co_filename, caller.f_lineno)


@contextmanager
def blamed_on(origin: Origin, *other_files: str) -> Iterator[None]:
    """Turns any exception into a `DefinitionError` at the last line of these files in its traceback."""
    try:
        yield
    except AblationError:
        raise
    except (Exception, SystemExit) as error:
        files = {origin.file, *other_files}
        where, cause = origin, str(error)
        for frame in traceback.extract_tb(error.__traceback__):
            if frame.filename in files and frame.lineno:
                where = Origin(frame.filename, frame.lineno)
        if isinstance(error, SyntaxError) and error.filename in files:
            where, cause = Origin(error.filename, error.lineno or 1), error.msg
        raise DefinitionError(f"{where}: {type(error).__name__}: {cause}") from error
