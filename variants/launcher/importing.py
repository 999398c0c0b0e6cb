"""Importing the user's file as `python FILE` would, and finding their line in an error."""

import builtins
import importlib
import inspect
import itertools
import sys
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from variants.errors import AblationError, DefinitionError, InputError
from variants.family.loading import run_file
from variants.launcher.launches import intercepting
from variants.launcher.options import AUTO
from variants.launcher.watching import TooLarge
from variants.origin import OUR_HOME, OUR_PACKAGES, Origin, is_users

_USERS_PARENT = "ablate_user"  # a user's own `study`, say, is imported as ablate_user.study


class UserCode:
    """The user's functions, each named as FILE.py:FUNCTION. `stubs` are as --stub gave them."""

    def __init__(self, stubs: Sequence[str] = ()) -> None:
        self._stubs = stubs
        self._modules: dict[Path, ModuleType] = {}
        self._imported_before = set(sys.modules)

    def function(self, text: str) -> Callable[..., Any]:
        file, colon, name = text.rpartition(":")
        path = Path(file if colon else name)
        if path.resolve() not in self._modules:
            self._modules[path.resolve()] = _import_or_explain(path, self._stubs)
        module = self._modules[path.resolve()]
        found = vars(module).get(name) if colon else None
        if hasattr(found, "arg_names"):
            raise InputError(
                f"{name} is the kernel itself. Name a function that makes its tensors on `device`, and "
                "returns a function that launches it: see docs/your-kernel.md."
            )
        if not callable(found) or not hasattr(found, "__name__"):
            own = [
                each
                for each, value in vars(module).items()
                if inspect.isfunction(value) and value.__module__ == module.__name__
            ]
            problem = f"{path} has no function {name!r}" if colon else f"Name a function of {path}"
            raise InputError(
                f"{problem}: write {path}:FUNCTION. It has {', '.join(own) or 'no plain function'}."
            )
        return found

    def imported(self) -> set[Path]:
        """The Python files that have been imported since this object was made."""
        new = sys.modules.keys() - self._imported_before
        files = (str(getattr(sys.modules[name], "__dict__", {}).get("__file__")) for name in new)
        return {Path(file).resolve() for file in files if file.endswith(".py")}


def _import_or_explain(path: Path, stubs: Sequence[str]) -> ModuleType:
    launches: list[object] = []
    try:
        with intercepting(launches.append):  # launches made on import are not run
            return _import_file(path)
    except (Exception, SystemExit) as error:
        cause = error.__cause__ if isinstance(error, AblationError) else error
        if cause is None:
            raise
        fix = import_advice(cause, stubs) or "The file must import without an error"
        if launches or isinstance(cause, TooLarge | SystemExit):
            fix = 'Put what the file runs by itself under `if __name__ == "__main__":`'
        where = deepest_line(cause, Origin(str(path), 1))
        raise DefinitionError(f"{where}: {error_line(cause)}. {fix}.") from cause


def import_advice(error: BaseException, stubs: Sequence[str]) -> str:
    """The fix for a failed import, or for an error in a package's `__init__.py`. Otherwise empty."""
    if isinstance(error, ModuleNotFoundError):
        without = "" if AUTO in stubs else f". To do without it, add --stub {AUTO}"
        return f"Install or build it, or add its folder to PYTHONPATH{without}"
    frames = traceback.extract_tb(error.__traceback__)
    in_package = any(each.name == "<module>" and each.filename.endswith("__init__.py") for each in frames)
    if AUTO not in stubs and (in_package or isinstance(error, ImportError)):
        return f"If that is for want of a build, a package or a card, add --stub {AUTO}"
    return ""


def _import_file(path: Path) -> ModuleType:
    """Imports the file. Its imports are looked for above its package, in the current folder and beside it."""
    home = path.resolve().parent
    packages = list(itertools.takewhile(lambda each: (each / "__init__.py").exists(), (home, *home.parents)))
    sys.path[:0] = [str(packages[-1].parent if packages else home), str(Path.cwd())]
    sys.path.append(str(home))
    taken = _make_room_for_names_like_ours()
    names = [*(package.name for package in reversed(packages)), path.stem]
    if packages and path.is_file() and all(map(str.isidentifier, names)):
        return importlib.import_module(".".join([_USERS_PARENT, *names] if names[0] in taken else names))
    return run_file(path)


def _make_room_for_names_like_ours() -> set[str]:
    """Lets the user have packages with the same names as ours, and returns those names.

    If they have a `study`, `import study` gives theirs in their files, and ours in ours.
    """
    folders = [Path(folder) for folder in sys.path if Path(folder).resolve() != OUR_HOME]
    taken = {
        name
        for name, folder in itertools.product(OUR_PACKAGES, folders)
        if (folder / f"{name}.py").is_file() or any((folder / name).glob("*.py"))
    }
    if not taken:
        return taken
    sys.modules.setdefault(_USERS_PARENT, ModuleType(_USERS_PARENT)).__path__ = list(map(str, folders))
    usual = builtins.__import__

    def import_name(
        name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        top = name.partition(".")[0]
        if level or top not in taken or not is_users(str((globals or {}).get("__file__"))):
            return usual(name, globals, locals, fromlist, level)
        module = usual(f"{_USERS_PARENT}.{name}", globals, locals, fromlist)
        return module if fromlist else sys.modules[f"{_USERS_PARENT}.{top}"]

    builtins.__import__ = import_name
    return taken


def origin_of(function: Any) -> Origin:
    function = inspect.unwrap(getattr(function, "func", function))
    code = getattr(function, "__code__", None)
    return Origin(code.co_filename, code.co_firstlineno) if code else Origin(repr(function), 1)


def raised_by_user(error: BaseException) -> bool:
    """Whether a `raise` in the user's code made it. torch raises NotImplementedError too."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return is_users(frame.filename) and "raise" in (frame.line or "")


def deepest_line(error: BaseException, otherwise: Origin) -> Origin:
    """The last line of the user's code in the error's traceback."""
    if isinstance(error, SyntaxError) and error.filename:
        return Origin(error.filename, error.lineno or 1)
    frames = [each for each in traceback.extract_tb(error.__traceback__) if is_users(each.filename)]
    return Origin(frames[-1].filename, frames[-1].lineno or 1) if frames else otherwise


def error_line(error: BaseException) -> str:
    """The error's type and message, on one line."""
    text = " ".join((error.msg if isinstance(error, SyntaxError) else str(error)).split())
    return f"{type(error).__name__}: {text[:500]}".rstrip(".: ")
