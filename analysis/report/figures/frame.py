"""What surrounds a plot: the figure's size, title and legend, log axes, and labelled rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import ceil, floor, isfinite, log10
from typing import Any, cast

import matplotlib as mpl
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import MaxNLocator, NullLocator

from analysis.report.captions import within_a_caption
from analysis.report.figures.lettering import LARGE, SMALL, height_em, shorten, width_em, wrap
from analysis.report.figures.look import FILE_SETTINGS, MUTED, Look
from analysis.stats.records import Attribution, CellResult

AXIS_EM = 3.6  # ticks and a label under a plot
_MARGIN_EM = 0.5
_LEAST_PLOT_EM = 13
_SURROUNDINGS_EM = 10  # a title, a legend and an axis
_PAGE_INCHES = 8.6


@dataclass(frozen=True)
class Chart:
    title: str
    how: str  # how to read the figure, with any remarks
    caption: str  # complete enough to use in a paper
    figure: Figure
    data: pd.DataFrame
    head_points: float  # the height of the title and the setting


class _PortableFigure(Figure):
    def savefig(self, *arguments: Any, **options: Any) -> None:
        """A notebook saves after `styled` has ended, so apply `FILE_SETTINGS`, except those the user set."""
        unset = {k: v for k, v in FILE_SETTINGS.items() if mpl.rcParams[k] == mpl.rcParamsDefault[k]}
        with mpl.rc_context(unset):
            super().savefig(*arguments, **options)


def figure_width(look: Look, needed_em: float) -> float:
    """In ems: one column if that is enough, or else two."""
    if look.ax:
        return look.ax.get_position().width * look.ax.figure.bbox.width / look.ax.figure.dpi * 72 / look.pt(1)
    narrow, wide = (inches * 72 / look.pt(1) for inches in (look.style.width, look.style.wide_width))
    return wide if look.wide or needed_em > narrow else narrow


def most_rows(look: Look, row_em: float) -> int:
    return max(4, int(((look.style.height or _PAGE_INCHES) * 72 / look.pt(1) - _SURROUNDINGS_EM) / row_em))


def panels(look: Look, width: float, height: float, rows: int = 1, columns: int = 1) -> list[Axes]:
    """In a new figure of this size in ems, or in the place of the user's axes."""
    if look.ax and rows * columns == 1:
        return [look.ax]
    if look.ax:
        look.ax.set_axis_off()
        across, down = 1 / columns, 1 / rows
        corners = [(c * across, 1 - (r + 1) * down) for r in range(rows) for c in range(columns)]
        size = (across * (0.8 if columns > 1 else 1), down * (0.8 if rows > 1 else 1))
        return [look.ax.inset_axes((*corner, *size)) for corner in corners]
    figure = _PortableFigure(figsize=(round(look.pt(width) / 72, 9), look.pt(height) / 72))
    figure.set_layout_engine("none")
    FigureCanvasAgg(figure)
    return list(figure.subplots(rows, columns, squeeze=False).flat)


def finish(
    look: Look,
    axes: Axes,
    data: pd.DataFrame,
    *,
    title: str,
    how: str,
    setting: str,
    doubts: Sequence[str] = (),
    remarks: Sequence[str] = (),
    subject: str = "",
    keys: Sequence[Artist] = (),
) -> Chart:
    """Adds the title and the legend, and writes the caption.

    The caption always has the `setting`. If a `subject` is given, it replaces `how` and the `remarks` there.
    """
    figure = cast(Figure, axes.get_figure())
    title = title if look.title is None else look.title
    under_title, head = look.sentences(setting, *doubts, *remarks), 0.0
    if look.ax:
        look.ax.set_title(wrap(title, figure_width(look, 0) / LARGE) if look.style.titles else "")
        if keys:
            look.ax.legend(handles=keys, fontsize=look.pt(SMALL))
    else:
        heads = [(title, LARGE, look.ink), (under_title, SMALL, MUTED)]
        head = _surround(look, figure, heads if look.style.titles and title else [], keys)
    parts = [title, subject, setting, *doubts] if subject else [title, how, setting, *doubts, *remarks]
    caption = look.sentences(*within_a_caption(parts, [*remarks[::-1], how, title, *doubts[::-1]]))
    return Chart(title, look.sentences(how, *doubts, *remarks), caption, figure, data, look.pt(head))


