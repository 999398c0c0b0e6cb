"""The tables that hold the answer: factors and times, of one grid or side by side."""

from collections.abc import Callable, Sequence
from functools import partial
from math import isfinite

from analysis.formats import as_given, between, number, percent, times
from analysis.report.captions import (
    bounds,
    compiler_name,
    factor_name,
    interval_heading,
    remark,
    workload_names,
)
from analysis.report.printing import Table, table
from analysis.results import Level, is_form_of
from analysis.stats.records import Attribution, Cell, Factor, Gain, PublishedCell, Ratio, Verdict, caveat

TOTAL = "(total)"
_UNSURE = ("unresolved", "either way")


def answer_tables(found: Attribution) -> list[Table]:
    made = [steps_table(found)] if found.is_ladder else [factors_table(found), levels_table(found)]
    return [each for each in (*made, cells_table(found)) if each.rows]


def comparable_published(found: Attribution) -> dict[str, PublishedCell]:
    """By cell. An estimate for another compiler is about something else, and misses nothing."""
    if found.design != "draws" or not found.compiler:
        return {time.cell: time for time in found.published}
    return {t.cell: t for t in found.published if not t.compiler or is_form_of(found.compiler, t.compiler)}


def factors_table(found: Attribution) -> Table:
    answer = found.answer

    def row(name: str, credit: Factor | Gain) -> list[str]:
        factor = credit if isinstance(credit, Factor) else Factor()
        on_top = f"on top of {credit.on_top_of}" if isinstance(credit, Gain) else ""
        return [
            factor_name(name, credit),
            times(credit.speedup),
            bounds(credit),
            percent(factor.share),
            times(factor.left_out.speedup) if len(answer.factors) > 1 else "",
            times(found.credits[name].speedup) if found.anchored else "",
            ", ".join(filter(None, (remark(credit), on_top))),
        ]

    total = [
        TOTAL,
        times(answer.speedup),
        bounds(found.total),
        "",
        "",
        "",
        found.verdict * (found.verdict != "faster"),
    ]
    if found.anchored:
        total[2:] = ["published", "", "", times(found.speedup), ""]
    rows = [
        *(row(*item) for item in answer.factors.items()),
        total,
        *(row(*item) for item in answer.gains.items()),
    ]
    kind = "anchored" if found.anchored else f"{found.kind} factor"
    header = ["toggle", kind, interval_heading(found), "share", "removing costs", "blind", "note"]
    about = [
        f"The factors multiply to the total, from {found.start} to {found.end}.",
        "Shares are of log time." * (not answer.shares_withheld),
        f"Removing costs: how many times slower {found.end} is without the toggle."
        * (len(answer.factors) > 1),
        "Anchored factors use the published times; blind ones use none." * bool(found.anchored),
    ]
    return table("factors", "Shapley factors", " ".join(filter(None, about)), header, rows, words=[6])


def steps_table(found: Attribution) -> Table:
    rows = [
        [f"+ {s.name}", times(s.speedup), bounds(s), s.verdict * (s.verdict != "faster")] for s in found.steps
    ]
    rows.append([TOTAL, times(found.speedup), bounds(found.total), ""])
    header = ["step", f"{found.kind} speedup", interval_heading(found), "note"]
    about = "What each toggle buys on top of those above it. Another order may give other numbers."
    return table("steps", "Steps, for this order only", about, header, rows, words=[3])


def cells_table(found: Attribution) -> Table:
    published, interval = comparable_published(found), interval_heading(found)

    def row(cell: Cell, leading: Cell) -> list[str]:
        mark = published.get(cell.name)
        own = [number(cell.us), between(cell.low, cell.high)]
        miss = times(mark.ours_over_published) if mark else ""
        status = "" if cell.status == "ok" else cell.status
        if not found.anchored:
            return [
                cell.name,
                *own,
                times(cell.over_baseline.speedup),
                as_given(mark.us) if mark else "",
                miss,
                status,
            ]
        first = (
            [as_given(mark.us), "published"]
            if mark
            else [number(leading.us), between(leading.low, leading.high)]
        )
        return [cell.name, *first, *own, miss, status]

    header = ["cell", f"{found.kind} µs", interval, "speedup", "published µs", "÷ published", "status"]
    about = "A cell is one combination of toggles."
    if found.anchored:
        header = ["cell", "anchored µs", interval, "blind µs", interval, "miss", "status"]
        about += " The miss is the blind estimate over the published time."
    return table("cells", "Cells", about, header, map(row, found.cells, found.answer.cells), words=[6])


def levels_table(found: Attribution) -> Table:
    """The factor with most levels goes across, and each combination of the others down."""
    across = max(found.levels, key=lambda name: len(found.levels[name]), default="")
    levels = found.levels.get(across, ())
    rows: dict[str, dict[Level, str]] = {}
    for cell in found.cells if across else ():
        others = ", ".join(f"{name}={level}" for name, level in cell.levels.items() if name != across)
        time = "*" * (cell.name == found.best) + number(cell.us) if cell.status == "ok" else cell.status
        rows.setdefault(others or "time", {})[cell.levels[across]] = time
    header = [f"{found.kind} µs", *(f"{across}={level}" for level in levels)]
    body = ([others, *(times_us.get(level, "") for level in levels)] for others, times_us in rows.items())
    return table("levels", "Time by level", "A * marks the fastest cell.", header, body)


