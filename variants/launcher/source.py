"""A kernel as a module that stands alone: its own text, with the functions and constants that it uses."""

from __future__ import annotations

import ast
import inspect
import itertools
import math
import numbers
import re
import sys
import textwrap
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from variants.errors import DefinitionError
from variants.launcher.jitted import Jitted, layers
from variants.launcher.stand_in import Symbol, unwrapped
from variants.launcher.stubs import Stub
from variants.origin import Origin
from variants.plan import Scalar

# A plan passes every argument by name, and Triton's launch takes these names for itself.
_LAUNCH_WORDS = {"self", "grid", "warmup", "debug", "device", "device_type", "stream"}
_IMPORTABLE = {"triton", "torch", "numpy", *sys.stdlib_module_names}
_TRITON, _LANGUAGE = "triton", "triton.language"

_Edit = tuple[int, int, str]  # from and to which byte of a function's text, and what replaces that


class Unwritable(Exception):
    """A value that cannot be written as source code."""


@dataclass(frozen=True)
class _Function:
    file: str
    line: int  # of its `def`
    decorators: list[str]
    text: str


def parameter_name(kernel: Jitted, name: str) -> str:
    """The parameter's name in the written module. One that Triton's launch reserves gains an underscore."""
    while name in _LAUNCH_WORDS or (
        name[:-1] in _LAUNCH_WORDS and name in kernel.base_fn.__code__.co_varnames
    ):
        name += "_"
    return name


def write_module(
    kernel: Jitted, bound: Mapping[str, Any] | None = None, constants: Collection[str] = ()
) -> str:
    """The source of a module that defines the kernel, and imports none of the user's code.

    Functions of the kernel's own file keep their line numbers, so a compiler's message names the user's line.
    `bound` holds arguments that are not plain data, such as a type or a function; the module supplies them.
    `constants` are parameters to annotate as `tl.constexpr`.
    """
    return _Module(layers(kernel)[-1], bound or {}, constants).text()


