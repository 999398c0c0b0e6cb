"""What all figures share: sizes, colours, and how a measurement and an estimate are drawn."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib.style
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from analysis.report.captions import caption, interval_name
from analysis.report.figures.lettering import fonts_for
from analysis.stats.records import Attribution

ONE_COLUMN_INCHES, TWO_COLUMNS_INCHES = 3.33, 7.0
TITLE_POINTS, TEXT_POINTS, SMALL_POINTS = 8.5, 7.0, 6.0
INK, MUTED, FAINT = "#222222", "#5f5f5f", "#dcdcdc"
# Okabe and Ito's colours, dark and light in turn so that they differ in grey, then Paul Tol's.
_COLOURS = (
    *("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00"),
    *("#332288", "#999933", "#882255", "#44AA99", "#661100", "#DDCC77"),
)


@dataclass(frozen=True)
class Look:
    """One report's figures give each toggle the same colour."""

    colours: Mapping[str, str]
    fonts: list[str]
    wide: bool

    def width(self, needed_inches: float) -> float:
        return TWO_COLUMNS_INCHES if self.wide or needed_inches > ONE_COLUMN_INCHES else ONE_COLUMN_INCHES


def users_text(attributions: Sequence[Attribution]) -> str:
    return "".join(
        "".join((caption(a), a.label, *a.toggles, *a.fact_units, *(c.name + c.status for c in a.cells[:64])))
        for a in attributions
    )


def look_for(attributions: Sequence[Attribution], wide: bool) -> Look:
    names = dict.fromkeys(name for found in attributions for name in found.toggles)
    colours = {name: _COLOURS[index % len(_COLOURS)] for index, name in enumerate(names)}
    return Look(colours, fonts_for(users_text(attributions)), wide)


@contextmanager
def styled(look: Look) -> Iterator[None]:
    """Our settings in place of the user's, for this block only."""
    sizes = ("font.size", "axes.labelsize", "axes.titlesize", "xtick.labelsize", "ytick.labelsize")
    settings = {
        **sns.axes_style("ticks"),
        **dict.fromkeys(sizes, TEXT_POINTS),
        **dict.fromkeys(("axes.linewidth", "xtick.major.width", "ytick.major.width", "grid.linewidth"), 0.5),
        **dict.fromkeys(("xtick.major.size", "ytick.major.size", "xtick.major.pad", "ytick.major.pad"), 2.5),
        "font.family": look.fonts,
        "text.parse_math": False,
        "text.hinting": "no_hinting",  # so that text is as wide in a PNG as in a PDF
        "axes.spines.top": False,
        "axes.spines.right": False,
        "grid.color": "#ececec",
        "hatch.linewidth": 0.6,
        # Publishers ask for TrueType, which matplotlib cannot make from the Chinese font's outlines.
        "pdf.fonttype": 42 if len(look.fonts) == 1 else 3,
        "svg.hashsalt": "ablate",
    }
    with matplotlib.style.context(["default", settings]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # the report says so once
        yield


def marker_style(found: Attribution, colour: Any) -> dict[str, Any]:
    """Estimates are hollow, everything else is solid."""
    return {
        "facecolor": "white" if found.kind == "estimated" else colour,
        "edgecolor": colour,
        "linewidth": 1.0,
    }


def range_style(found: Attribution) -> dict[str, Any]:
    """A sensitivity range is a pale band, a confidence interval a thin line."""
    return {"linewidth": 4.5, "alpha": 0.3} if found.interval == "sensitivity" else {"linewidth": 0.9}


def draw_points(
    axes: Axes,
    found: Attribution,
    places: Sequence[float],
    values: Sequence[tuple[float, float, float]],
    colours: Sequence[str],
    *,
    upright: bool = False,
    size: float = 20,
) -> None:
    """Each value is (point, low, high). Unknown ones leave their place empty."""
    if not values:
        return
    points, lows, highs = zip(*values, strict=True)
    (axes.vlines if upright else axes.hlines)(places, lows, highs, colors=colours, **range_style(found))
    x, y = (places, points) if upright else (points, places)
    axes.scatter(x, y, s=size, zorder=3, **marker_style(found, colours))


def key(label: str, marker: str = "o", colour: str = INK, *, hollow: bool = False) -> Line2D:
    face = "white" if hollow else colour
    return Line2D([], [], label=label, marker=marker, ms=4.5, color=colour, mfc=face, linestyle="none")


def kind_keys(found: Attribution, noun: str = "") -> list[Line2D]:
    keys = [key(f"{found.kind} {noun}".strip(), hollow=found.kind == "estimated")]
    if found.interval != "none":
        band = Line2D(
            [], [], label=interval_name(found), color=INK, solid_capstyle="butt", **range_style(found)
        )
        keys.append(band)
    return keys
