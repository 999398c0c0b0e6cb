"""The report as whole documents: report.html, with no script and nothing to fetch, and attribution.json."""

import json
from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, is_dataclass
from math import isfinite

from jinja2 import Environment, PackageLoader, StrictUndefined

from analysis.formats import micros
from analysis.report.captions import caption, setting
from analysis.report.finding import finding, overall_finding
from analysis.report.notes import firmness_notes, notes
from analysis.report.typeset import Table
from analysis.results import Results
from analysis.stats.records import Attribution

FORMAT = 1
GENERATOR = "kernel-ablation"


@dataclass(frozen=True)
class Picture:
    """A saved figure. `files` is keyed by extension."""

    name: str
    title: str
    caption: str
    width_inches: float
    files: Mapping[str, bytes]

    @property
    def address(self) -> str:
        return f"data:image/svg+xml;base64,{b64encode(self.files['svg']).decode()}"


@dataclass(frozen=True)
class Section:
    found: Attribution
    results: Results
    tables: Sequence[Table]
    pictures: Sequence[Picture]


def render_page(
    sections: Sequence[Section],
    overview: Sequence[Picture],
    across: Table | None,
    warnings: Sequence[str],
    remarks: Sequence[str],
) -> str:
    environment = Environment(
        loader=PackageLoader("analysis.report", "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    helpers = (caption, finding, firmness_notes, micros, notes, setting)
    environment.filters.update({helper.__name__: helper for helper in helpers})
    attributions = [section.found for section in sections]
    return environment.get_template("report.html.jinja").render(
        opening=overall_finding(attributions),
        sections=sections,
        runs=list({id(section.results): section for section in sections}.values()),
        intervals={found.interval for found in attributions},
        overview=overview,
        across=across,
        warnings=warnings,
        remarks=remarks,
    )


def attribution_json(attributions: Sequence[Attribution], files: Sequence[str]) -> str:
    results = [
        {**vars(found), "finding": finding(found), "notes": [*notes(found), *firmness_notes(found)]}
        for found in attributions
    ]
    return to_json({"finding": overall_finding(attributions), "results": results, "files": files})


def to_json(fields: Mapping[str, object]) -> str:
    document = _plain({"format": FORMAT, "generator": GENERATOR, **fields})
    return json.dumps(document, indent=1, allow_nan=False) + "\n"


def _plain(value: object) -> object:
    if isinstance(value, float):
        return value if isfinite(value) else None
    if is_dataclass(value):
        value = vars(value)
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value
