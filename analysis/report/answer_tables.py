"""The tables that hold the answer: factors and times, of one grid or side by side."""

from collections.abc import Callable, Sequence
from functools import partial
from math import isfinite

from analysis.formats import UNKNOWN, as_given, bytes_text, listed, number, percent, times, tiny
from analysis.report.captions import interval_heading
from analysis.report.host import host_note
from analysis.report.operations import gigabytes_a_second
from analysis.report.phrases import (
    bounds,
    end_name,
    factor_name,
    from_and_to,
    quoted,
    remark,
    shown_time,
    speedup,
    time_and_bounds,
    with_range,
    workload_names,
)
from analysis.report.printing import Table, table
from analysis.report.ranking import changes_buying_no_time, has_shares, paying_together, ranked
from analysis.report.setting import describe_compiler
from analysis.results import LEFT_OUT, Level, is_form_of
from analysis.stats.records import (
    Attribution,
    CellResult,
    Factor,
    Gain,
    PublishedCell,
    Ratio,
    Verdict,
    caveat,
)

TOTAL = "(total)"
NO_TIME = "buys no time"
_MOST_LEFT_OUT_LISTED = 8
_UNSURE = ("unresolved", "either way")


def answer_tables(found: Attribution, most_cells: int | None = None) -> list[Table]:
    made = [steps_table(found)] if found.is_ladder else [factors_table(found), levels_table(found.answer)]
    return [each for each in (*made, cells_table(found, most_cells)) if each.rows]


def comparable_published(found: Attribution) -> dict[str, PublishedCell]:
    """The anchors, or else the published times, by cell. An estimate leaves out those of other compilers."""
    if found.anchors:
        return {time.cell: time for time in found.anchors}
    if found.design != "draws" or not found.compiler:
        return {time.cell: time for time in found.published}
    return {t.cell: t for t in found.published if not t.compiler or is_form_of(found.compiler, t.compiler)}


def factors_table(found: Attribution) -> Table:
    """If no order of adding has all its times, each toggle's gains alone and last stand in for factors."""
    answer, interval = found.answer, interval_heading(found)
    several, shared, no_order = len(answer.factors) > 1, has_shares(answer), not found.orders.count

    def row(name: str, credit: Factor | Gain) -> list[str]:
        factor = credit if isinstance(credit, Factor) and several else Factor()
        return [
            factor_name(name, credit),
            speedup(credit),
            bounds(credit) if with_range(credit) != speedup(credit) else "",
            percent(factor.share) if shared else "",
            with_range(factor.alone) if no_order else "",
            speedup(factor.left_out),
            bounds(factor.left_out) if no_order or found.unsure_cells else "",
            quoted(found.credits.get(name, Ratio()), found) if found.anchored else "",
            credit_note(answer, name, credit),
        ]

    if found.anchored:
        ends = found.anchor_word if answer.is_given(answer.start, answer.end) else bounds(answer.total)
        total = [TOTAL, speedup(answer.total), ends, "", "", "", "", quoted(found.total, found)]
    else:
        total = [TOTAL, speedup(found.total), bounds(found.total), "", "", "", "", "", remark(found.verdict)]
    rows = [
        *(row(*item) for item in answer.factors.items()),
        total,
        *(row(*item) for item in answer.gains.items()),
    ]
    kind = "anchored" if found.anchored else f"{found.kind} factor"
    header = ["toggle", kind, interval, "share", "alone", "removing costs", interval, "unanchored", "note"]
    about = [f"The total is from {found.start} to {found.end}."]
    if several:
        about.append("Removing costs: the latter's slowdown without one toggle.")
    if several and ranked(answer):
        about.append(
            "The factors multiply to the total" + (", and shares are of log time." if shared else ".")
        )
    if found.anchored:
        about.append(f"Only the anchored factors use the {found.anchor_word} times.")
    return table("factors", "Factors", " ".join(about), header, rows, words=[8])


def credit_note(found: Attribution, name: str, credit: Factor | Gain) -> str:
    if isinstance(credit, Gain):
        base = "on top" if credit.on_top_of == found.end else f"on top of {credit.on_top_of}"
        return caveat(credit) or ", ".join(filter(None, (base, remark(credit.verdict))))
    if name in changes_buying_no_time(found) and credit.verdict not in ("slower", "no effect"):
        return f"{NO_TIME} on this workload"
    if on_host := host_note(found, name):
        return on_host
    name = factor_name(name, credit)
    for each in paying_together(found):
        if name in each.toggles:
            return f"only with {listed([other for other in each.toggles if other != name])}"
    return "" if credit.verdict == "unknown" else remark(credit.verdict)


