"""Tables of what a target says about each cell: tiles, counts and time by pipe."""

import re
from collections.abc import Mapping
from math import nan

from analysis.formats import count, number, percent
from analysis.report.labels import setting
from analysis.report.table import Table, table
from analysis.stats.records import Attribution


def pipe_names(found: Attribution) -> dict[str, str]:
    return {name: name.removeprefix("pipe.") for name in found.fact_units if name.startswith("pipe.")}


def pipes_table(found: Attribution) -> Table:
    return _fact_table(found, "pipes", f"{found.kind.capitalize()} busy time by pipe", pipe_names(found))


def facts_table(found: Attribution) -> Table:
    names = [name for name in found.fact_units if not name.startswith(("pipe.", "scenario."))]
    stems = [re.sub("[0-9]+", "", name) for name in names]

    def place(name: str) -> tuple[int, list[int]]:
        """Facts that differ only in a number, such as counts by size, stand together and in order."""
        return stems.index(stems[names.index(name)]), list(map(int, re.findall("[0-9]+", name)))

    headings = {name: name.replace("_", " ") for name in sorted(names, key=place)}
    return _fact_table(found, "facts", "Facts about each cell", headings)


def _fact_table(found: Attribution, name: str, title: str, headings: Mapping[str, str]) -> Table:
    """Whichever there are more of, cells or facts, go down the side."""
    units = {**found.fact_units, "unmeasured_share": "fraction"}
    formats = {"fraction": percent, "share": percent, "us": number}

    def heading(fact: str) -> str:
        unit, text = units[fact], headings[fact]
        if unit == "us":
            return f"{text} µs"
        return (
            text if unit in ("", "count", *formats) or unit.removesuffix("s") in text else f"{text} ({unit})"
        )

    rows = [
        [cell.name, *(formats.get(units[fact], count)(cell.facts.get(fact, nan)) for fact in headings)]
        for cell in found.cells
        if headings.keys() & cell.facts.keys()
    ]
    lines = [["cell", *map(heading, headings)], *rows]
    header, *body = zip(*lines, strict=True) if len(headings) > len(rows) > 0 else lines
    return table(name, title, f"{setting(found)}.", header, body)
