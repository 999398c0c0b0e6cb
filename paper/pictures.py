"""The figures of the paper and the README."""

import pandas as pd

from analysis.report.figures.across import draw_compilers
from analysis.report.figures.export import draw_longest_sweep, draw_main_across_compilers, saved
from analysis.report.figures.frame import Chart, figure_width, finish, log_axis, panels
from analysis.report.figures.look import MUTED, Look, look_for, styled
from analysis.report.figures.style import STYLES
from analysis.report.page import Picture
from paper.recorded import Document, Recorded


def paper_pictures(recorded: Recorded) -> dict[str, Picture]:
    grids = recorded.compilers
    look = look_for(grids, STYLES["paper"])
    with styled(look):
        charts = {
            "main": draw_main_across_compilers(grids, look),
            "compilers": draw_compilers(grids, look),
            "scaling": draw_longest_sweep(recorded.runs["ascend-batches"].grids, look),
            "validation": _draw_validation(recorded.validation, look),
        }
        return {name: saved(name, chart, look) for name, chart in charts.items() if chart}


def readme_picture(recorded: Recorded) -> bytes:
    grids = recorded.compilers
    look = look_for(grids, STYLES["default"])
    with styled(look):
        chart = draw_main_across_compilers(grids, look)
        assert chart
        return saved("main", chart, look).files["png"]


def _draw_validation(validation: Document, look: Look) -> Chart:
    pairs, width = pd.DataFrame(validation["pairs"]), figure_width(look, 0)
    counted = pairs["counts"]
    for shown, left_out in (("estimated", "left_out"), ("low", "left_out_low"), ("high", "left_out_high")):
        pairs[shown] = pairs[left_out].where(counted, pairs[shown])
    [axes] = panels(look, width, 20)
    ends = [pairs[["published", "low"]].min().min(), pairs[["published", "high"]].max().max()]
    axes.plot(ends, ends, color=MUTED, linewidth=0.6, zorder=1)
    keys = []
    for own, label, marker, colour in (
        (pairs[~counted], "rests on its source", "s", MUTED),
        (pairs[counted], "source left out", "o", "#882255"),
    ):
        axes.vlines(own["published"], own["low"], own["high"], color=colour, alpha=0.3, lw=0.8, zorder=1)
        axes.scatter(
            own["published"], own["estimated"], 11, marker=marker, fc="none", ec=colour, lw=0.8, zorder=2
        )
        if len(own):
            keys.append(look.key(label, marker, colour, hollow=True))
    log_axis(axes, ends, width - 5)
    log_axis(axes, ends, 16, upright=True)
    axes.set(xlabel="published speedup", ylabel="estimated speedup")
    return finish(look, axes, pairs[["published", "estimated"]], title="", how="", setting="", keys=keys)
