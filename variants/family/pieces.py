"""Reads *pieces*, the Jinja macros of a template or a toggle, and decides whose piece a cell uses.

A cell is built from *layers*: its family, the toggles that are on, and perhaps a variation. Several layers
may *offer* a value for one part, such as a piece or the tiles. The one that wins is the part's *owner*.
"""

import difflib
import functools
import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import CodeType
from typing import Any, TypeVar

import jinja2
from jinja2 import nodes

from variants.errors import DefinitionError
from variants.family.definition import Family
from variants.family.toggle import DIALECTS, Toggle, Variation
from variants.origin import Origin, blamed_on
from variants.plan import Dialect

Layer = Family | Toggle | Variation
_Value = TypeVar("_Value")
_Renames = tuple[tuple[str, str], ...]

# The template's text outside its macros. No macro can have this name.
WHOLE_FILE = "the file"
# Every family has these two pieces. A toggle's version is added to the others, instead of replacing them.
ADDITIVE = ("imports", "helpers")
# {# a comment #} on the line above a macro. The groups are the comment and the macro's name.
_COMMENT_ABOVE = re.compile(r"\{#((?:(?!#\}).)*)#\}[ \t]*\n[ \t]*\{%-? *macro +(\w+)", re.DOTALL)
# {{ an expression }} alone on its line. The groups are its indentation and the expression.
_EXPRESSION_LINE = re.compile(r"^( *)\{\{ *((?:(?!\}\}).)+?) *\}\} *\n", re.MULTILINE)


def _as_lines(value: object, indent: int) -> str:
    text = str(value)
    return textwrap.indent(text, " " * indent) + "\n" if text else ""


_ENVIRONMENT = jinja2.Environment(
    undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True
)
_ENVIRONMENT.filters["as_lines"] = _as_lines


@dataclass(frozen=True)
class Piece:
    name: str
    parameters: tuple[str, ...]
    origin: Origin
    code: CodeType
    comment: str = ""

    def expand(self, variables: Mapping[str, Any], *args: Any, **kwargs: Any) -> str:
        template = jinja2.Template.from_code(_ENVIRONMENT, self.code, dict(_ENVIRONMENT.globals))
        try:
            module = template.make_module(dict(variables))
            text = str(module) if self.name == WHOLE_FILE else vars(module)["piece"](*args, **kwargs)
        except Exception:
            _ENVIRONMENT.handle_exception()  # puts the template's own lines into the traceback
        return textwrap.dedent(text).strip("\n").rstrip()


def pieces_of(layer: Layer, dialect: Dialect, renames: _Renames = ()) -> Mapping[str, Piece]:
    """The layer's pieces by name, private ones included. `renames` apply to the code that they write."""
    if isinstance(layer, Family):
        return _template_pieces(layer.template, layer.origin)
    return {
        **_toggle_pieces(layer.source, layer.origin, renames),
        **_toggle_pieces(getattr(layer, dialect), layer.origin, renames),
    }


def public_pieces(layer: Layer) -> dict[str, Piece]:
    """What a family lets toggles replace, or what a toggle replaces in either dialect."""
    pieces = {name: piece for dialect in DIALECTS for name, piece in pieces_of(layer, dialect).items()}
    return {name: piece for name, piece in pieces.items() if name != WHOLE_FILE and not name.startswith("_")}


def check_sources(family: Family) -> None:
    """Refuse bad Jinja, and pieces that replace nothing."""
    known = list(dict.fromkeys([*ADDITIVE, *public_pieces(family)]))
    layers: list[Layer] = [*family.toggles, *(v for toggle in family.toggles for v in toggle.variations)]
    for piece in (piece for layer in layers for piece in public_pieces(layer).values()):
        if piece.name not in known:
            guess = "".join(
                f" Did you mean {name}?" for name in difflib.get_close_matches(piece.name, known, 1)
            )
            raise DefinitionError(
                f"{piece.origin}: {family.name} has no piece {piece.name!r}.{guess} "
                f"Its pieces are {', '.join(known)}. A helper of your own must start with an underscore."
            )


def owner_of(part: str, offers: Sequence[tuple[Layer, _Value]]) -> tuple[Layer, _Value]:
    """The offer whose layer beats every layer that offers something else. If there is none, raises."""
    for layer, value in offers:
        if all(theirs == value or beats(layer, other) for other, theirs in offers if other is not layer):
            return layer, value
    *_, first, last = (layer for layer, _ in offers if not isinstance(layer, Family))
    rivals = [layer for layer, _ in offers if isinstance(layer, Toggle) and layer is not last]
    first = next((rival for rival in rivals if not beats(last, rival)), first)
    raise DefinitionError(
        f"{last.origin}: {last.name} and {first.name} ({first.origin}) both replace {part}. "
        f'Say which wins, in one of them only: wins_over=["{first.name}"] in {last.name}. '
        f'Or keep them apart: excludes=["{first.name}"].'
    )