class _Module:
    def __init__(self, kernel: Jitted, bound: Mapping[str, Any], constants: Collection[str]) -> None:
        self._kernel, self._bound, self._annotated = kernel, bound, constants
        self._meanings: dict[str, object] = {kernel.__name__: kernel}
        self._imports: list[str] = []
        self._constants: list[str] = []
        self._functions: list[_Function] = []
        self._locals: set[str] = set()
        launched = self._add_function(kernel.__name__, kernel, launched=True)
        if bound:
            pairs = ", ".join(
                f"{name!r}: lambda _: {self._as_source(value)}" for name, value in bound.items()
            )
            launched.decorators.insert(0, f"@{self._imported(_TRITON, _TRITON)}.heuristics({{{pairs}}})")

    def text(self) -> str:
        home = self._kernel.fn.__code__.co_filename
        functions = sorted(self._functions, key=lambda each: (each.file != home, each.file, each.line))
        header = [*sorted(self._imports, key=lambda line: (line.startswith("from"), line)), *self._constants]
        room = functions[0].line - len(functions[0].decorators) - 1
        lines = header if len(header) <= room else ["; ".join(header)]
        for function in functions:
            above = function.decorators
            if function.file == home:
                lines += [""] * (function.line - len(above) - 1 - len(lines))
            else:
                above = ["", "", f"# From {Path(function.file).name!r}, line {function.line}.", *above]
            lines += [*above, *function.text.split("\n")]
        return "\n".join(lines) + "\n"

    def _add_function(self, name: str, kernel: Jitted, launched: bool = False) -> _Function:
        file = kernel.fn.__code__.co_filename
        try:
            lines, first = inspect.getsourcelines(kernel.fn)
            text = textwrap.dedent("".join(lines)).rstrip().encode()
            tree = ast.parse(text).body[0]
        except (OSError, SyntaxError):
            raise DefinitionError(f"The source of {name} cannot be read. Define it in a .py file.") from None
        assert isinstance(tree, ast.FunctionDef)
        starts = [0, *itertools.accumulate(map(len, text.splitlines(keepends=True)))]
        start = starts[tree.lineno - 1]
        edits: list[_Edit] = []
        for node, replacement in self._replacements(kernel, tree, launched, first):
            begin = starts[node.lineno - 1] + node.col_offset
            end = starts[node.end_lineno - 1] + node.end_col_offset
            edits.append(
                (begin, begin + len(node.arg.encode()) if isinstance(node, ast.arg) else end, replacement)
            )
        for begin, end, replacement in sorted(edits, reverse=True):
            text = text[:begin] + replacement.encode() + text[end:]
        settings = ", ".join(
            f"{key}={self._as_source(value)}" for key, value in kernel.settings.items() if not callable(value)
        )
        decorator = (
            f"@{self._imported(_TRITON, _TRITON)}.{kernel.decorator}{f'({settings})' if settings else ''}"
        )
        body = re.sub(r"def\s+\w+", f"def {name}", text[start:].decode(), count=1)
        self._functions.append(_Function(file, first + tree.lineno - 1, [decorator], body))
        return self._functions[-1]

    def _replacements(
        self, kernel: Jitted, tree: ast.FunctionDef, launched: bool, first_line: int
    ) -> Iterator[tuple[Any, str]]:
        """Each node of the function that the module must write differently, with its new text."""
        own = {
            node.id
            for node in ast.walk(tree)
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
        }
        own |= set(kernel.arg_names)
        self._locals |= own
        renamed = {name: parameter_name(kernel, name) for name in kernel.arg_names} if launched else {}
        scope = {**kernel.fn.__globals__, **closure_of(kernel.fn)}
        defaults = dict(
            zip(reversed(tree.args.defaults), reversed(kernel.fn.__defaults__ or ()), strict=True)
        )
        pending: list[ast.AST] = [
            node for node in ast.iter_child_nodes(tree) if node not in tree.decorator_list
        ]
        while pending:
            node = pending.pop(0)
            root, *path = dotted_names(node) or [""]
            try:
                if node in defaults and not isinstance(node, ast.Constant):
                    # Write the default's value, since the scope of its expression may be gone. The launched
                    # kernel is passed every argument, so it needs no function as a default.
                    unused = launched and isinstance(defaults[node], Jitted)
                    yield node, "None" if unused else self._as_source(defaults[node])
                elif isinstance(node, ast.Name) and root in renamed:
                    yield node, renamed[root]
                elif root in renamed and path[0] in getattr(self._bound.get(renamed[root]), "_fields", ()):
                    # Triton 3.2 cannot read a named tuple's field, as later releases do.
                    yield node, self._reference(root, self._bound[renamed[root]], path)
                elif root in scope and root not in own:
                    yield node, self._reference(root, scope[root], path)
                elif isinstance(node, ast.arg) and launched and node.arg in self._annotated:
                    yield (
                        node,
                        renamed[node.arg] if node.annotation else f"{renamed[node.arg]}: {self._constexpr()}",
                    )
                    if node.annotation:
                        yield node.annotation, self._constexpr()
                else:
                    if isinstance(node, ast.arg) and node.arg in renamed:
                        yield node, renamed[node.arg]
                    if isinstance(node, ast.arg) and node.annotation and _is_foreign(node.annotation, scope):
                        yield node.annotation, repr(ast.unparse(node.annotation))
                        continue
                    pending += ast.iter_child_nodes(node)
            except Unwritable as error:
                where = Origin(kernel.fn.__code__.co_filename, first_line + getattr(node, "lineno", 1) - 1)
                raise DefinitionError(
                    f"{where}: {kernel.__name__} uses `{ast.unparse(node)}`, which is {error}. A kernel can "
                    "use Triton's names, constants, and functions that have @triton.jit."
                ) from None

    def _reference(self, name: str, value: Any, path: list[str]) -> str:
        """The module's text for a name from outside the function, which it imports or defines as needed.

        The user's modules cannot be imported there, so `ops.helper` becomes `ops_helper`.
        """
        while path and not _stands_alone(value) and hasattr(value, path[0]):
            name, value, path = f"{name}_{path[0]}", getattr(value, path[0]), path[1:]
        value = unwrapped(value)
        if dotted := _import_path(value):
            name = self._imported(name, dotted)
        elif isinstance(value, Jitted):
            name = self._function(name, value)
        else:
            spelled = self._as_source(value)
            name, new = self._name(name, spelled)
            if new:
                self._constants.append(f"{name} = {self._constexpr()}({spelled})")
        return ".".join([name, *path])

    def _as_source(self, value: Any) -> str:
        value = plain(value)
        if isinstance(value, float) and not math.isfinite(value):
            return f"float('{value}')"
        if value is None or type(value) in (bool, int, float, str):
            return repr(value)
        if isinstance(value, tuple | list):
            items = ", ".join(map(self._as_source, value))
            if hasattr(value, "_fields"):
                return f"{self._named_tuple(type(value))}({items})"
            if isinstance(value, list):
                return f"[{items}]"
            return f"({items},)" if len(value) == 1 else f"({items})"
        if dotted := _import_path(value):
            home, _, name = dotted.rpartition(".")
            return (
                f"{self._imported('tl', home)}.{name}" if home == _LANGUAGE else self._imported(name, dotted)
            )
        if isinstance(value, Jitted):
            return self._function(value.__name__, value)
        if isinstance(value, Symbol):
            raise Unwritable(f"the result of {value.__name__}, which the model does not have")
        if isinstance(value, Stub):
            cause = f" ({value.__reason__})" if value.__reason__ else ""
            raise Unwritable(f"a stub{cause}: give it a value with --stub {value.__name__}=VALUE")
        raise Unwritable(
            "a plain Python function" if inspect.isfunction(value) else f"a {type(value).__name__}"
        )

    def _constexpr(self) -> str:
        return f"{self._imported('tl', _LANGUAGE)}.constexpr"

    def _named_tuple(self, kind: Any) -> str:
        name, new = self._name(kind.__name__, kind)
        if new:
            maker = self._imported("namedtuple", "collections.namedtuple")
            self._constants.append(f"{name} = {maker}({name!r}, {kind._fields!r}, rename=True)")
        return name

    def _function(self, name: str, kernel: Jitted) -> str:
        name, new = self._name(name, kernel)
        if new:
            self._add_function(name, layers(kernel)[-1])
        return name

    def _imported(self, name: str, dotted: str) -> str:
        name, new = self._name(name, ("import", dotted))
        home, _, last = dotted.rpartition(".")
        if dotted in sys.modules or dotted == _LANGUAGE or not home:
            statement, bound = f"import {dotted}", dotted
        else:
            statement, bound = f"from {home} import {last}", last
        if new:
            self._imports.append(statement if name == bound else f"{statement} as {name}")
        return name

    def _name(self, wanted: str, meaning: object) -> tuple[str, bool]:
        """The name for this meaning, and whether it is new. Two files may use one name for two things."""
        others = (f"{wanted}_{number}" for number in itertools.count(2))
        names = itertools.chain([wanted], (name for name in others if name not in self._locals))
        name = next(name for name in names if self._meanings.get(name, meaning) == meaning)
        new = name not in self._meanings
        self._meanings[name] = meaning
        return name, new


