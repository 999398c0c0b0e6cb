"""A file as a tree of logical lines, each with its text, its meaning, and the names it binds and uses."""

from __future__ import annotations

import ast
import copy
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from variants.errors import InputError

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
IMPORTS = (ast.Import, ast.ImportFrom)
LIBRARIES = {"tl", "triton", "torch", "math"}
_BLOCKS = ("body", "handlers", "orelse", "finalbody")
_COMMA = re.compile(r"\s*,(\s|#.*\n)*")  # with the space and comments that follow it


@dataclass(eq=False)
class Line:
    """A simple statement, a decorator, a block's header, the file itself, or one argument of a line."""

    nodes: list[Any]
    text: str
    parent: Line | None = None
    statement: Any = None  # shared by a `def` and its decorators, and by an `if` and its `else`
    rows: range = range(0)
    above: str = ""  # comments and blank lines
    below: str = ""  # a header's docstring, or what separates an argument from the next
    body: list[Line] = field(default_factory=list)
    whole: Line | None = None  # for an argument, the call or `def` that it is a piece of

    def walk(self) -> Iterator[Line]:
        yield self
        for line in self.body:
            yield from line.walk()

    def is_a(self, *kinds: type) -> bool:
        return bool(self.nodes) and isinstance(self.nodes[0], kinds)

    @cached_property
    def indent(self) -> str:
        return self.text[: len(self.text) - len(self.text.lstrip())]

    @cached_property
    def function(self) -> Line | None:
        """The header of the outermost function that holds this line."""
        own = (self.whole or self) if self.is_a(*FUNCTIONS) else None
        return (self.parent and self.parent.function) or own

    @cached_property
    def meaning(self) -> str:
        """Equal for lines that differ only in comments and formatting."""
        keyword = re.findall(r"\w+", self.text)[:1] if self.body and self.parent else []
        return " ".join([*keyword, *map(ast.dump, self.nodes)])

    @cached_property
    def words(self) -> list[str]:
        return re.findall(r"\w+|[^\w\s(),]", re.sub("#.*", "", self.text))

    @cached_property
    def binds(self) -> list[str]:
        return self._names[0]

    @cached_property
    def uses(self) -> list[str]:
        return self._names[1]

    @cached_property
    def global_names(self) -> list[str]:
        """What it binds in its module."""
        outer = self.parent
        while outer and not outer.is_a(*FUNCTIONS, ast.ClassDef):
            outer = outer.parent
        names = self.binds[:1] if self.is_a(*FUNCTIONS) else self.binds
        return [] if outer else [name for name in names if name[0] != "."]

    @cached_property
    def _names(self) -> tuple[list[str], list[str]]:
        """The names that it binds, and those that it uses.

        `.name` stands for an attribute of anything, or for a name or module that is imported.
        """
        binds, uses, inner = [], [], set()
        for node in (each for top in self.nodes for each in ast.walk(top)):
            match node:
                case ast.comprehension(target=variables) | ast.Lambda(args=variables):
                    inner |= {getattr(each, "id", getattr(each, "arg", "")) for each in ast.walk(variables)}
                case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name):
                    binds.append(name)
                case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
                    binds.append(name)
                case ast.Name(id=name) | ast.AugAssign(target=ast.Name(id=name)):
                    uses.append(name)
                case ast.Attribute(attr=name, ctx=ast.Store()):
                    binds.append(f".{name}")
                case ast.Attribute(attr=name, value=owner) if getattr(owner, "id", "") not in LIBRARIES:
                    uses.append(f".{name}")
                case ast.ImportFrom(module=str(module)):
                    uses += [f".{part}" for part in module.split(".")]
                case ast.alias(name=name, asname=alias):
                    binds.append(alias or name.partition(".")[0])
                    uses += [f".{part}" for part in name.split(".")]
        return [name for name in binds if name not in inner], [name for name in uses if name not in inner]

    def pieces(self) -> list[Line]:
        """Splits a `def`, a launch or a plain call: first the line without arguments, then each argument.

        Empty for any other line.
        """
        frame = copy.deepcopy(self.nodes[0]) if len(self.nodes) == 1 else None
        call: Any = getattr(frame, "value", frame)
        if self.is_a(*FUNCTIONS) and self.body and not call.args.vararg and not call.args.kwarg:
            given = self.nodes[0].args
            defaults = [None] * (len(given.args) - len(given.defaults)) + given.defaults
            arguments = [list(filter(None, each)) for each in zip(given.args, defaults, strict=False)]
            call.args.args, call.args.defaults = [], []
        elif isinstance(call, ast.Call) and isinstance(call.func, ast.Name | ast.Subscript):
            given = getattr(self.nodes[0], "value", self.nodes[0])
            arguments = [[each] for each in (*given.args, *given.keywords)]
            call.args, call.keywords = [], []
        else:
            return []
        cuts = [self._offset(*place) for each in arguments for place in _extent(each[0], each[-1])]
        texts = [self.text[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
        head, *between, tail = texts[::2] if arguments else ("", "")
        if not all(map(_COMMA.fullmatch, between)) or re.sub("#.*", "", tail).count(")") != 1:
            return []  # brackets or markers such as `*` stand between the arguments
        items = zip(arguments, texts[1::2], [*between, ""], strict=True)
        return [
            replace(self, nodes=[frame], text=head, below=tail, whole=self),
            *(Line(nodes, text, self, below=after, whole=self) for nodes, text, after in items),
        ]

    def _offset(self, row: int, column_bytes: int) -> int:
        rows = io.StringIO(self.text).readlines()[: row - self.rows.start + 1]
        return sum(map(len, rows[:-1])) + len(rows[-1].encode()[:column_bytes].decode())


def _extent(first: Any, last: Any) -> tuple[tuple[int, int], ...]:
    return (first.lineno, first.col_offset), (last.end_lineno, last.end_col_offset)


def read_lines(text: str, path: str) -> Line:
    """A line that stands for the whole file, with the statements as its body. It binds the module's name."""
    names = [
        ast.Attribute(ast.Constant(0), name, ast.Store()) for name in path.removesuffix(".py").split("/")
    ]
    reader, file = _Reader(text), Line(names, "")
    try:
        file.above = reader.block(file, ast.parse(text, path).body)
    except SyntaxError as error:
        raise InputError(f"A version of {path} is not Python: {error}. Compare with one that runs.") from None
    if file.body:
        file.above, file.body[0].above = file.above + file.body[0].above, ""
    file.below = reader.take(len(reader.rows))
    return file


class _Reader:
    def __init__(self, text: str) -> None:
        self.rows = io.StringIO(text.removesuffix("\n") + "\n").readlines() if text else []
        self._taken = 0

    def take(self, last_row: int) -> str:
        start, self._taken = self._taken, max(last_row, self._taken)
        return "".join(self.rows[start:last_row])

    def block(self, parent: Line, statements: list[Any]) -> str:
        """Adds the statements to the parent's body, and returns their docstring."""
        docstring = ""
        for statement in statements:
            value = getattr(statement, "value", None)
            if isinstance(statement, ast.Expr) and isinstance(getattr(value, "value", None), str):
                if statement is statements[0] and (len(statements) > 1 or not parent.parent):
                    docstring = self.take(statement.end_lineno or 0)
                    continue
                if parent.body and not parent.body[-1].body:  # a string as a comment
                    parent.body[-1].below += self.take(statement.end_lineno or 0)
                    continue
                statement.value = ast.Constant("")
            if isinstance(statement, IMPORTS):
                statement.names.sort(key=ast.dump)
            if statement.lineno <= self._taken and parent.body:  # after a semicolon
                parent.body[-1].nodes.append(statement)
                parent.body[-1].text += self.take(statement.end_lineno)
            else:
                self._statement(parent, statement, statement)
        return docstring

    def _statement(self, parent: Line, node: Any, statement: Any) -> None:
        for decorator in getattr(node, "decorator_list", ()):
            self._line(parent, [decorator], statement, decorator.end_lineno)
        blocks = {name: getattr(node, name) for name in _BLOCKS if getattr(node, name, None)}
        firsts = [block[0] for block in blocks.values()]
        if not blocks or any(self.rows[each.lineno - 1][: each.col_offset].strip() for each in firsts):
            self._line(parent, [node], statement, node.end_lineno)  # `if x: y` stays whole
            return
        for name, block in blocks.items():
            if name == "handlers" or re.match(r"\s*elif\b", self.rows[block[0].lineno - 1]):
                for clause in block:
                    self._statement(parent, clause, statement)
                continue
            inside = min(each.lineno for each in (block[0], *getattr(block[0], "decorator_list", ())))
            last_row = next(row for row in range(inside - 1, 0, -1) if self._has_code(row))
            header = self._line(parent, [_header(node)] if name == "body" else [], statement, last_row)
            header.below = self.block(header, block)

    def _line(self, parent: Line, nodes: list[Any], statement: Any, last_row: int) -> Line:
        first_row = next((row for row in range(self._taken + 1, last_row) if self._has_code(row)), last_row)
        above, rows = self.take(first_row - 1), range(first_row, last_row + 1)
        parent.body.append(Line(nodes, self.take(last_row), parent, statement, rows, above))
        return parent.body[-1]

    def _has_code(self, row: int) -> bool:
        return self.rows[row - 1].strip()[:1] not in ("", "#")


def _header(node: Any) -> Any:
    """A copy of the statement without its blocks, and without annotations that mean nothing to Triton."""
    header = copy.copy(node)
    for name in (*_BLOCKS, "decorator_list"):
        setattr(header, name, [])
    if isinstance(header, FUNCTIONS):
        header.returns = None
        for each in (*header.args.args, *header.args.kwonlyargs):
            if each.annotation and not re.search(r"const|tl\.|triton", ast.unparse(each.annotation)):
                each.annotation = None
    return header
