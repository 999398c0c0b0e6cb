"""attribution.json, and the JSON that `ablate compare` prints."""

import json
from collections.abc import Mapping, Sequence

from analysis.report.briefs import overall_finding
from analysis.report.finding import finding
from analysis.report.notes import notes, run_notes
from analysis.report.trust import cautions
from analysis.stats.records import Attribution

_JSON_FORMAT = 1
GENERATOR = "kernel-ablation"
# The rest of an anchored attribution repeats what the result itself says.
_ANCHORED_KEYS = ("kind", "gains", "cells", "best", "effects", "orders", "dependences", "causes", "costs")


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
    lenient = json.dumps({"format": _JSON_FORMAT, "generator": GENERATOR, **fields}, default=vars)
    return json.dumps(json.loads(lenient, parse_constant=lambda _: None), indent=1) + "\n"
