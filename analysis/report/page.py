"""report.html: one page, with no script and nothing to fetch."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from jinja2 import Environment, PackageLoader, StrictUndefined

from analysis.report.answer_tables import across_table, answer_tables
from analysis.report.briefs import briefs, report_title
from analysis.report.captions import interval_method, shape
from analysis.report.changes import changes
from analysis.report.finding import sentences
from analysis.report.notes import notes
from analysis.report.printing import Table
from analysis.report.reasons import reasons_table
from analysis.report.tables import detail_tables
from analysis.report.typeset import text_and_code
from analysis.results import Results
from analysis.stats.records import Attribution

# The page shows each fact once. It leaves out these figures, and a table whose figure it has.
_REPEATING_FIGURES = ("waterfall", "factors", "cells", "levels", "across", "compilers")
_DRAWN_AS = {"order": "lattice", "effects": "interactions", "pipes": "pipes"}


@dataclass(frozen=True)
class Picture:
    """A saved figure. `files` is keyed by extension."""

    name: str
    title: str
    caption: str
    width_inches: float
    files: Mapping[str, bytes]
    inline_svg: bytes = b""  # without the title and setting, which the page gives as text

    @property
    def address(self) -> str:
        return f"data:image/svg+xml;base64,{b64encode(self.inline_svg or self.files['svg']).decode()}"


@dataclass(frozen=True)
class Section:
    """One grid. `sources` holds each cell's kernel, or nothing, in the order of its cells."""

    found: Attribution
    results: Results
    sources: Sequence[str]
    pictures: Sequence[Picture]


def render_page(sections: Sequence[Section], overview: Sequence[Picture], remarks: Sequence[str]) -> str:
    """`remarks` are the notes on the run."""
    environment = Environment(
        loader=PackageLoader("analysis.report", "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    helpers = (
        answer_tables,
        page_tables,
        page_pictures,
        interval_method,
        notes,
        sentences,
        text_and_code,
        reasons_table,
    )
    environment.filters.update({helper.__name__: helper for helper in helpers})
    attributions = [section.found for section in sections]
    opening = briefs(attributions)
    return environment.get_template("report.html.jinja").render(
        title=report_title(attributions),
        shape=shape(attributions),
        claims={name: claim for found in attributions for name, claim in found.claims.items()},
        levels={name: levels for found in attributions for name, levels in found.levels.items()},
        briefs=opening,
        changes=changes(attributions),
        readings=list(dict.fromkeys(" ".join(found.reading) for found in attributions if found.reading)),
        across=across_table(attributions) if len(opening) > 1 else None,
        sections=sections,
        runs=list({id(section.results): section for section in sections}.values()),
        intervals={found.interval for found in attributions},
        overview=overview,
        remarks=remarks,
    )


def page_pictures(pictures: Sequence[Picture]) -> list[Picture]:
    return [picture for picture in pictures if picture.name.partition("-")[0] not in _REPEATING_FIGURES]


def page_tables(section: Section) -> list[Table]:
    """The evidence that neither the answer nor a figure on the page gives already."""
    drawn = {picture.name.partition("-")[0] for picture in section.pictures}
    shown = [t for t in detail_tables(section.found) if _DRAWN_AS.get(t.name) not in drawn]
    if len(section.found.credits) == 1:  # these two would only repeat its factor
        shown = [table for table in shown if table.name not in ("order", "effects")]
    return [table for table in shown if not table.says_little]
