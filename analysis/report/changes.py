"""A diff's changes, each with its lines beside its factor."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from math import isfinite

from analysis.formats import listed, printable
from analysis.report.captions import remark, with_range
from analysis.report.host import host_note
from analysis.report.ranking import needless_changes
from analysis.report.typeset import markdown_text
from analysis.stats.records import Attribution, caveat

_MOST_LINES_UNFOLDED = 40


@dataclass(frozen=True)
class Change:
    name: str
    worth: str
    claim: str
    lines: tuple[str, ...]


def changes(attributions: Sequence[Attribution]) -> list[Change]:
    """Of several grids, each is named beside its factor."""
    grids: dict[tuple[str, str], list[Attribution]] = {}
    for found in (each.answer for each in attributions):
        for name, diff in found.diffs.items():
            grids.setdefault((name, diff), []).append(found)
    made = []
    for (name, diff), own in grids.items():
        worths = [_worth(found, name) + (f" for {found.label}" if own[1:] else "") for found in own]
        lines = (printable(line.expandtabs(4)) for line in diff.rstrip("\n").split("\n"))
        made.append(Change(name, listed(worths, 4), own[0].claims.get(name, ""), tuple(lines)))
    return made


def _worth(found: Attribution, name: str) -> str:
    credit = found.credits[name]
    if on_host := host_note(found, name):
        return f"{found.kind} {with_range(credit)} on the device, and {on_host}"
    if caveat(credit) or not isfinite(credit.speedup):
        return caveat(credit) or "no known factor"
    note = "not needed" if name in needless_changes(found) else remark(credit.verdict)
    return ", ".join(filter(None, (f"{found.kind} {with_range(credit)}", note)))


def change_markdown(change: Change) -> str:
    """The fence is longer than any run of backticks in the diff, so nothing in it can end the block."""
    text = "\n".join(change.lines)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    block = f"{fence}diff\n{text}\n{fence}"
    if len(change.lines) > _MOST_LINES_UNFOLDED:
        block = f"<details><summary>{len(change.lines)} lines</summary>\n\n{block}\n\n</details>"
    heading = f"#### {markdown_text(change.name)}: {markdown_text(change.worth)}"
    return "\n\n".join(filter(None, (heading, markdown_text(change.claim), block)))
