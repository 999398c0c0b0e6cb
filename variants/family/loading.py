"""Reading families and toggles from their authors' Python files."""

import dataclasses
import hashlib
import sys
import types
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from variants.conv1d import FAMILY as BUILT_IN
from variants.errors import DefinitionError, InputError
from variants.family.definition import Family
from variants.family.pieces import check_sources
from variants.family.toggle import Toggle
from variants.origin import Origin, blamed_on

_Defined = TypeVar("_Defined", Family, Toggle)


def load_family(family_file: Path | None = None, toggle_files: Sequence[Path] = ()) -> Family:
    """The built-in family or a file's, with the files' toggles added."""
    family, *others = _defined_in(family_file, Family) if family_file else [BUILT_IN]
    if others:
        raise DefinitionError(f"{others[0].origin}: a second Family. Keep one in a file.")
    return with_toggles(family, [toggle for path in toggle_files for toggle in toggles_in(path)])


def with_toggles(family: Family, added: Sequence[Toggle]) -> Family:
    """The family with more toggles, which vary by default."""
    if added:
        family = dataclasses.replace(
            family,
            toggles=(*_toggles_not_replaced(family, {toggle.name.lower() for toggle in added}), *added),
            default_toggles=(*(family.default_toggles or ()), *(toggle.name for toggle in added)),
        )
    check_sources(family)
    return family


def _toggles_not_replaced(family: Family, taken: set[str]) -> list[Toggle]:
    """The family's toggles, less the optional built-in ones whose names are taken, and their dependents."""
    optional = [
        t for t in family.toggles if family is BUILT_IN and t.name not in (family.default_toggles or ())
    ]
    gone = {toggle.name for toggle in optional if toggle.name.lower() in taken}
    while needing := {toggle.name for toggle in optional if gone & {*toggle.requires}} - gone:
        gone |= needing
    return [
        dataclasses.replace(
            toggle,
            excludes=[name for name in toggle.excludes if name not in gone],
            wins_over=[name for name in toggle.wins_over if name not in gone],
        )
        for toggle in family.toggles
        if toggle.name not in gone
    ]


def toggles_in(path: Path) -> list[Toggle]:
    return _defined_in(path, Toggle)


def run_file(path: Path) -> types.ModuleType:
    try:
        source = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Give the path of a Python file.") from None
    if source.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise InputError(f"{path} is saved as UTF-16, which Python cannot run. Save it as UTF-8.")
    module = types.ModuleType(f"ablate_file_{hashlib.sha256(source).hexdigest()[:16]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # dataclasses look their module up
    with blamed_on(Origin(str(path), 1)):
        exec(compile(source, str(path), "exec"), vars(module))
    return module


def _defined_in(path: Path, kind: type[_Defined]) -> list[_Defined]:
    found = {
        id(value): value for value in _with_contents(vars(run_file(path)).values()) if isinstance(value, kind)
    }
    # A file may import others' toggles to build on them. They count only if it defines none itself.
    own = [value for value in found.values() if value.origin.file == str(path)] or list(found.values())
    if not own:
        name = kind.__name__
        raise DefinitionError(
            f"{path} defines no {name}. Add `{name.upper()} = {name}(...)` at its top level."
        )
    return own


def _with_contents(values: Iterable[object], depth: int = 3) -> Iterator[object]:
    """The values, and what the lists, tuples and dictionaries among them hold."""
    for value in values:
        yield value
        if depth and isinstance(value, list | tuple | dict):
            yield from _with_contents(value.values() if isinstance(value, dict) else value, depth - 1)