def ranked(part: str, offers: Sequence[tuple[Layer, _Value]]) -> list[_Value]:
    """The owner's offer, then the one that it beat, and so on, until `wins_over` gives no order."""
    owner, value = owner_of(part, offers)
    rest = [offer for offer in offers if offer[0] is not owner]
    try:
        return [value, *ranked(part, rest)] if rest else [value]
    except DefinitionError:
        return [value]


def beats(layer: Layer, other: Layer) -> bool:
    """Whether `layer` wins where both offer the same part.

    Any other layer beats the family. A variation beats its own toggle and loses to any other. Between
    toggles, `wins_over` decides.
    """
    if isinstance(layer, Family) or isinstance(other, Family):
        return isinstance(other, Family)
    if isinstance(layer, Variation):
        return isinstance(other, Toggle) and layer in other.variations
    if isinstance(other, Variation):
        return other not in layer.variations
    return other.name in layer.wins_over and layer.name not in other.wins_over


def rename(code: str, renames: Mapping[str, str]) -> str:
    """Replaces whole words, except attributes after a dot."""
    return re.sub(r"(?<![\w.])\w+", lambda word: renames.get(word[0], word[0]), code) if renames else code


@functools.cache
def _template_pieces(template: str | Path, origin: Origin) -> dict[str, Piece]:
    source, start = _text_of(template, origin)
    pieces, rest = _parse(source, start)
    return {**pieces, WHOLE_FILE: Piece(WHOLE_FILE, (), start, _compile(rest, start))}


@functools.cache
def _toggle_pieces(macros: str | Path, origin: Origin, renames: _Renames) -> dict[str, Piece]:
    if not macros:
        return {}
    source, start = _text_of(macros, origin)
    pieces, rest = _parse(source, start, renames)
    for node in rest:
        for part in node.nodes if isinstance(node, nodes.Output) else [node]:
            if not isinstance(part, nodes.TemplateData) or part.data.strip():
                raise DefinitionError(
                    f"{start.file}:{max(start.line, part.lineno)}: text outside a macro would be lost. "
                    "Put it between {% macro NAME() %} and {% endmacro %}."
                )
    return pieces


def _text_of(source: str | Path, origin: Origin) -> tuple[str, Origin]:
    if isinstance(source, str):
        return source, origin.of_text(source)
    with blamed_on(origin):
        return Path(source).read_text(encoding="utf-8-sig"), Origin(str(source), 1)


def _parse(source: str, start: Origin, renames: _Renames = ()) -> tuple[dict[str, Piece], list[nodes.Node]]:
    """The macros as pieces, and whatever stands outside them. Lines are numbered from `start`."""
    comments = {name: " ".join(text.split()) for text, name in _COMMENT_ABOVE.findall(source)}
    # An expression alone on its line is indented as a block, and leaves no line if it is empty.
    source = _EXPRESSION_LINE.sub(lambda m: f"{{{{ ({m[2]}) | as_lines({len(m[1])})\n}}}}", source)
    try:
        tree = _ENVIRONMENT.parse("\n" * (start.line - 1) + source)
    except jinja2.TemplateSyntaxError as error:
        raise _syntax_error(error, start) from None
    for text in tree.find_all(nodes.TemplateData):
        text.data = rename(text.data, dict(renames))
    for literal in tree.find_all(nodes.Const):
        if isinstance(literal.value, str):
            literal.value = rename(literal.value, dict(renames))
    pieces: dict[str, Piece] = {}
    for macro in (node for node in tree.body if isinstance(node, nodes.Macro)):
        name, origin = macro.name, Origin(start.file, macro.lineno)
        if name in pieces:
            raise DefinitionError(f"{origin}: {name} is already defined on line {pieces[name].origin.line}.")
        macro.name = "piece"
        parameters = tuple(argument.name for argument in macro.args)
        pieces[name] = Piece(name, parameters, origin, _compile([macro], origin), comments.get(name, ""))
    return pieces, [node for node in tree.body if not isinstance(node, nodes.Macro)]


def _compile(body: list[nodes.Node], origin: Origin) -> CodeType:
    tree = nodes.Template(body, lineno=origin.line)
    tree.set_environment(_ENVIRONMENT)
    try:
        return _ENVIRONMENT.compile(tree, filename=origin.file)
    except jinja2.TemplateSyntaxError as error:
        raise _syntax_error(error, origin) from None


def _syntax_error(error: jinja2.TemplateSyntaxError, origin: Origin) -> DefinitionError:
    return DefinitionError(f"{origin.file}:{error.lineno}: template error: {error.message}")
