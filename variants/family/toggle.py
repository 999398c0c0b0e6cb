"""A toggle: one optimization, as the parts of a kernel that it replaces."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_args

from variants.errors import DefinitionError
from variants.origin import Origin, constructor_call
from variants.plan import Buffer, Dialect, Scalar

DIALECTS: tuple[Dialect, ...] = get_args(Dialect)
MAX_NAME_LENGTH = 40
# Columns of timings.csv, and the names of the end cells.
RESERVED_NAMES = frozenset(
    {"workload", "target", "kind", "cache", "cell", "role", "block", "draw", "status", "time_us", "reason"}
    | {"baseline", "all"}
)


@dataclass(frozen=True)
class Context:
    """What a template, or a function such as `launch_grid`, may read. In `tiles`, `tile` is 0."""

    workload: Any
    dialect: Dialect
    cores: int
    buffers: Mapping[str, Buffer]
    tile: int = 0


Tiles = Sequence[int] | Callable[[Context], Sequence[int] | None]
LaunchGrid = Callable[[Context], Sequence[int] | None]
Values = Mapping[str, Scalar] | Callable[[Context], Mapping[str, Scalar]]


@dataclass(frozen=True, kw_only=True)
class Parts:
    """What a toggle can replace. A function that returns None leaves its part alone.

    `source` holds Jinja macros that replace the template's pieces of the same names; `ascend` and `cuda`
    hold those for one dialect. `layouts` gives a buffer's axes from outermost to innermost in memory.
    """

    source: str | Path = ""
    ascend: str | Path = ""
    cuda: str | Path = ""
    tiles: Tiles | None = None
    launch_grid: LaunchGrid | None = None
    arguments: Values = field(default_factory=dict)
    options: Values = field(default_factory=dict)
    layouts: Mapping[str, Sequence[int]] = field(default_factory=dict)
    origin: Origin = field(default_factory=constructor_call, repr=False, compare=False)

    def _check_parts(self) -> None:
        for name in ("source", "ascend", "cuda"):
            self._expect(name, isinstance(getattr(self, name), str | Path), "a string of Jinja macros")
        for name in ("arguments", "options"):
            value = getattr(self, name)
            self._expect(name, callable(value) or isinstance(value, Mapping), "a dictionary or a function")
        listed = isinstance(self.tiles, list | tuple)
        self._expect("tiles", self.tiles is None or callable(self.tiles) or listed, "a list or a function")
        self._expect("launch_grid", self.launch_grid is None or callable(self.launch_grid), "a function")
        self._expect("layouts", isinstance(self.layouts, Mapping), "a dictionary")

    def _expect(self, name: str, holds: bool, expected: str) -> None:
        if not holds:
            raise DefinitionError(
                f"{self.origin}: `{name}` is {getattr(self, name)!r}; it must be {expected}."
            )


@dataclass(frozen=True, kw_only=True)
class Variation(Parts):
    """Another fair way to write a toggle, timed beside it.

    Its parts replace those of its own toggle, but not those of any other. If it keeps only a part of the
    toggle, `about` names that part and `remainder` the rest.
    """

    name: str
    about: str
    remainder: str = ""

    def __post_init__(self) -> None:
        check_name(self.name, self.origin)
        self._check_parts()


@dataclass(frozen=True, kw_only=True)
class Toggle(Parts):
    """One optimization. docs/toggles.md describes each field.

    `refuses` returns why a cell cannot serve an input, or None.
    `automated_by` names a compiler feature that applies the same change unasked.
    """

    name: str
    claim: str
    requires: Sequence[str] = ()
    excludes: Sequence[str] = ()
    wins_over: Sequence[str] = ()
    dialects: Sequence[str] = DIALECTS
    refuses: Callable[[Context], str | None] | None = None
    automated_by: str | None = None
    variations: Sequence[Variation] = ()

    def __post_init__(self) -> None:
        check_name(self.name, self.origin)
        self._check_parts()
        self._expect("claim", isinstance(self.claim, str), "one line of text")
        object.__setattr__(self, "claim", " ".join(self.claim.split()))
        for relation in ("requires", "excludes", "wins_over", "dialects"):
            value = getattr(self, relation)
            names = (value,) if isinstance(value, str) else value
            listed = isinstance(names, list | tuple | set) and all(isinstance(name, str) for name in names)
            self._expect(relation, listed, "a list of names")
            object.__setattr__(self, relation, tuple(names))
        known = bool(self.dialects) and set(self.dialects) <= set(DIALECTS)
        self._expect("dialects", known, f"one or both of {' and '.join(DIALECTS)}")


def check_name(name: object, origin: Origin | str) -> None:
    """Names become file names, table columns and parts of a kernel's name."""
    # A letter, then letters and digits, each of which may follow one _ or -.
    if not isinstance(name, str) or not re.fullmatch(r"[^\W\d_](?:[_-]?[^\W_])*", name):
        raise DefinitionError(
            f"{origin}: {name!r} cannot be a name. Start with a letter, and use letters and digits "
            "with single _ or - between them."
        )
    if len(name) > MAX_NAME_LENGTH:
        raise DefinitionError(f"{origin}: the name {name!r} is too long; the limit is {MAX_NAME_LENGTH}.")
    if name.lower() in RESERVED_NAMES:
        raise DefinitionError(f"{origin}: {name!r} is the name of a column or a cell. Choose another.")
