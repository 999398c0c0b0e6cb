"""Who bought what: the factors beside their swing with order, and the factorial effects."""

from math import isfinite, nan

import numpy as np
import pandas as pd
import seaborn as sns

from analysis.formats import percent
from analysis.report.figures.frame import Chart, finish, labelled_rows, most_rows, speedup_axis
from analysis.report.figures.lettering import shorten
from analysis.report.figures.look import MUTED, Look
from analysis.report.frames import cell_edges, effects_frame, factors_frame
from analysis.report.phrases import speedup
from analysis.report.ranking import has_shares, leader, paying_together, ranked
from analysis.stats.records import Attribution, Factor, Gain, LadderStep, Ratio, caveat

_MOST_TERMS = 12
_MOST_TICKS = 64


def credit_label(
    look: Look, found: Attribution, credit: Factor | Gain | LadderStep, joint: str = "\n"
) -> str:
    if credit.verdict in ("no effect", "not identifiable", "kept") or not isfinite(credit.speedup):
        return look.say(credit.verdict)
    if credit.verdict in ("unresolved", "either way", "depends"):
        return speedup(credit) + joint + look.say(credit.verdict)
    if isinstance(credit, Factor) and has_shares(found):
        return f"{speedup(credit)} ({percent(credit.share)})"
    return speedup(credit)


def factor_name(look: Look, found: Attribution, name: str) -> str:
    if name in found.gains:
        return look.say("{name} (on top)", name=name)
    return f"{name}={found.factors[name].level}" if name in found.levels else name


def lead_title(look: Look, found: Attribution) -> str:
    """The figure's title. It says that one toggle buys the most only if that is firm."""
    for each in paying_together(found):
        return look.say("{names} pay only together", names=" + ".join(each.toggles))
    gains = [name for name, credit in found.credits.items() if credit.verdict == "faster"]
    name = leader(found)
    if name and len(gains) > 1 and all(g.speedup < found.factors[name].speedup for g in found.gains.values()):
        return look.say("{name} buys the most, {factor}", name=name, factor=speedup(found.factors[name]))
    # A gain on average may slow some cells, and its ticks then show that.
    steady = [name for name in gains if found.credits[name].order.least > 1]
    if names := steady or gains:
        told = [f"{name} {speedup(found.credits[name])}" for name in names]
        claim = (
            "Faster in every cell: {gains}" if steady else "Faster on average, but not in every cell: {gains}"
        )
        return look.say(claim, gains=look.listed(told if len(told) < 4 else names))
    if ranked(found):
        return look.say("No toggle is a clear gain")
    return look.say("With a cell missing, only single steps are known")


def _ticks(found: Attribution) -> list[tuple[float, str]]:
    """The speedups that each factor averages. If there are very many, evenly spaced quantiles of them."""
    credits = found.credits
    still = {name for name, factor in found.factors.items() if caveat(factor)} | set(found.gains)
    held = still.intersection(found.cell(found.start).on)
    speedups: dict[str, list[float]] = {}
    for start, name, end in cell_edges(found):
        counts = name in found.gains or still.intersection(start.on) == held
        if counts and not found.levels and not caveat(credits[name]) and isfinite(start.us / end.us):
            speedups.setdefault(name, []).append(start.us / end.us)
    return [
        (value, name)
        for name, values in speedups.items()
        for value in np.quantile(values, np.linspace(0, 1, min(len(values), _MOST_TICKS)), method="nearest")
    ]


def draw_factors(grid: Attribution, look: Look) -> Chart | None:
    found = grid.answer
    if found.steps or not ((edges := _ticks(found)) or ranked(found)):
        return None
    credits = found.credits
    rows = {name: row for row, name in enumerate(credits)}
    joint = "\n" if len(rows) <= most_rows(look, 2.9) and not grid.anchored else " "
    right = [credit_label(look, found, credit, joint) for credit in credits.values()]
    if grid.anchored:
        beside = [
            look.say("unanchored: {value}", value=speedup(grid.credits.get(name, Ratio())))
            for name in credits
        ]
        right = ["\n".join(pair) for pair in zip(right, beside, strict=True)]
    axes, ems = labelled_rows(look, [factor_name(look, found, name) for name in credits], right, 3)
    keys = look.kind_keys(found)
    if edges:
        speedups, names = map(list, zip(*edges, strict=True))
        how = {"marker": "|", "s": look.pt(0.55) ** 2, "linewidth": look.pt(0.12)}
        places = [rows[name] + 0.25 for name in names]
        sns.scatterplot(x=speedups, y=places, c=list(map(look.colour, names)), ax=axes, **how)
        keys.append(look.key(look.say("in one cell"), "|"))
    values = [(nan, nan, nan) if caveat(c) else (c.speedup, c.low, c.high) for c in credits.values()]
    places = [row - 0.1 if edges else row for row in rows.values()]
    look.points(axes, found, places, values, list(map(look.colour, credits)))
    speedup_axis(look, axes, [*(value for value, _ in edges), *np.ravel(values)], ems)
    axes.set(xlabel=look.say("{kind} speedup", kind=look.say(found.kind)), ylabel="")
    return finish(
        look,
        axes,
        pd.concat(map(factors_frame, [found, grid] if grid.anchored else [found])),
        title=lead_title(look, found),
        how=look.say(
            "Each point is a toggle's speedup averaged over the orders of adding, and each tick its speedup "
            "in one cell"
        ),
        setting=look.setting(found),
        doubts=look.doubts(grid, anchored=True),
        keys=keys,
    )


def draw_interactions(grid: Attribution, look: Look) -> Chart | None:
    found = grid.answer
    if not found.effects:
        return None
    largest = sorted(found.effects, key=lambda e: -e.variation)[: min(_MOST_TERMS, most_rows(look, 1.7))]
    effects = [effect for effect in found.effects if effect in largest]
    terms = [" × ".join(shorten(name, 45 / len(e.toggles)) for name in e.toggles) for e in effects]
    axes, ems = labelled_rows(look, terms, [percent(e.variation, 1) for e in effects])
    values = [(effect.speedup, effect.low, effect.high) for effect in effects]
    colours = [look.colour(e.toggles[0]) if len(e.toggles) == 1 else MUTED for e in effects]
    look.points(axes, found, range(len(effects)), values, colours)
    speedup_axis(look, axes, np.ravel(values), ems)
    axes.set_xlabel(look.say("{kind} effect", kind=look.say(found.kind)))

    share = percent(found.interaction_variation, 1)
    title = look.say("Interactions explain {share} of the variation in log time", share=share)
    if all(e.verdict in ("unresolved", "no change") for e in found.effects if len(e.toggles) > 1):
        title = look.say("No interaction between the toggles stands out")
    return finish(
        look,
        axes,
        effects_frame(found),
        title=title,
        how=look.say("Main effects and interactions. Two toggles whose term is above 1 help each other"),
        setting=look.setting(found),
        doubts=look.doubts(grid, anchored=True),
        remarks=[
            *look.caveats(found),
            look.say("At right, each term's share of the variation"),
            look.say("Only the largest terms are shown") if len(effects) < len(found.effects) else "",
        ],
        keys=look.kind_keys(found),
    )
