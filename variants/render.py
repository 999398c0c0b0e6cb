"""Rendering a cell's pieces into one plain Triton file."""

import ast
import difflib
import functools
import re
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from variants.cells import Cell, cell_name, kernel_name
from variants.errors import DefinitionError
from variants.family import Family
from variants.origin import Origin, blamed_on
from variants.pieces import WHOLE_FILE, Layer, Piece, pieces_of, ranked
from variants.pruning import names_read, prune, undefined_names
from variants.toggle import Context

_PARAMETERS = "ABLATE_PARAMETERS"  # stands in until the body shows which arguments it needs


@dataclass(frozen=True)
class Kernel:
    name: str
    source: str
    scalars: tuple[str, ...]
    constants: tuple[str, ...]


def render(
    family: Family, cell: Cell, layers: Sequence[Layer], context: Context, arguments: Mapping[str, Any]
) -> Kernel:
    name = kernel_name(family, cell)
    expansion = _Expansion(layers, context, {"kernel": name, "parameters": _PARAMETERS})
    source = expansion.whole_file()
    try:
        source = prune(source, name)
    except SyntaxError as error:
        line = (error.text or "").strip()
        raise DefinitionError(
            f"{expansion.origin_of(line)}: cell {cell_name(cell)} is not valid Python ({error.msg}): {line}"
        ) from None
    pointers = [buffer.parameter for buffer in context.buffers.values()]
    source = source.replace(_PARAMETERS, _parameter_list(pointers, arguments, names_read(ast.parse(source))))
    if unknown := undefined_names(source):
        missing, line = unknown[0]
        raise DefinitionError(
            f"{expansion.origin_of(line, missing)}: cell {cell_name(cell)} uses {missing!r}, "
            f"which nothing defines. Correct it, or add it to `arguments`: {line}"
        )
    scalars, constants = _signature(family, name, source, pointers, arguments)
    return Kernel(name, _header(family, cell, context) + _spaced(source), scalars, constants)


class _Expansion:
    """Expands pieces by their owners, and remembers which piece wrote what."""

    def __init__(self, layers: Sequence[Layer], context: Context, variables: Mapping[str, Any]) -> None:
        self._layers = layers
        self._written: list[tuple[Piece, str]] = []
        self._variables = {**vars(context), **variables}
        self._helpers: dict[int, dict[str, Callable[..., str]]] = {id(layer): {} for layer in layers}
        self._files = {layer.origin.file for layer in layers}
        offers: dict[str, list[tuple[Layer, tuple[Layer, Piece]]]] = {}
        for layer in layers:
            for name, piece in pieces_of(layer, context.dialect).items():
                self._files.add(piece.origin.file)
                if name.startswith("_"):
                    self._helpers[id(layer)][name] = functools.partial(self._expand, [(layer, piece)])
                else:
                    offers.setdefault(name, []).append((layer, (layer, piece)))
        for name, offered in offers.items():
            self._variables[name] = functools.partial(self._expand, ranked(f"the piece {name}", offered))

    def whole_file(self) -> str:
        with blamed_on(self._layers[-1].origin, *self._files):
            return self._variables[WHOLE_FILE]() + "\n"

    def origin_of(self, line: str, word: str = "") -> Origin:
        """The template line behind a generated one that has `word` in it."""
        wrote = [
            (piece, text)
            for piece, text in self._written
            if text and word in text and (line in text or text in line)
        ]
        # Inner pieces finish first, and the newest toggle is likelier to be at fault than the template.
        newest = self._layers[-1].origin.file
        piece, text = min(wrote or self._written[-1:], key=lambda entry: entry[0].origin.file != newest)
        try:
            lines = Path(piece.origin.file).read_text(encoding="utf-8").splitlines()[piece.origin.line - 1 :]
        except (OSError, UnicodeError):
            return piece.origin
        stripped = [text.strip() for text in lines]
        like = difflib.get_close_matches(min(line, text, key=len), stripped, 1, cutoff=0.4)
        return Origin(piece.origin.file, piece.origin.line + (stripped.index(like[0]) if like else 0))

    def _expand(self, chain: Sequence[tuple[Layer, Piece]], /, *args: Any, **kwargs: Any) -> str:
        (layer, piece), *replaced = chain
        variables = {**self._variables, **self._helpers[id(layer)]}
        if replaced:
            variables["inherited"] = functools.partial(self._expand, replaced)
        text = piece.expand(variables, *args, **kwargs)
        self._written.append((piece, text))
        return text


def _parameter_list(pointers: Sequence[str], arguments: Mapping[str, Any], used: set[str]) -> str:
    scalars = [name for name in arguments if name in used and not name.isupper()]
    constants = [f"{name}: tl.constexpr" for name in arguments if name in used and name.isupper()]
    return "".join(f"\n    {parameter}," for parameter in (*pointers, *scalars, *constants)) + "\n"


def _signature(
    family: Family, name: str, source: str, pointers: Sequence[str], arguments: Mapping[str, Any]
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    kernels = [n for n in ast.parse(source).body if isinstance(n, ast.FunctionDef) and n.name == name]
    if not kernels:
        raise DefinitionError(
            f"{family.origin}: the template needs `def {{{{ kernel }}}}({{{{ parameters }}}}):`."
        )
    parameters = {parameter.arg: parameter.annotation for parameter in kernels[0].args.args}
    if unmatched := (set(pointers) - set(parameters)) | (set(parameters) - {*pointers, *arguments}):
        raise DefinitionError(
            f"{family.origin}: the kernel's parameters and the launch differ in {sorted(unmatched)}. "
            "Each buffer NAME is passed as NAME_ptr, and everything else comes from `arguments`."
        )
    values = {key: annotation for key, annotation in parameters.items() if key not in pointers}
    constants = tuple(key for key, note in values.items() if note and "constexpr" in ast.unparse(note))
    return tuple(key for key in values if key not in constants), constants


def _header(family: Family, cell: Cell, context: Context) -> str:
    lines = [f'"""{family.name}, cell {cell_name(cell)}, {context.dialect} dialect."""', ""]
    for toggle in map(family.toggle, cell):
        claim = "".join(filter(str.isprintable, f"{toggle.name}: {toggle.claim}"))
        lines += textwrap.wrap(claim, 110, initial_indent="# ", subsequent_indent="#   ")
    return "\n".join(lines) + ("\n\n" if cell else "\n")


def _spaced(source: str) -> str:
    """Blank lines as PEP 8 has them, whichever pieces came out empty."""
    source = re.sub(r"\n\s*\n", "\n\n", source.strip())
    source = re.sub(r"(?m)^( *(?:if|else|for|def|\))[^\n]*:\n)\n", r"\1", source)
    return re.sub(r"\n+(?<!jit\n)(?=@triton)", "\n\n\n", source) + "\n"
