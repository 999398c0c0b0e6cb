"""What all figures share: settings, colours, names, and how a measurement and an estimate are drawn."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import cycle
from typing import Any

import matplotlib as mpl
import matplotlib.style
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.colors import is_color_like
from matplotlib.lines import Line2D

from analysis.errors import AnalysisError
from analysis.report.captions import interval_name, setting_alone
from analysis.report.figures.lettering import fonts_for, require_font, shorten, width_em
from analysis.report.figures.style import Style
from analysis.report.setting import describe_compiler
from analysis.report.trust import gists
from analysis.results import BASELINE
from analysis.stats.records import Attribution, CellResult, caveat

MUTED, FAINT = "#6b6b6b", "#d4d4d4"
MARKERS = "osD^vP<>X"
# Okabe and Ito's colours, dark and light in turn so that they differ in grey, then Paul Tol's.
_COLOURS = (
    *("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00"),
    *("#332288", "#999933", "#882255", "#44AA99", "#661100", "#DDCC77"),
)
_CELL_NAME_EM = 27
# Text stays text, in fonts that publishers accept.
FILE_SETTINGS: dict[Any, Any] = {"pdf.fonttype": 42, "svg.fonttype": "none", "svg.hashsalt": "ablate"}
Interval = tuple[float, float, float]  # a point, and its low and high ends


@dataclass(frozen=True)
class Look:
    """One report's figures give each toggle the same colour. With `ax`, a figure is drawn into the user's."""

    style: Style
    colours: Mapping[str, str]
    settings: Mapping[str, Any]
    wide: bool = False
    ax: Axes | None = None
    title: str | None = None  # in place of the figure's own

    @property
    def ink(self) -> Any:
        return mpl.rcParams["text.color"]

    @property
    def paper(self) -> Any:
        return mpl.rcParams["axes.facecolor"]

    def pt(self, ems: float) -> float:
        return ems * self.style.font_size

    def colour(self, toggle: str) -> Any:
        return self.colours.get(toggle) or self.colours.get(toggle.partition("=")[0], self.ink)

    def say(self, template: str, **values: object) -> str:
        return self.style.say(template, **values)

    def listed(self, items: Iterable[str]) -> str:
        return self.say(", ").join(items)

    def sentences(self, *parts: str) -> str:
        told = [self.say("{sentence}. ", sentence=part) for part in parts if part]
        return "".join(told).strip()

    def cell_name(self, found: Attribution, cell: CellResult) -> str:
        """A long name is shortened toggle by toggle, so that every toggle in it can still be told."""
        if cell.name == BASELINE:
            return self.say("baseline")
        if width_em(cell.name) <= _CELL_NAME_EM or not cell.on:
            return cell.name
        if len(cell.on) > 1 and set(cell.on) >= set(found.toggles):
            return self.say("all toggles")
        return "+".join(shorten(name, 1.5 * _CELL_NAME_EM / len(cell.on)) for name in cell.on)

    def compiler(self, found: Attribution) -> str:
        return describe_compiler(found, self.say)

    def setting(self, found: Attribution, *, workload: bool = True, compiler: bool = True) -> str:
        return setting_alone(found, workload=workload, compiler=compiler, say=self.say)

    def doubts(self, *grids: Attribution, anchored: bool = False) -> list[str]:
        """A figure's cautions, in short. With `anchored`, the figure shows any anchored numbers."""
        told = [
            self.say("No estimate here is anchored") for found in grids if found.anchored and not anchored
        ]
        told += [gist for found in grids for gist in gists(found, self.say)]
        for found in grids:
            if found.orders.leads and found.lacking:
                used = {"count": f"{found.orders.count:,}", "all": f"{found.orders.of:,}"}
                told.append(self.say("Factors average {count} of the {all} orders", **used))
        return list(dict.fromkeys(told))

    def caveats(self, *grids: Attribution) -> list[str]:
        """The toggles that have a verdict in place of a number."""
        credits = (each for found in grids for each in found.credits.items())
        verdicts = {name: self.say(caveat(credit)) for name, credit in credits if caveat(credit)}
        return [self.say("{name}: {verdict}", name=name, verdict=each) for name, each in verdicts.items()]

    def marker(self, found: Attribution, colour: Any) -> dict[str, Any]:
        """Estimates are hollow, everything else is solid."""
        face = self.paper if is_estimate(found) else colour
        return {"facecolor": face, "edgecolor": colour, "linewidth": self.pt(0.14)}

    def range(self, found: Attribution) -> dict[str, Any]:
        """A sensitivity range is a pale band, a confidence interval a thin line."""
        if found.interval == "sensitivity":
            return {"linewidth": self.pt(0.55), "alpha": 0.3}
        return {"linewidth": self.pt(0.13)}

    def points(
        self,
        axes: Axes,
        found: Attribution,
        places: Sequence[float],
        values: Sequence[Interval],
        colour: Any,
        *,
        upright: bool = False,
        marker: str = "o",
        size_em: float = 0.64,
    ) -> None:
        """Unknown values leave their place empty."""
        if not values:
            return
        points, lows, highs = zip(*values, strict=True)
        (axes.vlines if upright else axes.hlines)(places, lows, highs, colors=colour, **self.range(found))
        x, y = (places, points) if upright else (points, places)
        axes.scatter(x, y, s=self.pt(size_em) ** 2, marker=marker, zorder=3, **self.marker(found, colour))

    def stars(self, axes: Axes, times_us: Sequence[float], rows: Sequence[float]) -> None:
        axes.scatter(times_us, rows, marker="*", s=self.pt(1.25) ** 2, color=self.ink, linewidth=0, zorder=4)

    def key(self, label: str, marker: str = "o", colour: Any = None, *, hollow: bool = False) -> Line2D:
        colour = colour or self.ink
        size = self.pt(0.9 if marker == "*" else 0.62)
        face, edge = self.paper if hollow else colour, 0 if marker == "*" else self.pt(0.14)
        return Line2D(
            [], [], label=label, marker=marker, ms=size, mew=edge, color=colour, mfc=face, ls="none"
        )

    def range_keys(self, found: Attribution) -> list[Line2D]:
        if found.interval == "none":
            return []
        how = {"color": self.ink, "solid_capstyle": "butt", **self.range(found)}
        return [Line2D([], [], label=interval_name(found, self.say), **how)]

    def published_keys(self, published: Sequence[object], word: str = "published") -> list[Line2D]:
        return [self.key(self.say(word), "*")] if published else []

    def kind_keys(self, found: Attribution) -> list[Line2D]:
        return [self.key(self.say(found.kind), hollow=is_estimate(found)), *self.range_keys(found)]


