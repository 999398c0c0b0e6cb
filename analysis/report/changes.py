"""A diff's changes: a table of what each is and buys, and each one's lines."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import isfinite

from analysis.formats import listed, plural, printable
from analysis.report.answer_tables import NO_TIME, TOTAL, credit_note
from analysis.report.captions import interval_heading
from analysis.report.phrases import from_and_to, remark, with_range, workload_names
from analysis.report.printing import Table, table
from analysis.report.ranking import changes_buying_no_time
from analysis.stats.causes import credits_by_name
from analysis.stats.records import Attribution, LadderStep, caveat

SAME_WORK = "same work on the device"
_MOST_GRIDS_ACROSS = 4


@dataclass(frozen=True)
class ShownChange:
    name: str
    worth: str
    claim: str
    lines: tuple[str, ...]


def changes(attributions: Sequence[Attribution]) -> list[ShownChange]:
    """Each change of a diff, with its factor in every grid that has it."""
    grids: dict[tuple[str, str], list[Attribution]] = {}
    for found in (each.answer for each in attributions):
        for name, diff in found.diffs.items():
            grids.setdefault((name, diff), []).append(found)
    made = []
    for (name, diff), own in grids.items():
        worths = [
            f"{found.kind} {_worth(found, name)}" + (f" for {found.label}" if own[1:] else "")
            for found in own
        ]
        made.append(ShownChange(name, listed(worths, 4), own[0].claims.get(name, ""), _lines(diff)))
    idle_rows = dict.fromkeys(filter(None, (found.about_diff.idle for found in attributions)))
    return made + [ShownChange(each.name, SAME_WORK, each.claim, _lines(each.diff)) for each in idle_rows]


def changes_table(members: Sequence[Attribution], *, brief: bool = False) -> Table:
    """A row for each change, the largest factor first. If `brief`, those that buy no time share a row."""
    grids = [found.answer for found in members]
    first, shown = grids[0], _evenly_spaced(grids)
    names = list(first.diffs) if len(first.diffs) > 1 or first.about_diff.idle else []
    if not first.is_ladder:
        names.sort(key=lambda name: -max(_size(found, name) for found in grids))
    idle = [name for name in names if all(name in changes_buying_no_time(found) for found in grids)]
    idle = idle if brief and idle[1:] else []
    rows = [
        [name, first.claims.get(name) or "its lines", *(_worth(found, name) for found in shown)]
        for name in names
        if name not in idle
    ]
    if idle:
        rows.append([plural(len(idle), "more change"), ", ".join(idle), *[NO_TIME] * len(shown)])
    if rest := first.about_diff.idle:
        rows.append(["the rest", rest.claim, *[SAME_WORK if len(shown) == 1 else "same work"] * len(shown)])
    if rows and not brief and len(grids) == 1:
        rows.append(
            [
                TOTAL,
                from_and_to(first),
                ", ".join(filter(None, (with_range(first.total), remark(first.verdict)))),
            ]
        )
    interval = f" ({interval_heading(first)})" if first.interval != "none" else ""
    columns = grid_names(shown) if grids[1:] else [f"{first.kind} speedup{interval}"]
    header = ["step" if first.is_ladder else "change", "edit", *columns]
    about = "Each step is on top of those above it, and holds for this order only." if first.is_ladder else ""
    made = table("changes", "Changes", about, header, rows, range(len(header)))
    return replace(made, unsplit=True, with_code=("edit",))


def grid_names(grids: Sequence[Attribution]) -> list[str]:
    names = workload_names(grids)
    return names if len(set(names)) == len(names) else [found.label for found in grids]


def _evenly_spaced(grids: Sequence[Attribution]) -> Sequence[Attribution]:
    """As many grids as a table has room for: the first, the last, and some evenly spaced between them."""
    last = _MOST_GRIDS_ACROSS - 1
    return [grids[at] for at in sorted({round(step * (len(grids) - 1) / last) for step in range(last + 1)})]


def _size(found: Attribution, name: str) -> float:
    speedup = credits_by_name(found)[name].speedup
    return speedup if isfinite(speedup) else 1.0


def _worth(found: Attribution, name: str) -> str:
    credit = credits_by_name(found)[name]
    if isinstance(credit, LadderStep):
        number, note = with_range(credit), remark(credit.verdict)
    else:
        number, note = "" if caveat(credit) else with_range(credit), credit_note(found, name, credit)
    return ", ".join(filter(None, (number if isfinite(credit.speedup) else "", note))) or "no known factor"


def _lines(diff: str) -> tuple[str, ...]:
    return tuple(printable(line.expandtabs(4)) for line in diff.rstrip("\n").split("\n"))
