"""summary.md for a diff: one screen for its author to paste. All else is folded away."""

import html
import re
from collections.abc import Iterator, Sequence
from math import isfinite

from analysis.formats import plural, printable
from analysis.report.briefs import Brief, briefs
from analysis.report.captions import interval_heading, shape
from analysis.report.changes import ShownChange, changes, changes_table, grid_names
from analysis.report.diff_sentences import advice_to_split
from analysis.report.finding import dependence_claims, total_sentences
from analysis.report.notes import once_each, orders_used, provisos
from analysis.report.operations import end_kernels_table
from analysis.report.phrases import remark, shown_time, speedup, with_range
from analysis.report.printing import Table, table
from analysis.report.reasons import cost_sentences, with_reasons
from analysis.report.typeset import markdown_rows, markdown_text, markdown_with_code
from analysis.stats.records import Attribution

_MOST_CAUTIONS, _MOST_DEPENDENCES, _MOST_KERNELS = 3, 2, 5
_MOST_LINES_OF_ONE, _MOST_LINES_IN_ALL = 40, 120


def summary_blocks(attributions: Sequence[Attribution], remarks: Sequence[str]) -> Iterator[str]:
    notes = [*remarks, *(line for found in attributions for line in provisos(found))]
    for brief in briefs(attributions):
        yield from _screen(brief)
        notes += [f"Caution: {each}" for each in brief.cautions[_MOST_CAUTIONS:]]
        notes += once_each(brief.members, lambda found: [] if found.is_ladder else [orders_used(found)])
    made = changes(attributions)
    if len(made) > 1:  # else it is the pull request itself
        most_lines = min(_MOST_LINES_OF_ONE, _MOST_LINES_IN_ALL // len(made))
        yield _folded("The lines of each change", "\n\n".join(_with_lines(each, most_lines) for each in made))
    if notes := list(dict.fromkeys(notes)):
        yield _folded(plural(len(notes), "note"), "\n".join(f"- {markdown_text(each)}" for each in notes))


def _screen(brief: Brief) -> Iterator[str]:
    members, first = brief.members, brief.members[0]
    coupled = once_each(members, dependence_claims)
    totals = [] if members[1:] else total_sentences(first.answer)
    said = [advice_to_split(members), *totals, *coupled[:_MOST_DEPENDENCES], *cost_sentences(members)]
    yield markdown_text(" ".join(said).strip())
    yield markdown_with_code(brief.lone_reason)
    if members[1:]:
        yield markdown_rows(_totals_table([found.answer for found in members])).rstrip()
    if len({found.toggles for found in members}) == 1 and (each := changes_table(members, brief=True)).rows:
        yield markdown_rows(each if members[1:] else with_reasons(each, first)).rstrip()
        yield markdown_text(each.caption)
    if members[1:] and brief.reasons.rows:
        yield markdown_rows(brief.reasons).rstrip()
    largest = max(members, key=lambda found: found.speedup if isfinite(found.speedup) else 0)
    if (kernels := end_kernels_table(largest, _MOST_KERNELS, largest.label if members[1:] else "")).rows:
        yield markdown_rows(kernels).rstrip()
    yield from (f"> **Caution:** {markdown_text(each)}" for each in brief.cautions[:_MOST_CAUTIONS])
    setting = "; ".join(filter(None, (brief.setting, shape(members))))
    yield f"*{markdown_text(' '.join([f'{setting}.', *brief.trust]))}*"


def _totals_table(grids: Sequence[Attribution]) -> Table:
    def row(name: str, found: Attribution) -> list[str]:
        ends = [found.cells[0], found.cells[-1]]
        times = [shown_time(found, each.name) if each.status == "ok" else each.status for each in ends]
        total = with_range(found.total) if found.end == ends[1].name else with_range(ends[1].over_baseline)
        return [name, *times, total, speedup(found.host.total) if found.host else "", remark(found.verdict)]

    total = f"{grids[0].kind} speedup ({interval_heading(grids[0])})"
    header = ["workload", "old µs", "new µs", total, "from Python", "note"]
    return table("totals", "", "", header, map(row, grid_names(grids), grids), words=[5])


def _with_lines(change: ShownChange, most_lines: int) -> str:
    """The fence is longer than any run of backticks in the diff, so nothing in it can end the block."""
    lines, more = list(change.lines), len(change.lines) - most_lines
    if more > 1:
        lines[most_lines:] = [f"... and {more:,} more lines, which report.html has"]
    text = "\n".join(lines)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return (
        f"**{markdown_text(change.name)}**: {markdown_with_code(change.claim)}\n{fence}diff\n{text}\n{fence}"
    )


def _folded(heading: str, markdown: str) -> str:
    return f"<details><summary>{html.escape(printable(heading))}</summary>\n\n{markdown}\n\n</details>"
