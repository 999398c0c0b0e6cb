"""Factors as bars on an axis of speedups: side by side in the main figure, end to end in the waterfall.

A factor is an average, and not the ratio of two cells' times. So only rows such as the total show times.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import isfinite, nan
from typing import Any

import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from analysis.formats import as_given, times
from analysis.report.figures.factors import credit_label, factor_name
from analysis.report.figures.frame import Chart, finish, labelled_rows, most_rows, speedup_axis
from analysis.report.figures.look import FAINT, MUTED, Look, is_estimate
from analysis.report.frames import frame
from analysis.report.phrases import bounds, shown_time, speedup
from analysis.report.ranking import paying_together, ranked
from analysis.report.typeset import text_and_code
from analysis.stats.records import Attribution, Ratio, caveat


@dataclass(frozen=True)
class _Row:
    """A toggle's row has a `colour`, and is a bar. A ratio of two cells has their times."""

    label: str
    text: str
    found: Attribution
    value: Ratio
    colour: str = ""
    note: str = ""
    verdict: str = ""
    from_us: float = nan
    to_us: float = nan
    published: bool = False


def draw_waterfall(grid: Attribution, look: Look) -> Chart | None:
    found = grid.answer
    if not (ranked(found) or found.steps):
        return None
    bars = [replace(row, text=row.text.partition("\n")[0], note="") for row in _bars(look, found)]
    return _draw(look, grid, [*bars, replace(_total(look, found), note="")], [], stacked=True)


def draw_main(grid: Attribution, look: Look, others: Sequence[Attribution] = ()) -> Chart | None:
    """`others` are the same workload under other compilers."""
    found, look = grid.answer, replace(look, wide=True)
    rows = [*_bars(look, found), _total(look, found), *_gains(look, found)]
    if found.best_is_better and found.start == found.cells[0].name:
        best = found.cell(found.best)
        row = _between(look, look.say("fastest cell"), found, best.name, best.over_baseline)
        rows.append(replace(row, note=look.cell_name(found, best)))
    return _draw(look, grid, rows, _comparisons(look, grid, others), stacked=False)


def _draw(
    look: Look, grid: Attribution, own: list[_Row], beside: list[_Row], *, stacked: bool
) -> Chart | None:
    found, rows = grid.answer, [*own, *beside]
    if not any(row.colour and isfinite(row.value.speedup) for row in rows):
        return None
    joint = "\n" if len(rows) <= most_rows(look, 2.5) else ", "
    texts = [row.text.replace("\n", joint) for row in rows]
    axes, ems = labelled_rows(look, [row.label for row in rows], texts, notes=[row.note for row in rows])
    reached, values = 1.0, []
    for place, row in enumerate(rows):
        if not isfinite(row.value.speedup):
            continue
        if stacked and row.colour:
            _draw_bar(look, axes, place, row, reached)
            reached *= row.value.speedup
            values.append(reached)
            axes.plot([reached] * 2, [place, place + 1], color=MUTED, linewidth=look.pt(0.07), zorder=1)
        else:
            _draw_row(look, axes, place, row)
            values += [row.value.speedup, row.value.low, row.value.high]
    speedup_axis(look, axes, values, ems)
    if beside:
        axes.axhline(len(own) - 0.5, color=FAINT, linewidth=look.pt(0.1))
    kind = look.say("{kind} speedup", kind=look.say(found.kind))
    axes.set_xlabel(look.say("speedup") if grid.anchored else kind)

    bars = look.say("Each bar is a toggle's speedup averaged over the orders of adding")
    if found.steps:
        bars = look.say("The steps hold for this order of adding only")
    elif not ranked(found):
        bars = look.say("Each bar is how many times slower the last cell is without one toggle")
    how = look.say("Bars start at 1×, on a log axis")
    if stacked:
        how = look.say("Each bar starts where the one above ends, on a log axis")
    keys: list[Artist] = [
        *look.kind_keys(grid),
        *look.published_keys([row for row in rows if row.published], found.anchor_word),
    ]
    if grid.anchored:
        keys.insert(0, Patch(label=look.say("anchored estimate"), **_fill(look, found, look.ink)))
    return finish(
        look,
        axes,
        pd.concat(map(_data, rows)),
        title=_title(look, found),
        how=how,
        setting=look.setting(found),
        doubts=look.doubts(grid, anchored=True),
        remarks=[bars],
        subject="" if stacked else _subject(look, found),
        keys=keys,
    )


