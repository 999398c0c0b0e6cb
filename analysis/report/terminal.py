"""A report in the terminal. Users' text is never read as markup, and piped output is plain."""

from collections.abc import Sequence
from dataclasses import replace
from textwrap import shorten

from rich.console import Console, Group, RenderableType
from rich.text import Text

from analysis.report.answer_tables import TOTAL, answer_tables, comparable_published
from analysis.report.briefs import Brief, briefs
from analysis.report.captions import caption, shape
from analysis.report.notes import doubts, firmness_notes, notes, once_each, provisos
from analysis.report.printing import (
    COLUMN_GAP,
    Table,
    open_console,
    plain_text,
    print_lines,
    print_table,
    table_pieces,
)
from analysis.report.tables import detail_tables
from analysis.report.write import Report
from analysis.stats.records import Attribution

_SCREEN_COLUMNS, _SCREEN_LINES = 80, 24
_FEWEST_CELLS_SHOWN, _MOST_CELLS_SHOWN = 8, 64
_MOST_DOUBTS, _LONGEST_DOUBT = 3, 240
_MOST_WARNINGS = 12
_LONGEST_SHAPE = 40
# The columns that a table too wide for the screen gives up, in this order.
_DISPENSABLE = ("speedup", "before µs", "published µs", "share", "÷ published", "90% range", "95% CI")


def print_report(report: Report, details: bool = False) -> None:
    """The answer in one screen, and with `details` every table and note after it."""
    console = open_console(_SCREEN_COLUMNS)
    warnings = [f"warning: {warning}" for warning in report.warnings]
    if len(warnings) > _MOST_WARNINGS + 1 and not details:
        warnings[_MOST_WARNINGS:] = [f"--details prints {len(warnings) - _MOST_WARNINGS} more warnings."]
    hints = " ".join(filter(None, ("" if details else "For more: --details.", _other_compiler(report.shown))))
    footer = [
        *(plain_text(console, line, "yellow") for line in warnings),
        *(plain_text(console, line, "dim") for line in (*report.notes, hints) if line),
    ]
    room = _SCREEN_LINES - _height(console, footer) - 1
    for index, brief in enumerate(briefs(report.shown)):
        if index:
            console.print()
        console.print(Group(*_screen(console, brief, room)))
    if details:
        console.print()
        for found in report.shown:
            _print_details(open_console(), found)
    console.print(Group(*footer))
    console.print(plain_text(console, f"Report: {report.folder / 'report.html'}"), soft_wrap=True)


def _screen(console: Console, brief: Brief, room: int) -> list[RenderableType]:
    """Short of lines, it gives up cells, then the total's row, which the finding repeats, and blanks."""
    first, alone = brief.members[0], len(brief.members) == 1
    fields = shape(brief.members)
    said_already = len(fields) > _LONGEST_SHAPE or (alone and "=" in first.workload)
    subject = " ".join(filter(None, (first.kernel, f"({fields})" if fields and not said_already else "")))
    opening = [
        plain_text(console, f"{subject}. {brief.setting}." if subject else f"{brief.setting}.", "dim"),
        *(plain_text(console, " ".join(first.reading), "dim") for _ in first.reading[:1]),
        *(plain_text(console, paragraph, "bold") for paragraph in brief.paragraphs),
        *(plain_text(console, f"Caution: {caution}", "bold yellow") for caution in brief.cautions),
    ]
    small_print = " ".join([*(table.caption for table in brief.tables if not alone), *brief.small_print])
    closing = [plain_text(console, line) for line in (small_print, *_doubts(brief.members)) if line]
    unwanted = "levels"
    if levels := next((table for table in brief.tables if table.name == "levels"), None):
        fits = len(levels.rows) <= _FEWEST_CELLS_SHOWN and sum(levels.widths) <= console.width
        unwanted = "cells" if fits and len(first.factors) > 1 else "levels"

    def laid_out(most_cells: int, *, total: bool = True, blanks: bool = True) -> list[RenderableType]:
        blocks: list[RenderableType] = [*opening]
        for table in (each for each in brief.short_tables(most_cells) if each.name != unwanted):
            rows = tuple(row for row in table.rows if total or not alone or row[0] != TOTAL)
            if rows and blanks:
                blocks.append(Text())
            blocks += table_pieces(console, _narrowed(replace(table, rows=rows), console.width))
        return blocks + closing

    layouts = (
        *map(laid_out, (16, 12, 10, _FEWEST_CELLS_SHOWN)),
        *(laid_out(_FEWEST_CELLS_SHOWN, total=False, blanks=blanks) for blanks in (True, False)),
    )
    return next((blocks for blocks in layouts if _height(console, blocks) <= room), layouts[3])


def _height(console: Console, blocks: Sequence[RenderableType]) -> int:
    return len(console.render_lines(Group(*blocks)))


def _doubts(members: Sequence[Attribution]) -> list[str]:
    """Those that a user can act on and that the finding does not give already."""
    verdicts = ["not identifiable"]
    if len(members) == 1 and not members[0].diffs:
        verdicts.append("unresolved")
    said = once_each(members, lambda found: doubts(found, verdicts))
    return [shorten(doubt, _LONGEST_DOUBT, placeholder=" ...") for doubt in said[:_MOST_DOUBTS]]


def _other_compiler(attributions: Sequence[Attribution]) -> str:
    if len({found.compiler for found in attributions}) > 1:
        return ""
    for found in attributions:
        if found.reconstructed:
            return "For a released compiler: ablate run --compiler released"
        if found.published and not comparable_published(found):
            return f"For the published times: --compiler {found.published[0].compiler}"
    return ""


def _print_details(console: Console, found: Attribution) -> None:
    print_lines(console, [caption(found), *filter(None, [shape([found])])], "bold")
    for table in (
        *answer_tables(found, _MOST_CELLS_SHOWN),
        *(t for t in detail_tables(found) if not t.says_little),
    ):
        console.print(plain_text(console, f"{table.title}. {table.caption}".strip(), "dim"))
        print_table(console, table)
    print_lines(console, [*notes(found), *provisos(found), *firmness_notes(found)])


def _narrowed(table: Table, width: int) -> Table:
    for heading in _DISPENSABLE:
        while heading in table.header and sum(table.widths) - COLUMN_GAP > width:
            last = max(index for index, text in enumerate(table.header) if text == heading)
            table = table.columns([index for index in range(len(table.header)) if index != last])
    if table.name == "compilers" and sum(table.widths) - COLUMN_GAP > width:
        # Side by side, only the first column keeps its intervals.
        rows = ((*row[:2], *(text.partition(" (")[0] for text in row[2:])) for row in table.rows)
        return replace(table, rows=tuple(rows))
    return table
