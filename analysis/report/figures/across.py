"""Several grids in one figure: any grids' factors, and one workload under several compilers."""

from collections.abc import Sequence
from dataclasses import replace
from math import inf, isfinite, log, nan

import numpy as np
import pandas as pd

from analysis.report.briefs import compiler_groups
from analysis.report.figures.cell_times import time_label
from analysis.report.figures.frame import (
    AXIS_EM,
    Chart,
    bare_rows,
    chosen_cells,
    figure_width,
    finish,
    log_axis,
    most_rows,
    panels,
    speedup_axis,
    write,
)
from analysis.report.figures.lettering import SMALL, height_em, shorten, width_em, wrap
from analysis.report.figures.look import MARKERS, MUTED, Interval, Look, is_estimate
from analysis.report.frames import across_frame, cells_frame
from analysis.report.phrases import speedup
from analysis.stats.records import Attribution, caveat

_MOST_TOGGLES = 7
_LABEL_EM = 20


def credit_interval(found: Attribution, name: str | None) -> Interval:
    """A toggle's factor, or with no name the total."""
    if name is None:
        return found.speedup, found.low, found.high
    credit = found.credits.get(name)
    return (nan, nan, nan) if credit is None or caveat(credit) else (credit.speedup, credit.low, credit.high)


def largest_toggles(grids: Sequence[Attribution]) -> list[str]:
    def size(name: str) -> float:
        return max(
            (abs(log(s)) for found in grids if isfinite(s := credit_interval(found, name)[0])), default=0
        )

    toggles = list(dict.fromkeys(name for found in grids for name in found.credits))
    largest = sorted(toggles, key=size, reverse=True)[:_MOST_TOGGLES]
    return [name for name in toggles if name in largest]


def draw_across(attributions: Sequence[Attribution], look: Look) -> Chart | None:
    workloads = list(dict.fromkeys(found.workload for found in attributions))
    grids = sorted(attributions, key=lambda found: workloads.index(found.workload))[: most_rows(look, 1.5)]
    if not any(isfinite(found.speedup) for found in grids):
        return None
    toggles = largest_toggles(grids)
    longest = min(_LABEL_EM, max(width_em(found.label) for found in grids))
    width = figure_width(look, longest + 6.4 * (len(toggles) + 1))
    labels = [wrap(found.label, _LABEL_EM, 3 if len(grids) <= most_rows(look, 4) else 1) for found in grids]
    ems = max(2.5, (width - longest - 1.5) / (len(toggles) + 1) - 1.2)
    on_top = {name for found in grids for name in found.gains}
    heads = [look.say("{name} (on top)", name=name) if name in on_top else name for name in toggles]
    heads = [wrap(head, ems, 4) for head in (*heads, look.say("total"))]
    row_em = max(1.35 if len(grids) > 8 else 2.2, *map(height_em, labels))
    plots = panels(look, width, len(grids) * row_em + AXIS_EM + 1 + max(map(height_em, heads)), 1, len(heads))

    columns = [*toggles, None]
    everything = np.ravel([credit_interval(found, name) for found in grids for name in columns])
    for axes, head, name in zip(plots, heads, columns, strict=True):
        speedup_axis(look, axes, everything, ems)
        for row, found in enumerate(grids):
            value = credit_interval(found, name)
            look.points(axes, found, [row], [value], look.colour(name or ""), size_em=0.5)
            if name and name in found.credits and not isfinite(value[0]):
                text = shorten(look.say(found.credits[name].verdict), ems / SMALL)
                where = {"xycoords": axes.get_yaxis_transform(), "ha": "center", "va": "center"}
                write(look, axes, text, (0.5, row), (0, 0), color=MUTED, **where)
            if row % 2 == 0:
                axes.axhspan(row - 0.5, row + 0.5, color=MUTED, alpha=0.06, linewidth=0, zorder=0)
        bare_rows(axes, labels if axes is plots[0] else [""] * len(labels))
        axes.set_title(head, pad=look.pt(0.4), size=look.pt(1))
        axes.set_xlabel(look.say("speedup"))

    everything_shown = len(grids) == len(attributions) and all({*a.credits} <= {*toggles} for a in grids)
    keys = {entry.get_label(): entry for found in grids for entry in look.kind_keys(found)}
    return finish(
        look,
        plots[0],
        across_frame(attributions),
        title=_total_title(look, grids),
        how=look.say("Each toggle's factor, and the total, on one scale"),
        setting=look.say("; ").join(dict.fromkeys(look.setting(found, workload=False) for found in grids)),
        doubts=look.doubts(*grids),
        remarks=[
            *look.caveats(*grids),
            look.say("The CSV has the grids and toggles that are not shown") if not everything_shown else "",
        ],
        keys=list(keys.values()),
    )


