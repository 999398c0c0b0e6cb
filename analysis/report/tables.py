"""What the report's tables hold."""

import re
from collections.abc import Mapping, Sequence
from math import isfinite, nan

from analysis.formats import UNKNOWN, as_given, between, count, listed, number, percent, span, times
from analysis.report.captions import (
    bounds,
    caption,
    interval_heading,
    interval_name,
    remark,
    setting,
    settings,
    with_share,
)
from analysis.report.typeset import Table, table
from analysis.stats.records import Attribution, Cell, Factor, Gain, Ratio, Share, Verdict, caveat


def grid_tables(found: Attribution) -> list[Table]:
    makers = (cells_table, factors_table, scenarios_table, order_table, savings_table, effects_table)
    return [
        made
        for made in (*(make(found) for make in makers), facts_table(found), pipes_table(found))
        if made.rows
    ]


def cells_table(found: Attribution) -> Table:
    published = {time.cell: time for time in found.published}

    def row(cell: Cell) -> list[str]:
        mark = published.get(cell.name)
        return [
            cell.name,
            number(cell.us),
            between(cell.low, cell.high),
            times(cell.over_baseline.speedup),
            *([as_given(mark.us), times(mark.ours_over_published)] if mark else ["", ""]),
            "" if cell.status == "ok" else cell.status,
        ]

    header = [
        "cell",
        f"{found.kind} µs",
        interval_heading(found),
        "speedup",
        "published µs",
        "÷ published",
        "status",
    ]
    return table("cells", "Cells", caption(found), header, map(row, found.cells), words=[6])


def factors_table(found: Attribution) -> Table:
    rows = [
        [
            name,
            times(f.speedup),
            bounds(f),
            percent(f.share),
            span(percent(f.share_low), percent(f.share_high)),
            remark(f),
        ]
        for name, f in found.factors.items()
    ]
    total = "" if found.verdict == "faster" else found.verdict
    rows.append(["(total)", times(found.speedup), bounds(found.total), "", "", total])
    rows += [
        [
            name,
            times(g.speedup),
            bounds(g),
            "",
            "",
            ", ".join(filter(None, (remark(g), f"on top of {g.on_top_of}"))),
        ]
        for name, g in found.gains.items()
    ]
    interval = interval_heading(found)
    header = ["toggle", f"{found.kind} factor", interval, "share", interval, "note"]
    about = (
        f"The factors multiply to the total, from {found.start} to {found.end}. "
        f"{'' if found.shares_withheld else 'Shares are of log time. '}{caption(found)}"
    )
    return table("factors", "Shapley factors", about, header, rows, words=[5])


def order_table(found: Attribution) -> Table:
    def row(name: str, credit: Factor | Gain) -> list[str]:
        ends = [credit.alone, credit.left_out] if isinstance(credit, Factor) else []
        shown = [text for end in ends for text in (times(end.speedup), bounds(end))] or [""] * 4
        order = credit.order
        return [name, *shown, times(order.least), times(order.most), times(order.swing), caveat(credit)]

    interval = interval_heading(found)
    header = ["toggle", "alone", interval, "left out", interval, "least", "most", "swing", "note"]
    about = (
        "A toggle's speedup when added alone, what is lost when it alone is left out, and the least and most "
        f"that it buys in any timed cell. {caption(found)}"
    )
    return table(
        "order",
        "Credit by order of adding",
        about,
        header,
        (row(*item) for item in found.credits.items()),
        [8],
    )


def savings_table(found: Attribution) -> Table:
    rows = [
        [
            name,
            number(f.saved.us),
            between(f.saved.low, f.saved.high),
            percent(f.saved.share),
            caveat(f),
        ]
        for name, f in found.factors.items()
    ]
    header = ["toggle", f"{found.kind} µs saved", interval_heading(found), "share", "note"]
    about = f"Shapley values of the time saved from {found.start} to {found.end}. {caption(found)}"
    known = any(isfinite(factor.saved.us) for factor in found.factors.values())
    return table("savings", "Microseconds saved", about, header, rows if known else [], words=[4])


def effects_table(found: Attribution) -> Table:
    rows = [
        [
            " × ".join(e.toggles),
            times(e.speedup),
            bounds(e),
            percent(e.variation, 1),
            "" if e.verdict in ("faster", "slower") else e.verdict,
        ]
        for e in found.effects
    ]
    header = ["term", f"{found.kind} effect", interval_heading(found), "variation", "note"]
    about = f"Effects on log time, as speedups, and the variation that each explains. {caption(found)}"
    return table(
        "effects",
        "Main effects and interactions",
        about,
        header,
        rows + _caveat_rows(found, 5) if rows else [],
        [4],
    )


def scenarios_table(found: Attribution) -> Table:
    def row(label: str, speedup: float, factors: Mapping[str, Share]) -> list[str]:
        shown = (caveat(factor) or with_share(factors[name]) for name, factor in found.factors.items())
        return [label, times(speedup), *shown]

    firmness = found.firmness
    others = {f"scenario: {name}": shares for name, shares in firmness.scenarios.items()}
    others |= {f"variation: {name}": shares for name, shares in firmness.variations.items()}
    if (fit := firmness.calibrated) and fit.agreed:
        others[f"calibrated ({fit.agreed} of {fit.draws:,} draws)"] = fit
    rows = [row(label, shares.speedup, shares.factors) for label, shares in others.items()]
    if rows:
        rows.insert(0, row("headline", found.speedup, found.factors))
    about = f"Each toggle's factor, with its share where there is one. {setting(found)}."
    return table(
        "scenarios", "Shares under other assumptions", about, [found.kind, "total", *found.factors], rows
    )


def across_table(attributions: Sequence[Attribution]) -> Table:
    names = list(dict.fromkeys(name for found in attributions for name in found.credits))
    on_top = {name for found in attributions for name in found.gains}

    def row(found: Attribution) -> list[str]:
        credits = [found.credits.get(name) for name in names]
        return [
            found.label,
            found.kind + (", partial" if found.partial else ""),
            number(found.cell(found.start).us),
            number(found.cell(found.end).us),
            _bracketed(found.total, found.verdict),
            *(caveat(credit) or _bracketed(credit, credit.verdict) if credit else "" for credit in credits),
        ]

    intervals = dict.fromkeys(
        f"{interval_name(a)}s for {a.kind} times" for a in attributions if a.interval != "none"
    )
    rows = list(map(row, attributions))
    about = [
        "Shapley factors, which multiply to the total",
        f"In brackets, {listed(list(intervals))}" if intervals else "",
        "A ? marks what is unresolved or could go either way"
        * any("?" in text for r in rows for text in r[4:]),
        "Gains on top of other toggles are outside the total" * bool(on_top),
        *settings(attributions),
    ]
    header = [
        "grid",
        "kind",
        "from µs",
        "to µs",
        "total",
        *(name + " (on top)" * (name in on_top) for name in names),
    ]
    return table(
        "across", "Factors across grids", ". ".join(filter(None, about)) + ".", header, rows, words=[1]
    )


def _caveat_rows(found: Attribution, width: int) -> list[list[str]]:
    return [[name, *[UNKNOWN] * (width - 2), caveat(f)] for name, f in found.factors.items() if caveat(f)]


def _bracketed(value: Ratio, verdict: Verdict) -> str:
    if not isfinite(value.speedup):
        return verdict
    doubt = "?" * (verdict in ("unresolved", "either way"))
    return times(value.speedup) + doubt + f" ({bounds(value)})" * isfinite(value.low)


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
