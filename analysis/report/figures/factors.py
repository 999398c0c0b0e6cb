"""Who bought what: the factors beside their swing with order, the waterfall, and the factorial effects."""

from itertools import pairwise
from math import isfinite, nan

import numpy as np
import seaborn as sns
from matplotlib.axes import Axes

from analysis.formats import micros, percent, times
from analysis.report.captions import caption, with_share
from analysis.report.figures.frame import Chart, cell_label, finish, labelled_rows, log_axis, subtitle
from analysis.report.figures.lettering import shorten
from analysis.report.figures.style import INK, MUTED, TEXT_POINTS, Look, draw_points, key, kind_keys
from analysis.report.finding import leader, ranked
from analysis.report.frames import cell_edges, effects_frame, factors_frame, frame
from analysis.stats.records import Attribution, Effect, Factor, Gain, caveat

_MOST_TERMS = 12
_MOST_TICKS = 64


def _credit_label(credit: Factor | Gain) -> str:
    if caveat(credit) or not isfinite(credit.speedup):
        return credit.verdict
    if credit.verdict in ("unresolved", "either way"):
        return f"{times(credit.speedup)}\n{credit.verdict}"
    return with_share(credit) if isinstance(credit, Factor) else times(credit.speedup)


def _speedup_axis(axes: Axes, values: list[float], inches: float, label: str) -> None:
    log_axis(axes, [1, *values], inches)
    axes.axvline(1, color=MUTED, linewidth=0.6, zorder=1)
    axes.set(xlabel=label, ylabel="")


def _ticks(found: Attribution) -> list[tuple[float, str]]:
    """The speedups that each factor averages. Of very many, evenly spaced ranks from least to most."""
    credits = found.credits
    still = {name for name, factor in found.factors.items() if caveat(factor)} | set(found.gains)
    held = still.intersection(found.cell(found.start).on)
    speedups: dict[str, list[float]] = {}
    for start, name, end in cell_edges(found):
        counts = name in found.gains or still.intersection(start.on) == held
        if counts and not caveat(credits[name]) and isfinite(start.us / end.us):
            speedups.setdefault(name, []).append(start.us / end.us)
    return [
        (speedup, name)
        for name, values in speedups.items()
        for speedup in np.quantile(values, np.linspace(0, 1, min(len(values), _MOST_TICKS)), method="nearest")
    ]


def draw_factors(found: Attribution, look: Look) -> Chart | None:
    credits = found.credits
    places = {name: place for place, name in enumerate(credits)}
    if not (edges := _ticks(found)):
        return None
    left = [f"{name} (on top)" if name in found.gains else name for name in credits]
    figure, axes, inches = labelled_rows(
        look, left, [_credit_label(credit) for credit in credits.values()], 0.29
    )
    values = [(nan,) * 3 if caveat(c) else (c.speedup, c.low, c.high) for c in credits.values()]
    speedups, names = map(list, zip(*edges, strict=True))
    rows = [places[name] + 0.25 for name in names]
    sns.scatterplot(
        x=speedups, y=rows, c=[look.colours[n] for n in names], marker="|", s=14, linewidth=0.8, ax=axes
    )
    draw_points(
        axes,
        found,
        [place - 0.1 for place in places.values()],
        values,
        [look.colours[name] for name in credits],
    )
    _speedup_axis(axes, [*speedups, *np.ravel(values)], inches, f"{found.kind} speedup")

    title = (
        "No toggle is a clear gain" if ranked(found) else "With a cell missing, only single steps are known"
    )
    if name := leader(found):
        factor = found.factors[name]
        title = f"{name} buys {'the most, ' * (len(ranked(found)) > 1)}{times(factor.speedup)}"
        if any(gain.speedup > factor.speedup for gain in found.gains.values()):
            title = f"Of the toggles that need no other, {title}"
        if factor.order.swing > 1.01:
            title += f"; by order of adding, {times(factor.order.least)} to {times(factor.order.most)}"
    keys = [*kind_keys(found, "factor"), key("in one cell", "|")]
    finish(figure, title, subtitle(found), keys)
    about = f"Shapley factors and shares. Each tick is the toggle's speedup in one cell. {caption(found)}"
    return Chart(title, about, figure, factors_frame(found))


