"""The tables behind an answer: other orders, other assumptions, and what a target says about each cell."""

import re
from collections.abc import Mapping
from math import isfinite, nan

from analysis.formats import UNKNOWN, between, count, number, percent, times, tiny
from analysis.report.captions import interval_heading
from analysis.report.operations import counters_table, kernels_table, resources_table
from analysis.report.phrases import bounds, quoted, speedup
from analysis.report.printing import Table, table
from analysis.stats.records import Attribution, Factor, Gain, Ratio, Share, caveat


def detail_tables(found: Attribution) -> list[Table]:
    made = [kernels_table(found), resources_table(found), counters_table(found), scenarios_table(found)]
    if not found.is_ladder:
        made += [make(found.answer) for make in (order_table, savings_table, effects_table)]
    return [each for each in (*made, facts_table(found), pipes_table(found)) if each.rows]


def order_table(found: Attribution) -> Table:
    def row(name: str, credit: Factor | Gain) -> list[str]:
        ends = [credit.alone, credit.left_out] if isinstance(credit, Factor) else []
        shown = [text for end in ends for text in (speedup(end), bounds(end))] or [""] * 4
        extremes = (credit.order.least, credit.order.most, credit.order.swing)  # they have no ranges
        shown += ["" if found.unsure_cells else times(each) for each in extremes]
        return [name, *shown, caveat(credit)]

    interval = interval_heading(found)
    header = ["toggle", "alone", interval, "left out", interval, "least", "most", "swing", "note"]
    about = (
        f"A toggle's {found.kind} speedup when added alone, what is lost when it alone is left out, and the "
        "least and most that it buys in any cell."
    )
    rows = (row(*item) for item in found.credits.items())
    return table("order", "Credit by order of adding", about, header, rows, words=[8])


def savings_table(found: Attribution) -> Table:
    rows = [
        [name, number(f.saved.us), between(f.saved.low, f.saved.high), caveat(f)]
        for name, f in found.factors.items()
    ]
    header = ["toggle", f"{found.kind} µs saved", interval_heading(found), "note"]
    about = f"The time saved from {found.start} to {found.end}, averaged over the orders of adding."
    known = any(isfinite(factor.saved.us) for factor in found.factors.values())
    return table("savings", "Microseconds saved", about, header, rows if known else [], words=[3])


def effects_table(found: Attribution) -> Table:
    rows = [
        [
            " × ".join(e.toggles),
            speedup(e),
            bounds(e),
            "" if e.verdict in ("faster", "slower") else e.verdict,
        ]
        for e in found.effects
    ]
    caveats = [[name, UNKNOWN, UNKNOWN, caveat(f)] for name, f in found.factors.items() if caveat(f)]
    header = ["term", f"{found.kind} effect", interval_heading(found), "note"]
    about = "Effects on log time, as speedups. An interaction above 1 means that its toggles help each other."
    return table(
        "effects", "Main effects and interactions", about, header, rows and rows + caveats, words=[3]
    )


def scenarios_table(found: Attribution) -> Table:
    def row(label: str, total: Ratio, factors: Mapping[str, Share]) -> list[str]:
        shown = (
            caveat(factor) or quoted(factors.get(name, Ratio()), found)
            for name, factor in found.factors.items()
        )
        return [label, quoted(total, found), *shown]

    def rows(own: Attribution, name: str) -> list[list[str]]:
        others = {
            **({} if found.unsure_cells else own.firmness.scenarios),  # they have no ranges
            **{f"variation {n}": v for n, v in own.firmness.variations.items()},
        }
        return [
            row(name, own.total, own.factors),
            *(row(f"{name}, {label}", shares, shares.factors) for label, shares in others.items()),
        ]

    body = (
        rows(found.anchored, "anchored") + rows(found, "unanchored")
        if found.anchored
        else rows(found, found.kind)
    )
    about = (
        "Each toggle's factor if an assumption changes, or if a toggle is written another way (a variation)."
    )
    header = ["assumption", "total", *found.factors]
    return table("scenarios", "Factors under other assumptions", about, header, body if len(body) > 1 else [])


def pipe_names(found: Attribution) -> dict[str, str]:
    return {name: name.removeprefix("pipe.") for name in found.fact_units if name.startswith("pipe.")}


def pipes_table(found: Attribution) -> Table:
    return _fact_table(found, "pipes", f"{found.kind.capitalize()} busy time by pipe", pipe_names(found))


def facts_table(found: Attribution) -> Table:
    names = [name for name in found.fact_units if not name.startswith(("pipe.", "scenario.", "rounding"))]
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

    def shown(fact: str, value: float) -> str:
        return tiny(value) if fact == "error" else formats.get(units[fact], count)(value)

    rows = [
        [cell.name, *(shown(fact, cell.facts.get(fact, nan)) for fact in headings)]
        for cell in found.cells
        if headings.keys() & cell.facts.keys()
    ]
    lines = [["cell", *map(heading, headings)], *rows]
    header, *body = zip(*lines, strict=True) if len(headings) > len(rows) > 0 else lines
    return table(name, title, "", header, body)
