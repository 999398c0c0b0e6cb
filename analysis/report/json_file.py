"""attribution.json: every number and sentence of the report, as strict JSON."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import is_dataclass
from math import isfinite

from analysis.report.finding import finding, overall_finding
from analysis.report.notes import firmness_notes, notes
from analysis.stats.records import Attribution

FORMAT = 1
GENERATOR = "kernel-ablation"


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