def draw_waterfall(found: Attribution, look: Look) -> Chart | None:
    if not ranked(found):
        return None
    start, end, best = map(found.cell, (found.start, found.end, found.best))
    # Each row: label, text, colour, time before (NaN for a cell), time after, verdict.
    rows = [(cell_label(found, start), micros(start.us), INK, nan, start.us, "")]
    for name, factor in ranked(found):
        before = rows[-1][4]
        rows.append(
            (name, _credit_label(factor), look.colours[name], before, before / factor.speedup, factor.verdict)
        )
    rows += [(name, caveat(f), INK, nan, nan, f.verdict) for name, f in found.factors.items() if caveat(f)]
    rows.append((cell_label(found, end), micros(end.us), INK, nan, end.us, ""))
    cells = {0: start, len(rows) - 1: end}
    if found.best_is_better:
        moves = [f"add {n}" for n in best.on if n not in end.on] + [
            f"drop {n}" for n in end.on if n not in best.on
        ]
        rows.append((", ".join(moves), times(end.us / best.us), MUTED, end.us, best.us, ""))
        rows.append((cell_label(found, best), micros(best.us), INK, nan, best.us, ""))
        cells[len(rows) - 1] = best

    labels, texts, colours, befores, afters, verdicts = zip(*rows, strict=True)
    figure, axes, inches = labelled_rows(look, labels, texts)
    values = [(cell.us, cell.low, cell.high) for cell in cells.values()]
    log_axis(axes, [*afters, *np.ravel(values)], inches)
    draw_points(axes, found, list(cells), values, [INK] * len(cells))
    known = [place for place, after in enumerate(afters) if isfinite(after)]
    for above, place in pairwise(known):
        axes.plot([afters[above]] * 2, [above, place], color=MUTED, linewidth=0.5, zorder=1)
        if isfinite(befores[place]):
            _draw_step(axes, found, place, befores[place], afters[place], colours[place])
    axes.set_xlabel(f"{found.kind} time (µs)")

    title = f"From {micros(start.us)} to {micros(end.us)}, a speedup of {times(found.speedup)}"
    title += "" if found.verdict in ("faster", "slower") else f" ({found.verdict})"
    title += f"; the best cell takes {micros(best.us)}" * found.best_is_better
    finish(figure, title, subtitle(found, "Steps are Shapley factors, not cells"), kind_keys(found))
    columns = ("step", "from_us", "to_us", "verdict")
    data = frame(
        found,
        (dict(zip(columns, row, strict=True)) for row in zip(labels, befores, afters, verdicts, strict=True)),
    )
    about = f"Each coloured step is a Shapley factor, the same in any order. {caption(found)}"
    return Chart(title, about, figure, data)


def _draw_step(axes: Axes, found: Attribution, place: int, before: float, after: float, colour: str) -> None:
    face, hatch = ("white", "//////") if found.kind == "estimated" else (colour, None)
    axes.barh(place, after - before, 0.5, left=before, fc=face, ec=colour, hatch=hatch, lw=0.8, zorder=2)
    axes.plot(after, place, marker=8 if after < before else 9, markersize=3.5, color=colour, clip_on=False)


def draw_interactions(found: Attribution, look: Look) -> Chart | None:
    if not found.effects:
        return None
    largest = sorted(found.effects, key=lambda effect: -effect.variation)[:_MOST_TERMS]
    effects = [effect for effect in found.effects if effect in largest]
    figure, axes, inches = labelled_rows(
        look, list(map(_term, effects)), [percent(e.variation, 1) for e in effects]
    )
    values = [(effect.speedup, effect.low, effect.high) for effect in effects]
    colours = [look.colours[e.toggles[0]] if len(e.toggles) == 1 else MUTED for e in effects]
    draw_points(axes, found, range(len(effects)), values, colours)
    _speedup_axis(axes, list(np.ravel(values)), inches, f"{found.kind} effect")

    title = f"Interactions explain {percent(found.interaction_variation, 1)} of the variation in log time"
    if len(found.effects) == 1:
        title = "With one toggle there is no interaction"
    elif all(e.verdict in ("unresolved", "no change") for e in found.effects if len(e.toggles) > 1):
        title = "No interaction between the toggles stands out"
    shown = "Only the largest terms are shown" * (len(effects) < len(found.effects))
    finish(
        figure,
        title,
        subtitle(found, "At right, each term's share of the variation", shown),
        kind_keys(found),
    )
    about = (
        f"Main effects and interactions. Two toggles whose term is above 1 help each other. {caption(found)}"
    )
    return Chart(title, about, figure, effects_frame(found))


def _term(effect: Effect) -> str:
    if len(effect.toggles) == 1:
        return effect.toggles[0]
    return " × ".join(shorten(name, 4.4 / len(effect.toggles), TEXT_POINTS) for name in effect.toggles)