def steps_table(found: Attribution) -> Table:
    rows = [[f"+ {s.name}", speedup(s), bounds(s), remark(s.verdict)] for s in found.steps]
    rows.append([TOTAL, speedup(found.total), bounds(found.total), remark(found.verdict)])
    header = ["step", f"{found.kind} speedup", interval_heading(found), "note"]
    about = "What each toggle buys on top of those above it. Another order may give other numbers."
    return table("steps", "Steps, for this order only", about, header, rows, words=[3])


def _listed_cells(found: Attribution, most: int | None) -> list[CellResult]:
    """The cells that get a row. If they are too many: the two ends and the fastest."""
    left_out = {cell.name for cell in found.lacking if cell.status in (LEFT_OUT, "missing")}
    many = len(left_out) > _MOST_LEFT_OUT_LISTED
    cells = [cell for cell in found.cells if not (many and cell.name in left_out)]
    if most is None or len(cells) <= most:
        return cells
    timed = sorted((cell for cell in found.answer.cells if cell.status == "ok"), key=lambda cell: cell.us)
    wanted = list(dict.fromkeys([found.start, found.end, found.enough, *(cell.name for cell in timed)]))
    return [cell for cell in found.cells if cell.name in wanted[: most - 1]]


def cells_table(found: Attribution, most: int | None = None) -> Table:
    published, interval, word = comparable_published(found), interval_heading(found), found.anchor_word
    peaks = _if_they_differ({cell.name: bytes_text(cell.peak_bytes) for cell in found.cells})
    errors = _if_they_differ({cell.name: tiny(cell.error) for cell in found.cells})

    def row(cell: CellResult) -> list[str]:
        mark = published.get(cell.name)
        given, miss = (as_given(mark.us), times(mark.ours_over_published)) if mark else ("", "")
        status = "" if cell.status == "ok" else cell.status
        if found.anchored:
            first = (given, found.anchor_word) if mark else time_and_bounds(found.anchored.cell(cell.name))
            return [cell.name, *first, *time_and_bounds(cell), miss, status]
        own = (*time_and_bounds(cell), quoted(cell.over_baseline, found), number(gigabytes_a_second(cell)[0]))
        tuned = ", ".join(f"{name}={value}" for name, value in cell.tuned.items())
        return [
            cell.name,
            *own,
            number(cell.host_us),
            *(own_costs.get(cell.name, "") for own_costs in (peaks, errors)),
            given,
            miss,
            tuned,
            status,
        ]

    header = [
        "cell",
        f"{found.kind} µs",
        interval,
        "speedup",
        "GB/s",
        "from Python, µs",
        "peak memory",
        "error",
        f"{word} µs",
        f"÷ {word}",
    ]
    header, about = [*header, "tuned", "status"], "A cell is one combination of toggles."
    if found.anchored:
        header = ["cell", "anchored µs", interval, "unanchored µs", interval, "miss", "status"]
        about += f" The miss is the unanchored estimate over the {word} time."
    elif any(isfinite(gigabytes_a_second(cell)[0]) for cell in found.cells):
        about += " GB/s counts each input and result once, where memory is the limit."
    if errors and not found.anchored:
        about += f" The error is relative, {found.fact_units['error']}."
    rows = list(map(row, _listed_cells(found, most)))
    if rest := len(found.cells) - len(rows):
        rows.append([f"({rest:,} more)"])
    words = [index for index, text in enumerate(header) if text in ("tuned", "status")]
    return table("cells", "Cells", about, header, rows, words)


def _if_they_differ(by_cell: dict[str, str]) -> dict[str, str]:
    return by_cell if len({*by_cell.values()} - {UNKNOWN}) > 1 else {}


def levels_table(found: Attribution) -> Table:
    """The factor with most levels goes across, and each combination of the others down."""
    across = max(found.levels, key=lambda name: len(found.levels[name]), default="")
    levels = found.levels.get(across, ())
    rows: dict[str, dict[Level, str]] = {}
    for cell in found.cells if across else ():
        others = ", ".join(f"{name}={level}" for name, level in cell.levels.items() if name != across)
        time = shown_time(found, cell.name) if cell.status == "ok" else cell.status
        if cell.name == found.best:
            time = f"*{time}"
        rows.setdefault(others or "time", {})[cell.levels[across]] = time
    header = [f"{found.kind} µs", *(f"{across}={level}" for level in levels)]
    body = ([others, *(times_us.get(level, "") for level in levels)] for others, times_us in rows.items())
    return table("levels", "Time by level", "A * marks the fastest cell.", header, body)


