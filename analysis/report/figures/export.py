"""Drawing a report's figures, and saving each as PDF, SVG, PNG and CSV."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from io import BytesIO
from typing import Any

from analysis.report.figures.across import by_compiler, draw_across, draw_compilers
from analysis.report.figures.cell_times import draw_cells, draw_levels, draw_pipes
from analysis.report.figures.factors import draw_factors, draw_interactions
from analysis.report.figures.frame import Chart
from analysis.report.figures.lattice import draw_lattice
from analysis.report.figures.lettering import PLAIN_FONT, QUICK_FONT, add_quick_font, undrawable
from analysis.report.figures.look import Look, all_text, look_for, styled
from analysis.report.figures.parallel import in_parallel
from analysis.report.figures.scaling import draw_scaling, sweeps
from analysis.report.figures.style import STYLES, Style
from analysis.report.figures.waterfall import draw_main, draw_waterfall
from analysis.report.page import Picture
from analysis.report.typeset import latex_figure
from analysis.saving import guarded
from analysis.stats.records import Attribution

GRID_FIGURES: dict[str, Callable[[Attribution, Look], Chart | None]] = {
    "main": draw_main,
    "levels": draw_levels,
    "factors": draw_factors,
    "cells": draw_cells,
    "waterfall": draw_waterfall,
    "lattice": draw_lattice,
    "interactions": draw_interactions,
    "pipes": draw_pipes,
}
# With one toggle there is no order and no interaction, and these would only repeat `main`.
_FOR_SEVERAL_TOGGLES = ("factors", "waterfall", "lattice", "interactions")
_MOST_SWEEPS = 4
_PRINT_DPI, _SCREEN_DPI = 300, 144  # a slide is then 1920 pixels wide
# Without dates, the same run gives the same bytes.
_FORMATS: dict[str, dict[str, Any]] = {
    "pdf": {"metadata": {"CreationDate": None}},
    "svg": {"metadata": {"Date": None}},
    "png": {"pil_kwargs": {"compress_level": 2}},  # the default takes longer than drawing does
}


def draw_main_across_compilers(attributions: Sequence[Attribution], look: Look) -> Chart | None:
    """The main figure of one workload under several compilers."""
    grids = by_compiler(attributions)
    return draw_main(grids[0], look, grids[1:]) if grids else None


def draw_longest_sweep(attributions: Sequence[Attribution], look: Look) -> Chart | None:
    return next((draw_scaling(sweep, look) for sweep in sweeps(attributions)), None)


OVERVIEWS = {
    "main": draw_main_across_compilers,
    "compilers": draw_compilers,
    "scaling": draw_longest_sweep,
    "across": draw_across,
}


class Exporter:
    def __init__(
        self, attributions: Sequence[Attribution], *, wide: bool, style: Style = STYLES["default"]
    ) -> None:
        self._attributions = attributions
        self._look = look_for(attributions, style, wide=wide)
        if style.font == PLAIN_FONT:
            add_quick_font()
            fonts = [QUICK_FONT, *self._look.settings["font.family"]]
            self._look = replace(self._look, settings={**self._look.settings, "font.family": fonts})

    def overview(self) -> list[Picture]:
        grids, look = self._attributions, self._look
        with styled(look):
            charts = {name: draw(grids, look) for name, draw in OVERVIEWS.items() if len(grids) > 1}
            for number, sweep in enumerate(sweeps(grids)[1:_MOST_SWEEPS], 2):
                charts[f"scaling-{number}"] = draw_scaling(sweep, look)
            return [saved(name, chart, look) for name, chart in charts.items() if chart]

    def grid(self, found: Attribution, suffix: str) -> list[Picture]:
        def picture(name: str) -> Picture | None:
            with styled(self._look):
                chart = GRID_FIGURES[name](found, self._look)
                return saved(name + suffix, chart, self._look) if chart else None

        names = list(GRID_FIGURES)
        if len(found.credits) == 1:
            names = [name for name in names if name not in _FOR_SEVERAL_TOGGLES]
        return [each for each in in_parallel(picture, names) if each]

    def notes(self) -> list[str]:
        text = all_text(self._attributions, self._look.style)
        if missing := undrawable(text, self._look.settings["font.family"]):
            advice = "Rename what holds them with --label, or for Chinese install mplfonts"
            return [f"The figures have no font for {missing[:20]}, and show boxes there. {advice}."]
        return []


def saved(name: str, chart: Chart, look: Look) -> Picture:
    """Without a title on it, a figure gets its caption as a text file, and a float for LaTeX."""
    inert = chart.data.map(lambda value: guarded(value) if isinstance(value, str) else value)
    texts = {"csv": inert.to_csv(index=False, lineterminator="\n")}
    inches = chart.figure.get_figwidth()
    opening = look.say("{sentence}. ", sentence=chart.title)
    if not look.style.titles:
        texts["txt"] = f"{chart.caption}\n"
        texts["tex"] = latex_figure(name, chart.caption, two_columns=inches > look.style.width + 0.01)
    files = {extension: text.encode(errors="replace") for extension, text in texts.items()}
    dpi = _PRINT_DPI if inches < 10 else _SCREEN_DPI
    for extension, options in _FORMATS.items():
        buffer = BytesIO()
        chart.figure.savefig(buffer, format=extension, dpi=dpi, **options)
        files[extension] = buffer.getvalue()
    files["svg"] = files["svg"].replace(f"'{QUICK_FONT}', ".encode(), b"")  # viewers do not have that font
    return Picture(name, chart.title, opening + chart.how, inches, files, _without_title(files["svg"], chart))


def _without_title(svg: bytes, chart: Chart) -> bytes:
    """The SVG without its title and setting, which the page gives as text. Cropping saves a redraw."""
    width, height = chart.figure.get_size_inches() * 72
    shown = height - chart.head_points
    window = f'height="{shown:f}pt" viewBox="0 {height - shown:f} {width:f} {shown:f}"'
    return re.sub(rb'height="[^"]*" viewBox="[^"]*"', window.encode(), svg, count=1)
