"""A report in the terminal. Users' text is never read as markup, and piped output is plain."""

from collections.abc import Sequence
from textwrap import shorten

from rich.console import Console, Group, RenderableType
from rich.text import Text

from analysis.formats import plural
from analysis.report.answer_tables import answer_tables, comparable_published
from analysis.report.briefs import Brief, briefs
from analysis.report.captions import caption, shape
from analysis.report.first_screen import screen_tables
from analysis.report.notes import notes
from analysis.report.printing import open_console, plain_text, print_lines, print_table, table_pieces
from analysis.report.reasons import counters_may_help
from analysis.report.tables import detail_tables
from analysis.report.write import Report
from analysis.stats.records import Attribution

_SCREEN_COLUMNS = 80
_MOST_CELLS_SHOWN = 64
_MOST_CAUTIONS, _MOST_NOTES, _LONGEST_DOUBT = 8, 4, 400
_LONGEST_SHAPE = 40


def print_report(report: Report, details: bool = False) -> None:
    """What bought what, and how far to trust it. With `details`, every table and note follows."""
    console = open_console(_SCREEN_COLUMNS)
    made = briefs(report.shown)
    for reading in dict.fromkeys(" ".join(found.reading) for found in report.shown if found.reading):
        console.print(plain_text(console, reading, "dim"))
    # What holds for every brief is said once, after the last.
    shared = [each for each in made[0].cautions if all(each in other.cautions for other in made)]
    for brief in made:
        last = brief is made[-1]
        cautions = [each for each in brief.cautions if last or each not in shared]
        console.print(Group(*_screen(console, brief)))
        for line in _abridged("caution", cautions, _MOST_CAUTIONS, details):
            console.print(plain_text(console, line, "bold yellow"))
        if not last and (cautions or brief.trust):
            console.print()
    if details:
        console.print()
        for found in report.shown:
            _print_details(open_console(), found)
    flags = [
        *([] if details else ["--details"]),
        *(["--counters"] if counters_may_help(report.shown) else []),
    ]
    more = f"For more: {' or '.join(flags)}." if flags else ""
    hints = " ".join(filter(None, (more, _other_compiler(report.shown))))
    for line in filter(None, (*_abridged("note", report.notes, _MOST_NOTES, details), hints)):
        console.print(plain_text(console, line, "dim"))
    console.print(plain_text(console, f"Report: {report.folder / 'report.html'}"), soft_wrap=True)


def _screen(console: Console, brief: Brief) -> list[RenderableType]:
    first, alone = brief.members[0], len(brief.members) == 1
    fields = shape(brief.members)
    said_already = len(fields) > _LONGEST_SHAPE or (alone and "=" in first.workload)
    subject = " ".join(filter(None, (first.kernel, f"({fields})" if fields and not said_already else "")))
    blocks: list[RenderableType] = [
        plain_text(console, f"{subject}. {brief.setting}." if subject else f"{brief.setting}.", "dim"),
        *(plain_text(console, paragraph, "bold") for paragraph in brief.paragraphs),
        *(plain_text(console, line) for line in filter(None, [brief.lone_reason])),
    ]
    for table in screen_tables(brief, console.width):
        blocks += [Text(), *table_pieces(console, table)]
        if table.caption:
            blocks.append(plain_text(console, table.caption, "dim"))
    return [*blocks, Text(), *(plain_text(console, line) for line in brief.trust)]


def _abridged(kind: str, doubts: Sequence[str], most: int, details: bool) -> list[str]:
    """The cautions or notes as lines. Without `details`, long ones and long lists are cut short."""
    lines = [f"{kind.capitalize()}: {doubt}" for doubt in doubts]
    if details:
        return lines
    if len(lines) > most + 1:
        lines[most:] = [f"--details prints {plural(len(lines) - most, f'more {kind}')}."]
    return [shorten(line, _LONGEST_DOUBT, placeholder=" ...") for line in lines]


def _other_compiler(attributions: Sequence[Attribution]) -> str:
    """A hint that names another --compiler worth trying, or an empty string."""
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
    print_lines(console, [f"Note: {note}" for note in notes(found)])
