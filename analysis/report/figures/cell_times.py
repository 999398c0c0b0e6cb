"""The cells' times: one by one, by the level of a factor, and by pipe."""

from itertools import cycle
from math import inf, isfinite, nan

import numpy as np
import seaborn as sns
from matplotlib.axes import Axes

from analysis.formats import as_given
from analysis.report.figures.frame import (
    AXIS_EM,
    Chart,
    chosen_cells,
    figure_width,
    finish,
    labelled_rows,
    log_axis,
    most_rows,
    panels,
    write,
)
from analysis.report.figures.lettering import SMALL, shorten, width_em
from analysis.report.figures.look import FAINT, MARKERS, MUTED, Look, is_estimate
from analysis.report.frames import cells_frame, pipes_frame
from analysis.report.phrases import cell_time, time_and_bounds
from analysis.stats.records import Attribution, CellResult

_ROW_EM = 2.2
_PLOT_EM = 14
_MOST_LEVEL_PANELS = 3
_SHADES = ("#222222", "#7a5230", "#7b7b7b", "#5b4a8a")  # none of them a toggle's colour


def time_label(look: Look, found: Attribution) -> str:
    return look.say("{kind} time (µs)", kind=look.say(found.kind))


def _lowest(look: Look, found: Attribution) -> str:
    best = found.cell(found.best)
    words = {"cell": look.cell_name(found, best), "kind": look.say(found.kind), "time": cell_time(best)}
    if sum(cell.near_best for cell in found.cells) > 1:
        return look.say("No cell clearly beats {cell}, whose {kind} time is {time}", **words)
    return look.say("{cell} has the lowest {kind} time, {time}", **words)


def draw_cells(found: Attribution, look: Look) -> Chart | None:
    if not found.best:
        return None
    cells, remark = chosen_cells(look, found, most_rows(look, _ROW_EM))
    if not found.steps:
        cells.sort(key=lambda cell: -cell.us if cell.status == "ok" else inf)
    axes, ems = labelled_rows(look, [look.cell_name(found, cell) for cell in cells], row_em=_ROW_EM)
    axes.set_ylim(len(cells) - 0.5, -0.8)
    published_us = {time.cell: time.us for time in found.anchors or found.published}
    marks = [published_us.get(cell.name, nan) for cell in cells]
    values = [(cell.us, cell.low, cell.high) for cell in cells]
    log_axis(axes, [*np.ravel(values), *marks], ems, margin_em=1.8)
    axes.yaxis.grid(True)
    look.points(axes, found, range(len(cells)), values, look.ink)
    look.stars(axes, marks, range(len(cells)))
    ems_per_log = ems / np.ptp(np.log(axes.get_xlim()))
    for row, (cell, mark) in enumerate(zip(cells, marks, strict=True)):
        if cell.status != "ok":
            status, edge = shorten(look.say(cell.status), ems), axes.get_yaxis_transform()
            write(look, axes, status, (0.5, row), (0, 0.1), xycoords=edge, ha="center", color=MUTED)
            continue
        labels = [(cell.us, time_and_bounds(cell)[0])]
        if isfinite(mark):
            labels.append((mark, as_given(mark)))
        # Two labels that would touch step apart.
        apart = np.log(mark / cell.us) * ems_per_log if isfinite(mark) else inf
        step = max(0, sum(width_em(text) for _, text in labels) * SMALL / 2 + 0.6 - abs(apart)) / 2
        for (time_us, text), side in zip(labels, (-1, 1), strict=False):
            shift = side * step * (1 if apart >= 0 else -1)
            write(look, axes, text, (time_us, row), (shift, 0.62), ha="center", va="baseline")
    axes.set_xlabel(time_label(look, found))
    return finish(
        look,
        axes,
        cells_frame(found),
        title=_lowest(look, found),
        how=look.say("Each row is a cell, named by the toggles that are on in it"),
        setting=look.setting(found),
        doubts=look.doubts(found),
        remarks=[*look.caveats(found), remark],
        keys=[*look.kind_keys(found), *look.published_keys(list(published_us), found.anchor_word)],
    )


def draw_levels(found: Attribution, look: Look) -> Chart | None:
    if not (found.levels and found.best):
        return None
    factors = list(found.levels)[:_MOST_LEVEL_PANELS]
    width = figure_width(look, 24 * len(factors))
    plots = panels(look, width, _PLOT_EM + AXIS_EM, columns=len(factors))
    times_us = [us for cell in found.cells for us in (cell.us, cell.low, cell.high)]
    for axes, factor in zip(plots, factors, strict=True):
        log_axis(axes, times_us, _PLOT_EM, upright=True, margin_em=1.8)
        _draw_factor_levels(look, axes, found, factor, width / len(factors) - 5)
    plots[0].set_ylabel(time_label(look, found))
    others = look.say("Grey lines hold the other factors at their other levels")
    return finish(
        look,
        plots[0],
        cells_frame(found),
        title=_lowest(look, found),
        how=look.say("Time by level, with the other factors as in the fastest cell"),
        setting=look.setting(found),
        doubts=look.doubts(found),
        remarks=[others if len(found.cells[0].levels) > 1 else ""],
        keys=look.kind_keys(found),
    )


