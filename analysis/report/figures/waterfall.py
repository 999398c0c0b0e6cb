"""From the first time to the last in steps. The main figure adds what each step does, and other compilers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from math import isfinite, nan
from typing import Any

import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from analysis.formats import as_given, micros, number, times
from analysis.report.figures.factors import credit_label, factor_name
from analysis.report.figures.frame import Chart, finish, labelled_rows, log_axis, most_rows
from analysis.report.figures.look import FAINT, MUTED, Look, is_estimate
from analysis.report.finding import ranked
from analysis.report.frames import frame
from analysis.stats.records import Attribution, Cell, Factor, Step, caveat


@dataclass(frozen=True)
class _Row:
    """A cell has only `to_us`, a step both times, and a comparison its two `cells` as well."""

    label: str
    text: str
    found: Attribution
    from_us: float = nan
    to_us: float = nan
    colour: str = MUTED
    cells: tuple[Cell, ...] = ()
    published: bool = False
    note: str = ""
    verdict: str = ""


def draw_waterfall(blind: Attribution, look: Look) -> Chart | None:
    return _draw(blind, look, (), told=False)


def draw_main(blind: Attribution, look: Look, others: Sequence[Attribution] = ()) -> Chart | None:
    """`others` are the same workload under other compilers."""
    return _draw(blind, replace(look, wide=True), others, told=True)


def _draw(blind: Attribution, look: Look, others: Sequence[Attribution], *, told: bool) -> Chart | None:
    found = blind.answer
    if not (ranked(found) or any(isfinite(step.speedup) for step in found.steps)):
        return None
    path, beside = _path(look, found, told), _comparisons(look, blind, others, told)
    rows = [*path, *beside]
    joint = "\n" if len(rows) <= most_rows(look, 2.5) else " "
    texts = [row.text.replace("\n", joint) for row in rows]
    notes = [row.note for row in rows] if told else ()
    axes, ems = labelled_rows(look, [row.label for row in rows], texts, notes=notes)
    ranges = [us for row in rows for cell in row.cells for us in (cell.low, cell.high)]
    log_axis(axes, [*ranges, *(us for row in rows for us in (row.from_us, row.to_us))], ems)
    known = [place for place, row in enumerate(path) if isfinite(row.to_us)]
    for above, place in pairwise(known):
        axes.plot([rows[above].to_us] * 2, [above, place], color=MUTED, linewidth=look.pt(0.07), zorder=1)
    if beside:
        axes.axhline(len(path) - 0.5, color=FAINT, linewidth=look.pt(0.1))
    for place, row in enumerate(rows):
        _draw_row(look, axes, place, row)
    axes.set_xlabel(
        look.say("time (µs)") if blind.anchored else look.say("{kind} time (µs)", kind=look.say(found.kind))
    )

    start, end = (_time(found, found.cell(name)) for name in (found.start, found.end))
    total = {"start": start, "end": end, "speedup": times(found.speedup)}
    title = look.say("From {start} to {end}, a speedup of {speedup}", **total)
    if blind.anchored:
        title = look.say("Where the published {speedup} comes from: {start} to {end}", **total)
    elif found.verdict not in ("faster", "slower"):
        title += f" ({look.say(found.verdict)})"
    steps = look.say("Each step is a toggle's speedup averaged over all orders of adding")
    if found.steps:
        steps = look.say("The steps hold for this order of adding only")
    keys: list[Artist] = [
        *look.kind_keys(blind),
        *[look.key(look.say("published"), "*")] * bool(blind.published),
    ]
    if blind.anchored:
        hatched = {"fc": look.paper, "ec": look.ink, "hatch": _hatch(look), "lw": look.pt(0.1)}
        keys.insert(0, Patch(label=look.say("anchored estimate"), **hatched))
    return finish(
        look,
        axes,
        pd.concat(map(_data, rows)),
        title=title,
        how=look.say("Time falls from right to left, on a log axis"),
        setting=[look.setting(found), *look.caveats(found), steps],
        keys=keys,
    )


def _hatch(look: Look) -> str:
    return "/" * max(1, round(42 / look.pt(1)))


def _time(found: Attribution, cell: Cell) -> str:
    given = found.kind == "anchored" and cell.name in (found.start, found.end)
    return f"{as_given(round(cell.us, 6))} µs" if given else micros(cell.us)


def _path(look: Look, found: Attribution, told: bool) -> list[_Row]:
    def cell_row(cell: Cell) -> _Row:
        published = found.kind == "anchored" and cell.name in (found.start, found.end)
        text = _time(found, cell) + f"\n{look.say('published')}" * published
        return _Row(
            look.cell_name(found, cell), text, found, nan, cell.us, cells=(cell,), published=published
        )

    start, end, best = map(found.cell, (found.start, found.end, found.best))
    steps: Sequence[tuple[str, Factor | Step]] = [(step.name, step) for step in found.steps] or ranked(found)
    rows = [cell_row(start)]
    for name, step in steps:
        before = found.cell(step.cell).us * step.speedup if isinstance(step, Step) else rows[-1].to_us
        label = f"+ {name}" if found.steps else factor_name(look, found, name)
        text, claim = credit_label(look, step), found.claims.get(name, "")
        if told and times(step.low) != times(step.high):
            ends = look.say("{low} to {high}", low=times(step.low), high=times(step.high))
            text = f"{credit_label(look, step, ' ')}\n{ends}"
        # A claim is its author's text, so in another language it is shown only if the style translates it.
        note = look.style.words.get(claim, "" if look.style.translations else claim)
        after, colour = before / step.speedup, look.colour(name)
        rows.append(_Row(label, text, found, before, after, colour, note=note, verdict=step.verdict))
    rows += [
        _Row(name, look.say(factor.verdict), found, verdict=factor.verdict)
        for name, factor in found.factors.items()
        if caveat(factor)
    ]
    rows.append(cell_row(end))
    if found.best_is_better and not found.steps:
        moves = [look.say("add {name}", name=name) for name in best.on if name not in end.on]
        moves += [look.say("drop {name}", name=name) for name in end.on if name not in best.on]
        rows += [_Row(look.listed(moves), times(end.us / best.us), found, end.us, best.us), cell_row(best)]
    return rows


def _comparisons(look: Look, blind: Attribution, others: Sequence[Attribution], told: bool) -> list[_Row]:
    """Other pairs of end times: the blind estimate beside the anchored, or the published beside ours."""

    def ends(label: str, found: Attribution, note: str) -> _Row:
        start, end = found.cell(found.start), found.cell(found.end)
        text = f"{number(start.us)} → {micros(end.us)}\n{times(found.speedup)}"
        return _Row(label, text, found, start.us, end.us, cells=(start, end), note=note)

    rows = []
    if blind.anchored:
        rows.append(ends(look.say("blind estimate"), blind, look.say("made without the published times")))
    elif isfinite(blind.published_speedup):
        us = {time.cell: time.us for time in blind.published}
        start, end = us[blind.start], us[blind.end]
        text = f"{as_given(start)} → {as_given(end)} µs\n{times(blind.published_speedup)}"
        rows.append(_Row(look.say("published"), text, blind, start, end, published=True))
    for found in others:
        if isfinite(found.speedup):
            note = look.say("the same two kernels, {kind}", kind=look.say(found.kind))
            rows.append(ends(look.compiler(found), found, note))
    return rows


def _draw_row(look: Look, axes: Axes, place: int, row: _Row) -> None:
    if row.published:
        look.stars(axes, [row.from_us, row.to_us], [place] * 2)
    elif row.cells:
        values = [(cell.us, cell.low, cell.high) for cell in row.cells]
        look.points(axes, row.found, [place] * len(values), values, look.ink)
    if not isfinite(row.from_us):
        return
    if row.cells or row.published:
        axes.plot([row.from_us, row.to_us], [place] * 2, ":", color=MUTED, linewidth=look.pt(0.12), zorder=1)
        return
    face, hatch = (look.paper, _hatch(look)) if is_estimate(row.found) else (row.colour, None)
    how: dict[str, Any] = {"fc": face, "ec": row.colour, "hatch": hatch, "lw": look.pt(0.12), "zorder": 2}
    axes.barh(place, row.to_us - row.from_us, 0.5, left=row.from_us, **how)
    tip = 8 if row.to_us < row.from_us else 9
    axes.plot(row.to_us, place, marker=tip, markersize=look.pt(0.5), color=row.colour, clip_on=False)


def _data(row: _Row) -> pd.DataFrame:
    values = {"step": row.label, "from_us": row.from_us, "to_us": row.to_us, "verdict": row.verdict}
    return frame(row.found, [{**values, "kind": "published"} if row.published else values])
