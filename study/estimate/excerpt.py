"""Takes one kernel out of a file. Only the statements that it needs are run, so nothing is launched."""

from __future__ import annotations

import ast
import importlib
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

from variants.errors import DefinitionError, InputError
from variants.launcher.jitted import Jitted
from variants.launcher.source import parameter_name, write_module
from variants.launcher.stand_in import standing_in
from variants.launcher.stubs import is_never_stubbed, stubbing
from variants.origin import Origin, blamed_on

_MAX_BYTES = 2 << 20
_STANDARD_NAMES = {"triton": "triton", "tl": "triton.language"}


@dataclass(frozen=True)
class Excerpt:
    """One kernel, as a module that stands alone.

    `source` keeps the file's line numbers. `parameters` maps each name to its default's text, or to None.
    """

    kernel: str
    source: str
    parameters: dict[str, str | None]


def _parsed(path: Path) -> ast.Module:
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise InputError(f"{path} is larger than the limit of {_MAX_BYTES >> 20} MiB for a source file.")
        return ast.parse(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (SyntaxError, ValueError) as error:
        raise InputError(f"{path} is not valid Python in UTF-8: {error}.") from None


def is_kernel(path: Path, name: str) -> bool:
    return any(_jit_decorators(node) and getattr(node, "name", "") == name for node in _parsed(path).body)


def read_excerpt(path: Path, kernel: str) -> Excerpt:
    module = _parsed(path)
    kernels = {
        node.name: node for node in module.body if isinstance(node, ast.FunctionDef) and _jit_decorators(node)
    }
    if not kernel and len(kernels) == 1:
        (kernel,) = kernels
    if kernel not in kernels:
        wanted = f"no @triton.jit function {kernel!r}" if kernel else "no single @triton.jit function"
        choice = f"Write FILE.py:KERNEL with one of {', '.join(kernels)}" if kernels else "It has none"
        raise InputError(f"{path} has {wanted} at its top level. {choice}.")

    jitted, source = _load_kernel(path, ast.Module(_needed_statements(module, kernel), []), kernels[kernel])
    signature = kernels[kernel].args
    defaults = [None] * (len(signature.args) - len(signature.defaults)) + list(
        map(ast.unparse, signature.defaults)
    )
    names = [parameter_name(jitted, parameter.arg) for parameter in signature.args]
    return Excerpt(kernel, source, dict(zip(names, defaults, strict=True)))


def _load_kernel(
    path: Path, needed: ast.Module, kernel: ast.FunctionDef, missing: tuple[str, ...] = ()
) -> tuple[Jitted, str]:
    """Runs the needed statements, and returns the kernel with its source as a module that stands alone.

    A package that turns out to be missing becomes a stub, since many projects import Triton's names
    through modules of their own.
    """
    try:
        with standing_in("", 0), stubbing(missing):
            jitted = _run(path, needed, kernel)
            return jitted, write_module(jitted)
    except DefinitionError as error:
        module = error.__cause__.name if isinstance(error.__cause__, ModuleNotFoundError) else None
        if module and module not in missing and not is_never_stubbed(module):
            return _load_kernel(path, needed, kernel, (*missing, module))
        if missing and "--stub" in str(error):
            raise DefinitionError(
                f"{error} Only a launcher takes --stub. For the kernel alone, install "
                f"{' and '.join(missing)}, or add the folder that has it to PYTHONPATH."
            ) from None
        raise


def _run(path: Path, needed: ast.Module, kernel: ast.FunctionDef) -> Jitted:
    namespace: dict[str, Any] = {"__name__": path.stem, "__file__": str(path)}
    namespace |= {name: importlib.import_module(home) for name, home in _STANDARD_NAMES.items()}
    with (
        mock.patch.object(sys, "path", [str(path.parent), *sys.path]),
        blamed_on(Origin(str(path), kernel.lineno)),
    ):
        exec(compile(needed, str(path), "exec"), namespace)
    jitted = namespace[kernel.name]
    if not isinstance(jitted, Jitted):
        raise InputError(f"{path} binds {kernel.name} to something else. Name a @triton.jit function.")
    return jitted


def _jit_decorators(statement: ast.stmt) -> list[ast.expr]:
    """Its `jit` decorator, if any. `autotune` and the like are dropped, since --arg gives their values."""
    decorators = statement.decorator_list if isinstance(statement, ast.FunctionDef) else []
    return [node for node in decorators if ast.unparse(node).partition("(")[0].rpartition(".")[2] == "jit"]


def _names_defined(statement: ast.AST) -> Iterator[str]:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        yield statement.name
    elif isinstance(statement, ast.alias):
        yield statement.asname or statement.name.partition(".")[0]
    elif isinstance(statement, ast.Name) and isinstance(statement.ctx, ast.Store):
        yield statement.id
    elif not (isinstance(statement, ast.If) and "__name__" in ast.unparse(statement.test)):
        for child in ast.iter_child_nodes(statement):
            yield from _names_defined(child)


def _names_used(statement: ast.stmt) -> set[str]:
    parts: list[ast.AST] = [statement]
    own: set[str] = set()
    if isinstance(statement, ast.FunctionDef):
        parts = [*_jit_decorators(statement), statement.args, *statement.body]
        own = {parameter.arg for parameter in statement.args.args}
        own |= {name for inner in statement.body for name in _names_defined(inner)}
    return {node.id for part in parts for node in ast.walk(part) if isinstance(node, ast.Name)} - own


def _needed_statements(module: ast.Module, kernel: str) -> list[ast.stmt]:
    defined = {statement: set(_names_defined(statement)) for statement in module.body}
    names: set[str] = {kernel}
    needed: list[ast.stmt] = []
    while new := [each for each in module.body if each not in needed and defined[each] & names]:
        needed += new
        names.update(*map(_names_used, new))
    for statement in list(needed):
        if isinstance(statement, ast.FunctionDef):
            statement.decorator_list = _jit_decorators(statement) or statement.decorator_list
        elif isinstance(statement, ast.Import | ast.ImportFrom):
            # `triton` and `tl` are always supplied, whichever module the file imports them from.
            wanted = names - _STANDARD_NAMES.keys()
            statement.names = [each for each in statement.names if wanted.intersection(_names_defined(each))]
            if not statement.names:
                needed.remove(statement)
    return sorted(needed, key=module.body.index)