def _subject(look: Look, found: Attribution) -> str:
    """What the figure shows, for its caption. It names every toggle."""
    names = look.listed(factor_name(look, found, name) for name in found.factors)
    if found.steps:
        return look.say(
            "Speedups of {names}, added in this order", names=look.listed(s.name for s in found.steps)
        )
    if not ranked(found):
        said = look.say("Slowdown without each of {names}", names=names)
    elif len(found.factors) > 1:
        said = look.say("Speedups of {names}, averaged over orders of adding", names=names)
    else:
        said = look.say("Speedup of {names}", names=names)
    return (
        look.say("{speedups}, then {names} on top", speedups=said, names=look.listed(found.gains))
        if found.gains
        else said
    )


def _title(look: Look, found: Attribution) -> str:
    ends = {"start": f"{shown_time(found, found.start)} µs", "end": f"{shown_time(found, found.end)} µs"}
    total = {**ends, "speedup": speedup(found.total)}
    given_us = {each.cell: each.us for each in found.anchors}
    if found.is_given(found.start, found.end) and found.speedup > 1:
        claim = "Where the {kind} {speedup} comes from: {start} to {end}"
        return look.say(claim, kind=look.say(found.anchor_word), **total)
    if found.not_anchored and {found.start, found.end} <= given_us.keys():
        theirs = {
            "kind": look.say(found.anchor_word),
            "theirs": times(given_us[found.start] / given_us[found.end]),
        }
        return look.say("The model gives {speedup} for the {kind} {theirs}", **total, **theirs)
    if not (ranked(found) or found.steps):
        return look.say("What removing each toggle costs")
    if not isfinite(found.speedup):
        return look.say("With a cell missing, only single steps are known")
    if together := paying_together(found):
        return look.say("{names} pay only together", names=" + ".join(together[0].toggles))
    if found.verdict == "slower":
        return look.say(
            "From {start} to {end}, {slowdown} slower", **ends, slowdown=speedup(found.total.inverse)
        )
    title = look.say("From {start} to {end}, a speedup of {speedup}", **total)
    if is_estimate(found) and not found.is_given(found.start, found.end):
        title = look.say("From {start} to {end}, an estimated speedup of {speedup}", **total)
    return title if found.verdict == "faster" else f"{title} ({look.say(found.verdict)})"


def _ranged(look: Look, text: str, value: Ratio, joint: str = "\n") -> str:
    low, _, high = bounds(value).partition(" to ")
    return text + joint + look.say("{low} to {high}", low=low, high=high) if high and low != high else text


def _bar(
    look: Look, found: Attribution, label: str, name: str, text: str, value: Ratio, verdict: str = ""
) -> _Row:
    claim = found.claims.get(name, "")
    # A claim is its author's text, so in another language it is shown only if the style translates it.
    note = look.style.words.get(claim, "" if look.style.translations else "".join(text_and_code(claim)))
    return _Row(label, _ranged(look, text, value), found, value, look.colour(name), note, verdict)


def _credit(look: Look, found: Attribution, name: str) -> _Row:
    """A toggle with a verdict in place of its number has a row, but no bar."""
    credit = found.credits[name]
    value = Ratio() if caveat(credit) else credit
    text = credit_label(look, found, credit, " ")
    return _bar(look, found, factor_name(look, found, name), name, text, value, credit.verdict)


def _gains(look: Look, found: Attribution) -> list[_Row]:
    return [_credit(look, found, name) for name in found.gains]


def _bars(look: Look, found: Attribution) -> list[_Row]:
    """Toggles that pay only together share a bar: how they split it means nothing."""

    bar = partial(_bar, look, found)
    rows = []
    if found.steps:
        for step in found.steps:
            row = bar(f"+ {step.name}", step.name, credit_label(look, found, step, " "), step, step.verdict)
            to_us = found.cell(step.cell).us
            rows.append(replace(row, from_us=to_us * step.speedup, to_us=to_us))
        return rows
    if not ranked(found):
        return [
            bar(look.say("removing {name} costs", name=name), name, speedup(factor.left_out), factor.left_out)
            if isfinite(factor.left_out.speedup)
            else _credit(look, found, name)
            for name, factor in found.factors.items()
        ]
    joined: set[str] = set()
    for each in paying_together(found):
        if isfinite(each.factor.speedup):
            text = f"{speedup(each.factor)} {look.say('only together')}"
            rows.append(replace(bar(" + ".join(each.toggles), "", text, each.factor), colour=MUTED))
            joined.update(each.toggles)
    rows += [
        _credit(look, found, name)
        for name, _ in ranked(found)
        if factor_name(look, found, name) not in joined
    ]
    rows.sort(key=lambda row: -row.value.speedup)
    return rows + [_credit(look, found, name) for name in found.factors if name not in dict(ranked(found))]


