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

from variants.cells import Cell, cell_name
from variants.errors import DefinitionError
from variants.family.definition import Family
from variants.family.grid import kernel_name
from variants.family.pieces import ADDITIVE, WHOLE_FILE, Layer, Piece, pieces_of, ranked
from variants.family.preamble import Preamble
from variants.family.pruning import names_read, prune, undefined_names
from variants.family.toggle import Context
from variants.origin import Origin, blamed_on

_PARAMETERS = "ABLATE_PARAMETERS"  # stands in until the body shows which arguments it needs
_CUT = "# ABLATE_CUT"  # marks where a template's `split` divides a piece's code


@dataclass(frozen=True)
class RenderedKernel:
    name: str
    source: str
    scalars: tuple[str, ...]
    constants: tuple[str, ...]


def render(
    family: Family, cell: Cell, layers: Sequence[Layer], context: Context, arguments: Mapping[str, Any]
) -> RenderedKernel:
    name = kernel_name(family, cell)
    expansion = _Expansion(layers, context, {"kernel": name, "parameters": _PARAMETERS})
    source = expansion.whole_file()
    pointers = tuple(buffer.parameter for buffer in context.buffers.values())
    try:
        source, unknown, parameters = _finish_source(source, name, pointers, tuple(arguments))
    except SyntaxError as error:
        line = (error.text or "").strip()
        raise DefinitionError(
            f"{expansion.origin_of(line)}: cell {cell_name(cell)} is not valid Python ({error.msg}): {line}"
        ) from None
    if unknown:
        missing, line = unknown[0]
        raise DefinitionError(
            f"{expansion.origin_of(line, missing)}: cell {cell_name(cell)} uses {missing!r}, "
            f"which nothing defines. Correct it, or add it to `arguments`: {line}"
        )
    scalars, constants = _signature(family, parameters, pointers, arguments)
    return RenderedKernel(name, _header(family, cell, context) + source, scalars, constants)


def written_pieces(layers: Sequence[Layer], context: Context) -> list[tuple[Piece, str]]:
    """Each expansion of a piece in a cell, with the code that it wrote."""
    expansion = _Expansion(layers, context, {"kernel": "kernel", "parameters": ""})
    expansion.whole_file()
    return expansion.written