def is_estimate(found: Attribution) -> bool:
    return found.kind in ("estimated", "anchored")


def all_text(attributions: Sequence[Attribution], style: Style) -> str:
    """All that may be drawn, for choosing fonts."""
    fields = "label kernel workload workload_fields device target compiler toggles held_on levels claims"
    own = [[getattr(a, name) for name in fields.split()] for a in attributions]
    own += [[*a.fact_units, *(c.name + c.status for c in a.cells[:64])] for a in attributions]
    return str([own, style.words, style.translations])


def look_for(
    attributions: Sequence[Attribution], style: Style, *, own_settings: bool = True, **choices: Any
) -> Look:
    """Without `own_settings`, the fonts, lines and colour cycle are those of the user's rcParams."""
    if bad := [colour for colour in style.colours.values() if not is_color_like(colour)]:
        raise AnalysisError(f'The style\'s colour {bad[0]!r} is unknown. Write one such as "#0072B2".')
    require_font(style.font)
    palette: Sequence[str] = _COLOURS
    if not own_settings and mpl.rcParams["axes.prop_cycle"] != mpl.rcParamsDefault["axes.prop_cycle"]:
        palette = mpl.rcParams["axes.prop_cycle"].by_key().get("color", _COLOURS)
    levelled = {name for found in attributions for name in found.levels}
    names = (name for found in attributions for name in found.toggles)
    factors = dict.fromkeys(
        name.partition("=")[0] if name.partition("=")[0] in levelled else name for name in names
    )
    colours = {**dict(zip(factors, cycle(palette))), **style.colours}
    text = all_text(attributions, style) + (choices.get("title") or "")
    settings = {
        **(_own_settings(style.font_size) if own_settings else {}),
        "font.family": fonts_for(text, [style.font] if own_settings else mpl.rcParams["font.family"]),
        "text.parse_math": False,
    }
    return Look(style, colours, settings, **choices)


def with_users_sizes(style: Style) -> Style:
    """The type size of the user's rcParams, and their figure size if they have set one."""
    points = mpl.rcParams["font.size"]
    width, wide_width = (inches * points / style.font_size for inches in (style.width, style.wide_width))
    style = replace(style, font_size=points, width=width, wide_width=wide_width)
    # Jupyter's inline backend sets 6 by 4, so that size is not the user's choice either.
    if list(size := mpl.rcParams["figure.figsize"]) in (mpl.rcParamsDefault["figure.figsize"], [6, 4]):
        return style
    return replace(style, width=size[0], wide_width=size[0], height=size[1])


def _own_settings(points: float) -> dict[str, Any]:
    sizes = ("font.size", "axes.labelsize", "axes.titlesize", "xtick.labelsize", "ytick.labelsize")
    lines = ("axes.linewidth", "xtick.major.width", "ytick.major.width", "grid.linewidth", "hatch.linewidth")
    gaps = ("xtick.major.size", "ytick.major.size", "xtick.major.pad", "ytick.major.pad", "axes.labelpad")
    return {
        **sns.axes_style("ticks"),
        **FILE_SETTINGS,
        **dict.fromkeys(sizes, points),
        **dict.fromkeys(lines, points / 14),
        **dict.fromkeys(gaps, points / 2.8),
        "text.hinting": "no_hinting",  # so that text is as wide in a PNG as in a PDF
        "axes.spines.top": False,
        "axes.spines.right": False,
        "grid.color": "#ececec",
    }


@contextmanager
def styled(look: Look) -> Iterator[None]:
    """The look's settings, for this block only."""
    start = ["default"] if "font.size" in look.settings else []
    with matplotlib.style.context([*start, dict(look.settings)]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # the report says so once
        yield