def _total_title(look: Look, grids: Sequence[Attribution]) -> str:
    known = sorted((found for found in grids if isfinite(found.speedup)), key=lambda found: found.speedup)
    mixed = len({found.kind for found in grids}) > 1
    least, most = (
        speedup(a.total) + (f" ({look.say(a.kind)})" if mixed else "") for a in (known[0], known[-1])
    )
    title = look.say("The total speedup runs from {least} to {most}", least=least, most=most)
    if least == most:
        title = look.say("The total speedup is {speedup} throughout", speedup=most)
    if any(found.verdict in ("unresolved", "either way") for found in known):
        title = look.say("{claim}, but not all of that is sure", claim=title)
    return title


def by_compiler(attributions: Sequence[Attribution]) -> list[Attribution]:
    """The first set of grids that differ only in their compiler, with any anchored one first."""
    return next(iter(compiler_groups(attributions)), [])[: len(MARKERS)]


def draw_compilers(attributions: Sequence[Attribution], look: Look) -> Chart | None:
    grids = by_compiler(attributions)
    if not any(isfinite(found.speedup) for found in grids):
        return None
    first, look = grids[0], replace(look, wide=True)
    marks = first.anchors or first.published
    row_em = 1 + 0.65 * len(grids)
    cells, remark = chosen_cells(look, first, min(16, most_rows(look, 2)))
    cells.sort(key=lambda cell: -cell.us if cell.status == "ok" else inf)
    names, columns = [cell.name for cell in cells], [*largest_toggles(grids), None]
    width = figure_width(look, 0)
    left, right = panels(look, width, max(len(cells), len(columns)) * row_em + AXIS_EM, columns=2)
    bare_rows(left, [shorten(look.cell_name(first, cell), width / 5) for cell in cells])
    bare_rows(right, [shorten(name or look.say("total"), width / 7) for name in columns])
    times_us, speedups = [time.us for time in marks], []
    for index, (found, marker) in enumerate(zip(grids, MARKERS, strict=False)):
        shift = 0.66 * ((index + 0.5) / len(grids) - 0.5)
        own = [cell for cell in found.cells if cell.name in names]
        values = [(cell.us, cell.low, cell.high) for cell in own]
        rows = [names.index(cell.name) + shift for cell in own]
        look.points(left, found, rows, values, look.ink, marker=marker, size_em=0.52)
        factors = [credit_interval(found, name) for name in columns]
        colours = [look.colour(name or "") for name in columns]
        rows = [row + shift for row in range(len(columns))]
        look.points(right, found, rows, factors, colours, marker=marker, size_em=0.58)
        times_us += np.ravel(values).tolist()
        speedups += np.ravel(factors).tolist()
    shown = [time for time in marks if time.cell in names]
    look.stars(left, [time.us for time in shown], [names.index(time.cell) for time in shown])
    log_axis(left, times_us, width * 0.3)
    speedup_axis(look, right, speedups, width * 0.3)
    for axes, count in ((left, len(cells)), (right, len(columns))):
        for row in range(0, count, 2):
            axes.axhspan(row - 0.5, row + 0.5, color=MUTED, alpha=0.06, linewidth=0, zorder=0)
    left.set_xlabel(time_label(look, first))
    right.set_xlabel(look.say("{kind} speedup", kind=look.say(first.kind)))
    keys = [
        look.key(look.compiler(a), m, hollow=is_estimate(a)) for a, m in zip(grids, MARKERS, strict=False)
    ]
    return finish(
        look,
        left,
        pd.concat([*map(cells_frame, grids), across_frame(grids)]),
        title=look.say("{total}, by compiler", total=_total_title(look, grids)),
        how=look.say("At left each cell's time, and at right each toggle's factor, under each compiler"),
        setting=look.setting(first, compiler=False),
        doubts=look.doubts(*grids),
        remarks=[remark],
        keys=[*keys, *look.range_keys(first), *look.published_keys(shown, first.anchor_word)],
    )