class _Expansion:
    """Expands pieces by their owners, and remembers which piece wrote what."""

    def __init__(self, layers: Sequence[Layer], context: Context, variables: Mapping[str, Any]) -> None:
        self.written: list[tuple[Piece, str]] = []
        self._layers = layers
        self._dialect = context.dialect
        self._pieces = {id(layer): pieces_of(layer, context.dialect) for layer in layers}
        self._variables = {"is_set": self._is_set, "split": self._split, **vars(context), **variables}
        own = self._pieces[id(layers[0])]
        self._additive = [name for name in ADDITIVE if name not in own or not own[name].parameters]
        offers: dict[str, list[tuple[Layer, Layer]]] = {}
        for layer in layers:
            for name in self._pieces[id(layer)]:
                if not name.startswith("_") and name not in self._additive:
                    offers.setdefault(name, []).append((layer, layer))
        for name, offered in offers.items():
            owners = ranked(f"the piece {name}", offered)
            self._variables[name] = functools.partial(self._expand, name, owners)

    def whole_file(self) -> str:
        files = {piece.origin.file for pieces in self._pieces.values() for piece in pieces.values()}
        with blamed_on(self._layers[-1].origin, *files, *(layer.origin.file for layer in self._layers)):
            preamble = self._preamble()
            texts = {name: preamble.text(name) for name in self._additive}
            self._variables |= {name: functools.partial(texts.pop, name, "") for name in texts}
            source = self._variables[WHOLE_FILE]() + "\n"
        # Imports and helpers that the template never calls go above its first function and its comment.
        unplaced = "".join(f"{text}\n\n" for text in texts.values() if text)
        return re.sub(r"(?m)^(?=(#.*\n)*(@|def ))", lambda _: unplaced, source, count=1)

    def _preamble(self) -> Preamble:
        preamble = Preamble()
        for layer in self._layers:
            texts = {
                name: self._write(layer, name, functools.partial(preamble.text, name, layer), (), {})
                for name in self._additive
                if name in self._pieces[id(layer)]
            }
            if renames := preamble.add(layer, texts):
                self._pieces[id(layer)] = pieces_of(layer, self._dialect, tuple(renames.items()))
        return preamble

    def _is_set(self, name: str) -> bool:
        """Whether a piece that was expanded earlier assigns this name."""
        assignment = re.compile(rf"(?m)^ *(?:\w+, *)*{re.escape(name)}(?:, *\w*)* *=(?!=)")
        return any(assignment.search(text) for piece, text in self.written if piece.name not in ADDITIVE)

    def _split(self, piece: Callable[[], str], at: str) -> tuple[str, str]:
        """Splits the piece's code where it calls the piece `at`. A call in an indented block is ignored."""
        inner = self._variables[at]
        self._variables[at] = lambda *args, **kwargs: f"{_CUT}\n{inner(*args, **kwargs)}".strip()
        text = "\n" + piece()
        self._variables[at] = inner
        before, _, after = text.partition(f"\n{_CUT}")
        before, after = (re.sub(rf" *{_CUT}\n?", "", part).strip("\n") for part in (before, after))
        return before, after

    def origin_of(self, line: str, word: str = "") -> Origin:
        """The template line behind a generated one that has `word` in it."""
        wrote = [
            (piece, text)
            for piece, text in self.written
            if text and word in text and (line in text or text in line)
        ]
        # Inner pieces finish first, and the newest toggle is likelier to be at fault than the template.
        newest = self._layers[-1].origin.file
        piece, text = min(wrote or self.written[-1:], key=lambda entry: entry[0].origin.file != newest)
        try:
            lines = Path(piece.origin.file).read_text(encoding="utf-8").splitlines()[piece.origin.line - 1 :]
        except (OSError, UnicodeError):
            return piece.origin
        stripped = [text.strip() for text in lines]
        like = difflib.get_close_matches(min(line, text, key=len), stripped, 1, cutoff=0.4)
        return Origin(piece.origin.file, piece.origin.line + (stripped.index(like[0]) if like else 0))

    def _expand(self, name: str, owners: Sequence[Layer], /, *args: Any, **kwargs: Any) -> str:
        """Expands the first owner's piece. Inside it, `inherited` expands the next owner's."""
        owner, *replaced = owners
        inherited = functools.partial(self._expand, name, replaced) if replaced else None
        return self._write(owner, name, inherited, args, kwargs)

    def _write(
        self,
        layer: Layer,
        name: str,
        inherited: Callable[..., str] | None,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> str:
        pieces = self._pieces[id(layer)]
        own = {key: functools.partial(self._expand, key, [layer]) for key in pieces if key.startswith("_")}
        variables = {**self._variables, **own, **({"inherited": inherited} if inherited else {})}
        text = pieces[name].expand(variables, *args, **kwargs)
        self.written.append((pieces[name], text))
        return text


# Parsing is most of the time of planning, and a cell's text seldom depends on the workload's sizes.
@functools.lru_cache(maxsize=256)
def _finish_source(
    source: str, name: str, pointers: tuple[str, ...], arguments: tuple[str, ...]
) -> tuple[str, list[tuple[str, str]], list[ast.arg] | None]:
    """The final source, its undefined names, and the kernel's parameters if it has a kernel."""
    source = prune(source, name)
    source = source.replace(_PARAMETERS, _parameter_list(pointers, arguments, names_read(ast.parse(source))))
    kernels = (n for n in ast.parse(source).body if isinstance(n, ast.FunctionDef) and n.name == name)
    return _spaced(source), undefined_names(source), next((kernel.args.args for kernel in kernels), None)


def _parameter_list(pointers: Sequence[str], arguments: Sequence[str], used: set[str]) -> str:
    scalars = [name for name in arguments if name in used and not name.isupper()]
    constants = [f"{name}: tl.constexpr" for name in arguments if name in used and name.isupper()]
    return "".join(f"\n    {parameter}," for parameter in (*pointers, *scalars, *constants)) + "\n"


def _signature(
    family: Family, declared: list[ast.arg] | None, pointers: Sequence[str], arguments: Mapping[str, Any]
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The names of the kernel's run-time scalars, and of its constants."""
    if declared is None:
        raise DefinitionError(
            f"{family.origin}: the template needs `def {{{{ kernel }}}}({{{{ parameters }}}}):`."
        )
    parameters = {parameter.arg: parameter.annotation for parameter in declared}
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
    # None after a line that opens a block, and two before a function's first decorator.
    source = re.sub(r"(?m)^( *(?:if|else|for|def|\))[^\n]*:\n)\n", r"\1", source)
    return re.sub(r"\n+(?<!jit\n)(?=@triton)", "\n\n\n", source) + "\n"