def _draw_factor_levels(look: Look, axes: Axes, found: Attribution, factor: str, ems: float) -> None:
    levels = list(found.levels[factor])
    if all(type(level) in (int, float) for level in levels):
        levels.sort()

    def rest(cell: CellResult) -> tuple[object, ...]:
        return tuple(level for name, level in cell.levels.items() if name != factor)

    lines: dict[tuple[object, ...], dict[int, CellResult]] = {}
    for cell in found.cells:
        lines.setdefault(rest(cell), {})[levels.index(cell.levels[factor])] = cell
    chosen, places = lines[rest(found.cell(found.best))], range(len(levels))
    for line in lines.values():
        colour, order = (look.colour(factor), 2) if line is chosen else (FAINT, 1)
        times_us = [line[place].us if place in line else nan for place in places]
        axes.plot(places, times_us, "--" if is_estimate(found) else "-", color=colour, zorder=order)
    values = [(cell.us, cell.low, cell.high) for cell in chosen.values()]
    look.points(axes, found, list(chosen), values, look.colour(factor), upright=True)
    column = ems / len(levels)
    for place, cell in chosen.items():
        if cell.status != "ok":
            where = {"xycoords": axes.get_xaxis_transform(), "rotation": 90, "ha": "center", "color": MUTED}
            write(look, axes, look.say(cell.status), (place, 0), (0, 0.5), **where)
        elif column > 3.2 or cell.name == found.best:
            write(look, axes, time_and_bounds(cell)[0], (place, cell.us), (0.5, 0.5))
    names = [shorten(str(level), 9) for level in levels]
    axes.set_xticks(places, names, rotation=90 if max(map(width_em, names)) > column - 0.5 else 0)
    axes.set(xlim=(-0.5, len(levels) - 0.3), xlabel=shorten(factor, ems))


def draw_pipes(found: Attribution, look: Look) -> Chart | None:
    """Pipes work at the same time, so their times are points and never stacked."""
    data = pipes_frame(found)
    if data.empty:
        return None
    cells, remark = chosen_cells(look, found, min(16, most_rows(look, 1.9)))
    rows = {cell.name: row for row, cell in enumerate(cells)}
    busy = data[(data["busy_us"] > 0) & data["cell"].isin(list(rows)) & data["cell_us"].notna()]
    if busy.empty:
        return None
    totals = [cell_time(cell) if cell.status == "ok" else look.say(cell.status) for cell in cells]
    axes, ems = labelled_rows(look, [look.cell_name(found, cell) for cell in cells], totals, 2.3)
    axes.yaxis.grid(True)
    keys = [look.key(look.say("whole cell"), "|")]
    whole = {"marker": "|", "s": look.pt(1.5) ** 2, "color": look.ink, "linewidth": look.pt(0.16)}
    axes.scatter([cell.us for cell in cells], range(len(cells)), **whole)
    pipes = list(busy.groupby("pipe", sort=False))
    for index, ((pipe, times), marker, shade) in enumerate(zip(pipes, cycle(MARKERS), cycle(_SHADES))):
        y = times["cell"].map(rows) + 0.5 * ((index + 0.5) / len(pipes) - 0.5)
        how = {"marker": marker, "s": look.pt(0.5) ** 2, **look.marker(found, shade)}
        sns.scatterplot(x=times["busy_us"], y=y, ax=axes, **how)
        keys.append(look.key(look.say(pipe), marker, shade, hollow=is_estimate(found)))
    log_axis(axes, [*busy["busy_us"], *(cell.us for cell in cells)], ems)
    axes.set(xlabel=look.say("{kind} busy time (µs)", kind=look.say(found.kind)), ylabel="")

    busiest = busy.loc[busy.groupby("cell", sort=False)["busy_us"].idxmax()].set_index("cell")["pipe"]
    ends = [name for name in dict.fromkeys((found.start, found.best)) if name in busiest] or busiest.index[:1]
    told = [
        look.say(
            "{pipe} in {cell}", pipe=look.say(busiest[name]), cell=look.cell_name(found, found.cell(name))
        )
        for name in ends
    ]
    return finish(
        look,
        axes,
        data,
        title=look.say("The busiest pipe is {pipes}", pipes=look.listed(told)),
        how=look.say("How long each pipe of a core is busy. Pipes overlap, so their times need not add up"),
        setting=look.setting(found),
        doubts=look.doubts(found),
        remarks=[*look.caveats(found), remark],
        keys=keys,
    )
