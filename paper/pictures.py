"""The figures of the paper and the README."""

import numpy as np
import pandas as pd

from analysis.report.documents import Picture
from analysis.report.figures.across import draw_compilers
from analysis.report.figures.export import draw_longest_sweep, draw_story, saved
from analysis.report.figures.frame import Chart, figure_width, finish, log_axis, panels
from analysis.report.figures.look import FAINT, MUTED, Look, look_for, styled
from analysis.report.figures.style import STYLES
from paper.recorded import Document, Recorded


def paper_pictures(recorded: Recorded) -> dict[str, Picture]:
    grids = recorded.compilers
    look = look_for(grids, STYLES["paper"])
    with styled(look):
        charts = {
            "main": draw_story(grids, look),
            "compilers": draw_compilers(grids, look),
            "scaling": draw_longest_sweep(recorded.runs["ascend-batches"].grids, look),
            "validation": _draw_validation(recorded.validation, look),
        }
        return {name: saved(name, chart, look) for name, chart in charts.items() if chart}


def readme_picture(recorded: Recorded) -> bytes:
    grids = recorded.runs["ascend"].grids
    look = look_for(grids, STYLES["default"])
    with styled(look):
        chart = draw_story(grids, look)
        assert chart
        return saved("main", chart, look).files["png"]


def _draw_validation(validation: Document, look: Look) -> Chart:
    rows, width = pd.DataFrame(validation["rows"]), figure_width(look, 0)
    [axes] = panels(look, width, 20)
    rows["over"] = rows["us"] / rows["published_us"]
    axes.axhspan(0.5, 2, color=FAINT, alpha=0.35, linewidth=0, zorder=0)
    axes.axhline(1, color=MUTED, linewidth=0.6, zorder=1)
    keys = []
    for fitted, label, marker, colour in (
        (True, "supplied a constant", "s", MUTED),
        (False, "supplied none", "o", "#882255"),
    ):
        own = rows[rows["calibration"] == fitted]
        axes.scatter(
            own["published_us"], own["over"], 11, marker=marker, fc="none", ec=colour, lw=0.8, zorder=2
        )
        keys.append(look.key(label, marker, colour, hollow=True))
    log_axis(axes, rows["published_us"], width - 5)
    log_axis(axes, np.append(rows["over"], [0.5, 2]), 16, upright=True)
    axes.set(xlabel="published time (µs)", ylabel="estimated ÷ published")
    return finish(look, axes, rows[["name", "published_us", "us"]], title="", how="", setting=[], keys=keys)
