"""The lattice of cells with each edge's speedup: a graph while that can be read, then a matrix."""

from collections.abc import Sequence
from math import isfinite, nan
from typing import Any

import numpy as np
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from analysis.formats import UNKNOWN, grouped, ratio, times
from analysis.report.figures.cell_times import time_label
from analysis.report.figures.frame import Chart, chosen_cells, figure_width, finish, most_rows, panels
from analysis.report.figures.lettering import SMALL, height_em, shorten, width_em, wrap
from analysis.report.figures.look import FAINT, Look, is_estimate
from analysis.report.frames import cell_edges, edges_frame
from analysis.report.phrases import cell_time, time_and_bounds
from analysis.stats.records import Attribution, CellResult, caveat

_NODE_HALF_EM = 1.5
_LABEL_EM = np.array([4.3, 1.4])
_CENTRED: dict[str, Any] = {"ha": "center", "va": "center"}

_Edge = tuple[CellResult, str, CellResult, float]


def draw_lattice(grid: Attribution, look: Look) -> Chart | None:
    found = grid.answer
    if found.levels or found.steps:
        return None
    credits = found.credits
    edges = [(a, name, b, nan if caveat(credits[name]) else a.us / b.us) for a, name, b in cell_edges(found)]
    if not any(isfinite(edge[3]) for edge in edges):
        return None
    # An edge has no room for a range, so one that rests on an unsure cell gets no number.
    unsure = set(grid.unsure_cells)
    edges = [(a, name, b, nan if {a.name, b.name} & unsure else speedup) for a, name, b, speedup in edges]
    known = [edge[3] for edge in edges if isfinite(edge[3])]
    keys, remark = [], ""
    if len(found.toggles) <= (3 if look.style.height else 4):
        axes = _graph(found, look, edges)
        keys = [look.key(toggle, colour=look.colour(toggle)) for toggle in found.toggles]
        keys.append(look.key(look.say("{kind} times", kind=look.say(found.kind)), ""))
        dots = look.say("Dots mark the toggles that are on, in the legend's order")
    else:
        cells, remark = chosen_cells(look, found, 2 * min(32, most_rows(look, 1.7)))
        axes = _matrix(found, look, cells, edges)
        dots = look.say("Each row is a cell, with a dot for each toggle that is on")
    title = look.say("The model is unsure of these kernels")
    if not unsure:
        least, most = times(min(known)), times(max(known))
        title = look.say("Adding one toggle gives from {least} to {most}", least=least, most=most)
    return finish(
        look,
        axes,
        edges_frame(found),
        title=title,
        how=look.say("The speedup of turning one toggle on, from every cell"),
        setting=look.setting(found),
        doubts=look.doubts(grid, anchored=True),
        remarks=[*look.caveats(found), dots, remark],
        keys=keys,
    )


def _graph(found: Attribution, look: Look, edges: Sequence[_Edge]) -> Axes:
    """Drawn in ems, with the baseline at the top."""
    layers = grouped(found.cells, lambda cell: len(cell.on))
    widest = max(map(len, layers.values()))
    width = figure_width(look, 10 * widest)
    drop = min(12 if widest > 3 else 8.4, most_rows(look, 1) / (len(layers) - 1))
    spots = {
        cell.name: np.array([(index + 0.5) / len(layer) * width, depth * drop])
        for depth, layer in enumerate(layers.values())
        for index, cell in enumerate(layer)
    }
    bottom = (len(layers) - 1) * drop
    [axes] = panels(look, width, bottom + 5)
    axes.set(xlim=(0, width), ylim=(bottom + 2, -2), xticks=[], yticks=[])
    axes.set_axis_off()

    inset = np.array([0, _NODE_HALF_EM])
    lines = np.array([(spots[start.name] + inset, spots[end.name] - inset) for start, _, end, _ in edges])
    colours = [look.colour(name) if isfinite(speedup) else FAINT for _, name, _, speedup in edges]
    dashes = (0, (3, 1.2)) if is_estimate(found) else "solid"
    axes.add_collection(
        LineCollection(list(lines), colors=colours, linewidths=look.pt(0.13), linestyles=dashes, zorder=1)
    )
    for (*_, speedup), colour, (x, y) in zip(edges, colours, _label_spots(lines), strict=True):
        if isfinite(speedup):
            box = {"boxstyle": "round,pad=0.15", "fc": look.paper, "ec": colour, "lw": look.pt(0.09)}
            axes.text(x, y, times(speedup), size=look.pt(SMALL), bbox=box, **_CENTRED)
    dots = []
    for cell in found.cells:
        x, y = spots[cell.name]
        text = cell_time(cell) if cell.status == "ok" else shorten(look.say(cell.status), 9)
        axes.text(x, y + 0.7, text, **_CENTRED)
        for index, name in enumerate(found.toggles):
            colour, size = (look.colour(name), 0.73) if name in cell.on else (FAINT, 0.45)
            dots.append((x + index - (len(found.toggles) - 1) / 2, y - 0.7, colour, look.pt(size) ** 2))
    xs, ys, colours, sizes = map(list, zip(*dots, strict=True))
    sns.scatterplot(x=xs, y=ys, c=colours, s=sizes, linewidth=0, ax=axes)
    return axes


