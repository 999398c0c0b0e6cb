"""A report in the terminal. Users' text is never read as markup, and piped output is plain."""

from collections.abc import Iterable
from dataclasses import replace

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from analysis.formats import printable
from analysis.report.captions import caption
from analysis.report.finding import finding, overall_finding
from analysis.report.notes import doubts, firmness_notes, notes
from analysis.report.tables import across_table, cells_table, factors_table, facts_table, scenarios_table
from analysis.report.typeset import Table
from analysis.report.write import Report
from analysis.stats.records import Attribution

_PIPED_WIDTH = 140
_MOST_GRIDS_IN_FULL = 3
_MOST_CELLS_IN_FULL = 32
_MOST_CELLS_WITH_FACTS = 8
_MOST_WARNINGS = 12


def print_report(report: Report, details: bool = False) -> None:
    console = open_console()
    attributions = report.attributions
    in_full = [found for found in attributions if found.published or len(attributions) <= _MOST_GRIDS_IN_FULL]
    for found in in_full:
        _print_grid(console, found, alone=len(attributions) == 1)
    if len(attributions) > 1:
        across = across_table(attributions)
        print_table(console, across)
        print_lines(console, [across.caption], "dim")
        serious = [found for found in attributions if found not in in_full and _has_gaps(found)]
        print_lines(console, [f"{found.label}: {doubt}" for found in serious for doubt in doubts(found)])
        print_lines(console, [" ".join(overall_finding(attributions))], "bold")
    warnings = list(report.warnings)
    if len(warnings) > _MOST_WARNINGS + 1:
        warnings[_MOST_WARNINGS:] = [f"The report has {len(warnings) - _MOST_WARNINGS} more warnings."]
    print_lines(console, [f"warning: {warning}" for warning in warnings], "yellow")
    print_lines(console, [*report.notes, f"Report: {report.folder / 'report.html'}"])


def open_console() -> Console:
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = _PIPED_WIDTH
    return console


def print_lines(console: Console, lines: Iterable[str], style: str = "") -> None:
    texts = [Text(_encodable(console, printable(line)), style) for line in lines]
    for text in texts:
        console.print(text, soft_wrap=True)
    if texts:
        console.print()


def print_table(console: Console, table: Table) -> None:
    for piece in table.split(console.width, console.width // 2) if table.rows else ():
        shown = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for heading, numeric in zip(piece.header, piece.numeric, strict=True):
            shown.add_column(
                Text(_encodable(console, heading)), justify="right" if numeric else "left", overflow="fold"
            )
        for row in piece.rows:
            shown.add_row(*(Text(_encodable(console, cell)) for cell in row))
        console.print(shown)
        console.print()


def _encodable(console: Console, text: str) -> str:
    if not console.encoding.startswith("utf"):
        text = text.translate(str.maketrans("µ×−–÷", "ux--/"))
    return text.encode(console.encoding, "backslashreplace").decode(console.encoding)


def _has_gaps(found: Attribution) -> bool:
    return bool(found.lacking) or any(c.verdict == "not identifiable" for c in found.credits.values())


def _with_common_facts(found: Attribution) -> Attribution:
    """Facts that only some cells have, such as counts by size, are left to the report's tables."""
    described = [cell.facts for cell in found.cells if cell.status == "ok"]
    common = {
        name: unit for name, unit in found.fact_units.items() if all(name in each for each in described)
    }
    return replace(found, fact_units=common)


def _print_grid(console: Console, found: Attribution, *, alone: bool) -> None:
    print_lines(console, [caption(found) if alone else f"[{found.label}] {caption(found)}"], "bold")
    shown = found
    if len(found.cells) > _MOST_CELLS_IN_FULL:
        fastest = sorted((cell for cell in found.cells if cell.status == "ok"), key=lambda cell: cell.us)[:8]
        names = {found.cells[0].name, found.start, found.end, *(cell.name for cell in fastest)}
        shown = replace(found, cells=tuple(cell for cell in found.cells if cell.name in names))
        print_lines(console, [f"The ends and the fastest of {len(found.cells):,} cells:"], "dim")
    if alone and len(found.cells) <= _MOST_CELLS_WITH_FACTS:
        print_table(console, facts_table(_with_common_facts(found)))
    for table in (cells_table(shown), factors_table(found), scenarios_table(found)):
        print_table(console, table)
    print_lines(console, [*notes(found), *firmness_notes(found)])
    print_lines(console, [" ".join(finding(found))], "bold")