def compilers_table(attributions: Sequence[Attribution], *, short: bool = False) -> Table:
    """One workload's factors and times, with a column for each compiler, and another where it is anchored.

    The `short` one has one column for each compiler, and only the times of the ends.
    """
    columns: list[tuple[str, Attribution]] = []
    for found in attributions:
        name = found.compiler if found.reconstructed else describe_compiler(found).removeprefix("compiler ")
        columns.append((f"{name}, anchored" if found.anchored else name, found.answer))
        if found.anchored and not short:
            columns.append(("unanchored", found))

    def row(name: str, entry: Callable[[Attribution], str]) -> list[str]:
        return [name, *(entry(found) for _, found in columns)]

    def factor(found: Attribution, name: str) -> str:
        credit = found.credits[name]
        return caveat(credit) or _bracketed(credit, credit.verdict) + (
            " on top" if name in found.gains else ""
        )

    def total(found: Attribution) -> str:
        if found.is_given(found.start, found.end):
            return f"{times(found.speedup)} ({found.anchor_word})"
        return _bracketed(found.total, found.verdict)

    def time(found: Attribution, name: str) -> str:
        cell = found.cell(name)
        if found.is_given(name):
            return f"{shown_time(found, name)} ({found.anchor_word})"
        point, ends = time_and_bounds(cell)
        if cell.status != "ok":
            return cell.status
        return f"{point} ({ends.replace(' to ', '–')})" if isfinite(cell.low) else point

    first = attributions[0]
    rows = [*(row(name, partial(factor, name=name)) for name in first.credits), row(TOTAL, total)]
    if len({found.end for _, found in columns}) > 1:
        rows.append(row("up to", lambda found: found.end))
    if short:
        rows.append(row("time", from_and_to))
    else:
        rows += [["time, µs"], *(row(cell.name, partial(time, name=cell.name)) for cell in first.cells)]
    about = _legend(attributions, rows)
    return table("compilers", "Across compilers", about, ["factor", *(name for name, _ in columns)], rows)


def sweep_table(series: Sequence[Attribution]) -> Table:
    """Workloads of one setting."""
    header, entries = _side_by_side(series)
    if all(own[3:] == own[2:3] for own in entries):  # a lone toggle's factor is the total
        header, entries = header[:3], [own[:3] for own in entries]
    rows = [
        [name, *own, _fastest(found) if len(found.cells) > 2 else ""]
        for name, found, own in zip(workload_names(series), series, entries, strict=True)
    ]
    about = f"{series[0].kind.capitalize()} times and factors, from {series[0].start} to {end_name(series)}."
    header = ["workload", *header, "fastest cell"]
    about = f"{about} {_legend(series, rows)}".strip()
    return table("sweep", "Across workloads", about, header, rows, words=[len(header) - 1])


def _fastest(found: Attribution) -> str:
    return found.best + ("?" if sum(cell.near_best for cell in found.cells) > 1 else "")


def across_table(attributions: Sequence[Attribution]) -> Table:
    grids = [own for found in attributions for own in (found.anchored, found) if own]
    header, entries = _side_by_side(grids)
    rows = [
        [found.label, found.kind + (", partial" if found.partial else ""), *own]
        for found, own in zip(grids, entries, strict=True)
    ]
    about = ["Factors, which multiply to the total.", _legend(attributions, rows)]
    if any(found.gains for found in grids):
        about.append("Gains on top of other toggles are outside the total.")
    header = ["grid", "kind", *header]
    return table("across", "Factors across grids", " ".join(filter(None, about)), header, rows, words=[1])


def _side_by_side(grids: Sequence[Attribution]) -> tuple[list[str], list[list[str]]]:
    """A header, and each grid's end times, total and factors. A gain on top has its own column."""

    def entries(found: Attribution) -> dict[str, str]:
        if found.is_ladder:
            return {f"+ {step.name}": _bracketed(step, step.verdict) for step in found.steps}
        return {
            f"{name} (on top)" if name in found.gains else name: caveat(credit)
            or _bracketed(credit, credit.verdict)
            for name, credit in found.credits.items()
        }

    by_name = list(map(entries, grids))
    names = list(dict.fromkeys(name for own in by_name for name in own))
    rows = [
        [
            *(shown_time(found, end) for end in (found.start, found.end)),
            _bracketed(found.total, found.verdict),
            *(own.get(name, "") for name in names),
        ]
        for found, own in zip(grids, by_name, strict=True)
    ]
    return ["before µs", "after µs", "total", *names], rows


def _legend(attributions: Sequence[Attribution], rows: Sequence[Sequence[str]]) -> str:
    intervals = list(dict.fromkeys(f"{interval_heading(a)}s" for a in attributions if a.interval != "none"))
    intervals = intervals if any("–" in text and "(" in text for row in rows for text in row[1:]) else []
    unsure = any("?" in text for row in rows for text in row[1:])
    said = [
        f"In brackets, {' or '.join(intervals)}." if intervals else "",
        "A ? marks what is not sure." if unsure else "",
    ]
    return " ".join(filter(None, said))


def _bracketed(value: Ratio, verdict: Verdict) -> str:
    if not isfinite(value.speedup):
        return verdict
    ends = f" ({bounds(value).replace(' to ', '–')})" if value.low < value.high else ""
    return speedup(value) + ("?" if verdict in _UNSURE else "") + ends
