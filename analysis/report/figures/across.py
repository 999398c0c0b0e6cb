"""Factors across workloads and across targets: a row for each grid, a panel for each toggle."""

from collections.abc import Sequence
from itertools import groupby
from math import isfinite, log
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from analysis.formats import listed, times
from analysis.report.captions import settings
from analysis.report.figures.frame import Chart, finish, log_axis, new_figure
from analysis.report.figures.lettering import height_inches, width_inches, wrap
from analysis.report.figures.style import INK, MUTED, SMALL_POINTS, TEXT_POINTS, Look, draw_points, kind_keys
from analysis.report.finding import leader
from analysis.report.frames import across_frame
from analysis.stats.records import Attribution, Ratio, caveat

_MOST_GRIDS = 60
_MOST_TOGGLES = 7


def draw_across(attributions: Sequence[Attribution], look: Look) -> Chart | None:
    workloads = list(dict.fromkeys(found.workload for found in attributions))
    grids = sorted(attributions, key=lambda found: workloads.index(found.workload))[:_MOST_GRIDS]
    if not any(isfinite(found.speedup) for found in grids):
        return None
    every_toggle = list(dict.fromkeys(name for found in grids for name in found.credits))
    largest = sorted(every_toggle, key=lambda name: -_size(grids, name))[:_MOST_TOGGLES]
    toggles = [name for name in every_toggle if name in largest]
    longest = max(width_inches(found.label, TEXT_POINTS) for found in grids)
    width = look.width(longest + 0.62 * (len(toggles) + 1))
    labels = [wrap(found.label, 2.0, TEXT_POINTS, 3 if len(grids) <= 20 else 1) for found in grids]
    panel_inches = (width - min(longest, 2.0) - 0.15) / (len(toggles) + 1) - 0.12
    on_top = {name for found in grids for name in found.gains}
    heads = [
        wrap(name + " (on top)" * (name in on_top), panel_inches, TEXT_POINTS, 4)
        for name in (*toggles, "total")
    ]
    row_inches = max(0.13 if len(grids) > 8 else 0.22, *(height_inches(text, TEXT_POINTS) for text in labels))
    figure = new_figure(
        width, len(grids) * row_inches + 0.55 + max(height_inches(h, TEXT_POINTS) for h in heads)
    )
    panels = figure.subplots(1, len(heads))

    columns = [[_ratio(found, name) for found in grids] for name in toggles] + [
        [found.total for found in grids]
    ]
    values = [[(value.speedup, value.low, value.high) for value in column] for column in columns]
    colours = [*(look.colours[name] for name in toggles), INK]
    for axes, head, column, colour in zip(panels, heads, values, colours, strict=True):
        log_axis(axes, [1, *np.ravel(values)], panel_inches)
        _draw_panel(axes, grids, column, colour)
        axes.set_title(head, pad=3)
        axes.set_xlabel("speedup")
    for axes, name in zip(panels, toggles, strict=False):
        _mark_unknown(axes, grids, name, panel_inches)
    panels[0].set_yticks(range(len(grids)), labels)

    remarks = [
        *settings(grids),
        *(f"{verdict.capitalize()}: {listed(names)}" for verdict, names in _caveats(grids).items()),
        *["The CSV has the grids and toggles that are not shown"]
        * (len(grids) < len(attributions) or len(toggles) < len(every_toggle)),
    ]
    keys = {entry.get_label(): entry for found in grids for entry in kind_keys(found)}
    title = _title(grids)
    finish(figure, title, ". ".join(remarks) + ".", list(keys.values()))
    about = f"Each toggle's Shapley factor, and the total, on one scale. {'. '.join(settings(grids))}."
    return Chart(title, about, figure, across_frame(attributions))


def _ratio(found: Attribution, name: str) -> Ratio:
    credit = found.credits.get(name)
    return Ratio() if credit is None or caveat(credit) else credit


def _size(grids: Sequence[Attribution], name: str) -> float:
    return max((abs(log(s)) for found in grids if isfinite(s := _ratio(found, name).speedup)), default=0)


def _draw_panel(
    axes: Axes, grids: Sequence[Attribution], values: Sequence[tuple[float, float, float]], colour: str
) -> None:
    def style(place: int) -> tuple[str, str]:
        return grids[place].kind, grids[place].interval

    for _, group in groupby(sorted(range(len(grids)), key=style), key=style):
        places = list(group)
        draw_points(
            axes, grids[places[0]], places, [values[p] for p in places], [colour] * len(places), size=12
        )
    axes.axvline(1, color=MUTED, linewidth=0.6, zorder=1)
    for place in range(0, len(grids), 2):
        axes.axhspan(place - 0.5, place + 0.5, color="#f6f6f6", linewidth=0, zorder=0)
    axes.set(ylim=(len(grids) - 0.5, -0.5), yticks=[])
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)


def _mark_unknown(axes: Axes, grids: Sequence[Attribution], name: str, inches: float) -> None:
    for place, found in enumerate(grids):
        if name in found.credits and not isfinite(_ratio(found, name).speedup):
            verdict = found.credits[name].verdict
            text = verdict if width_inches(verdict, SMALL_POINTS) < inches else "n/a"
            where: dict[str, Any] = {"transform": axes.get_yaxis_transform(), "ha": "center", "va": "center"}
            axes.text(
                0.5, place, text, size=SMALL_POINTS, color=MUTED, bbox={"color": "white", "pad": 0}, **where
            )


def _caveats(grids: Sequence[Attribution]) -> dict[str, list[str]]:
    names: dict[str, dict[str, None]] = {}
    for found in grids:
        for name, credit in found.credits.items():
            if caveat(credit):
                names.setdefault(f"{credit.verdict} where marked", {})[name] = None
    return {verdict: list(toggles) for verdict, toggles in names.items()}


def _title(grids: Sequence[Attribution]) -> str:
    known = sorted((found for found in grids if isfinite(found.speedup)), key=lambda found: found.speedup)
    mixed = len({found.kind for found in grids}) > 1
    low, high = (times(a.speedup) + f" ({a.kind})" * mixed for a in (known[0], known[-1]))
    title = f"The total speedup runs from {low} to {high}"
    leaders = set(map(leader, grids))
    if len(leaders) == 1 and "" not in leaders:
        return f"{title}; {leaders.pop()} always buys the most"
    return title + "; which toggle buys the most varies" * (len(leaders - {""}) > 1)
