"""Which values a launcher's inputs have. It is plain data, so the command can ask for a baseline on them."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass

import msgspec

from variants.errors import AblationError


@dataclass(frozen=True)
class Values:
    """By default the launcher's own. With `held`, every other draw is new."""

    held: frozenset[int] | None = None
    halved: bool = False  # for a launcher that draws nothing: its floats, halved
    second_call: bool = False  # the operation has been called once before
    oddity: str = ""  # as `Draws` takes it, and then no draw is new
    shapes: frozenset[tuple[int, ...]] = frozenset()  # of the constants that are to be odd

    def file_name(self, part: str) -> str:
        return f"{part}-{hashlib.sha256(msgspec.json.encode(self, order='sorted')).hexdigest()[:16]}"


OWN_VALUES = Values()
REFERENCE = "reference"  # asked for like a part of the baseline


class NotRecorded(AblationError):
    """The gate needs a part of the baseline, or the reference, that no process has saved yet."""

    @classmethod
    def of(cls, part: str, values: Values) -> NotRecorded:
        return cls(msgspec.json.encode((part, values)).decode())  # only its text reaches the command

    @property
    def wanted(self) -> tuple[str, Values]:
        return msgspec.json.decode(str(self), type=tuple[str, Values])
