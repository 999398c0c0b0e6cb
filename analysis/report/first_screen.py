"""The few numbers that say what bought what. Each speedup has its range beside it, whatever the width."""

from dataclasses import replace
from math import isfinite

from analysis.formats import percent
from analysis.report.answer_tables import TOTAL, compilers_table, credit_note, factors_table, levels_table
from analysis.report.briefs import Brief
from analysis.report.captions import interval_heading
from analysis.report.changes import changes_table
from analysis.report.phrases import factor_name, from_and_to, remark, with_range
from analysis.report.printing import COLUMN_GAP, Table, table
from analysis.report.ranking import has_shares
from analysis.report.reasons import reasons_by_row, why_heading
from analysis.stats.records import Attribution, Factor, Gain, caveat

_MOST_ROWS_OF_LEVELS = 8
_DISPENSABLE = ("fastest cell", "before µs", "after µs")  # what a sweep gives up first to fit the screen


def screen_tables(brief: Brief, width: int) -> list[Table]:
    """The reasons stand beside the factors, or below them where edits or several grids fill the screen."""
    tables = _speedup_tables(brief, width)
    beside = len(brief.members) == 1 and any(each.name == "speedups" for each in tables)
    return tables + ([] if beside or brief.lone_reason or not brief.reasons.rows else [brief.reasons])


def _speedup_tables(brief: Brief, width: int) -> list[Table]:
    first, *others = brief.members
    if others and brief.tables[0].name == "compilers":
        return [compilers_table(brief.members, short=True)]
    if others:
        sweeps = [_narrowed(each, width) for each in brief.tables]
        return [*sweeps, *(_named_edits(first, with_speedups=False) if first.diffs else [])]
    if first.diffs and (first.orders.count or first.is_ladder):
        return _named_edits(first, with_speedups=True)
    levels = levels_table(first.answer)
    fits = len(levels.rows) <= _MOST_ROWS_OF_LEVELS and sum(levels.widths) <= width
    return [each for each in (_speedups(first), *([levels] if fits else [])) if each.rows]


def _named_edits(found: Attribution, with_speedups: bool) -> list[Table]:
    """A change's name and edit share a column, so that both fit the screen."""
    wide = changes_table([found], brief=not with_speedups)
    if not wide.rows:
        return []
    rows = [[f"{name}: {edit}", worth] for name, edit, worth in wide.rows]
    narrow = replace(table(wide.name, "", "", wide.header[::2], rows, words=[1]), unsplit=True)
    return [narrow if with_speedups else narrow.columns([0])]


def _narrowed(table: Table, width: int) -> Table:
    for heading in _DISPENSABLE:
        if sum(table.widths) - COLUMN_GAP > width:
            table = table.columns([index for index, text in enumerate(table.header) if text != heading])
    return table


def _speedups(found: Attribution) -> Table:
    answer = found.answer
    if not (found.orders.count or found.is_ladder):
        return replace(factors_table(found), caption="")  # it shows each toggle alone and removed

    def row(name: str, credit: Factor | Gain) -> list[str]:
        known = isfinite(credit.speedup) and not caveat(credit)
        share = percent(credit.share) if known and isinstance(credit, Factor) and has_shares(answer) else ""
        return [
            factor_name(name, credit),
            with_range(credit) if known else "",
            share,
            credit_note(answer, name, credit),
        ]

    given = answer.is_given(answer.start, answer.end)
    about_total = ", ".join(
        filter(None, (found.anchor_word if given else remark(answer.verdict), from_and_to(answer)))
    )
    total = [TOTAL, with_range(answer.total), "", about_total]
    if found.is_ladder:
        rows = [
            *([f"+ {step.name}", with_range(step), "", remark(step.verdict)] for step in found.steps),
            total,
        ]
    elif len(answer.credits) > 1:
        rows = [
            *(row(*each) for each in answer.factors.items()),
            total,
            *(row(*each) for each in answer.gains.items()),
        ]
    else:
        rows = []  # the finding has said it all
    interval = f" ({interval_heading(found)})" if any("(" in row[1] for row in rows) else ""
    kind = found.anchor_word if answer.is_given(*(cell.name for cell in answer.cells)) else found.kind
    reasons = reasons_by_row(found)
    rows = [[*first, "; ".join(filter(None, (note, reasons.get(first[0]))))] for *first, note in rows]
    last = why_heading(found) if any(reasons.values()) else "note"
    header = ["step" if found.is_ladder else "toggle", f"{kind} speedup{interval}", "share", last]
    return replace(table("speedups", "", "", header, rows, words=[1, 3]), unsplit=True)
