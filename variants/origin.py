"""Where a toggle or family was written, so that a mistake is reported at its author's line."""

import ast
import inspect
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from variants.errors import AblationError, DefinitionError


@dataclass(frozen=True)
class Origin:
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"

    def of_text(self, text: str) -> "Origin":
        """Where this string literal starts in the same file; here, if it was not written as one."""
        try:
            tree = ast.parse(Path(self.file).read_bytes())
        except (OSError, SyntaxError, ValueError):
            return self
        for node in ast.walk(tree):
            if isinstance(node, ast.Constant) and node.value == text and node.end_lineno:
                # Counted from the end, because a backslash after the opening quotes hides a line.
                return Origin(self.file, max(node.lineno, node.end_lineno - text.count("\n")))
        return self


def constructor_call() -> Origin:
    """As a dataclass field's default factory: the line that is making the instance."""
    frame = inspect.currentframe()
    assert frame and frame.f_back and frame.f_back.f_back
    caller = frame.f_back.f_back
    return Origin(caller.f_code.co_filename, caller.f_lineno)


@contextmanager
def blamed_on(origin: Origin, *other_files: str) -> Iterator[None]:
    """Turn a crash in an author's code into an error at the deepest line of theirs that it passed."""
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
