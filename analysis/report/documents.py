"""The report as whole documents: report.html, with no script and nothing to fetch, summary.md and JSON."""

import json
from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from jinja2 import Environment, PackageLoader, StrictUndefined

from analysis.formats import listed
from analysis.report.answer_tables import across_table, answer_tables
from analysis.report.briefs import briefs, overall_finding
from analysis.report.captions import interval_method, shape
from analysis.report.changes import changes
from analysis.report.finding import finding, sentences
from analysis.report.notes import notes, provisos, run_notes
from analysis.report.printing import Table
from analysis.report.pull_request import summary_blocks
from analysis.report.reasons import reasons_table
from analysis.report.tables import detail_tables
from analysis.report.trust import cautions
from analysis.report.typeset import markdown_rows, markdown_text, text_and_code
from analysis.results import Results
from analysis.stats.records import Attribution

FORMAT = 1
GENERATOR = "kernel-ablation"
_MOST_CELLS_SUMMARIZED = 8
# The page shows each fact once. It leaves out these figures, and a table whose figure it has.
_REPEATING_FIGURES = ("waterfall", "factors", "cells", "levels", "across", "compilers")
_DRAWN_AS = {"order": "lattice", "effects": "interactions", "pipes": "pipes"}
# The rest of an anchored attribution repeats what the result itself says.
_ANCHORED_KEYS = ("kind", "gains", "cells", "best", "effects", "orders", "dependences", "causes", "costs")


@dataclass(frozen=True)
class Picture:
    """A saved figure. `files` is keyed by extension."""

    name: str
    title: str
    caption: str
    width_inches: float
    files: Mapping[str, bytes]
    inline_svg: bytes = b""  # for the page, which says the setting itself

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
        title=_title(attributions),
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
    return [table for table in shown if not table.says_little]


def render_summary(attributions: Sequence[Attribution], remarks: Sequence[str]) -> str:
    """Short enough for a pull request."""
    blocks = [f"### {markdown_text(_title(attributions))}"]
    is_diff = all(found.diffs for found in attributions)
    blocks += (summary_blocks if is_diff else _grid_blocks)(attributions, remarks)
    return "\n\n".join(filter(None, blocks)) + "\n"


def _grid_blocks(attributions: Sequence[Attribution], remarks: Sequence[str]) -> list[str]:
    blocks: list[str] = []
    for brief in briefs(attributions):
        setting = "; ".join(filter(None, (brief.setting, shape(brief.members))))
        blocks += map(markdown_text, (*brief.paragraphs, " ".join(brief.trust)))
        blocks += [f"> **Caution:** {markdown_text(caution)}" for caution in brief.cautions]
        blocks.append(f"*{markdown_text(setting)}.*")
        for table in brief.short_tables(_MOST_CELLS_SUMMARIZED):
            if table.rows and table.name != "levels":
                blocks.append(markdown_rows(table).rstrip())
            if len(brief.members) > 1:
                blocks.append(markdown_text(table.caption))
        blocks.append(markdown_text(" ".join(brief.small_print)))
    closing = dict.fromkeys([*(line for found in attributions for line in provisos(found)), *remarks])
    blocks.append("\n".join(f"- Note: {markdown_text(line)}" for line in closing))
    return blocks


def _title(attributions: Sequence[Attribution]) -> str:
    names = list(dict.fromkeys(filter(None, (found.kernel or found.source for found in attributions))))
    return f"Ablation of {listed(names, 3)}" if names else "Ablation report"


def attribution_json(attributions: Sequence[Attribution], files: Sequence[str]) -> str:
    results = [
        {
            **{key: value for key, value in vars(found).items() if key != "unanchored"},
            "anchored": found.anchored and _anchored(found.anchored),
            "orders": found.orders if found.orders.count else None,
            "finding": finding(found.leading),
            "cautions": cautions(found.leading),
            "notes": [*run_notes(found.leading), *notes(found.leading)],
        }
        for found in attributions
    ]
    overall = overall_finding([found.leading for found in attributions])
    return to_json({"finding": overall, "results": results, "files": files})


def _anchored(found: Attribution) -> dict[str, object]:
    own = {key: getattr(found, key) for key in _ANCHORED_KEYS}
    return {**found.split, **own, "unanchored": found.unanchored and found.unanchored.leading.total}


def to_json(fields: Mapping[str, object]) -> str:
    """Records become objects, and a number that is not finite becomes null."""
    lenient = json.dumps({"format": FORMAT, "generator": GENERATOR, **fields}, default=vars)
    return json.dumps(json.loads(lenient, parse_constant=lambda _: None), indent=1) + "\n"
