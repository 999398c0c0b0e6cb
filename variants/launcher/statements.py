"""What the source of an importing file says: whether it expects an error, and how it uses a name."""

import ast
import functools
import linecache
from collections.abc import Iterator, Sequence
from types import FrameType

from variants.origin import is_users


@functools.cache
def syntax_of(file: str) -> ast.Module:
    """The file's syntax tree, which is empty if the file has no source that parses."""
    try:
        return ast.parse("".join(linecache.getlines(file)))
    except SyntaxError:
        return ast.Module([], [])


def would_be_caught(error: BaseException, stack: Sequence[FrameType]) -> bool:
    """Whether the stack's code would catch the error and go on, as around an optional import.

    `stack` has the innermost frame first. Frames outside the user's outermost one do not count.
    """
    kinds = {kind.__name__ for kind in type(error).__mro__}
    users = [place for place, frame in enumerate(stack) if is_users(frame.f_code.co_filename)]
    if not users:  # none of the user's code led to this import, so leave its error alone
        return True
    for frame in stack[: users[-1] + 1]:
        for guard in _guards(frame):
            if isinstance(guard, ast.With):
                names = [_names_in(item.context_expr) for item in guard.items]
                if any("suppress" in each and kinds & each for each in names):
                    return True
                continue
            matching = (each for each in guard.handlers if not each.type or kinds & _names_in(each.type))
            if (handler := next(matching, None)) and not isinstance(handler.body[-1], ast.Raise):
                return True
    return False


def _guards(frame: FrameType) -> Iterator[ast.Try | ast.With]:
    """The `try` and `with` statements of the frame's function that enclose its current line."""
    if getattr(frame.f_code, "co_exceptiontable", None) == b"":  # no handlers, so no need to parse the file
        return
    for guard in _every_guard(frame.f_code.co_filename):
        is_own = guard.lineno >= frame.f_code.co_firstlineno
        if is_own and guard.body[0].lineno <= frame.f_lineno <= last_line(guard.body[-1]):
            yield guard


@functools.cache
def _every_guard(file: str) -> list[ast.Try | ast.With]:
    return [node for node in _statements_in(syntax_of(file)) if isinstance(node, ast.Try | ast.With)]


def _statements_in(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.expr):
            yield child
            yield from _statements_in(child)


def _names_in(expression: ast.expr) -> set[str]:
    return {getattr(node, "id", None) or getattr(node, "attr", "") for node in ast.walk(expression)}


def last_line(statement: ast.stmt) -> int:
    return statement.end_lineno or statement.lineno


def may_be_a_module(name: str, file: str) -> bool:
    """Whether the file uses a name from a `from` import only as `name.attribute`, as it would a module."""
    nodes = list(ast.walk(syntax_of(file)))
    own = {node.asname or name for node in nodes if isinstance(node, ast.alias) and node.name == name}
    owners = {node.value for node in nodes if isinstance(node, ast.Attribute)}
    for node in nodes:
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("getattr", "hasattr"):
            owners.update(node.args[:1])
    return all(node in owners for node in nodes if isinstance(node, ast.Name) and node.id in own)


def names_defined(statement: ast.AST) -> Iterator[str]:
    """The names that a top-level statement binds."""
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        yield statement.name
    elif isinstance(statement, ast.alias):
        yield statement.asname or statement.name.partition(".")[0]
    elif isinstance(statement, ast.Name) and isinstance(statement.ctx, ast.Store):
        yield statement.id
    elif not isinstance(statement, ast.comprehension):
        for child in ast.iter_child_nodes(statement):
            yield from names_defined(child)


def only_defines(statement: ast.stmt) -> bool:
    """Whether the statement only binds names, and assigns to no attribute or item of another object."""
    if isinstance(statement, ast.If):
        return all(map(only_defines, (*statement.body, *statement.orelse)))
    if isinstance(statement, ast.Assign | ast.AnnAssign):
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        parts = (node for target in targets for node in ast.walk(target))
        return not any(isinstance(node, ast.Attribute | ast.Subscript) for node in parts)
    return isinstance(statement, ast.FunctionDef | ast.ClassDef | ast.Import | ast.ImportFrom)
