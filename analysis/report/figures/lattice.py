"""The lattice of cells with each edge's speedup: a graph while that can be read, then a matrix."""

from collections.abc import Sequence
from math import isfinite, nan

import numpy as np
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from analysis.formats import UNKNOWN, micros, number, ratio, times
from analysis.report.captions import caption
from analysis.report.figures.frame import Chart, cell_label, chosen_cells, finish, new_figure, subtitle
from analysis.report.figures.lettering import height_inches, shorten, width_inches, wrap
from analysis.report.figures.style import FAINT, INK, SMALL_POINTS, TEXT_POINTS, TWO_COLUMNS_INCHES, Look, key
from analysis.report.frames import cell_edges, edges_frame
from analysis.stats.records import Attribution, Cell, caveat

_MOST_TOGGLES_IN_A_GRAPH = 4
_MOST_ROWS = 64
_NODE_HALF_INCHES = 0.15
_LABEL_INCHES = np.array([0.42, 0.13])

_Edge = tuple[Cell, str, Cell, float]


def draw_lattice(found: Attribution, look: Look) -> Chart | None:
    credits = found.credits
    edges = [(a, name, b, nan if caveat(credits[name]) else a.us / b.us) for a, name, b in cell_edges(found)]
    known = [edge for edge in edges if isfinite(edge[3])]
    if not known:
        return None
    start, name, _, speedup = max(known, key=lambda edge: edge[3])
    title = f"The best single step adds {name} to {cell_label(found, start)}: {times(speedup)}"
    if len(found.toggles) <= _MOST_TOGGLES_IN_A_GRAPH:
        figure = _graph(found, look, edges)
        keys: list[Line2D] = [key(toggle, colour=look.colours[toggle]) for toggle in found.toggles]
        finish(
            figure, title, subtitle(found, "Dots mark the toggles that are on, in the legend's order"), keys
        )
    else:
        cells, remark = chosen_cells(found, _MOST_ROWS if len(found.cells) <= _MOST_ROWS else _MOST_ROWS // 2)
        figure = _matrix(found, look, cells, edges)
        how = "Each row is a cell: a dot marks a toggle that is on, a number is the speedup of turning it on"
        finish(figure, title, subtitle(found, how, remark))
    return Chart(
        title,
        f"The speedup of turning one toggle on, from every cell. {caption(found)}",
        figure,
        edges_frame(found),
    )


def _graph(found: Attribution, look: Look, edges: Sequence[_Edge]) -> Figure:
    """Drawn in inches, with the baseline at the top."""
    layers: dict[int, list[Cell]] = {}
    for cell in found.cells:
        layers.setdefault(len(cell.on), []).append(cell)
    widest = max(map(len, layers.values()))
    width = look.width(widest)
    drop = 1.15 if widest > 3 else 0.82
    spots = {
        cell.name: np.array([(index + 0.5) / len(layer) * width, depth * drop])
        for depth, layer in enumerate(layers.values())
        for index, cell in enumerate(layer)
    }
    bottom = (len(layers) - 1) * drop
    figure = new_figure(width, bottom + 0.5)
    axes = figure.subplots()
    axes.set(xlim=(0, width), ylim=(bottom + 0.2, -0.2), xticks=[], yticks=[])
    axes.set_axis_off()

    inset = np.array([0, _NODE_HALF_INCHES])
    lines = np.array([(spots[start.name] + inset, spots[end.name] - inset) for start, _, end, _ in edges])
    colours = [look.colours[name] if isfinite(speedup) else FAINT for _, name, _, speedup in edges]
    dashes = (0, (3, 1.2)) if found.kind == "estimated" else "solid"
    axes.add_collection(
        LineCollection(list(lines), colors=colours, linewidths=0.9, linestyles=dashes, zorder=1)
    )
    for (*_, speedup), colour, (x, y) in zip(edges, colours, _label_spots(lines), strict=True):
        if isfinite(speedup):
            box = {"boxstyle": "round,pad=0.15", "facecolor": "white", "edgecolor": colour, "linewidth": 0.6}
            axes.text(x, y, times(speedup), size=SMALL_POINTS, ha="center", va="center", bbox=box)
    _draw_nodes(axes, found, look, spots)
    return figure


def _draw_nodes(axes: Axes, found: Attribution, look: Look, spots: dict[str, np.ndarray]) -> None:
    dots = []
    for cell in found.cells:
        x, y = spots[cell.name]
        text = micros(cell.us) if cell.status == "ok" else shorten(cell.status, 0.9, TEXT_POINTS)
        axes.text(x, y + 0.07, text, ha="center", va="center")
        for index, name in enumerate(found.toggles):
            shift = (index - (len(found.toggles) - 1) / 2) * 0.1
            dots.append(
                (x + shift, y - 0.07, *((look.colours[name], 26) if name in cell.on else (FAINT, 10)))
            )
    xs, ys, colours, sizes = map(list, zip(*dots, strict=True))
    sns.scatterplot(x=xs, y=ys, c=colours, s=sizes, linewidth=0, ax=axes)


def _label_spots(lines: np.ndarray) -> list[np.ndarray]:
    """For each line, a spot on it that is clear of earlier labels and covers few other lines."""
    along = np.linspace(0, 1, 61)[:, None]
    traces = lines[:, None, 0] * (1 - along) + lines[:, None, 1] * along
    spots: list[np.ndarray] = []
    for index, trace in enumerate(traces):
        others = np.delete(traces, index, axis=0)

        def cost(step: int, trace: np.ndarray = trace, others: np.ndarray = others) -> float:
            hits = sum(bool((np.abs(trace[step] - spot) < _LABEL_INCHES).all()) for spot in spots)
            covered = (np.abs(others - trace[step]) < _LABEL_INCHES / 2).all(axis=2).any(axis=1).sum()
            return 100 * hits + covered + abs(step - 30) / 40

        spots.append(trace[min(range(8, 53), key=cost)])
    return spots


def _matrix(found: Attribution, look: Look, cells: Sequence[Cell], edges: Sequence[_Edge]) -> Figure:
    speedups = {(start.name, name): speedup for start, name, _, speedup in edges}
    reach = max(0.05, np.nanmax(np.abs(np.log(list(speedups.values())))))
    half = (len(cells) + 1) // 2
    column_inches = (TWO_COLUMNS_INCHES / 2 - 0.65) / len(found.toggles)
    upright = column_inches < 0.4
    room, lines = (1.3, 1) if upright else (column_inches - 0.04, 5)
    names = [wrap(name, room, SMALL_POINTS, lines) for name in found.toggles]
    heading_inches = max((width_inches if upright else height_inches)(name, SMALL_POINTS) for name in names)
    figure = new_figure(TWO_COLUMNS_INCHES, half * 0.125 + 0.25 + heading_inches)
    points = min(SMALL_POINTS, column_inches * 72 / 3)
    for axes, panel in zip(figure.subplots(1, 2), (cells[:half], cells[half:]), strict=True):
        table = np.array([[speedups.get((cell.name, name), nan) for name in found.toggles] for cell in panel])
        # The colour range is wider than the data, so that black text reads on every square.
        axes.pcolormesh(
            np.log(table), cmap="PuOr", vmin=-2 * reach, vmax=2 * reach, edgecolors="white", lw=0.4
        )
        dots = []
        for row, cell in enumerate(panel):
            for column, name in enumerate(found.toggles):
                if name in cell.on:
                    dots.append((column + 0.5, row + 0.5, look.colours[name]))
                else:
                    text = ratio(table[row, column]) if isfinite(table[row, column]) else UNKNOWN
                    axes.text(
                        column + 0.5,
                        row + 0.54,
                        text,
                        size=points,
                        ha="center",
                        va="center",
                        color=INK,
                        in_layout=False,
                    )
        if dots:
            xs, ys, colours = map(list, zip(*dots, strict=True))
            sns.scatterplot(x=xs, y=ys, c=colours, s=18, linewidth=0, ax=axes)
        labels = [number(c.us) if c.status == "ok" else shorten(c.status, 0.5, SMALL_POINTS) for c in panel]
        axes.set_yticks(np.arange(len(panel)) + 0.5, labels, size=SMALL_POINTS)
        axes.set_xticks(np.arange(len(names)) + 0.5, names, rotation=90 * upright, size=SMALL_POINTS)
        axes.set(ylim=(half, 0), ylabel=f"{found.kind} time (µs)")
        axes.tick_params(length=0, labeltop=True, labelbottom=False)
        sns.despine(ax=axes, left=True, bottom=True)
    return figure