def plain(value: Any) -> Any:
    """Python's own number for a `tl.constexpr`, a number of NumPy's or a member of an `IntEnum`."""
    value = unwrapped(value)
    if type(value).__module__ == "numpy" and not value.shape:
        return value.item()
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    return str.__str__(value) if isinstance(value, str) else value


def shown(value: Any) -> str:
    """The value as text that is the same in every process, so without a memory address."""
    value = plain(value)
    if isinstance(value, tuple | list):
        return f"({', '.join(map(shown, value))})"
    if isinstance(value, Scalar | None) or type(value).__module__.startswith("triton.language"):
        return str(value)
    return getattr(value, "__name__", type(value).__name__)


def closure_of(function: Any) -> dict[str, Any]:
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: cell.cell_contents for name, cell in cells}


def dotted_names(node: ast.AST) -> list[str]:
    """`a.b.c` as its three names, and nothing for any other expression."""
    if isinstance(node, ast.Attribute) and (before := dotted_names(node.value)):
        return [*before, node.attr]
    return [node.id] if isinstance(node, ast.Name) else []


def _is_foreign(annotation: ast.expr, scope: Mapping[str, Any]) -> bool:
    """Whether an annotation names something outside Triton, such as `torch.Tensor`. We import none."""
    names = [node.id for node in ast.walk(annotation) if isinstance(node, ast.Name) and node.id in scope]
    return any(not _import_path(scope[name]).startswith(_TRITON) for name in names)


def _stands_alone(value: Any) -> bool:
    return unwrapped(value) is not value or isinstance(value, Jitted) or bool(_import_path(value))


def _import_path(value: Any) -> str:
    """The dotted name by which the process that compiles can import this, if there is one."""
    if isinstance(value, ModuleType):
        path = value.__name__
        return (
            path
            if path.partition(".")[0] in _IMPORTABLE and not (isinstance(value, Symbol) and "(" in path)
            else ""
        )
    defined = value.base_fn if isinstance(value, Jitted) else value
    home, name = getattr(defined, "__module__", None) or "", getattr(defined, "__name__", "")
    if home.startswith(_LANGUAGE):  # find its public name, which a type's `__name__` may not be
        for public, member in vars(sys.modules[_LANGUAGE]).items():
            if member is value:
                return f"{_LANGUAGE}.{public}"
    found = home.partition(".")[0] in _IMPORTABLE and getattr(sys.modules.get(home), name, None) is value
    return f"{home}.{name}" if found and name else ""