def _surround(
    look: Look, figure: Figure, heads: list[tuple[str, float, Any]], keys: Sequence[Artist]
) -> float:
    """Grows the figure by its title and legend, and returns the height of the title and setting in ems.

    The layout is computed once here, so that saving each format need not repeat it.
    """
    width, body = figure.get_size_inches() * 72 / look.pt(1)
    room = width - 3 * _MARGIN_EM
    heads = [(wrap(text, room / size, 8), size, colour) for text, size, colour in heads]
    foot = _legend(look, figure, keys, room) if keys else 0
    head = sum(height_em(text) * size + _MARGIN_EM for text, size, _ in heads)
    inches = look.style.height or look.pt(body + foot + head) / 72
    figure.set_figheight(inches)
    height = top = inches * 72 / look.pt(1)
    for text, size, colour in heads:
        top -= _MARGIN_EM
        figure.text(_MARGIN_EM / width, top / height, text, size=look.pt(size), color=colour, va="top")
        top -= height_em(text) * size
    pad = look.pt(0.42) / 72
    rect = (0, foot / height, 1, (top - foot) / height)
    ConstrainedLayoutEngine(rect=rect, h_pad=pad, w_pad=pad, hspace=0, wspace=0).execute(figure)
    return head


def _legend(look: Look, figure: Figure, keys: Sequence[Artist], room: float) -> float:
    labels = [shorten(str(entry.get_label()), room / SMALL - 4) for entry in keys]
    widths = [(width_em(label) + 3.1) * SMALL for label in labels]
    columns = len(keys) if sum(widths) < room + 1 else max(1, int(room / max(widths)))
    spacing = {"handlelength": 1.4, "handletextpad": 0.5, "columnspacing": 1.2, "borderaxespad": 0.2}
    legend = figure.legend(
        keys, labels, loc="lower center", ncols=columns, frameon=False, fontsize=look.pt(SMALL), **spacing
    )
    return legend.get_window_extent().height / figure.dpi * 72 / look.pt(1) + 0.2


def log_axis(
    axes: Axes, values: Iterable[float], ems: float, *, upright: bool = False, margin_em: float = 1.0
) -> None:
    """Limits that hold every known value, and as many round ticks as fit in `ems`."""
    logs = [log10(value) for value in values if isfinite(value) and value > 0] or [0]
    half = max(max(logs) - min(logs), 0.02) / 2 / max(0.5, 1 - 2 * margin_em / ems)
    middle = (max(logs) + min(logs)) / 2
    low, high = middle - half, middle + half
    ticks = _round_ticks(low, high, ems, upright)
    axis = axes.yaxis if upright else axes.xaxis
    axes.set(**{f"{axis.axis_name}scale": "log", f"{axis.axis_name}lim": (10**low, 10**high)})
    axis.set_minor_locator(NullLocator())
    axis.set_ticks(ticks, list(map(tick_label, ticks)))
    axis.grid(True)
    axes.set_axisbelow(True)


def speedup_axis(
    look: Look, axes: Axes, values: Iterable[float], ems: float, *, upright: bool = False
) -> None:
    log_axis(axes, [1, *values], ems, upright=upright)
    (axes.axhline if upright else axes.axvline)(1, color=MUTED, linewidth=look.pt(0.09), zorder=1)