def compilers_table(attributions: Sequence[Attribution]) -> Table:
    """One workload's factors and times, with a column for each compiler, and another where it is anchored."""
    columns: dict[str, Attribution] = {}
    for found in attributions:
        name = found.compiler or compiler_name(found)
        columns |= (
            {f"{name}, anchored": found.anchored, f"{name}, blind": found}
            if found.anchored
            else {name: found}
        )

    def row(name: str, entry: Callable[[Attribution], str]) -> list[str]:
        return [name, *map(entry, columns.values())]

    def factor(found: Attribution, name: str) -> str:
        credit = found.credits[name]
        return caveat(credit) or _bracketed(credit, credit.verdict)

    def total(found: Attribution) -> str:
        return (
            f"{times(found.speedup)} (published)"
            if found.kind == "anchored"
            else _bracketed(found.total, found.verdict)
        )

    def time(found: Attribution, name: str) -> str:
        cell, mark = found.cell(name), comparable_published(found).get(name)
        if found.kind == "anchored" and mark:
            return f"{as_given(mark.us)} (published)"
        ranged = f" ({between(cell.low, cell.high)})".replace(" to ", "–") * isfinite(cell.low)
        return number(cell.us) + ranged if cell.status == "ok" else cell.status

    first = attributions[0]
    rows = [
        *(row(name, partial(factor, name=name)) for name in first.credits),
        row(TOTAL, total),
        ["time, µs", *[""] * len(columns)],
        *(row(cell.name, partial(time, name=cell.name)) for cell in first.cells),
    ]
    about = _legend(attributions, rows)
    return table("compilers", "Across compilers", about, ["factor", *columns], rows)


def sweep_table(series: Sequence[Attribution]) -> Table:
    """Workloads of one setting. It has no room for intervals, so it marks what they leave unsure."""

    def marked(value: Ratio, verdict: Verdict) -> str:
        return times(value.speedup) + "?" * (verdict in _UNSURE and isfinite(value.speedup))

    def credits(found: Attribution) -> dict[str, str]:
        if found.is_ladder:
            return {f"+ {step.name}": marked(step, step.verdict) for step in found.steps}
        return {
            name + " (on top)" * isinstance(c, Gain): caveat(c) or marked(c, c.verdict)
            for name, c in found.credits.items()
        }

    rows = [
        [
            name,
            *(number(found.cell(end).us) for end in (found.start, found.end)),
            marked(found.total, found.verdict),
            *credits(found).values(),
            found.best + "?" * (sum(cell.near_best for cell in found.cells) > 1),
        ]
        for name, found in zip(workload_names(series), series, strict=True)
    ]
    first = series[0]
    header = ["workload", "before µs", "after µs", "total", *credits(first), "fastest cell"]
    about = f"{first.kind.capitalize()} times and factors, from {first.start} to "
    about += "the fastest cell." if first.levels else f"{first.end}."
    about += " A ? marks what is not sure." * any(text.endswith("?") for row in rows for text in row[1:])
    return table("sweep", "Across workloads", about, header, rows, words=[len(header) - 1])


def across_table(attributions: Sequence[Attribution]) -> Table:
    names = list(dict.fromkeys(name for found in attributions for name in found.credits))
    on_top = {name for found in attributions for name in found.gains}

    def row(found: Attribution) -> list[str]:
        credits = [found.credits.get(name) for name in names]
        return [
            found.label,
            found.kind + (", partial" if found.partial else ""),
            *(number(found.cell(end).us) for end in (found.start, found.end)),
            _bracketed(found.total, found.verdict),
            *(caveat(credit) or _bracketed(credit, credit.verdict) if credit else "" for credit in credits),
        ]

    rows = [row(own) for found in attributions for own in (found.anchored, found) if own]
    about = [
        "Shapley factors, which multiply to the total.",
        _legend(attributions, rows),
        "Gains on top of other toggles are outside the total." * bool(on_top),
    ]
    header = [
        "grid",
        "kind",
        "before µs",
        "after µs",
        "total",
        *(n + " (on top)" * (n in on_top) for n in names),
    ]
    return table("across", "Factors across grids", " ".join(filter(None, about)), header, rows, words=[1])


def _legend(attributions: Sequence[Attribution], rows: Sequence[Sequence[str]]) -> str:
    intervals = list(dict.fromkeys(f"{interval_heading(a)}s" for a in attributions if a.interval != "none"))
    unsure = any("?" in text for row in rows for text in row[1:])
    said = [
        f"In brackets, {' or '.join(intervals)}." * bool(intervals),
        "A ? marks a factor that may be 1." * unsure,
    ]
    return " ".join(filter(None, said))


def _bracketed(value: Ratio, verdict: Verdict) -> str:
    if not isfinite(value.speedup):
        return verdict
    ranged = f" ({bounds(value).replace(' to ', '–')})" * (value.low < value.high)
    return times(value.speedup) + "?" * (verdict in _UNSURE) + ranged
