"""A kernel and what it needs, cut from a file that may also import torch or launch things. Nothing is run."""

from __future__ import annotations

import ast
import importlib.util
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from variants.errors import InputError

_MAX_BYTES = 2 << 20
_STANDARD_IMPORTS = {"triton": "import triton", "tl": "import triton.language as tl"}


@dataclass(frozen=True)
class Excerpt:
    """`source` has the file's own line numbers. A parameter maps to its default's text, if it has one."""

    kernel: str
    source: str
    parameters: dict[str, str | None]


def read_excerpt(path: Path, kernel: str) -> Excerpt:
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise InputError(f"{path} is larger than the limit of {_MAX_BYTES >> 20} MiB for a source file.")
        text = importlib.util.decode_source(path.read_bytes())
        module = ast.parse(text)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (SyntaxError, ValueError) as error:
        raise InputError(f"{path} is not valid Python in UTF-8: {error}.") from None
    kernels = {node.name: node for node in module.body if isinstance(node, ast.FunctionDef) and _jit(node)}
    if not kernel and len(kernels) == 1:
        (kernel,) = kernels
    if kernel not in kernels:
        wanted = f"no @triton.jit function {kernel!r}" if kernel else "no single @triton.jit function"
        choice = f"Write FILE.py:KERNEL with one of {', '.join(kernels)}" if kernels else "It has none"
        raise InputError(f"{path} has {wanted} at its top level. {choice}.")

    lines = text.split("\n")
    kept = [""] * len(lines)
    for statement in _needed(module, kernel):
        spans = [*(_jit(statement) or getattr(statement, "decorator_list", [])), statement]
        for span in spans:
            kept[span.lineno - 1 : span.end_lineno] = lines[span.lineno - 1 : span.end_lineno]
        # Projects such as vLLM hand Triton on through a module of their own.
        if isinstance(statement, ast.ImportFrom) and not (statement.module or "").startswith("triton"):
            standard = [_STANDARD_IMPORTS[name] for name in _defined(statement) if name in _STANDARD_IMPORTS]
            if standard:
                blank = [""] * ((statement.end_lineno or 0) - statement.lineno)
                kept[statement.lineno - 1 : statement.end_lineno] = ["; ".join(standard), *blank]
    signature = kernels[kernel].args
    defaults = [None] * (len(signature.args) - len(signature.defaults)) + list(
        map(ast.unparse, signature.defaults)
    )
    parameters = {parameter.arg: default for parameter, default in zip(signature.args, defaults, strict=True)}
    return Excerpt(kernel, "\n".join(kept), parameters)


def _jit(statement: ast.stmt) -> list[ast.expr]:
    """Its `jit` decorator. Others, such as `autotune`, choose arguments that the user now gives."""
    decorators = statement.decorator_list if isinstance(statement, ast.FunctionDef) else []
    return [node for node in decorators if ast.unparse(node).partition("(")[0].rpartition(".")[2] == "jit"]


def _defined(statement: ast.AST) -> Iterator[str]:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        yield statement.name
    elif isinstance(statement, ast.alias):
        yield statement.asname or statement.name.partition(".")[0]
    elif isinstance(statement, ast.Name) and isinstance(statement.ctx, ast.Store):
        yield statement.id
    elif not (isinstance(statement, ast.If) and "__name__" in ast.unparse(statement.test)):
        for child in ast.iter_child_nodes(statement):
            yield from _defined(child)


def _used(statement: ast.stmt) -> set[str]:
    parts: list[ast.AST] = [statement]
    own: set[str] = set()
    if isinstance(statement, ast.FunctionDef):
        parts = [*_jit(statement), statement.args, *statement.body]
        own = {parameter.arg for parameter in statement.args.args}
        own |= {name for inner in statement.body for name in _defined(inner)}
    return {node.id for part in parts for node in ast.walk(part) if isinstance(node, ast.Name)} - own


def _needed(module: ast.Module, kernel: str) -> list[ast.stmt]:
    defined = {statement: set(_defined(statement)) for statement in module.body}
    names: set[str] = {kernel}
    needed: list[ast.stmt] = []
    while new := [each for each in module.body if each not in needed and defined[each] & names]:
        needed += new
        names.update(*map(_used, new))
    return needed