def tick_label(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= value < 1e9 else f"{value:.4g}"


def _round_ticks(low: float, high: float, ems: float, upright: bool) -> list[float]:
    """The densest even series of round values whose labels do not touch."""
    decades = range(floor(low), ceil(high) + 1)
    series = [[lead * 10.0**decade for decade in decades for lead in leads] for leads in ((1, 2, 5), (1, 3))]
    series += [[10.0**decade for decade in decades if decade % step == 0] for step in (1, 2, 3, 6)]
    if high - low < 0.8:
        series = [
            list(MaxNLocator(n, steps=[1, 2, 5, 10]).tick_values(10**low, 10**high)) for n in (7, 4, 2, 1)
        ]

    def reach(value: float) -> float:
        return 0.9 if upright else width_em(tick_label(value)) / 2 + 0.45

    for values in series:
        ticks = [value for value in values if value > 0 and low <= log10(value) <= high]
        if all(log10(b / a) / (high - low) * ems > reach(a) + reach(b) for a, b in pairwise(ticks)):
            return ticks
    return ticks[:1]


def write(look: Look, axes: Axes, text: str, at: Any, offset_em: tuple[float, float], **how: Any) -> None:
    """Small text beside a point."""
    offset = (look.pt(offset_em[0]), look.pt(offset_em[1]))
    axes.annotate(text, at, offset, textcoords="offset points", **{"size": look.pt(SMALL), **how})


def labelled_rows(
    look: Look, left: Sequence[str], right: Sequence[str] = (), row_em: float = 2.0, notes: Sequence[str] = ()
) -> tuple[Axes, float]:
    """Axes with a row at 0, 1, ... from the top for each label, and the ems left for the plot.

    A note stands in small type under its row's label.
    """
    beside = max(map(width_em, right), default=0)
    longest = max([*map(width_em, left), *(width_em(note) * SMALL for note in notes)])
    width = figure_width(look, min(longest, 7 + longest / 3) + beside + _LEAST_PLOT_EM + 2)
    room = max(6, min(0.36 * width + 3, width - beside - _LEAST_PLOT_EM - 2))
    lines = 3 if len(left) <= most_rows(look, 3.9) else 2 if len(left) <= most_rows(look, 2.6) else 1
    notes = [wrap(note, room / SMALL, 2) if lines == 3 else "" for note in notes] or [""] * len(left)
    names = [
        shorten(text, room) + "\n" * len(note.splitlines()) if note else wrap(text, room, lines)
        for text, note in zip(left, notes, strict=True)
    ]
    row_em = max(row_em, *(height_em(text) + 0.4 for text in (*names, *right)))
    [axes] = panels(look, width, max(len(left), 2) * row_em + AXIS_EM)
    bare_rows(axes, names)
    edge = axes.get_yaxis_transform()
    for row, text in enumerate(right):
        align = "center" if "\n" in text else "center_baseline"
        write(look, axes, text, (1, row), (0.5, 0), xycoords=edge, va=align, size=look.pt(1))
    for row, note in enumerate(notes):
        if note:
            lift = 0.6 * note.count("\n") - 0.1
            write(look, axes, note, (0, row), (-0.36, lift), xycoords=edge, va="top", ha="right", color=MUTED)
    used = max(*map(width_em, names), *(width_em(note) * SMALL for note in notes))
    return axes, max(6, width - beside - used - 2.5)


def bare_rows(axes: Axes, names: Sequence[str]) -> None:
    axes.set_yticks(range(len(names)), names, va="center")
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    axes.spines[["left", "top", "right"]].set_visible(False)


def chosen_cells(look: Look, found: Attribution, most: int) -> tuple[list[CellResult], str]:
    """All cells if they fit; else the ends, some without a time and the fastest, with a remark."""
    if len(found.cells) <= most:
        return list(found.cells), ""
    fastest = sorted((cell for cell in found.cells if cell.status == "ok"), key=lambda cell: cell.us)
    ends = [found.cells[0], found.cell(found.start), found.cell(found.end)]
    failed = [cell for cell in found.lacking if cell.status != "missing"]
    names = list(dict.fromkeys(c.name for c in (*ends, *fastest[:1], *failed[:3], *fastest)))[:most]
    remark = look.say("The ends and the fastest of {count} cells are shown", count=f"{len(found.cells):,}")
    return [cell for cell in found.cells if cell.name in names], remark
