"""Drawing a report's figures, and saving each as PDF, SVG, PNG and CSV."""

from collections.abc import Sequence
from io import BytesIO

import pandas as pd

from analysis.report.documents import Picture
from analysis.report.figures.across import draw_across
from analysis.report.figures.cells import draw_cells
from analysis.report.figures.factors import draw_factors, draw_interactions, draw_waterfall
from analysis.report.figures.frame import Chart
from analysis.report.figures.lattice import draw_lattice
from analysis.report.figures.lettering import undrawable
from analysis.report.figures.pipes import draw_pipes
from analysis.report.figures.style import look_for, styled, users_text
from analysis.saving import guarded
from analysis.stats.records import Attribution

GRID_FIGURES = {
    "factors": draw_factors,
    "cells": draw_cells,
    "waterfall": draw_waterfall,
    "lattice": draw_lattice,
    "interactions": draw_interactions,
    "pipes": draw_pipes,
}
_PNG_DPI = 300
# Without dates, the same run gives the same bytes.
_METADATA: dict[str, dict[str, None]] = {"pdf": {"CreationDate": None}, "svg": {"Date": None}, "png": {}}


class Exporter:
    def __init__(self, attributions: Sequence[Attribution], *, wide: bool) -> None:
        self._attributions = attributions
        self._look = look_for(attributions, wide)

    def overview(self) -> list[Picture]:
        with styled(self._look):
            chart = draw_across(self._attributions, self._look) if len(self._attributions) > 1 else None
            return [_saved("across", chart)] if chart else []

    def grid(self, found: Attribution, suffix: str) -> list[Picture]:
        with styled(self._look):
            charts = {name: draw(found, self._look) for name, draw in GRID_FIGURES.items()}
            return [_saved(name + suffix, chart) for name, chart in charts.items() if chart]

    def notes(self) -> list[str]:
        if missing := undrawable(users_text(self._attributions), self._look.fonts):
            advice = (
                "Rename what holds them" if len(self._look.fonts) > 1 else "For Chinese, install mplfonts"
            )
            return [f"The figures have no font for {missing[:20]}, and show boxes there. {advice}."]
        return []


def _saved(name: str, chart: Chart) -> Picture:
    files = {"csv": _inert(chart.data).to_csv(index=False, lineterminator="\n").encode(errors="replace")}
    for extension, metadata in _METADATA.items():
        buffer = BytesIO()
        chart.figure.savefig(buffer, format=extension, dpi=_PNG_DPI, metadata=metadata)
        files[extension] = buffer.getvalue()
    return Picture(name, chart.title, chart.caption, chart.figure.get_figwidth(), files)


def _inert(data: pd.DataFrame) -> pd.DataFrame:
    return data.map(lambda value: guarded(value) if isinstance(value, str) else value)
