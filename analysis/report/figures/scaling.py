"""Time and each factor against the field that a sweep varies."""

from collections.abc import Sequence
from itertools import cycle, pairwise
from math import sqrt

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator

from analysis.report.figures.across import credit_interval, largest_toggles
from analysis.report.figures.cell_times import time_label
from analysis.report.figures.frame import (
    AXIS_EM,
    Chart,
    figure_width,
    finish,
    log_axis,
    panels,
    speedup_axis,
    tick_label,
)
from analysis.report.figures.lettering import shorten, width_em
from analysis.report.figures.look import MARKERS, MUTED, Interval, Look, is_estimate
from analysis.report.frames import across_frame, cells_frame
from analysis.report.sweeps import steady_bests
from analysis.stats.records import Attribution

_PLOT_EM = 13
_MOST_CELLS = 6
_HALO = "#F0E442"

Sweep = tuple[str, dict[float, Attribution]]  # a field, and the grid at each of its values in rising order


def sweeps(attributions: Sequence[Attribution]) -> list[Sweep]:
    """Each set of grids that differ in one positive number only, the longest first."""
    sets: dict[tuple[str, str], dict[float, Attribution]] = {}
    for a in attributions:
        for field, value in a.workload_fields.items():
            if not isinstance(value, bool | str) and value and value > 0 and a.best:
                rest = {name: other for name, other in a.workload_fields.items() if name != field}
                setting = (a.kernel, a.target, a.device, a.kind, a.cache, a.compiler, a.timing)
                alike = str((setting, a.model_version, a.toggles, a.held_on, rest))
                sets.setdefault((field, alike), {})[value] = a
    found = [(field, dict(sorted(grids.items()))) for (field, _), grids in sets.items() if len(grids) > 1]
    return sorted(found, key=lambda sweep: -len(sweep[1]))


def draw_scaling(sweep: Sweep, look: Look) -> Chart:
    field, by_value = sweep
    values, grids = list(by_value), list(by_value.values())
    first, width = grids[0], figure_width(look, 0)
    rows, columns = (1, 2) if width > 45 else (2, 1)
    above, below = panels(look, width, rows * (_PLOT_EM + AXIS_EM), rows, columns)
    best = steady_bests(grids)
    keys, times_us, speedups = [], [], []
    names = list(dict.fromkeys([first.start, first.end, *best]))[:_MOST_CELLS]
    for name, marker in zip(names, MARKERS, strict=False):
        line = [(cell.us, cell.low, cell.high) for cell in (found.cell(name) for found in grids)]
        colour = look.ink if name in best else MUTED
        _draw_line(look, above, first, values, line, colour, marker)
        keys.append(
            look.key(look.cell_name(first, first.cell(name)), marker, colour, hollow=is_estimate(first))
        )
        times_us += line
    fastest_us = [found.cell(name).us for found, name in zip(grids, best, strict=True)]
    above.scatter(values, fastest_us, s=look.pt(1.3) ** 2, color=_HALO, linewidth=0, zorder=1.5)
    keys.append(look.key(look.say("best cell"), "o", _HALO))
    for name, marker in zip(largest_toggles(grids), cycle(MARKERS)):
        line = [credit_interval(found, name) for found in grids]
        _draw_line(look, below, first, values, line, look.colour(name), marker)
        label = look.say("factor of {name}", name=name)
        keys.append(look.key(label, marker, look.colour(name), hollow=is_estimate(first)))
        speedups += line
    log_axis(above, [*np.ravel(times_us), *fastest_us], _PLOT_EM, upright=True)
    speedup_axis(look, below, np.ravel(speedups), _PLOT_EM, upright=True)
    above.set_ylabel(time_label(look, first))
    below.set_ylabel(look.say("{kind} speedup", kind=look.say(first.kind)))

    changes = [(a, b) for (a, one), (b, other) in pairwise(zip(values, best, strict=True)) if one != other]
    for axes in (above, below):
        _field_axis(axes, field, values, width / columns - 7)
        for low, high in changes:
            axes.axvline(sqrt(low * high), color=MUTED, linewidth=look.pt(0.1), linestyle=":")
    opening, closing = (look.cell_name(first, first.cell(name)) for name in (best[0], best[-1]))
    title = look.say("No cell clearly beats {cell} at any {field}", cell=opening, field=field)
    if len(changes) == 1:
        until, since = map(tick_label, changes[0])
        words = {"one": opening, "other": closing, "field": field, "low": until, "high": since}
        title = look.say("{one} has the lowest time up to {field} {low}, and {other} from {high}", **words)
    elif changes:
        title = look.say("The best cell changes {count} times with {field}", count=len(changes), field=field)
    held = [f"{name}={value}" for name, value in first.workload_fields.items() if name != field and value]
    return finish(
        look,
        above,
        pd.concat(
            pd.concat([cells_frame(found), across_frame([found])]).assign(field=field, value=value)
            for value, found in by_value.items()
        ),
        title=title,
        how=look.say("The time of the end cells and the best ones, and each toggle's factor"),
        setting=look.listed([look.setting(first, workload=False), *held]),
        doubts=look.doubts(*by_value.values()),
        remarks=[look.say("Dotted lines mark where the best cell changes") if changes else ""],
        keys=[*keys, *look.range_keys(first)],
    )


def _draw_line(
    look: Look,
    axes: Axes,
    found: Attribution,
    values: list[float],
    line: list[Interval],
    colour: str,
    marker: str,
) -> None:
    points, lows, highs = zip(*line, strict=True)
    axes.plot(values, points, "--" if is_estimate(found) else "-", color=colour, linewidth=look.pt(0.12))
    axes.fill_between(values, lows, highs, color=colour, alpha=0.12, linewidth=0)
    axes.scatter(values, points, s=look.pt(0.5) ** 2, marker=marker, zorder=3, **look.marker(found, colour))


def _field_axis(axes: Axes, field: str, values: list[float], ems: float) -> None:
    """Ticks at the values that were timed, as many as fit."""
    ems_per_log, ticks = ems / np.log(values[-1] / values[0]), values[:1]
    for value in values[1:]:
        needed = (width_em(tick_label(value)) + width_em(tick_label(ticks[-1]))) / 2 + 0.6
        if np.log(value / ticks[-1]) * ems_per_log > needed:
            ticks.append(value)
    axes.set(xscale="log", xlabel=shorten(field, ems))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xticks(ticks, list(map(tick_label, ticks)))