def _between(look: Look, label: str, found: Attribution, end: str, value: Ratio) -> _Row:
    """The row for the speedup from the start cell to the cell `end`."""
    low_to_high = _ranged(look, "", value, "")
    text = f"{speedup(value)} ({low_to_high})" if low_to_high else speedup(value)
    text += f"\n{shown_time(found, found.start)} → {shown_time(found, end)} µs"
    if not isfinite(value.speedup):
        text = look.say("unknown")
    return _Row(label, text, found, value, from_us=found.cell(found.start).us, to_us=found.cell(end).us)


def _total(look: Look, found: Attribution) -> _Row:
    row = _between(look, look.say("total"), found, found.end, found.total)
    note = " → ".join(look.cell_name(found, found.cell(name)) for name in (found.start, found.end))
    return replace(row, note=note, published=found.is_given(found.start, found.end))


def _comparisons(look: Look, grid: Attribution, others: Sequence[Attribution]) -> list[_Row]:
    """Other totals: the unanchored estimate beside the anchored, or the published beside ours."""
    rows, us = [], {time.cell: time.us for time in grid.anchors or grid.published}
    if grid.anchored:
        row = _between(look, look.say("unanchored estimate"), grid, grid.end, grid.total)
        rows.append(
            replace(row, note=look.say("not fitted to the {kind} times", kind=look.say(grid.anchor_word)))
        )
    elif grid.start != grid.end and {grid.start, grid.end} <= us.keys():
        start, end = us[grid.start], us[grid.end]
        text = f"{times(start / end)}\n{as_given(start)} → {as_given(end)} µs"
        label = look.say(grid.anchor_word)
        rows.append(_Row(label, text, grid, Ratio(start / end), from_us=start, to_us=end, published=True))
    for found in others:
        # Anchors may end the split sooner under one compiler than under another.
        last = grid.end if grid.anchored and found.start == found.cells[0].name else found.end
        value = found.total if last == found.end else found.cell(last).over_baseline
        if isfinite(value.speedup):
            row = _between(look, look.compiler(found), found, last, value)
            rows.append(
                replace(row, note=look.say("the same two kernels, {kind}", kind=look.say(found.kind)))
            )
    return rows


def _fill(look: Look, found: Attribution, colour: str) -> dict[str, Any]:
    hatch = "/" * max(1, round(42 / look.pt(1))) if is_estimate(found) else None
    return {"fc": look.paper if hatch else colour, "ec": colour, "lw": look.pt(0.12), "hatch": hatch}


def _draw_bar(look: Look, axes: Axes, place: int, row: _Row, start: float) -> None:
    width = start * (row.value.speedup - 1)
    axes.barh(place, width, 0.5, left=start, zorder=0.9, **_fill(look, row.found, row.colour))


def _draw_row(look: Look, axes: Axes, place: int, row: _Row) -> None:
    value = row.value
    if row.colour:
        _draw_bar(look, axes, place, row, 1.0)
    else:
        axes.plot([1, value.speedup], [place] * 2, ":", color=MUTED, linewidth=look.pt(0.12), zorder=1)
    if row.published:
        look.stars(axes, [value.speedup], [place])
    else:
        look.points(axes, row.found, [place], [(value.speedup, value.low, value.high)], look.ink)


def _data(row: _Row) -> pd.DataFrame:
    values = {"step": row.label, "from_us": row.from_us, "to_us": row.to_us, "verdict": row.verdict}
    values |= {"speedup": row.value.speedup, "low": row.value.low, "high": row.value.high}
    kind = next((each.kind for each in row.found.anchors), "published")
    return frame(row.found, [{**values, "kind": kind} if row.published else values])
