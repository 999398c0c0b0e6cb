"""Every cell's time on a log axis, over a matrix that says which toggles are on."""

from collections.abc import Sequence
from math import inf, isfinite
from typing import Any

import numpy as np
import seaborn as sns
from matplotlib.axes import Axes

from analysis.formats import as_given, listed, micros, number, times
from analysis.report.captions import caption
from analysis.report.figures.frame import (
    Chart,
    cell_label,
    chosen_cells,
    finish,
    log_axis,
    new_figure,
    subtitle,
)
from analysis.report.figures.lettering import height_inches, shorten, width_inches, wrap
from analysis.report.figures.style import (
    FAINT,
    INK,
    MUTED,
    SMALL_POINTS,
    TEXT_POINTS,
    Look,
    draw_points,
    key,
    kind_keys,
)
from analysis.report.frames import cells_frame
from analysis.stats.records import Attribution, Cell

_MOST_CELLS = 64
_PLOT_INCHES = 1.7
_ABOVE: dict[str, Any] = {"ha": "center", "va": "bottom", "size": SMALL_POINTS}


def draw_cells(found: Attribution, look: Look) -> Chart | None:
    if not found.best:
        return None
    cells, remark = chosen_cells(found, _MOST_CELLS)
    cells.sort(key=lambda cell: -cell.us if cell.status == "ok" else inf)
    width = look.width(1 + 0.2 * len(cells))
    names = [wrap(name, width * 0.24, TEXT_POINTS) for name in found.toggles]
    matrix_inches = len(names) * max(height_inches(name, TEXT_POINTS) + 0.03 for name in names)
    figure = new_figure(width, _PLOT_INCHES + matrix_inches + 0.2)
    plot, matrix = figure.subplots(2, height_ratios=[_PLOT_INCHES, matrix_inches])
    column_inches = (width - 0.25 - max(0.45, *(width_inches(name, TEXT_POINTS) for name in names))) / len(
        cells
    )
    size = min(22, (column_inches * 72 * 0.7) ** 2)

    _draw_times(plot, found, cells, column_inches, size)
    _draw_matrix(matrix, found, cells, look, size)
    matrix.set_yticks(range(len(names)), names)
    for axes in (plot, matrix):
        axes.set(xlim=(-0.6, len(cells) - 0.4), xticks=[], xlabel="")
        guides = range(0, len(cells), 1 + len(cells) // 33)
        axes.vlines(guides, 0, 1, transform=axes.get_xaxis_transform(), color="#f0f0f0", lw=0.5, zorder=0)

    best, first = found.cell(found.best), found.cells[0]
    title = f"The fastest cell is {cell_label(found, best)}, at {micros(best.us)}"
    if best != first and isfinite(best.over_baseline.speedup):
        title += f": {times(best.over_baseline.speedup)} as fast as {first.name}"
    keys = kind_keys(found)
    if found.published:
        keys.append(
            key(f"published: {listed([as_given(time.us) for time in found.published], 4)} µs", "*", MUTED)
        )
    finish(figure, title, subtitle(found, remark), keys)
    about = (
        f"Each cell's time, slowest first. A coloured dot below marks a toggle that is on. {caption(found)}"
    )
    return Chart(title, about, figure, cells_frame(found))


def _draw_times(
    axes: Axes, found: Attribution, cells: Sequence[Cell], column_inches: float, size: float
) -> None:
    published_us = {time.cell: time.us for time in found.published}
    marks = [published_us.get(cell.name, np.nan) for cell in cells]
    values = [(cell.us, cell.low, cell.high) for cell in cells]
    upright = max(width_inches(number(cell.us), SMALL_POINTS) for cell in cells) > column_inches - 0.02
    written = column_inches > 0.11
    headroom = 0.07 if not written else 0.32 if upright else 0.16
    log_axis(axes, [*np.ravel(values), *marks], _PLOT_INCHES, upright=True, headroom=headroom)
    draw_points(axes, found, range(len(cells)), values, [INK] * len(cells), upright=True, size=size)
    aside = min(0.4, 0.09 / column_inches)
    axes.scatter(np.arange(len(cells)) + aside, marks, marker="*", s=36, color=MUTED, linewidth=0, zorder=4)
    axes.set_ylabel(f"{found.kind} time (µs)")
    for place, (cell, mark) in enumerate(zip(cells, marks, strict=True)):
        if cell.status != "ok":
            status = shorten(cell.status, _PLOT_INCHES - 0.2, SMALL_POINTS)
            axes.text(
                place, 0.03, status, color=MUTED, rotation=90, transform=axes.get_xaxis_transform(), **_ABOVE
            )
        elif written:
            top = np.nanmax([cell.us, cell.high, mark])
            axes.annotate(
                number(cell.us),
                (place, top),
                (0, 3.5),
                textcoords="offset points",
                rotation=90 * upright,
                **_ABOVE,
            )


def _draw_matrix(axes: Axes, found: Attribution, cells: Sequence[Cell], look: Look, size: float) -> None:
    dots = [
        (place, row, look.colours[name] if name in cell.on else FAINT, size if name in cell.on else size / 4)
        for place, cell in enumerate(cells)
        for row, name in enumerate(found.toggles)
    ]
    x, y, colours, sizes = map(list, zip(*dots, strict=True))
    sns.scatterplot(x=x, y=y, c=colours, s=sizes, linewidth=0, ax=axes)
    axes.set_ylim(len(found.toggles) - 0.5, -0.5)
    axes.tick_params(length=0)
    sns.despine(ax=axes, left=True, bottom=True)
