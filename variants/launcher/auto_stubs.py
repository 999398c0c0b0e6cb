"""`--stub auto`: stubs a missing module, or skips a failed statement, if the error would end the run.

A stub goes only to the import statement that failed, and never into `sys.modules`. So an optional import, or
a probe with `find_spec`, still finds the package missing.
"""

from __future__ import annotations

import ast
import builtins
import contextlib
import dis
import importlib
import importlib.util
import re
import sys
import traceback
from collections.abc import Collection, Iterator, Mapping, Sequence
from importlib.machinery import SourceFileLoader
from types import CodeType, FrameType, ModuleType
from typing import Any
from unittest import mock

from variants.launcher import statements
from variants.launcher.importing import error_line
from variants.launcher.options import Skipped, Stubbed
from variants.launcher.stubs import Stub, given_or_stub, is_never_stubbed, make_stub
from variants.origin import OUR_PACKAGES, is_users

_IMPORT_STATEMENT = dis.opmap["IMPORT_NAME"]
# What differs between processes in one error: the folders of an absolute path, and an object's address.
_VARIES_BY_PROCESS = re.compile(r"(?<![\w.])/[^\s'\":]*/| at 0x\w+")


class AutoStubs:
    """Hooks Python's imports while `active`. `given` has the VALUE of each --stub NAME=VALUE, by NAME.

    `withheld` has the paths that only another version of a diff has. They get no stub, so that a cell which
    needs one of them fails.
    """

    def __init__(self, given: Mapping[str, str], withheld: Collection[str] = ()) -> None:
        self._given = given
        self._withheld = tuple(f"/{path}" for path in withheld)
        self._stubs: dict[str, Stub] = {}  # by the missing module's name
        self._skipped: list[Skipped] = []
        self._import, self._import_module = builtins.__import__, importlib.import_module
        self._execute = SourceFileLoader.exec_module

    def so_far(self) -> Stubbed:
        return Stubbed(frozenset(self._stubs), tuple(self._skipped))

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        with (
            mock.patch.object(builtins, "__import__", self._import_statement),
            mock.patch.object(importlib, "import_module", self._import_by_name),
            mock.patch.object(SourceFileLoader, "exec_module", lambda *both: self._run_module(*both)),
        ):
            yield

    def _import_statement(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        if not globals or is_never_stubbed(str(globals.get("__name__"))):
            return self._import(name, globals, locals, fromlist, level)
        try:
            module = self._import(name, globals, locals, fromlist, level)
        except ModuleNotFoundError as error:
            whole = importlib.util.resolve_name("." * level + name, globals.get("__package__"))
            if not (_called_by_import_statement() and self._stub_missing(whole, error)):
                raise
            module = self._module(whole)
            if not fromlist:
                return self._module(whole.partition(".")[0])
        for each in fromlist or ():
            self._stub_imported_name(module, each, str(globals.get("__file__")))
        return module

    def _import_by_name(self, name: str, package: str | None = None) -> ModuleType:
        try:
            return self._import_module(name, package)
        except ModuleNotFoundError as error:
            whole = importlib.util.resolve_name(name, package)
            if is_never_stubbed(str(sys._getframe(1).f_globals.get("__name__"))):
                raise
            if not self._stub_missing(whole, error):
                raise
            return self._module(whole)

    def _module(self, name: str) -> Any:
        if sys.modules.get(name) is not None:
            return sys.modules[name]
        parent, _, last = name.rpartition(".")
        if not parent:
            return self._stubs[name]
        package = self._module(parent)
        # A stub's attribute `triton` is Triton itself, but the module vllm_ascend.ops.triton is not.
        if isinstance(package, Stub) and not isinstance(vars(package).get(last), Stub):
            setattr(package, last, make_stub(name, self._given, package.__reason__))
        return getattr(package, last)

    def _stub_missing(self, wanted: str, error: ImportError) -> bool:
        """Stubs the module that the error names, if that is allowed. Returns whether it now has a stub."""
        missing = error.name or ""
        parent, _, last = missing.rpartition(".")
        package = sys.modules.get(parent)
        if not f"{wanted}.".startswith(f"{missing}."):  # `wanted` exists, and an import in it failed
            return False
        can_exist = hasattr(package, "__path__") if parent else not is_never_stubbed(missing)
        if not can_exist:
            return False
        place = f".{missing}".replace(".", "/")
        if any(path.endswith((place, f"{place}.py")) for path in self._withheld):
            return False
        if statements.would_be_caught(error, _stack()):
            return False
        if missing not in self._stubs:
            # In the user's own package the name may be a typo. With a cause, calling the stub is an error.
            cause = error_line(error) if package and _is_users_package(package) else ""
            self._stubs[missing] = make_stub(missing, self._given, cause)
        if package:
            setattr(package, last, self._stubs[missing])
        return True

    def _stub_imported_name(self, module: ModuleType, name: str, file: str) -> None:
        """Stubs `name` for `from module import name`, if it is missing and may be a submodule.

        Python looks the name up only after `__import__` has returned, so that error would never reach us.
        """
        whole = f"{getattr(module, '__name__', '')}.{name}"
        if name == "*" or whole in sys.modules:
            return
        if isinstance(module, Stub):
            if not hasattr(module, name):  # such as __version__
                setattr(module, name, given_or_stub(whole, self._given, module.__reason__))
        elif whole in self._stubs or (hasattr(module, "__path__") and not hasattr(module, name)):
            error = ImportError(f"cannot import name {name!r} from {module.__name__!r}", name=whole)
            may_be_stubbed = _called_by_import_statement() and statements.may_be_a_module(name, file)
            if not (may_be_stubbed and self._stub_missing(whole, error)) and whole in self._stubs:
                raise error

    def _run_module(self, loader: SourceFileLoader, module: ModuleType) -> None:
        """Runs a module's code. If a statement fails and may be skipped, goes on with the next one."""
        rest = None
        while True:
            try:
                return exec(rest, vars(module)) if rest else self._execute(loader, module)
            except Exception as error:
                failed = _statement_to_skip(module, error)
                if not failed or f"/{getattr(error, 'filename', '')}".endswith(self._withheld):
                    raise
                self._skip(module, failed, error)
                rest = _code_after(failed, loader.path)

    def _skip(self, module: ModuleType, statement: ast.stmt, error: Exception) -> None:
        """Notes a skipped statement, and stubs the names that it defines, since any old values are stale."""
        file = module.__name__.replace(".", "/") + ("/__init__.py" if hasattr(module, "__path__") else ".py")
        skipped = Skipped(
            file,
            statement.lineno,
            _VARIES_BY_PROCESS.sub("", error_line(error)),
            _caused_by_missing_dependency(error),
        )
        self._skipped.append(skipped)
        cause = f"{file}:{statement.lineno} failed with {skipped.error}"
        for name in statements.names_defined(statement):
            own = f"{module.__name__}.{name}"
            if name != "*" and own not in sys.modules and name != module.__name__.partition(".")[0]:
                setattr(module, name, given_or_stub(own, self._given, cause))


def _stack() -> Sequence[FrameType]:
    """The call stack without our own frames, the innermost first."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    return [each for each in frames if str(each.f_globals.get("__name__")).split(".")[0] not in OUR_PACKAGES]


def _called_by_import_statement() -> bool:
    """False if a compiled extension called `__import__`. No source shows which errors that would catch."""
    frame = _stack()[0]
    return frame.f_code.co_code[frame.f_lasti] == _IMPORT_STATEMENT


def _is_users_package(package: ModuleType) -> bool:
    file = vars(package).get("__file__")
    return is_users(file) if file else not is_never_stubbed(package.__name__)


def _caused_by_missing_dependency(error: Exception) -> bool:
    """Whether a missing library or package caused it, rather than the code itself."""
    if isinstance(error, ImportError):
        return str(error.path).endswith(".so") and "cannot import name" not in str(error)
    names_a_stub = re.search(r"\bstub[ ,]", str(error))  # our message, or a stub's type in Python's
    return isinstance(error, OSError) or bool(names_a_stub)


def _is_a_mistake(error: Exception) -> bool:
    """Whether the error is a bug, which the code would also have with a card and every package installed.

    A circular import does not count, since it may work when the package's modules are imported in another
    order.
    """
    if isinstance(error, ImportError):
        is_circular = any(frame.f_globals.get("__name__") == error.name for frame in _stack())
        return not (is_circular or _caused_by_missing_dependency(error))
    return isinstance(error, SyntaxError | NameError)


def _statement_to_skip(module: ModuleType, error: Exception) -> ast.stmt | None:
    """The top-level statement that raised the error, if it may be skipped.

    In an `__init__.py`, any statement may be. In another file, it must only define names, and have failed for
    lack of a library or package.
    """
    lines = [
        line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_globals is vars(module)
    ]
    if _is_a_mistake(error) or not lines or is_never_stubbed(module.__name__):
        return None
    body = statements.syntax_of(str(module.__file__)).body
    failed = next((each for each in body if statements.last_line(each) >= lines[0]), None)
    if not failed or statements.would_be_caught(error, _stack()):
        return None
    if hasattr(module, "__path__") or (
        _caused_by_missing_dependency(error) and statements.only_defines(failed)
    ):
        return failed
    return None


def _code_after(statement: ast.stmt, file: str) -> CodeType:
    body = statements.syntax_of(file).body
    futures = [each for each in body if isinstance(each, ast.ImportFrom) and each.module == "__future__"]
    rest = ast.Module([*futures, *body[body.index(statement) + 1 :]], [])
    return compile(rest, file, "exec", dont_inherit=True)
