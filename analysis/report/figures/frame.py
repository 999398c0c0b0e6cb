"""A figure's furniture: its title and legend, log axes, and rows with a label at each end."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import ceil, floor, isfinite, log10

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, NullLocator

from analysis.formats import listed
from analysis.report.captions import setting
from analysis.report.figures.lettering import LINE_SPACING, height_inches, shorten, width_inches, wrap
from analysis.report.figures.style import INK, MUTED, SMALL_POINTS, TEXT_POINTS, TITLE_POINTS, Look
from analysis.stats.records import Attribution, Cell

_MARGIN_INCHES = 0.05
_CELL_NAME_INCHES = 2.6
_AXIS_INCHES = 0.42  # ticks and a label under a plot


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    figure: Figure
    data: pd.DataFrame


def new_figure(width: float, height: float) -> Figure:
    figure = Figure(figsize=(width, height), dpi=150)
    FigureCanvasAgg(figure)
    return figure


def subtitle(found: Attribution, *remarks: str) -> str:
    caveats = [
        f"{verdict.capitalize()}: {listed(names)}"
        for verdict in ("not identifiable", "no effect")
        if (names := [name for name, credit in found.credits.items() if credit.verdict == verdict])
    ]
    return ". ".join(filter(None, (setting(found), *caveats, *remarks))) + "."


def finish(figure: Figure, title: str, under_title: str, keys: Sequence[Line2D] = ()) -> None:
    """Grow the figure by its title and legend, and fix the layout so that saving need not repeat it."""
    width, body = figure.get_size_inches()
    room = width - 3 * _MARGIN_INCHES
    heads = [
        (wrap(title, room, TITLE_POINTS, 4), TITLE_POINTS, INK),
        (wrap(under_title, room, SMALL_POINTS, 8), SMALL_POINTS, MUTED),
    ]
    foot = _legend(figure, keys, room) if keys else 0
    height = body + foot + sum(height_inches(text, points) + _MARGIN_INCHES for text, points, _ in heads)
    figure.set_size_inches(width, height)
    top = height
    for text, points, colour in heads:
        top -= _MARGIN_INCHES
        place = (_MARGIN_INCHES / width, top / height)
        figure.text(*place, text, size=points, color=colour, va="top", linespacing=LINE_SPACING - 0.1)
        top -= height_inches(text, points)
    ConstrainedLayoutEngine(rect=(0, foot / height, 1, body / height), hspace=0, wspace=0).execute(figure)


def _legend(figure: Figure, keys: Sequence[Line2D], room: float) -> float:
    for entry in keys:
        entry.set_label(shorten(str(entry.get_label()), room - 0.4, SMALL_POINTS))
    labels = [str(entry.get_label()) for entry in keys]
    widths = [width_inches(label, SMALL_POINTS) + 0.27 for label in labels]
    columns = len(keys) if sum(widths) < room else max(1, int(room / max(widths)))
    spacing = {"handlelength": 1.4, "handletextpad": 0.5, "columnspacing": 1.2, "borderaxespad": 0.2}
    legend = figure.legend(
        keys, labels, loc="lower center", ncols=columns, frameon=False, fontsize=SMALL_POINTS, **spacing
    )
    return legend.get_window_extent().height / figure.dpi + 0.02


def log_axis(
    axes: Axes, values: Iterable[float], inches: float, *, upright: bool = False, headroom: float = 0.07
) -> None:
    """Limits that hold every known value, and as many round ticks as fit in `inches`."""
    logs = [log10(value) for value in values if isfinite(value) and value > 0] or [0]
    extent = max(max(logs) - min(logs), 0.02)
    middle = (max(logs) + min(logs)) / 2
    low, high = middle - extent * 0.57, middle + extent * (0.5 + headroom)
    ticks = _round_ticks(low, high, inches, upright)
    axis = axes.yaxis if upright else axes.xaxis
    axes.set(**{f"{axis.axis_name}scale": "log", f"{axis.axis_name}lim": (10**low, 10**high)})
    axis.set_minor_locator(NullLocator())
    axis.set_ticks(ticks, list(map(_tick_label, ticks)))
    axis.grid(True)


def _tick_label(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= value < 1e9 else f"{value:.4g}"


def _round_ticks(low: float, high: float, inches: float, upright: bool) -> list[float]:
    """The densest even series of round values whose labels do not touch."""
    decades = range(floor(low), ceil(high) + 1)
    series = [[lead * 10.0**decade for decade in decades for lead in leads] for leads in ((1, 2, 5), (1, 3))]
    series += [[10.0**decade for decade in decades if decade % step == 0] for step in (1, 2, 3, 6)]
    if high - low < 0.8:
        series = [
            list(MaxNLocator(n, steps=[1, 2, 5, 10]).tick_values(10**low, 10**high)) for n in (7, 4, 2, 1)
        ]

    def reach(value: float) -> float:
        return 0.09 if upright else width_inches(_tick_label(value), TEXT_POINTS) / 2 + 0.035

    for values in series:
        ticks = [value for value in values if value > 0 and low <= log10(value) <= high]
        if all(log10(b / a) / (high - low) * inches > reach(a) + reach(b) for a, b in pairwise(ticks)):
            return ticks
    return ticks[:1]


def labelled_rows(
    look: Look, left: Sequence[str], right: Sequence[str], least_row: float = 0.19
) -> tuple[Figure, Axes, float]:
    """A figure with a row at 0, 1, ... from the top for each label, and the inches left for the plot."""
    beside = max(width_inches(text, TEXT_POINTS) for text in right)
    longest = max(width_inches(text, TEXT_POINTS) for text in left)
    width = look.width(min(longest, 0.6 + longest / 3) + beside + 1.45)
    names = [wrap(text, min(2.6, width - beside - 1.45), TEXT_POINTS) for text in left]
    row = max(least_row, *(height_inches(text, TEXT_POINTS) + 0.04 for text in (*names, *right)))
    figure = new_figure(width, max(len(left), 2) * row + _AXIS_INCHES)
    axes = figure.subplots()
    axes.set_ylim(len(left) - 0.5, -0.5)
    axes.set_yticks(range(len(left)), names)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    for place, text in enumerate(right):
        axes.annotate(
            text,
            (1, place),
            (3, 0),
            xycoords=axes.get_yaxis_transform(),
            textcoords="offset points",
            va="center" if "\n" in text else "center_baseline",
        )
    return figure, axes, width - beside - max(width_inches(text, TEXT_POINTS) for text in names) - 0.3


def cell_label(found: Attribution, cell: Cell) -> str:
    """A long name is shortened toggle by toggle, so that every toggle in it can still be told."""
    if width_inches(cell.name, TEXT_POINTS) <= _CELL_NAME_INCHES or not cell.on:
        return cell.name
    if len(cell.on) > 1 and set(cell.on) >= set(found.toggles):
        return "all toggles"
    return "+".join(shorten(name, 1.5 * _CELL_NAME_INCHES / len(cell.on), TEXT_POINTS) for name in cell.on)


def chosen_cells(found: Attribution, most: int) -> tuple[list[Cell], str]:
    """All cells if they fit; else the ends, some without a time and the fastest, with a remark."""
    if len(found.cells) <= most:
        return list(found.cells), ""
    fastest = sorted((cell for cell in found.cells if cell.status == "ok"), key=lambda cell: cell.us)
    wanted = [found.cells[0], found.cell(found.start), found.cell(found.end), *found.lacking[:4], *fastest]
    names = list(dict.fromkeys(cell.name for cell in wanted))[:most]
    remark = f"The ends and the fastest of {len(found.cells):,} cells are shown"
    return [cell for cell in found.cells if cell.name in names], remark
