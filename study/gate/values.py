"""Says which values a launcher's inputs have.

This is plain data, so a cell can send it to the command to ask for the baseline's results on those values.
"""

from __future__ import annotations

import json
from dataclasses import dataclass

from analysis.folder.files import digest
from variants.errors import AblationError


@dataclass(frozen=True)
class InputValues:
    """A recipe for a launcher's inputs. The default gives the launcher's own values.

    If `held` is a set, the draws in it keep their values, and all other draws give new ones.
    """

    held: frozenset[int] | None = None
    halved: bool = False  # for a launcher that draws nothing: its floats, halved
    second_call: bool = False  # the operation has been called once before
    oddity: str = ""  # a kind of unusual input (see `RandomDraws`), derived from the launcher's own values
    shapes: frozenset[tuple[int, ...]] = frozenset()  # of the tensors that the oddity "constants" changes

    def file_name(self, part: str) -> str:
        return f"{part}-{digest(self.text.encode())[:16]}"

    @property
    def text(self) -> str:
        return json.dumps(vars(self), default=sorted)

    @classmethod
    def from_text(cls, text: str) -> InputValues:
        fields = json.loads(text)
        held, shapes = fields.pop("held"), fields.pop("shapes")
        return cls(None if held is None else frozenset(held), shapes=frozenset(map(tuple, shapes)), **fields)


OWN_VALUES = InputValues()
REFERENCE = "reference"  # the name under which the reference is saved, like a part of the baseline


class NotRecorded(AblationError):
    """The gate needs a part of the baseline, or the reference, that no process has saved yet.

    The command catches this, has that part saved, and starts the cell again.
    """

    @classmethod
    def of(cls, part: str, values: InputValues) -> NotRecorded:
        return cls(f"{part} {values.text}")  # only an error's message crosses to the command

    @property
    def wanted(self) -> tuple[str, InputValues]:
        part, _, text = str(self).partition(" ")
        return part, InputValues.from_text(text)
