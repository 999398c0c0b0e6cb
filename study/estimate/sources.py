"""Who published each timing, and what the model took from them."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass

from study.targets.ascend_model.model.constants import constants, data


@dataclass(frozen=True)
class Supplied:
    constants: tuple[str, ...] = ()
    weaknesses: tuple[str, ...] = ()  # by the names of their draws


def source_of(citation: str) -> str:
    """The repository that a citation starts with, as owner/name."""
    return "/".join(re.split("[/@, ]", citation.removeprefix("github.com/"))[:2])


def supplied_by(source: str, named_by_rows: Iterable[str]) -> Supplied:
    """The constants and weaknesses that cite this source in constants.toml, and constants its rows name."""
    keys = {key for key, citation in data()["sources"].items() if source_of(citation) == source}
    named = set(named_by_rows)

    def cites_it(text: str) -> bool:
        return not keys.isdisjoint(re.findall("[A-Z]+", text))

    return Supplied(
        tuple(name for name, constant in constants().items() if name in named or cites_it(constant.source)),
        tuple(
            f"weakness.{name}" for name, entry in data()["weaknesses"].items() if cites_it(entry["source"])
        ),
    )