def _label_spots(lines: np.ndarray) -> list[np.ndarray]:
    """For each line, a spot on it that is clear of earlier labels and covers few other lines."""
    along = np.linspace(0, 1, 61)[:, None]
    traces = lines[:, None, 0] * (1 - along) + lines[:, None, 1] * along
    spots: list[np.ndarray] = []
    for index, trace in enumerate(traces):
        others = np.delete(traces, index, axis=0)

        def cost(step: int, trace: np.ndarray = trace, others: np.ndarray = others) -> float:
            hits = sum(bool((np.abs(trace[step] - spot) < _LABEL_EM).all()) for spot in spots)
            covered = (np.abs(others - trace[step]) < _LABEL_EM / 2).all(axis=2).any(axis=1).sum()
            return 100 * hits + covered + abs(step - 30) / 40

        spots.append(trace[min(range(8, 53), key=cost)])
    return spots


def _matrix(found: Attribution, look: Look, cells: Sequence[CellResult], edges: Sequence[_Edge]) -> Axes:
    speedups = {(start.name, name): speedup for start, name, _, speedup in edges}
    reach = np.nanmax(np.abs(np.log(list(speedups.values()))), initial=0.05)
    half, width = (len(cells) + 1) // 2, figure_width(look, 60)
    column = (width / 2 - 6.5) / len(found.toggles)
    upright = column < 3.4
    room, lines = (9, 1) if upright else (column / SMALL - 0.5, 3)
    names = [wrap(name, room, lines) for name in found.toggles]
    heading = SMALL * max(map(width_em if upright else height_em, names))
    plots = panels(look, width, half * 1.3 + 2.5 + heading, columns=2)
    small, tiny = look.pt(SMALL), look.pt(min(SMALL, column / 3))
    for axes, panel in zip(plots, (cells[:half], cells[half:]), strict=True):
        table = np.array([[speedups.get((cell.name, name), nan) for name in found.toggles] for cell in panel])
        # The colour range is wider than the data, so that black text reads on every square.
        axes.pcolormesh(np.log(table), cmap="PuOr", vmin=-2 * reach, vmax=2 * reach, ec=look.paper, lw=0.4)
        dots = []
        for (row, place), speedup in np.ndenumerate(table):
            if (name := found.toggles[place]) in panel[row].on:
                dots.append((place + 0.5, row + 0.5, look.colour(name)))
            else:
                text = ratio(speedup) if isfinite(speedup) else UNKNOWN
                axes.text(place + 0.5, row + 0.54, text, size=tiny, in_layout=False, **_CENTRED)
        if dots:
            xs, ys, colours = map(list, zip(*dots, strict=True))
            sns.scatterplot(x=xs, y=ys, c=colours, s=look.pt(0.6) ** 2, linewidth=0, ax=axes)
        labels = [
            time_and_bounds(c)[0] if c.status == "ok" else shorten(look.say(c.status), 6) for c in panel
        ]
        axes.set_yticks(np.arange(len(panel)) + 0.5, labels, size=small)
        axes.set_xticks(np.arange(len(names)) + 0.5, names, rotation=90 if upright else 0, size=small)
        axes.set(ylim=(half, 0), ylabel=time_label(look, found))
        axes.tick_params(length=0, labeltop=True, labelbottom=False)
        sns.despine(ax=axes, left=True, bottom=True)
    return plots[0]
