"""The top of a kernel's file: the imports and helpers of the family and of every toggle that is on."""

import ast
import functools
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from variants.family.pieces import Layer, beats, owner_of, rename


@dataclass(frozen=True)
class _Statement:
    text: str  # with the comments and blank lines above it
    code: str  # its syntax tree as text, by which two statements are compared
    names: frozenset[str] = frozenset()  # that it defines or imports
    is_import: bool = False


class Preamble:
    """Collects the layers' statements. If two define one name, that of the winning layer is kept.

    Where neither toggle wins, the later one's definition is renamed, so that each keeps calling its own.
    """

    def __init__(self) -> None:
        self._added: list[tuple[Layer, str, _Statement]] = []
        self._definers: dict[str, list[Layer]] = {}

    def text(self, piece: str, beaten_by: Layer | None = None) -> str:
        """The code of `imports` or `helpers`. With `beaten_by`, only from the layers that it beats."""
        return "\n".join(
            statement.text
            for layer, name, statement in self._added
            if name == piece and (beaten_by is None or beats(beaten_by, layer))
        ).strip("\n")

    def add(self, layer: Layer, texts: Mapping[str, str]) -> dict[str, str]:
        """Adds the layer's `imports` and `helpers`. Returns the renames that its other pieces need."""
        renames = self._renames(layer, texts.values())
        for name in filter(self._definers.get, renames):
            first, rival = self._definers[name][0], self._definers[name][-1]
            if beats(layer, first) and beats(rival, first):
                # Both toggles mean to replace this helper, so renaming would be wrong. Given two different
                # offers and no winner, `owner_of` raises the usual error.
                owner_of(f"the helper {name}", [(rival, "theirs"), (layer, "ours")])
        for piece, text in texts.items():
            for statement in _statements(text, tuple(renames.items())):
                if any(statement.code == theirs.code for *_, theirs in self._added):
                    continue
                if any(
                    beats(other, layer) and _redefines(theirs, statement) for other, _, theirs in self._added
                ):
                    continue
                self._added = [
                    entry for entry in self._added if entry[0] is layer or not _redefines(statement, entry[2])
                ]
                self._added.append((layer, piece, statement))
                for name in () if statement.is_import else statement.names:
                    self._definers.setdefault(name, []).append(layer)
        return renames

    def _renames(self, layer: Layer, texts: Iterable[str]) -> dict[str, str]:
        rivals = [s for other, _, s in self._added if not beats(layer, other) and not beats(other, layer)]
        taken = {name for rival in rivals for name in rival.names}
        shared = {rival.code for rival in rivals}
        suffix = re.sub(r"\W", "_", layer.name)
        renames: dict[str, str] = {}
        # Renaming one helper changes those that call it, which may then differ from a rival's too.
        while clashing := {
            name
            for text in texts
            for statement in _statements(text, tuple(renames.items()))
            if statement.code not in shared
            for name in statement.names & taken - renames.keys()
        }:
            renames |= {name: f"{name}_{suffix}" for name in sorted(clashing)}
        return renames


def _redefines(winner: _Statement, loser: _Statement) -> bool:
    return bool(loser.names) and loser.names <= winner.names


@functools.cache
def _statements(text: str, renames: tuple[tuple[str, str], ...] = ()) -> list[_Statement]:
    if renames:
        return _statements("\n".join(_renamed(statement, dict(renames)) for statement in _statements(text)))
    try:
        body = ast.parse(text).body
    except SyntaxError:  # reported with its author's line once the whole file is parsed
        return [_Statement(text, text)]
    lines, first, statements = ["", *text.splitlines()], 0, []
    for node in body:
        end = (node.end_lineno or 0) + 1
        imported = [alias.asname or alias.name for alias in ast.walk(node) if isinstance(alias, ast.alias)]
        names = frozenset(name for name in _defined(node) or imported if name.isidentifier())
        statements.append(_Statement("\n".join(lines[first:end]), ast.dump(node), names, not _defined(node)))
        first = end
    return statements


def _defined(node: ast.stmt) -> list[str]:
    match node:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
            return [name]
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            return [name]
    return []


def _renamed(statement: _Statement, renames: Mapping[str, str]) -> str:
    if not (statement.is_import and statement.names):
        return rename(statement.text, renames)
    tree = ast.parse(statement.text)
    for alias in (node for node in ast.walk(tree) if isinstance(node, ast.alias)):
        alias.asname = renames.get(alias.asname or alias.name, alias.asname)
    return ast.unparse(tree)
