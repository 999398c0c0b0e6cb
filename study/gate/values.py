"""Which values a launcher's inputs have. It is plain data, so the command can ask for a baseline on them."""

from __future__ import annotations

import json
from dataclasses import dataclass

from analysis.folder.files import digest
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
        return f"{part}-{digest(self.text.encode())[:16]}"

    @property
    def text(self) -> str:
        return json.dumps(vars(self), default=sorted)

    @classmethod
    def from_text(cls, text: str) -> Values:
        fields = json.loads(text)
        held, shapes = fields.pop("held"), fields.pop("shapes")
        return cls(None if held is None else frozenset(held), shapes=frozenset(map(tuple, shapes)), **fields)


OWN_VALUES = Values()
REFERENCE = "reference"  # asked for like a part of the baseline


class NotRecorded(AblationError):
    """The gate needs a part of the baseline, or the reference, that no process has saved yet."""

    @classmethod
    def of(cls, part: str, values: Values) -> NotRecorded:
        return cls(f"{part} {values.text}")  # only its text reaches the command

    @property
    def wanted(self) -> tuple[str, Values]:
        part, _, text = str(self).partition(" ")
        return part, Values.from_text(text)
